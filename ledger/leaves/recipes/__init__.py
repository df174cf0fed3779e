"""Recording what it takes to run an attempt again: its command, code, packages and inputs."""
