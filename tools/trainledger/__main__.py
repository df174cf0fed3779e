import sys

if not sys.flags.safe_path:
    del sys.path[0]  # The working folder, where a user's replay.py would hide ours. `main` puts it last.

from trainledger.cli import main

main()
