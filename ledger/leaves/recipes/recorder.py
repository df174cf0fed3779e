"""Recording one attempt's recipe as it goes, so that a job that is killed has one too."""

import math
import os
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from trainledger.ledger.events.event import Event
from trainledger.ledger.events.recipes import KERNEL_CHOICES, ExistingFolder, RecipeGap, Source, Variable
from trainledger.ledger.jobs.committer import COMMIT_INTERVAL_S
from trainledger.ledger.jobs.environment import NO_COMMAND_VARIABLE
from trainledger.ledger.jobs.masking import masked_text
from trainledger.ledger.jobs.recording import Recording
from trainledger.ledger.leaves.recipes import unseen
from trainledger.ledger.leaves.recipes.launch import launch_of, recordable_variables
from trainledger.ledger.leaves.recipes.packages import own_package, packages_of
from trainledger.ledger.leaves.recipes.places import is_installed
from trainledger.ledger.leaves.recipes.processes import processes
from trainledger.ledger.leaves.recipes.reads import Read, Use, absolute, reads
from trainledger.ledger.leaves.recipes.sources import Sources
from trainledger.ledger.leaves.recipes.stored import MAX_STORED_FILE_BYTES, is_in_project, is_location
from trainledger.ledger.store.folder import BLOBS, MARKER, SEALS, STREAMS
from trainledger.ledger.store.rows import to_row

_LOOK_INTERVAL_S = 5.0
_HASHING_WHEN_TERMINATED_S = 2.0


class RecipeRecorder:
    """The command, the code and the packages are recorded at once. A thread adds the rest, and hashes the inputs."""

    _read_before_an_end: ClassVar[int] = 0

    def __init__(self, recording: Recording, record_command: bool, mask_secrets: bool) -> None:
        self._recording = recording
        self._lock = threading.RLock()
        self._ending = threading.Event()
        self._deadline_s = math.inf
        self._emitted: set[Event] = set()
        self._folders: set[str] = set()
        self._modules: set[str] = set()
        self._module_count = self._next_read = 0
        self._undescribed: deque[tuple[Read, bool]] = deque()
        self._stale: list[Read] = []
        self._unhashed: deque[tuple[Read, Source]] = deque()
        self._thread = threading.Thread(target=self._serve, name="trainledger-recipe", daemon=True)
        with self._failure_as_gap():
            processes.observe()
            reads.leave_out(recording.folder)
            invocation = processes.invocation()
            self._project = project = invocation.project()
            self._sources = Sources(project, recording.folder)
            self._records_command = record_command = record_command and not os.environ.get(
                NO_COMMAND_VARIABLE
            )
            self._variables = recordable_variables(invocation, record_command)
            for word in invocation.arguments or ():
                _note_named_folder(word.rpartition("=")[2])
            self._emit(launch_of(invocation, project, record_command, mask_secrets))
            processes.collect()
            processes.look_at_open_files()
            self._inherit()
            self._thread.start()
        self.catch_up()

    def catch_up(self) -> None:
        """Record all that is new and needs no hashing."""
        if self._thread.is_alive():
            with self._lock, self._failure_as_gap():
                self._note_new()
            self._warn()

    def declare(self, name: str | os.PathLike[str]) -> None:
        with self._failure_as_gap():
            for path in _files_at(name):
                with suppress(OSError):
                    reads.read(path, Use.DECLARED)

    def close(self) -> None:
        """Wait for the inputs to be hashed. A job that is being terminated has little time, and does not wait long."""
        if self._thread.is_alive():
            is_terminated = self._recording.ending == "terminated"
            if is_terminated:
                self._deadline_s = time.monotonic() + _HASHING_WHEN_TERMINATED_S
            self._ending.set()
            self._thread.join(2 * _HASHING_WHEN_TERMINATED_S if is_terminated else None)
            RecipeRecorder._read_before_an_end = self._next_read

    def _inherit(self) -> None:
        """A run takes the last version of all that its process has read. What an earlier run read may be stale."""
        found = reads.found[:]
        self._next_read = len(found)
        latest = {read.path: (read, at < self._read_before_an_end) for at, read in enumerate(found)}
        self._take(list(latest.values()))

    def _take(self, new: list[tuple[Read, bool]]) -> None:
        """Code comes first, since its words tell a config from data. Small inputs wait for the thread."""
        for read, is_old in sorted(new, key=lambda each: each[0].use is not Use.EXECUTED):
            is_small_input = read.content is None and read.use is not Use.EXECUTED
            if is_small_input and read.size_bytes <= MAX_STORED_FILE_BYTES:
                self._undescribed.append((read, is_old))
            elif source := self._describe(read, is_old):
                self._emit_once(source)
                if source.note == "hashing":
                    self._unhashed.append((read, source))

    def _describe(self, read: Read, is_old: bool) -> Source | None:
        if is_old and read.use is not Use.EXECUTED and not read.is_current():
            self._stale.append(read)  # It counts only if this run does not read the file's new content.
            return None
        return self._sources.describe(read)

    def _note_new(self) -> None:
        processes.collect()
        if len(sys.modules) != self._module_count:
            modules = sys.modules.copy().keys()
            self._module_count, new = len(modules), modules - self._modules
            self._modules |= new
            unseen.note_modules(new)
            unseen.observe_native_calls()
            for package in sorted(packages_of(new) | own_package(), key=lambda package: package.name):
                self._emit_once(package)
        found = reads.found[self._next_read :]
        self._next_read += len(found)
        # An import opens a module before it executes it, and the second says more.
        last = {(read.path, read.stamp): read for read in found}
        self._take([(read, False) for read in last.values()])
        for name in sorted(self._variables.keys() & (self._sources.names | KERNEL_CHOICES)):
            if (variable := Variable(name, self._variables[name])) not in self._emitted:
                self._emit_once(variable)
                _note_named_folder(variable.value)
        self._note_folders()
        for reason in sorted(reads.gaps | self._sources.gaps):
            self._emit_once(RecipeGap(reason))

    def _note_folders(self) -> None:
        folders = reads.folders.copy()
        for path in sorted(folders.keys() - self._folders):
            self._folders.add(path)
            location, inside = self._project.location(path), f"{path}/"
            is_needed = folders[path] and not (is_installed(inside) or self._project.is_cached(inside))
            is_needed &= not (
                Path(path).name in (STREAMS, SEALS, BLOBS) and Path(path).with_name(MARKER).exists()
            )
            is_told = self._records_command or is_in_project(location)
            if is_needed and is_told and is_location(location) and masked_text(location) == location:
                self._emit_once(ExistingFolder(location))

    def _serve(self) -> None:
        next_look_s = time.monotonic() + COMMIT_INTERVAL_S
        hashing, is_idle = self._hash_inputs(), False
        with self._failure_as_gap():
            while not self._recording.buffer.refusal:
                is_last = self._ending.wait(COMMIT_INTERVAL_S if is_idle else 0)
                if is_last or time.monotonic() >= next_look_s:
                    next_look_s = time.monotonic() + _LOOK_INTERVAL_S
                    processes.look_at_open_files()
                with self._lock:
                    self._note_new()
                with suppress(Warning):  # The user has made warnings errors, but nobody could catch one here.
                    self._warn()
                until_s, is_idle = time.monotonic() + COMMIT_INTERVAL_S, False
                while not is_idle and time.monotonic() < (self._deadline_s if is_last else until_s):
                    is_idle = next(hashing)
                if is_last:
                    self._finish()
                    return

    def _finish(self) -> None:
        if self._undescribed:
            self._emit(RecipeGap(f"it ended before {len(self._undescribed):,} inputs were listed"))
        with self._lock:
            for read in self._stale:
                if reads.latest[read.path] is read and (source := self._sources.describe(read)):
                    self._emit(_hashed(source, read) if source.note == "hashing" else source)
            self._note_new()

    def _hash_inputs(self) -> Iterator[bool]:
        """Do a little at a time, and yield whether there is nothing left."""
        while True:
            yield from self._hash_small_inputs()
            if self._unhashed:
                read, source = self._unhashed.popleft()
                for _ in read.hash_in_steps():
                    yield False
                    yield from self._hash_small_inputs()
                self._emit(_hashed(source, read))
            yield not (self._unhashed or self._undescribed)

    def _hash_small_inputs(self) -> Iterator[bool]:
        for _ in range(len(self._undescribed)):
            read, is_old = self._undescribed.popleft()
            if source := self._describe(read, is_old):
                if source.note == "hashing":
                    deque(read.hash_in_steps(), maxlen=0)
                    source = _hashed(source, read)
                self._emit(source)
            yield False

    def _emit(self, event: Event) -> None:
        """A resumed job records nothing until it has its state back, but its recipe is of the whole attempt."""
        if not self._recording.buffer.refusal:
            self._recording.buffer.rows.append(to_row(event, time.time_ns()))

    def _emit_once(self, event: Event) -> None:
        if event not in self._emitted:
            self._emitted.add(event)
            self._emit(event)

    def _warn(self) -> None:
        with suppress(IndexError):
            while True:
                warnings.warn(self._sources.warnings.pop(0), stacklevel=1)

    @contextmanager
    def _failure_as_gap(self) -> Iterator[None]:
        """Training matters more than its recipe, so a failure here is recorded and the job goes on."""
        with reads.unobserved():
            try:
                yield
            except Exception as error:
                self._emit_once(RecipeGap(f"recording it failed: {type(error).__name__}"))
                print(
                    f"trainledger: the run's code and data files were not all recorded: {error!r}",
                    file=sys.stderr,
                )


def _note_named_folder(word: str) -> None:
    """A script may only test that its output folder is there, or write to it from C or in a worker."""
    with suppress(OSError, ValueError):
        if word and (path := absolute(word)):
            reads.note_folder(path)
            if "/" in word:
                reads.note_folder(path.rpartition("/")[0])


def _hashed(source: Source, read: Read) -> Source:
    return replace(source, digest=read.digest, note=None if read.digest else "changed")


def _files_at(name: str | os.PathLike[str]) -> Iterator[str | os.PathLike[str]]:
    """Yield a file, or each file below a folder. Links are followed, and hidden folders are left out."""
    yield name
    visited = set()
    for folder, folders, files in os.walk(name, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        yield from (f"{folder}/{file}" for file in sorted(files))
