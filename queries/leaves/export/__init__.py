"""Making a ledger that others will read."""
