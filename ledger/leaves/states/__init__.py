"""Keeping a watched job's whole state, and restoring it for a resumption, a fork or the audit of a span."""
