"""Auditing a job whose arithmetic is not the reviewer's, such as one from a GPU, within a tolerance."""
