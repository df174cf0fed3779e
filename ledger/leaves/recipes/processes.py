"""Observing a job's process and its workers, from the moment that trainledger is imported.

Workers append what they read to one unnamed file that they inherit, as a line each. It never blocks them as a pipe
would, and it vanishes with the last of the processes, however they end.
"""

import fcntl
import multiprocessing
import os
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing import context, reduction
from pathlib import Path
from typing import Any

import msgspec

from trainledger.ledger.jobs.replaying import PLACEMENT_VARIABLE, Placement
from trainledger.ledger.leaves.recipes import unseen
from trainledger.ledger.leaves.recipes.launch import Invocation, starting_variables, this_invocation
from trainledger.ledger.leaves.recipes.neighbours import Neighbours
from trainledger.ledger.leaves.recipes.reads import Use, reads
from trainledger.ledger.store.folder import Stamp

_READ_AT_ONCE_BYTES = 1 << 20


class Processes:
    """This process, and the workers that it has started or that were started beside it."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._environment: dict[str, str] = {}
        self._inherited: Invocation | None = None
        self._descriptor: int | None = None
        self._inode = self._offset = self._handed_over = 0
        self._workers: set[int] = set()
        self._lock = threading.RLock()

    def observe(self) -> None:
        if self._folder is not None:
            return
        self._folder, self._environment = Path.cwd(), starting_variables()
        unseen.note_modules(sys.modules.copy())
        unseen.note_configs_in_command()
        unseen.observe_native_calls()
        reads.on_import = unseen.observe_native_calls
        with suppress(KeyError, msgspec.DecodeError):
            placed = msgspec.json.decode(os.environ[PLACEMENT_VARIABLE], type=Placement)
            reads.neighbours = Neighbours(Path(placed.folder), placed.run_id, self._folder)
        reads.listen(unseen.process_start_ns())
        os.register_at_fork(before=lambda: reads.guarded(self._open), after_in_child=self._after_fork)
        # multiprocessing pickles this dict into each process that it spawns, which is how those get their authkey.
        getattr(multiprocessing.current_process(), "_config", {})["trainledger"] = self

    def invocation(self) -> Invocation:
        return self._inherited or this_invocation(self._folder or Path.cwd(), self._environment)

    def collect(self) -> None:
        """Take in what the workers have reported since the last call."""
        with self._lock:
            while self._is_open():
                lines = os.pread(self._descriptor or 0, _READ_AT_ONCE_BYTES, self._offset).split(b"\0")[:-1]
                if not lines:
                    return
                self._offset += sum(map(len, lines)) + len(lines)
                for line in lines:
                    numbers, _, path = line.partition(b"/")
                    use, *stamp = map(int, numbers.split())
                    if path:
                        reads.add(f"/{os.fsdecode(path)}", tuple(stamp) or None, Use(use))  # type: ignore[arg-type]
                    else:
                        self._workers.add(use)

    def look_at_open_files(self) -> None:
        for process in {os.getpid(), *self._workers}:
            if not unseen.note_open_files(process):
                self._workers.discard(process)

    def _open(self) -> None:
        if not self._is_open():
            with tempfile.TemporaryFile() as file:
                fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
                self._use(os.dup(file.fileno()))

    def _use(self, descriptor: int) -> None:
        self._descriptor, self._inode, self._offset = descriptor, os.fstat(descriptor).st_ino, 0

    def _is_open(self) -> bool:
        """A process may close all that it inherited, and the number may then be that of a file of its own."""
        try:
            return self._descriptor is not None and os.fstat(self._descriptor).st_ino == self._inode
        except OSError:
            return False

    def _append(self, line: bytes) -> None:
        if self._is_open():
            with suppress(OSError):
                os.write(self._descriptor or 0, line)

    def _report(self, path: str, stamp: Stamp | None, use: Use) -> None:
        self._append(os.fsencode(f"{use:d} {' '.join(map(str, stamp or ()))}{path}\0"))

    def _report_earlier(self) -> None:
        found = reads.found[self._handed_over :]
        self._handed_over += len(found)
        for read in found:
            self._report(read.path, read.stamp, read.use)

    def _become_worker(self) -> None:
        reads.report = self._report
        self._append(b"%d\0" % os.getpid())

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        reads.after_fork()
        self._become_worker()

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned process may be a rank that starts a run, so it is told of the command and of what was read."""
        with reads.unobserved(), suppress(OSError):
            if context.get_spawning_popen() is not None:
                self._open()
                self._report_earlier()
                return _join, (reduction.DupFd(self._descriptor or 0), self.invocation())
        return int, ()


def _join(descriptor: Any, invocation: Invocation) -> Processes:
    processes.observe()
    processes._inherited = invocation
    processes._use(descriptor.detach())
    processes._report_earlier()
    processes._become_worker()
    return processes


processes = Processes()
