"""From a study file to a sealed ledger."""
