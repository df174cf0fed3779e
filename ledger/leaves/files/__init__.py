"""The files that a ledger holds beside its events: fetching artifacts, and pruning those and kept states."""
