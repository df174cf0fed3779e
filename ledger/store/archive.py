"""A ledger as one zip file. Such a file is a stranger's, so its names and sizes are checked before any is unpacked."""

import os
import re
import shutil
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from trainledger.ledger.messages.errors import BadInput, CorruptLedger, LedgerError, WriteFailed
from trainledger.ledger.messages.progress import tracked
from trainledger.ledger.store import disk
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.folder import BLOBS, MARKER, SEALS, STREAMS, UNPACKED, cache_folder

MAX_MEMBERS = 1_000_000
MAX_UNPACKED_BYTES = 1 << 38
MAX_INFLATION = 100
"""A file may unpack to this many times its size, or to `ALWAYS_ALLOWED_BYTES` if that is more."""
ALWAYS_ALLOWED_BYTES = 1 << 28

_MEMBER = re.compile(rf"{re.escape(MARKER)}|({SEALS}|{BLOBS}|{STREAMS}/[^/]+)/[^/]+")
_UNREADABLE = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError


def as_folder(path: Path) -> Path:
    """Return the folder of a ledger. One that is a file is unpacked into the cache, once."""
    if not path.is_file():
        return path
    status = path.stat()
    identity = f"{path.resolve()} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    folder = cache_folder() / f"{UNPACKED}{sha256(os.fsencode(identity))[:32]}" / path.name
    if not folder.is_dir():
        with (
            disk.failing_as(f"{path}: cannot unpack it into {cache_folder()}"),
            disk.draft_beside(folder) as draft,
        ):
            cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                unpack(path, draft)
                draft.rename(folder)
            except OSError:
                if not folder.is_dir():  # Otherwise another process was first.
                    raise
    return folder


def unpack(file: Path, folder: Path) -> None:
    """Write the ledger in a zip file to a new folder, as plain files. It may lie in any folder of the archive."""
    with file.open("rb") as opened:
        if opened.read(2) != b"PK":
            raise BadInput(f"{file} is not a ledger: it is neither a folder nor a zip file")
    try:
        with zipfile.ZipFile(file) as archive:
            members = _checked_members(file, archive)
            folder.mkdir(parents=True)
            if (needed := sum(each.file_size for each in members.values())) > shutil.disk_usage(folder).free:
                raise WriteFailed(f"{file}: unpacks to {needed:,} bytes, and {folder.parent} has less room")
            for name in tracked(list(members), "Unpacking"):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(members[name]) as source, (folder / name).open("xb") as target:
                    shutil.copyfileobj(source, target)
    except LedgerError:
        raise
    except _UNREADABLE as error:
        raise CorruptLedger(f"{file} is truncated or damaged, and cannot be unpacked: {error}") from None


def _checked_members(file: Path, archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    listed = archive.infolist()
    allowed = min(MAX_UNPACKED_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_INFLATION * file.stat().st_size))
    if len(listed) > MAX_MEMBERS:
        raise CorruptLedger(f"{file} has {len(listed):,} members, and the limit is {MAX_MEMBERS:,}")
    if (size_bytes := sum(each.file_size for each in listed)) > allowed:
        raise CorruptLedger(
            f"{file} would unpack to {size_bytes:,} bytes, and the limit for its size is {allowed:,}"
        )
    files: dict[str, zipfile.ZipInfo] = {}
    for each in listed:
        path = PureWindowsPath(each.filename)  # It takes both kinds of slash, as archivers write them.
        if path.anchor or ".." in path.parts or each.external_attr >> 28 == 0o12:
            raise CorruptLedger(
                f"{file} has a member that could point outside its folder: {each.filename!r:.200}"
            )
        if each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise CorruptLedger(
                f"{file}: {each.filename!r:.200} is packed by a method whose output has no bound"
            )
        is_file = not (each.filename.endswith(("/", "\\")) or path.name.startswith("."))
        if is_file and files.setdefault(path.as_posix(), each) is not each:
            raise CorruptLedger(f"{file} has two members of one name")
    markers = [name for name in files if name.rpartition("/")[2] == MARKER]
    if len(markers) != 1:
        inner = next((f". Unpack it, and give {name!r:.200}" for name in files if name.endswith(".zip")), "")
        raise BadInput(f"{file} should hold one ledger, and has {len(markers)} files named {MARKER}{inner}")
    prefix = markers[0].removesuffix(MARKER)
    inside = {name.removeprefix(prefix): each for name, each in files.items() if name.startswith(prefix)}
    return {name: each for name, each in inside.items() if _MEMBER.fullmatch(name)}


def pack(folder: Path, file: Path) -> None:
    """Write a ledger's files with no dates or owners. Events are compressed already, and weights hardly shrink."""
    paths = sorted(each for each in folder.rglob("*") if _MEMBER.fullmatch(str(each.relative_to(folder))))
    with disk.failing_as(f"{file}: cannot write it"), disk.draft_beside(file) as draft:
        with zipfile.ZipFile(draft, "x") as archive:
            for path in tracked([each for each in paths if each.is_file()], "Packing"):
                member = zipfile.ZipInfo(str(path.relative_to(folder)))
                member.file_size, member.external_attr = path.stat().st_size, 0o100644 << 16
                with path.open("rb") as source, archive.open(member, "w") as target:
                    shutil.copyfileobj(source, target)
        draft.replace(file)
