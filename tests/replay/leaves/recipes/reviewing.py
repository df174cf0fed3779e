"""Small jobs that need no torch, and their audit."""

import textwrap

import trainledger as tl

START = """\
import os, sys
from pathlib import Path
import trainledger as tl
IS_REPLAY = "TRAINLEDGER_REDIRECT" in os.environ
run = tl.start_run(os.environ.get("LEDGER", "runs"), run_id="job")
"""


def job(body):
    return f"{START}{textwrap.dedent(body)}\nrun.close()\n"


def audited(author, **options):
    (finding,) = tl.audit(author.ledger, **{"run_code": True} | options)
    return finding


def hand_over(folder, *contents):
    folder.mkdir(exist_ok=True)
    for number, content in enumerate(contents):
        (folder / f"file{number}").write_bytes(content)
    return folder
