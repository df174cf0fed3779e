"""Task families: where examples come from, and how a ledger holds them."""
