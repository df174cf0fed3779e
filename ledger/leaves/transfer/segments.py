"""Segments: some consecutive commits of a stream with all their bytes, as one message.

A segment is the length of its log lines as a little-endian uint64, those lines, and then each range that
they name, in order. The lines of a journal travel as they are. Folders, S3 and cluster workers all exchange these.
"""

import fcntl
import os
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from trainledger.ledger.messages.errors import BadInput, CorruptLedger, DamagedStream
from trainledger.ledger.store import disk, ipc, journal
from trainledger.ledger.store.commits import LOG, Commit, Range, read_commits, sha256
from trainledger.ledger.store.folder import open_inside, refuse_link
from trainledger.ledger.store.heads import head_of
from trainledger.ledger.store.pieces import open_in_stream, read_range
from trainledger.ledger.store.stream import Stream

SEGMENT_BYTES = 1 << 26
HEADER = struct.Struct("<Q")


class TwoHistories(BadInput):
    def __init__(self, place: object, stream: str) -> None:
        super().__init__(f"{place}: has two histories under the stream name {stream}; neither was changed")


class Segment(NamedTuple):
    """The log's lines from number `first` on."""

    first: int
    data: bytes


class JournalPart(NamedTuple):
    """Whole lines from this offset of the journal that follows that many lines of the log."""

    lines: int
    offset: int
    data: bytes


def parts_of(stream: Stream, first: int, journal_offset: int = 0) -> Iterator[Segment | JournalPart]:
    """All that is committed from line `first` of the log on, less the start of the journal that follows that line.

    If the writer folds the journal meanwhile, the stream is refreshed, and the fold is given in its place.
    """
    while True:
        yield from segments_of(stream, first)
        if first != stream.end.lines:
            first, journal_offset = max(first, stream.end.lines), 0
        if first > stream.end.lines or journal_offset >= stream.tail.size_bytes:
            return
        if (data := journal_bytes(stream)) is not None:
            yield JournalPart(first, journal_offset, data[journal_offset:])
            return


def journal_bytes(stream: Stream) -> bytes | None:
    """The committed bytes of the journal. None if it was just folded, and the stream has been refreshed."""
    tail, end, path = stream.tail, stream.end, stream.journal_path
    if not tail.commits:
        return b""
    try:
        with open_inside(path) as file:
            data = file.read(tail.size_bytes)
        if journal.extended(journal.Tail(end.hash), BytesIO(data), path).hash != tail.hash:
            raise CorruptLedger(f"{path}: was rewritten while it was being read")
    except (CorruptLedger, OSError) as error:
        stream.refresh()
        if stream.end.lines > end.lines:
            return None
        raise DamagedStream(str(error)) from None
    return data


def segments_of(stream: Stream, first: int) -> Iterator[Segment]:
    """The log's lines from number `first` on, checked as they are read. All that precedes any damage is given."""
    if first >= stream.end.lines:
        return
    mark = stream.mark_after(first)
    lines: list[bytes] = []
    data: list[bytes] = []
    size, damage = 0, None
    with open_in_stream(stream.path, LOG) as log:
        log.seek(mark.size_bytes)
        for commit, after in stream.links(mark):
            line, mark = log.read(after.size_bytes - mark.size_bytes), after
            try:
                if (
                    line != b"%s %s\n" % (sha256(line[65:-1]).encode(), line[65:-1])
                    or _hash_of(line) != mark.hash
                ):
                    raise DamagedStream(f"{stream.folder / LOG}: was rewritten while it was being read")
                data += [read_range(stream.path, stored) for stored in commit.ranges]
            except DamagedStream as error:
                damage = error
                break
            lines.append(line)
            size += len(line) + sum(stored.length for stored in commit.ranges)
            if size >= SEGMENT_BYTES:
                yield _segment(first, lines, data)
                first, lines, data, size = first + len(lines), [], [], 0
    if lines:
        yield _segment(first, lines, data)
    if damage:
        raise damage


def _segment(first: int, lines: list[bytes], data: list[bytes]) -> Segment:
    return Segment(first, b"".join([HEADER.pack(sum(map(len, lines))), *lines, *data]))


def _hash_of(line: bytes) -> str:
    return line[:64].decode("ascii", "replace")


def lines_of(segment: bytes) -> list[bytes]:
    """Return the lines of the log that a segment holds. Only the segment's beginning is needed."""
    length = HEADER.unpack_from(segment)[0] if len(segment) >= HEADER.size else 0
    return BytesIO(segment[HEADER.size : HEADER.size + length]).readlines()


def check_same_history(stream: Stream, first: int, lines: list[bytes], place: object) -> None:
    """Refuse two copies of a stream that have parted. The last line that both have stands for all before it."""
    shared = min(stream.end.lines, first + len(lines))
    if shared > first and stream.mark_after(shared).hash != _hash_of(lines[shared - first - 1]):
        raise TwoHistories(place, stream.name)


def apply_part(held: Stream, part: Segment | JournalPart, place: str) -> int:
    """Append the commits that `held` lacks, and return how many. Nothing is written unless all of it checks."""
    with disk.failing_as(f"{held.folder}: cannot copy a stream here"), _sole_copier(held.folder):
        held.refresh()  # Another copy may have got there first.
        before = held.commits
        if isinstance(part, Segment):
            _apply_segment(held, part, place)
        else:
            _apply_journal(held, part, place)
        held.refresh()
        return held.commits - before


def _apply_segment(held: Stream, segment: Segment, place: str) -> None:
    first, lines = segment.first, lines_of(segment.data)
    if not lines or first > held.end.lines:
        raise CorruptLedger(
            f"{place}: expected commit {held.end.lines} of {held.name}, found {len(lines)} from {first}"
        )
    check_same_history(held, first, lines, place)
    found = read_commits(BytesIO(b"".join(lines)), place, first, held.mark_after(first).hash)
    commits, known = [commit for _, commit, _ in found], held.end.lines - first
    if len(commits) != len(lines) or (first == 0 and getattr(commits[0].origin, "stream", None) != held.name):
        raise CorruptLedger(f"{place}: holds an incomplete commit of the stream {held.name}")
    at, sizes = HEADER.size + sum(map(len, lines)), dict[str, int]()
    files: dict[str, list[tuple[Range, bytes]]] = defaultdict(list)
    for number, commit in enumerate(commits):
        for stored in commit.ranges:
            data, at = segment.data[at : at + stored.length], at + stored.length
            if number >= known:
                if sha256(data) != stored.sha256 or stored.offset != sizes.get(
                    stored.file, held.size_of(stored.file)
                ):
                    raise CorruptLedger(
                        f"{place}: {stored.file} at byte {stored.offset} is not what its commit says"
                    )
                files[stored.file].append((stored, data))
                sizes[stored.file] = stored.offset + stored.length
        if number == known and not _folds_the_journal(held, commit, files, place):
            raise TwoHistories(place, held.name)
    if known < len(lines):
        _store(held, files, lines[known:])


def _folds_the_journal(
    held: Stream, commit: Commit, files: dict[str, list[tuple[Range, bytes]]], place: str
) -> bool:
    """Whether the commit begins with every event of the journal that it is about to replace."""

    def beginning(tag: str) -> Iterator[pa.RecordBatch]:
        left = held.tail.rows[tag]
        for stored, data in files.get(f"{tag}.arrows", ()):
            if left:
                yield (batch := ipc.decode_batch(held.schema(tag), data, stored.rows, place)[:left])
                left -= len(batch)

    ours = head_of(held).journal if held.tail.commits else None
    return ours is None or (
        commit.folds >= ours.commits
        and journal.rows_digest((tag, beginning(tag)) for tag in ours.rows) == ours.sha256
    )


def _apply_journal(held: Stream, part: JournalPart, place: str) -> None:
    if held.end.lines > part.lines:
        return
    tail, path = held.tail, Path(held.journal_path)
    if held.end.lines < part.lines or part.offset > tail.size_bytes or held.summary.format < 2:
        raise CorruptLedger(f"{place}: a part of the journal of {held.name} does not follow what is here")
    shared = (journal_bytes(held) or b"")[part.offset : part.offset + len(part.data)]
    if not part.data.startswith(shared):
        raise TwoHistories(place, held.name)
    if fresh := part.data[len(shared) :]:
        grown = journal.extended(tail, BytesIO(fresh), place)
        if grown.size_bytes != tail.size_bytes + len(fresh) or not grown.rows.keys() <= set(held.tags):
            raise CorruptLedger(f"{place}: holds an incomplete commit of the stream {held.name}")
        _append(path, tail.size_bytes, [fresh])
        disk.sync_folder(held.folder)


@contextmanager
def _sole_copier(folder: Path) -> Iterator[None]:
    """A stream has one writer, but any number of pushes may be copying it to the same place.

    The lock is on a file of its own, since on an SMB mount it bars every other descriptor from that file.
    """
    refuse_link(folder)
    if not folder.is_dir():
        disk.make_folder(folder)
    descriptor = os.open(folder / ".lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _store(held: Stream, files: dict[str, list[tuple[Range, bytes]]], lines: list[bytes]) -> None:
    """In a writer's order: the log's name, the data, the commits, and last the end of the journal that they fold."""
    _append(held.folder / LOG, held.size_of(LOG), [])
    if not held.end.lines:
        disk.sync_folder(held.folder.parent)
        disk.sync_folder(held.folder)
    for file, pieces in files.items():
        _append(held.folder / file, held.size_of(file), [data for _, data in pieces])
    disk.sync_folder(held.folder)
    disk.append(held.folder / LOG, lines)
    with suppress(OSError):
        disk.remove(Path(held.journal_path))


def _append(path: Path, committed_bytes: int, chunks: list[bytes]) -> None:
    if os.path.lexists(path):
        open_inside(path).close()
        if (size_bytes := path.stat().st_size) < committed_bytes:
            raise DamagedStream(
                f"{path}: {committed_bytes:,} bytes are committed, but the file ends before them"
            )
        if size_bytes > committed_bytes:
            os.truncate(path, committed_bytes)  # Only what an interrupted copy left past the last commit.
    elif committed_bytes:
        raise DamagedStream(f"{path}: is committed, but there is no such file")
    disk.append(path, chunks)
