"""The storage format, as specified in docs/format.md."""
