"""The contract checks: whether the runs in a ledger can fairly be compared."""
