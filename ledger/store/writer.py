"""Appending to a stream."""

import os
import re
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import zstandard

from trainledger.ledger.events.event import Event, tag_of
from trainledger.ledger.events.runs import RunEnd
from trainledger.ledger.events.state import Blob
from trainledger.ledger.messages.errors import BadInput, WriteFailed
from trainledger.ledger.store import disk, ipc, journal
from trainledger.ledger.store.commits import (
    FORMAT,
    LOG,
    MAX_COMMIT_RANGES,
    MAX_LINE_BYTES,
    PACK,
    TAG,
    Commit,
    Origin,
    Range,
    encode_commit,
    sha256,
)
from trainledger.ledger.store.folder import STREAMS, create_ledger
from trainledger.ledger.store.liveness import HEARTBEAT_INTERVAL_S, this_process
from trainledger.ledger.store.rows import SameKind, by_kind, to_row
from trainledger.ledger.store.schema import runs_in, schema_of

MAX_BLOB_BYTES = 1 << 31
JOURNAL_BYTES = 1 << 20
"""The journal is folded before it passes this size. That bounds what a killed job leaves in the costlier form."""
JOURNAL_BATCH_ROWS = 256
"""A batch costs over a kilobyte before its first row. With more rows than this, that no longer matters."""
_PACK_RANGE_BYTES = 1 << 26

Batches = Iterable[tuple[str, pa.RecordBatch]]


def new_attempt() -> int:
    """An id that no other process will draw, so attempts need no coordination."""
    return secrets.randbits(63)


def batches_of(rows: Iterable[Any], run_id: str | None, attempt: int, first_seq: int = 0) -> Batches:
    """Number one attempt's validated rows, and sort them into one batch for each kind."""
    return [(tag_of(same.kind), same.batch()) for same in by_kind(rows, run_id, attempt, first_seq)]


def events_as_batches(events: Iterable[Event], run_id: str | None = None) -> Batches:
    """Events as a whole attempt of their own, timed now."""
    return batches_of((to_row(event, time.time_ns()) for event in events), run_id, new_attempt())


class StreamWriter:
    """The only writer of one new stream. Safe to share between threads, but not with a forked child.

    A small commit is a line in the journal. Any other goes to the Arrow files and the log, and takes the
    journal's events with it, which is called folding.
    """

    def __init__(self, ledger: Path, stand_in: tuple[str, int] | None = None) -> None:
        """An export's writer is a `stand_in` for others, and states their host and the time of their last commit."""
        create_ledger(ledger)
        self.name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(6)}"
        self.folder = ledger / STREAMS / self.name
        self.failure: WriteFailed | None = None
        self._pid = os.getpid()
        self._stand_in = stand_in
        self._lock = threading.RLock()
        self._head: str | None = None
        self._lines = 0
        self._sizes: dict[str, int] = {}
        self._journal_hashes: list[str] = []
        self._journal_rows: dict[str, list[journal.Row]] = defaultdict(list)
        self._schemas: dict[str, pa.Schema] = {}
        self._stored_blobs: set[str] = set()
        self._committed_at_s = time.monotonic()

    def commit(
        self, batches: Batches = (), blobs: Mapping[str, bytes] | None = None, *, last: bool = False
    ) -> None:
        """Append batches by tag and blobs by digest, all or nothing. On return they survive a power cut.

        A commit that may be the `last`, as any that ends a run may be, leaves no journal behind.
        """
        with self._committing():
            fresh = {key: data for key, data in (blobs or {}).items() if key not in self._stored_blobs}
            pack, index = self._pack(fresh)
            batches = [*batches, *events_as_batches(index)]
            for tag, batch in batches:
                self.declare(tag, batch.schema)
            last = last or any(tag == tag_of(RunEnd) for tag, _ in batches)
            rows, others = self._small_rows(batches, to_log=last or bool(pack))
            if last or pack or others or not self._write_journal(rows):
                self._write_log(rows, others, pack)
            self._stored_blobs.update(fresh)

    def commit_rows(self, kinds: list[SameKind]) -> None:
        """Like `commit`. Rows that suit the journal go there without the cost of becoming columns first."""
        with self._committing():
            if self._suit_journal(kinds):
                rows = defaultdict[str, list[journal.Row]](list)
                for same in kinds:
                    self.declare(tag_of(same.kind), schema := schema_of(same.kind))
                    header = [[each] * len(same.rows) for each in (same.run_id, same.attempt)]
                    rows[tag_of(same.kind)] += journal.rows_from([*header, *same.columns()], schema)
                # JSON refuses text that is not Unicode, or is of a subclass such as NumPy's. Columns make both plain.
                with suppress(UnicodeEncodeError, TypeError):
                    if self._write_journal(rows):
                        return
            self.commit([(tag_of(same.kind), same.batch()) for same in kinds])

    def heartbeat(self) -> None:
        """Show readers that this process lives, if nothing else has lately."""
        with self._lock:
            self._check_files()
            if time.monotonic() - self._committed_at_s >= HEARTBEAT_INTERVAL_S:
                self.commit()

    def lost_file(self) -> str | None:
        """The name of a file that somebody else has deleted or changed in length, if there is one."""
        with self._lock:
            for file, size in self._sizes.items():
                try:
                    if os.stat(f"{self.folder}/{file}").st_size != size:  # noqa: PTH116
                        return file
                except (FileNotFoundError, NotADirectoryError):
                    return file
        return None

    def declare(self, tag: str, schema: pa.Schema) -> None:
        """Refuse a second shape for a kind, since a file has one schema."""
        if tag not in self._schemas and not (re.fullmatch(TAG, tag) and ipc.is_event_schema(schema)):
            raise BadInput(
                f"{tag!r} with the columns {schema.names} is not an event kind that a reader accepts"
            )
        known = self._schemas.setdefault(tag, schema)
        if known != schema:
            raise BadInput(f"the kind {tag!r} already has the columns {known.names} in this process")

    def _pack(self, blobs: Mapping[str, bytes]) -> tuple[bytes, list[Blob]]:
        frames, index, offset = [], [], self._sizes.get(PACK, 0)
        compressor = zstandard.ZstdCompressor(level=1)
        for digest, data in blobs.items():
            if len(data) > MAX_BLOB_BYTES:
                raise BadInput(f"a blob of {len(data):,} bytes is over the limit of {MAX_BLOB_BYTES:,}")
            frames.append(compressor.compress(data))
            index.append(Blob(digest, offset, len(frames[-1]), len(data)))
            offset += len(frames[-1])
        return b"".join(frames), index

    def _suit_journal(self, kinds: list[SameKind]) -> bool:
        distinct = {same.kind for same in kinds}
        return (
            sum(len(same.rows) for same in kinds) <= JOURNAL_BATCH_ROWS * len(distinct)
            and RunEnd not in distinct
            and all(f"{tag_of(kind)}.arrows" in self._sizes for kind in distinct)
        )

    @contextmanager
    def _committing(self) -> Iterator[None]:
        if os.getpid() != self._pid:
            raise WriteFailed(
                f"{self.folder}: belongs to process {self._pid}; a forked child needs its own stream"
            )
        with self._lock:
            self._check_files()
            yield
            self._committed_at_s = time.monotonic()

    def _check_files(self) -> None:
        if self.failure:
            raise self.failure
        with self._writing():
            if file := self.lost_file():
                raise OSError(f"{file} was deleted or changed by something else")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # Nobody knows how much reached the disk, and a failed sync cannot be retried.
            self.failure = WriteFailed(f"{self.folder}: cannot commit: {str(error) or type(error).__name__}")
            if isinstance(error, OSError):
                raise self.failure from error
            raise

    def _small_rows(
        self, batches: list[tuple[str, pa.RecordBatch]], to_log: bool
    ) -> tuple[dict[str, list[journal.Row]], list[tuple[str, pa.RecordBatch]]]:
        """The rows that suit a journal, and the other batches. A kind's first batch brings its file's schema.

        A commit that is bound `to_log` needs rows only to join those of their kind that the journal holds.
        """
        if sum(batch.num_rows for _, batch in batches) > JOURNAL_BATCH_ROWS * len(
            {tag for tag, _ in batches}
        ):
            return {}, batches
        if sum(ipc.unpacked_bytes(batch, JOURNAL_BYTES) for _, batch in batches) > JOURNAL_BYTES:
            return {}, batches
        rows, others = defaultdict[str, list[journal.Row]](list), []
        for tag, batch in batches:
            stays_whole = to_log and batch.num_rows and tag not in self._journal_rows
            if stays_whole or f"{tag}.arrows" not in self._sizes:
                others.append((tag, batch))
            elif batch.num_rows:
                rows[tag] += journal.rows_of(batch)
        return rows, others

    def _write_journal(self, rows: dict[str, list[journal.Row]]) -> bool:
        """Commit rows to the journal if it has room for them, and return whether it had."""
        if self._head is None:
            return False
        file, previous = journal.name_after(self._lines), (self._journal_hashes or [self._head])[-1]
        digest, line = encode_commit(journal.Entry(time.time_ns(), previous, rows))
        if self._sizes.get(file, 0) + len(line) > JOURNAL_BYTES:
            return False
        with self._writing():
            is_new = file not in self._sizes
            self._append(file, [line])
            if is_new:
                disk.sync_folder(self.folder)
            self._journal_hashes.append(digest)
            for tag, same in rows.items():
                self._journal_rows[tag] += same
        return True

    def _write_log(
        self, rows: dict[str, list[journal.Row]], others: list[tuple[str, pa.RecordBatch]], pack: bytes
    ) -> None:
        batches = [
            (
                tag,
                journal.batch_of([*self._journal_rows.get(tag, ()), *rows.get(tag, ())], self._schemas[tag]),
            )
            for tag in self._journal_rows | rows
        ] + others
        chunks = self._encode(batches)
        if pack:
            starts = range(0, len(pack), _PACK_RANGE_BYTES)
            chunks[PACK] = [(pack[start : start + _PACK_RANGE_BYTES], 0) for start in starts]
        if (count := sum(map(len, chunks.values()))) > MAX_COMMIT_RANGES:
            raise BadInput(f"a commit holds at most {MAX_COMMIT_RANGES:,} batches, found {count:,}")
        runs = set().union(*(runs_in(batch) for _, batch in batches))
        with self._writing():
            self._store(chunks, tuple(sorted(runs, key=lambda run_id: (run_id is None, run_id))))

    def _encode(self, batches: Batches) -> dict[str, list[tuple[bytes, int]]]:
        chunks: dict[str, list[tuple[bytes, int]]] = {}
        for tag, batch in batches:
            file = f"{tag}.arrows"
            if file not in chunks:
                chunks[file] = [] if file in self._sizes else [(ipc.encode_schema(batch.schema), 0)]
            chunks[file] += ipc.encode_batch(batch)
        return chunks

    def _store(self, chunks: dict[str, list[tuple[bytes, int]]], runs: tuple[str | None, ...]) -> None:
        first = self._head is None
        if first:
            self.folder.mkdir()  # Exclusive: were two names ever to collide, the second writer would fail.
            disk.sync_folder(self.folder.parent)
            self._append(LOG, [])
            disk.sync_folder(self.folder)  # Data without a log would look like a log that was deleted.
        new_names = any(file not in self._sizes for file in chunks)
        ranges = []
        for file, pieces in chunks.items():
            offset = self._sizes.get(file, 0)
            for data, rows in pieces:
                ranges.append(Range(file, offset, len(data), rows, sha256(data)))
                offset += len(data)
            self._append(file, [data for data, _ in pieces])
        if new_names:
            disk.sync_folder(self.folder)
        origin, time_ns = this_process(self.name), time.time_ns()
        if self._stand_in:
            origin, time_ns = Origin(self.name, self._stand_in[0], "export", 1), self._stand_in[1]
        commit = Commit(
            FORMAT,
            time_ns,
            self._head,
            origin if first else None,
            tuple(ranges),
            len(self._journal_hashes),
            runs,
        )
        head, line = encode_commit(commit)
        if len(line) > MAX_LINE_BYTES:
            head, line = encode_commit(msgspec.structs.replace(commit, runs=None))
        # After the data, or a power cut could leave a commit that names bytes we never stored.
        self._append(LOG, [line])
        # Only now is the journal a mere copy. Readers ignore it, so it does no harm if it stays.
        if self._sizes.pop(folded := journal.name_after(self._lines), None) is not None:
            with suppress(OSError):
                disk.remove(self.folder / folded)
        self._head, self._lines = head, self._lines + 1
        self._journal_hashes.clear()
        self._journal_rows.clear()

    def _append(self, file: str, chunks: list[bytes]) -> None:
        disk.append(self.folder / file, chunks, create=file not in self._sizes)
        self._sizes[file] = self._sizes.get(file, 0) + sum(map(len, chunks))
