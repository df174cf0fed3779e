"""An author with a home folder and a project, whose jobs are real processes that record their recipes."""

import hashlib
import os
import subprocess
import sys
import textwrap

from trainledger.ledger.events.recipes import KERNEL_CHOICES
from trainledger.ledger.leaves.recipes.stored import recipes_of
from trainledger.ledger.store.reader import Ledger


def digest(content):
    return hashlib.sha256(content if isinstance(content, bytes) else content.encode()).hexdigest()


class Author:
    def __init__(self, folder):
        self.home = folder / "home"
        self.project = self.home / "project"
        self.ledger = folder / "runs"
        self.project.mkdir(parents=True)

    def write(self, files):
        for name, content in files.items():
            path = self.project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())

    def run(self, *arguments, folder=".", status=0, **variables):
        left_out = {"TRAINLEDGER_NO_CODE", *KERNEL_CHOICES}
        environment = {name: value for name, value in os.environ.items() if name not in left_out}
        environment |= {"HOME": self.home, "XDG_CACHE_HOME": self.home / ".cache", "LEDGER": self.ledger}
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.project / folder,
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stderr
        assert "not all recorded" not in done.stderr
        return done

    def recipes(self, run_id="job"):
        return recipes_of(Ledger(self.ledger), run_id)

    def everything_stored(self):
        """Return the ledger's files and its decoded events, since those may be compressed."""
        ledger = Ledger(self.ledger)
        files = b"".join(path.read_bytes() for path in self.ledger.rglob("*") if path.is_file())
        return files.decode(errors="replace") + repr([ledger.table(tag).to_pylist() for tag in ledger.tags])
