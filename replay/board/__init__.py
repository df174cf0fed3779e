"""Scoring the transport board, its causal tests, and its one-time confirmation."""
