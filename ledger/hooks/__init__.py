"""Counting the work of a training loop that the ledger does not run."""
