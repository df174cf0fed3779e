"""Re-executing what a ledger records: audits, rebuilt states, controls and transplants."""
