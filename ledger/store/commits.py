"""The hash chain. Each line of a stream's log, and of its journal, is `<SHA-256 of the JSON> <JSON>\\n`."""

import hashlib
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Annotated, BinaryIO, Protocol, TypeVar

import msgspec

from trainledger.ledger.events.event import Count
from trainledger.ledger.messages.errors import BadInput, CorruptLedger
from trainledger.ledger.store.schema import NAME

FORMAT = 2
LOG = "commits.log"
PACK = "blobs.pack"
MAX_LINE_BYTES = 1 << 22
MAX_RANGE_BYTES = 1 << 29
# What a writer allows itself, so that a line fits whatever its files are called.
MAX_COMMIT_RANGES = MAX_LINE_BYTES // 256 - 8

Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
# No separator and no leading dot, so a ledger cannot name a path outside itself.
STREAM_NAME = r"[0-9a-z][0-9a-z-]{0,63}"
TAG = rf"{NAME}(\.{NAME})?"
_is_file_name = lru_cache(maxsize=1024)(re.compile(rf"{TAG}\.arrows|blobs\.pack").fullmatch)


class Range(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """Bytes that a commit added to one file. Its name is checked with its commit, since a pattern here would be slow."""

    file: Annotated[str, msgspec.Meta(max_length=255)]
    offset: Count
    length: Annotated[int, msgspec.Meta(ge=1, le=MAX_RANGE_BYTES)]
    rows: Count
    sha256: Annotated[str, msgspec.Meta(min_length=64, max_length=64)]


class Origin(msgspec.Struct, frozen=True):
    """The process that owns a stream. `machine` tells apart hosts and containers that share a name."""

    stream: str
    host: str
    machine: str
    pid: Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]


class Commit(msgspec.Struct, frozen=True, omit_defaults=True):
    """A line of the log. The first has an origin and no previous; one with no ranges is a heartbeat.

    It `folds` that many commits of the journal into its ranges. `runs` has every `run_id` in them, if it is given.
    """

    format: int
    time_ns: Count
    previous: Digest | None = None
    origin: Origin | None = None
    ranges: tuple[Range, ...] = ()
    folds: Annotated[int, msgspec.Meta(ge=0, le=MAX_LINE_BYTES)] = 0
    runs: tuple[str | None, ...] | None = None


class Mark(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """A place in a log: after this many lines, the last of which has this hash.

    Since each line names the one before it, a mark stands for all that the stream held by then.
    """

    lines: int = 0
    size_bytes: int = 0
    hash: str | None = None
    commits: int = 0


class _Chained(Protocol):
    @property
    def previous(self) -> str | None: ...


Line = TypeVar("Line", bound=_Chained)


class _Versioned(msgspec.Struct):
    format: int


_COMMITS = msgspec.json.Decoder(Commit)


def sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def encode_commit(commit: _Chained) -> tuple[str, bytes]:
    """The commit's hash and its line."""
    body = msgspec.json.encode(commit)
    digest = sha256(body)
    return digest, b"%s %s\n" % (digest.encode(), body)


def check_format(document: bytes, place: str) -> None:
    found = msgspec.json.decode(document, type=_Versioned).format
    if found > FORMAT:
        raise BadInput(
            f"{place}: written in format {found}, but this trainledger reads up to format {FORMAT}. "
            "Upgrade trainledger to open it."
        )
    if found < 1:
        raise CorruptLedger(f"{place}: there is no format {found}")


def read_commits(
    log: BinaryIO, place: str, index: int = 0, previous: str | None = None
) -> Iterator[tuple[str, Commit, int]]:
    return read_lines(log, _decode_commit, place, index, previous)


def read_lines(
    log: BinaryIO, decode: Callable[[bytes], Line], place: str, index: int, previous: str | None
) -> Iterator[tuple[str, Line, int]]:
    """Each whole commit from the file's position on: its hash, itself, and its line's length.

    | The next line is                                  | It means                   |
    |---------------------------------------------------|----------------------------|
    | whole, and hashes as it says                      | a commit                   |
    | the last, and lacks its newline                   | a torn write: stop         |
    | the last, and holds zero bytes that a crash left  | a torn write: stop         |
    | a whole commit, then another byte for its newline | corruption                 |
    | anything else                                     | corruption                 |
    """
    while line := log.readline(MAX_LINE_BYTES):
        stated, body = line[:64].decode("ascii", "backslashreplace"), line[65:-1]
        found = sha256(body)
        if found != stated or line[64:65] != b" " or not line.endswith(b"\n"):
            if _is_torn(line, whole=found == stated, log=log):
                return
            problem = (
                f"hashes to {found}, but its line says {stated!r}" if found != stated else "is malformed"
            )
            raise CorruptLedger(f"{place}: commit {index} {problem}")
        try:
            commit = decode(body)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise CorruptLedger(f"{place}: commit {index} is not a commit: {error}") from None
        except (BadInput, CorruptLedger) as error:
            raise type(error)(f"{place}: commit {index}{error}") from None
        if commit.previous != previous:
            raise CorruptLedger(
                f"{place}: commit {index} follows {commit.previous}, but the one before it is {previous}"
            )
        yield found, commit, len(line)
        index, previous = index + 1, found


def _is_torn(line: bytes, whole: bool, log: BinaryIO) -> bool:
    if line.endswith(b"\n"):
        return b"\0\0" in line and not log.read(1)
    return len(line) < MAX_LINE_BYTES and (not whole or line.endswith(b"\0"))


def _decode_commit(body: bytes) -> Commit:
    try:
        commit = _COMMITS.decode(body)
    except msgspec.DecodeError:
        check_format(body, "")  # A later format may have another shape.
        raise
    if not 1 <= commit.format <= FORMAT:
        check_format(body, "")
    for stored in commit.ranges:
        if not _is_file_name(stored.file):
            raise msgspec.ValidationError(f"{stored.file!r} is not the name of a stream's file")
    return commit
