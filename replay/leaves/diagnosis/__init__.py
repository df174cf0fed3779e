"""Finding out why two runs differ, or why a script does not repeat itself."""
