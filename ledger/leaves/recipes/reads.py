"""The files that this process and its workers have read, as Python's audit hooks (PEP 578) report them.

The hook runs inside the job's own calls, so it only notes a file's stamp, and copies the few small files that may be
code or configs. It never raises. Hashing is left to another thread, unless the job is about to overwrite the file.
"""

import hashlib
import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from types import CodeType
from typing import Any

from trainledger.ledger.jobs.credentials import is_credential
from trainledger.ledger.leaves.recipes.kinds import STORABLE_SUFFIXES
from trainledger.ledger.leaves.recipes.neighbours import Neighbours
from trainledger.ledger.leaves.recipes.places import is_download, is_installed
from trainledger.ledger.leaves.recipes.stored import (
    MAX_FILES,
    MAX_FOLDERS,
    MAX_STORED_BYTES,
    MAX_STORED_FILE_BYTES,
)
from trainledger.ledger.store.cache import load_checked, store_checked
from trainledger.ledger.store.folder import BLOBS, MARKER, SEALS, STREAMS, Stamp, cache_folder

_CHUNK_BYTES = 1 << 23
_REMEMBERED_FROM_BYTES = 1 << 22
_MAX_COPIED_DATA_FILES = 100
_MAX_COPIED_DATA_BYTES = 1 << 18
_MAX_COPIED_UNIMPORTED_FILES = 1_000
_HASHED_BEFORE_UPDATE_BYTES = 1 << 26
_MAX_KEPT_BY_A_WORKER = 2_000
# The `tokenizers` and `sentencepiece` libraries read these from Rust and C++, beside the config that Python reads.
_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
)


class Use(IntEnum):
    """How we know of a file. A later member says more about it."""

    WRITTEN = 0
    GUESSED = 1
    OPENED = 2
    DECLARED = 3
    EXECUTED = 4


def stamp_from(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(slots=True, eq=False)
class Read:
    """One version of a file. With no `stamp`, the content that the job read is known to be gone."""

    path: str
    stamp: Stamp | None
    use: Use
    content: bytes | None = None
    digest: str | None = None

    @property
    def size_bytes(self) -> int:
        return self.stamp[1] if self.stamp else 0

    def is_current(self) -> bool:
        try:
            return stamp_from(os.stat(self.path)) == self.stamp  # noqa: PTH116
        except OSError:
            return False

    def copy(self) -> None:
        with suppress(OSError), open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
            content = file.read(self.size_bytes + 1)
            if stamp_from(os.fstat(file.fileno())) == self.stamp and len(content) == self.size_bytes:
                self.content, self.digest = content, hashlib.sha256(content).hexdigest()

    def hash_in_steps(self) -> Iterator[None]:
        """Set the digest, if the file is still as it was read. A large file's is kept in the cache for later jobs."""
        if self.digest or not self.stamp:
            return
        memo = None
        if self.size_bytes >= _REMEMBERED_FROM_BYTES:
            key = hashlib.sha256(repr((os.path.realpath(self.path), self.stamp)).encode()).hexdigest()
            memo = cache_folder() / "digests" / key
            if known := load_checked(memo):
                self.digest = known.decode()
                return
        with suppress(OSError):
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                digest, left_bytes = hashlib.sha256(), self.size_bytes
                while left_bytes > 0 and (chunk := os.read(descriptor, min(left_bytes, _CHUNK_BYTES))):
                    digest.update(chunk)
                    left_bytes -= len(chunk)
                    if left_bytes:
                        yield
                    if self.digest:  # Another thread was quicker.
                        return
                if stamp_from(os.fstat(descriptor)) == self.stamp:
                    self.digest = digest.hexdigest()
            finally:
                os.close(descriptor)
        if memo and self.digest:
            store_checked(memo, self.digest.encode())


class Reads:
    """`found` lists each version of a file in the order of reading. A worker process also passes each to `report`."""

    def __init__(self) -> None:
        self.found: list[Read] = []
        self.latest: dict[str, Read] = {}
        self.written: set[str] = set()
        self.folders: dict[str, bool] = {}  # Whether each was there before the job.
        self.inodes: set[int] = set()
        self.gaps: set[str] = set()
        self.report: Callable[[str, Stamp | None, Use], None] | None = None
        self.on_import: Callable[[], None] = lambda: None
        self.neighbours: Neighbours | None = None
        self._seen: set[int] = set()
        self._ledgers: tuple[str, ...] = ()
        self._made_folders: tuple[str, ...] = ()
        self._copied_data = self._copied_unimported = self._copied_bytes = 0
        self._busy: set[int] = set()
        self._unheard_ns = range(0)

    def listen(self, process_start_ns: int) -> None:
        self._unheard_ns = range(process_start_ns, time.time_ns())
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "exec": self._on_exec,
            "sqlite3.connect": lambda path: self._on_open(path, None, os.O_RDWR),
            "os.rename": self._on_rename,
            "os.mkdir": self._on_mkdir,
            "os.remove": self._on_change,
            "os.truncate": self._on_change,
            "shutil.rmtree": self._on_folder_change,
        }
        guarded = self.guarded

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                guarded(handlers[event], *arguments)

        sys.addaudithook(hook)

    def guarded(self, handler: Callable[..., None], *arguments: Any) -> None:
        """Call a handler on the job's own thread, unless it is we who are opening a file."""
        thread = threading.get_ident()
        if thread not in self._busy:
            try:
                self._busy.add(thread)
                handler(*arguments)
            except (OSError, ValueError):
                pass  # The job's own call is about to fail in the same way.
            except Exception as error:
                self.gaps.add(f"a file could not be noted: {type(error).__name__}")
            finally:
                self._busy.discard(thread)

    @contextmanager
    def unobserved(self) -> Iterator[None]:
        thread = threading.get_ident()
        was_busy = thread in self._busy
        self._busy.add(thread)
        try:
            yield
        finally:
            if not was_busy:
                self._busy.discard(thread)

    def after_fork(self) -> None:
        """A new thread may be given the id of one that did not survive the fork."""
        self._busy.clear()

    def leave_out(self, ledger: Path) -> None:
        if f"{ledger}/{MARKER}" not in self._ledgers:
            self._ledgers += (
                f"{ledger}/{MARKER}",
                *(f"{ledger}/{name}/" for name in (STREAMS, SEALS, BLOBS)),
            )

    def is_in_a_ledger(self, path: str) -> bool:
        return path.startswith(self._ledgers)

    def read(self, name: Any, use: Use = Use.OPENED) -> None:
        """Note that the job is about to read a file."""
        path = absolute(name)
        if path is None or (
            use is not Use.DECLARED and (is_installed(path) or path.startswith(self._ledgers))
        ):
            return
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):
            return
        stamp = stamp_from(status)
        if (key := hash((path, stamp, use))) in self._seen or len(self._seen) > 2 * MAX_FILES:
            return
        self._seen.add(key)
        if self.neighbours and use is Use.OPENED and (complaint := self.neighbours.complaint(path)):
            self.gaps.add(complaint)
        if self.report:
            self.report(path, stamp, use)
        if not self.report or len(self.found) < _MAX_KEPT_BY_A_WORKER or use is Use.EXECUTED:
            self.add(path, stamp, use)
        if path.endswith("/tokenizer_config.json"):
            for beside in _TOKENIZER_FILES:
                with suppress(OSError):
                    self.read(Path(path).with_name(beside), Use.GUESSED)

    def write(self, name: Any) -> None:
        """Note that the job is about to replace a file's content."""
        path = absolute(name)
        if path is None or is_installed(path) or path.startswith(self._ledgers):
            return
        if self.neighbours:
            with suppress(OSError):
                self.neighbours.note_write(path)
        if path in self.written:
            return
        self.note_folder(path.rpartition("/")[0])
        self._hash_now(self.latest.get(path))
        if self.report:
            self.report(path, None, Use.WRITTEN)
        self.add(path, None, Use.WRITTEN)

    def note_folder(self, path: str) -> None:
        """Note a folder that the job may need. One that changed before the hook was listening may be its own work."""
        if (
            path not in self.folders
            and len(self.folders) < MAX_FOLDERS
            and not f"{path}/".startswith(self._made_folders)
        ):
            with suppress(OSError, ValueError):
                if stat.S_ISDIR((status := os.stat(path)).st_mode):  # noqa: PTH116
                    self.folders[path] = status.st_ctime_ns not in self._unheard_ns

    def add(self, path: str, stamp: Stamp | None, use: Use) -> None:
        """Take in what this process or a worker has noted."""
        if use is Use.WRITTEN:
            # In a notebook it is the author who writes code and configs, through the same process.
            if len(self.written) < MAX_FILES and not (is_interactive() and path.endswith(STORABLE_SUFFIXES)):
                self.written.add(path)
            return
        is_own_work = path in self.written or path.startswith(self._made_folders)
        if is_own_work and use is not Use.DECLARED and not is_download(path):
            return
        known = self.latest.get(path)
        if known and known.use >= use and (known.stamp == stamp or use < known.use == Use.EXECUTED):
            return  # A traceback reads the source of a module, but the job goes on with what it imported.
        if len(self.found) >= MAX_FILES and use is not Use.EXECUTED:
            self.gaps.add(f"it read over {MAX_FILES:,} files, and the later ones are not listed")
            return
        read = Read(path, stamp, use)
        if known and known.stamp == stamp:
            read.content, read.digest = known.content, known.digest
        if stamp and read.content is None and self._may_copy(read):
            read.copy()
        if stamp:
            self.inodes.add(stamp[0])
        self.latest[path] = read
        self.found.append(read)

    def _may_copy(self, read: Read) -> bool:
        """The first few small files of data are copied too, since one may turn out to hold a secret."""
        if read.use is Use.EXECUTED or read.path.endswith(STORABLE_SUFFIXES):
            if read.size_bytes > MAX_STORED_FILE_BYTES:
                return False
            self._copied_unimported += read.use is not Use.EXECUTED and not read.path.endswith(".py")
            if read.use is not Use.EXECUTED and (
                self._copied_unimported > _MAX_COPIED_UNIMPORTED_FILES
                or self._copied_bytes > MAX_STORED_BYTES
            ):
                return False
            self._copied_bytes += read.size_bytes
        else:
            if read.size_bytes > _MAX_COPIED_DATA_BYTES:
                return False
            self._copied_data += 1
            if self._copied_data > _MAX_COPIED_DATA_FILES and not is_download(read.path):
                return False
        return not is_credential(read.path)

    def _hash_now(self, read: Read | None) -> None:
        if read and not read.digest and not is_credential(read.path) and read.is_current():
            for _ in read.hash_in_steps():
                pass

    def _on_open(self, name: Any, mode: str | None, flags: int) -> None:
        access = flags & os.O_ACCMODE
        if access == os.O_RDONLY:
            self.read(name)
        elif access == os.O_WRONLY or flags & os.O_TRUNC or not os.path.exists(name):  # noqa: PTH110
            self.write(name)
        else:
            # NumPy maps a file for update by default, so a large one is probably only read.
            self.read(name)
            read = self.latest.get(absolute(name) or "")
            if read and read.size_bytes <= _HASHED_BEFORE_UPDATE_BYTES:
                self._hash_now(read)
                self.write(name)

    def _on_exec(self, code: Any) -> None:
        if isinstance(code, CodeType) and code.co_name == "<module>" and not code.co_filename.startswith("<"):
            self.on_import()
            self.read(code.co_filename, Use.EXECUTED)

    def _on_mkdir(self, name: Any, *_: Any) -> None:
        path = absolute(name)
        if path and not (
            is_installed(f"{path}/") or f"{path}/".startswith(self._ledgers) or os.path.lexists(path)
        ):
            self.note_folder(path.rpartition("/")[0])
            if len(self.folders) < MAX_FOLDERS:
                self.folders.setdefault(path, False)

    def _on_change(self, name: Any, *_: Any) -> None:
        self._hash_now(self.latest.get(absolute(name) or ""))

    def _on_folder_change(self, name: Any, *_: Any) -> None:
        inside = f"{absolute(name)}/"
        for read in [read for read in self.found if read.path.startswith(inside)]:
            self._hash_now(read)

    def _on_rename(self, old: Any, new: Any, *_: Any) -> None:
        if os.path.isdir(old):  # noqa: PTH112
            self._on_folder_change(old)
            self._made_folders = (*self._made_folders[-100:], f"{absolute(new)}/")
        else:
            self._on_change(old)
            self.write(new)


def absolute(name: Any) -> str | None:
    """Return the absolute path, with its links as the job spelled them, or None for a descriptor or a file object."""
    if not isinstance(name, str | bytes | os.PathLike):
        return None
    path = os.fsdecode(name)
    if ".." in path:  # The parent of a link is that of its target.
        above, found, below = f"/{path}".rpartition("/../")
        if found:
            path = f"{os.path.realpath(f'{above}/..'[1:])}/{below}"
    path = os.path.abspath(path)  # noqa: PTH100
    return path[1:] if path.startswith("//") else path


def is_interactive() -> bool:
    return hasattr(sys, "ps1") or "ipykernel" in sys.modules


reads = Reads()
