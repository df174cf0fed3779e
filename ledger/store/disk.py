"""Durable writes. No file stays open, so a forked child inherits nothing that it could flush."""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainledger.ledger.messages.errors import WriteFailed

DRAFT_PREFIX = ".draft-"


def append(path: Path, chunks: Iterable[bytes | memoryview], create: bool = True) -> None:
    """Add bytes to a file, creating it if need be. On return they survive a power cut, if its name does."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | (os.O_CREAT if create else 0), 0o666)
    try:
        for chunk in chunks:
            rest = memoryview(chunk)
            while rest:
                written = os.write(descriptor, rest)
                if not written:
                    raise OSError(f"the disk accepted none of {len(rest)} bytes")
                rest = rest[written:]
        _flush(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Remove a file. Its name may come back after a power cut."""
    os.unlink(path)  # noqa: PTH108


def sync_folder(path: Path) -> None:
    """Make the names in a folder survive a power cut."""
    sync(path)


def sync(path: Path) -> None:
    """Make what any process has written to a path survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _flush(descriptor)
    finally:
        os.close(descriptor)


def _flush(descriptor: int) -> None:
    """On macOS, fsync leaves the bytes in the drive's own cache. Some network mounts there offer nothing more."""
    if full := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(descriptor)


def make_folder(path: Path) -> None:
    if not path.parent.is_dir():
        make_folder(path.parent)
    path.mkdir(exist_ok=True)
    sync_folder(path.parent)


@contextmanager
def draft_beside(path: Path) -> Iterator[Path]:
    """Yield a hidden name in the path's folder, for a file or a folder that is renamed once it is whole.

    Whatever still has that name when the block ends is removed.
    """
    draft = path.with_name(f"{DRAFT_PREFIX}trainledger-{secrets.token_hex(8)}")
    try:
        yield draft
    finally:
        with suppress(OSError):
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


@contextmanager
def failing_as(message: str) -> Iterator[None]:
    """Turn an error of the disk into `WriteFailed`, with this message before its cause."""
    try:
        yield
    except OSError as error:
        raise WriteFailed(f"{message}: {error}") from error


def publish(path: Path, content: bytes) -> None:
    """Create a small file whole or not at all. Racing writers must be writing the same content."""
    with draft_beside(path) as draft:
        append(draft, [content])
        draft.replace(path)
    sync_folder(path.parent)
