"""Noticing when a study's run reads back a file of its own that another run has since written over."""

import hashlib
import os
from pathlib import Path

OUTPUT = "output"
"""The folder of a ledger, outside its chain, in which a study keeps what its scripts print."""
OVERWRITTEN = "which another run of its study had written over"

_MAX_NOTED_FILES = 1_000


class Neighbours:
    """Each file that runs write below their working folder has a list of its writers, which all of them can see."""

    def __init__(self, ledger: Path, run_id: str, folder: Path) -> None:
        self._lists, self._run_id, self._folder = ledger / OUTPUT / ".writers", run_id, f"{folder}/"
        self._noted: set[str] = set()

    def note_write(self, path: str) -> None:
        if path.startswith(self._folder) and (path in self._noted or len(self._noted) < _MAX_NOTED_FILES):
            self._noted.add(path)
            self._lists.mkdir(parents=True, exist_ok=True)
            with self._list_of(path).open("a", encoding="utf-8") as writers:
                writers.write(f"{self._run_id}\n")

    def complaint(self, path: str) -> str | None:
        """Say so if this run is about to read what it takes for its own work, and is another's."""
        if not (path.startswith(self._folder) and self._list_of(path).exists()):
            return None
        writers = self._list_of(path).read_text(encoding="utf-8").split()
        if self._run_id in writers and writers[-1] != self._run_id:
            return f"it read back {path.removeprefix(self._folder)!a:.200}, {OVERWRITTEN}"
        return None

    def _list_of(self, path: str) -> Path:
        return self._lists / hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
