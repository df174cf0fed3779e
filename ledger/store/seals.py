"""Seals. A chain cannot show a dropped tail or a deleted stream; a list of every stream's head can."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec

from trainledger.ledger.messages.errors import BadInput, CorruptLedger
from trainledger.ledger.store import disk
from trainledger.ledger.store.commits import LOG, check_format, sha256
from trainledger.ledger.store.folder import SEALS, entries, make_inside, open_inside
from trainledger.ledger.store.heads import Head, commits_under, departure, head_of
from trainledger.ledger.store.stream import Stream

MAX_SEAL_BYTES = 1 << 26


class Seal(msgspec.Struct, frozen=True):
    """Its digest is the SHA-256 of its file. It holds no time, so the same ledger gives the same seal."""

    format: int
    heads: tuple[Head, ...]


class Streams(Protocol):
    """What a seal is made of and checked against: a `Ledger`, which checks its seals whenever it reads."""

    folder: Path
    folders: list[Path]
    streams: list[Stream]
    damaged: dict[str, str]


def seal_bytes(ledger: Streams) -> bytes:
    """A seal states the oldest format that can hold it, so a ledger at rest keeps the seal that it always had."""
    heads = tuple(map(head_of, ledger.streams))
    return msgspec.json.encode(Seal(2 if any(head.journal for head in heads) else 1, heads))


def write_seal(ledger: Streams) -> str:
    """Seal the ledger as it was read, and return the digest."""
    content = seal_bytes(ledger)
    digest = sha256(content)
    path = seal_path(ledger.folder, digest)
    with disk.failing_as(f"{path.parent}: cannot write a seal"):
        if not path.exists():
            make_inside(path.parent)
            for stream in ledger.streams:
                if stream.folder.parent.parent == ledger.folder:
                    _sync(stream)
            disk.publish(path, content)
    return digest


def _sync(stream: Stream) -> None:
    """A commit can be read before its writer has synced it. The log is last, in case the journal was just folded."""
    if stream.tail.commits:
        with suppress(FileNotFoundError):
            disk.sync(Path(stream.journal_path))
        disk.sync_folder(stream.folder)
    disk.sync(stream.folder / LOG)


def seal_path(folder: Path, digest: str) -> Path:
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise BadInput(f"a seal is 64 hexadecimal digits, found {digest!r}")
    return folder / SEALS / f"{digest}.json"


def seal_files(folders: list[Path]) -> list[Path]:
    return [path for folder in folders for path in entries(folder / SEALS) if path.suffix == ".json"]


def stored_seals(ledger: Streams) -> dict[str, Seal]:
    return {path.stem: read_seal(path) for path in seal_files(ledger.folders)}


def seal_content(path: Path) -> bytes:
    with open_inside(path) as file:
        content = file.read(MAX_SEAL_BYTES)
    if (found := sha256(content)) != path.stem:
        raise CorruptLedger(f"{path}: hashes to {found}, which is not its name")
    return content


def read_seal(path: Path) -> Seal:
    return decode_seal(seal_content(path), path.stem, str(path))


def decode_seal(content: bytes, digest: str, place: str) -> Seal:
    if sha256(content) != digest:
        raise CorruptLedger(f"{place}: does not hash to its name")
    try:
        check_format(content, place)
        seal = msgspec.json.decode(content, type=Seal)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise CorruptLedger(f"{place}: is not a seal: {error}") from None
    # A stream counted twice would hide commits made after the seal.
    if len({head.stream for head in seal.heads}) != len(seal.heads):
        raise CorruptLedger(f"{place}: lists a stream twice")
    return seal


def check_seal(ledger: Streams, digest: str, seal: Seal) -> int:
    """Raise unless everything that the seal covers is in the ledger, unchanged. Returns how many commits that is.

    Streams that the ledger has left out as damaged are passed over.
    """
    streams, commits = {stream.name: stream for stream in ledger.streams}, 0
    for head in seal.heads:
        if head.stream in streams or head.stream not in ledger.damaged:
            _check_head(ledger, digest, head, streams.get(head.stream))
            commits += commits_under(streams[head.stream], head)
    return commits


def _check_head(ledger: Streams, digest: str, head: Head, stream: Stream | None) -> None:
    if problem := departure(stream, head):
        raise CorruptLedger(
            f"{ledger.folder}: seal {digest} covers {head.commits} commits of stream {head.stream}, {problem}"
        )


class SealChecker:
    """Checks a ledger against its seals again and again. A stream that has not changed is not compared twice."""

    def __init__(self) -> None:
        self._seals: dict[Path, Seal] = {}
        self._held_at: dict[tuple[Path, str], str | None] = {}

    def broken(self, ledger: Streams, files: list[Path]) -> dict[str, str]:
        """Return why each of these seals does not hold, by its digest."""
        streams, reasons = {stream.name: stream for stream in ledger.streams}, {}
        for path in files:
            try:
                self._check(ledger, streams, path)
            except CorruptLedger as error:
                reasons[path.stem] = error.args[0]
        return reasons

    def _check(self, ledger: Streams, streams: dict[str, Stream], path: Path) -> None:
        if path not in self._seals:
            self._seals[path] = read_seal(path)
        for head in self._seals[path].heads:
            stream = streams.get(head.stream)
            if stream is None and head.stream in ledger.damaged:
                raise CorruptLedger(
                    f"{ledger.folder}: seal {path.stem} covers the damaged stream {head.stream}"
                )
            if stream is None or self._held_at.get((path, head.stream)) != stream.head:
                _check_head(ledger, path.stem, head, stream)
                self._held_at[path, head.stream] = stream.head if stream else None
