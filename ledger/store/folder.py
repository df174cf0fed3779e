"""A ledger's folder: the marker that states its format, and safe access to what lies in it."""

import os
import stat
import time
from pathlib import Path
from typing import BinaryIO

import msgspec

from trainledger.ledger.messages.errors import BadInput, CorruptLedger
from trainledger.ledger.store import disk
from trainledger.ledger.store.commits import FORMAT, check_format

MARKER = "ledger.json"
STREAMS = "streams"
SEALS = "seals"
BLOBS = "blobs"
UNPACKED = "unpacked-"

Stamp = tuple[int, int, int, int]
"""A file's inode, size and two times. It changes whenever the file does, and is far cheaper than a hash."""

_BUFFER_BYTES = 1 << 13
_MARKER_BYTES = msgspec.json.encode({"format": FORMAT})


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "trainledger")  # noqa: PTH111


def refuse_published(path: Path) -> None:
    """A ledger in a zip file is read from a copy in the cache, where a change would be lost."""
    copies = (
        each for each in path.parents if each.name.startswith(UNPACKED) and each.parent == cache_folder()
    )
    if any(copies) or (path.is_file() and path.suffix == ".zip"):
        raise BadInput("a ledger in a zip file can only be read. Unzip it to change it")


def create_ledger(folder: Path) -> None:
    """Make the folder a ledger, unless it is one. Other files in it are left alone."""
    refuse_published(folder)
    with disk.failing_as(f"{folder}: cannot write a ledger here"):
        if (folder / MARKER).exists():
            check_ledger(folder)
        else:
            _refuse_nesting(folder)
            disk.make_folder(folder)
            disk.publish(folder / MARKER, _MARKER_BYTES)
        make_inside(folder / STREAMS)


def _refuse_nesting(folder: Path) -> None:
    """Readers would take a stray folder among a ledger's own files for damage."""
    for each in (resolved := folder.resolve(), *resolved.parents):
        if each.name in (STREAMS, SEALS, BLOBS) and (each.parent / MARKER).exists():
            raise BadInput(f"{folder}: lies among the files of the ledger {each.parent}; name another folder")


def check_ledger(folder: Path) -> None:
    marker = folder / MARKER
    if not os.path.lexists(marker):
        reason = f"it has no {MARKER}" if folder.is_dir() else "there is no such folder"
        raise BadInput(f"{folder} is not a ledger: {reason}")
    with open_inside(marker) as file:
        content = file.read(4096)
    try:
        check_format(content, str(marker))
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise CorruptLedger(f"{marker}: expected {_MARKER_BYTES.decode()}: {error}") from None


def entries(folder: Path) -> list[Path]:
    """What a folder inside a ledger holds, in name order, less the hidden files that other programs drop."""
    try:
        refuse_link(folder)
        return sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=str)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise CorruptLedger(f"{folder}: {error.strerror}") from None


def make_inside(folder: Path) -> None:
    """Make a folder inside a ledger, which may be a stranger's."""
    refuse_published(folder)
    refuse_link(folder)
    disk.make_folder(folder)


def refuse_link(path: Path | str) -> None:
    if os.path.islink(path):  # noqa: PTH114
        raise CorruptLedger(f"{path}: is a link, which could lead outside the ledger")


def stamp_of(path: str) -> Stamp | None:
    """The file is opened, since NFS answers a plain `stat` from a cache that may be a minute old."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    except OSError:
        # This stamp is like no other, so the caller reads the file and learns what is wrong.
        return 0, 0, 0, time.monotonic_ns()
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def has_grown(before: Stamp | None, now: Stamp | None) -> bool:
    return before is not None and now is not None and before[0] == now[0] and before[1] < now[1]


def open_inside(path: Path | str) -> BinaryIO:
    return os.fdopen(descriptor_inside(path), "rb", _BUFFER_BYTES)


def descriptor_inside(path: Path | str) -> int:
    """Open a ledger's file, refusing links, pipes and devices."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if not isinstance(error, PermissionError):
            refuse_link(path)
        raise CorruptLedger(f"{path}: {error.strerror}") from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise CorruptLedger(f"{path}: is not a regular file")
    return descriptor
