"""A ledger as queries see it. Each scan decodes only the events that no earlier one has kept."""

import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import accumulate
from typing import Any

import msgspec
import pyarrow as pa

from trainledger.ledger.messages.errors import CorruptLedger
from trainledger.ledger.store.cache import cache_of
from trainledger.ledger.store.commits import Range, sha256
from trainledger.ledger.store.folder import Stamp, has_grown
from trainledger.ledger.store.pieces import read_batch
from trainledger.ledger.store.reader import Ledger, conform
from trainledger.ledger.store.stream import START, Stream
from trainledger.queries.engine.copies import COPY_ROWS, Copies, Copy, Pending, joined

MEMORY_BYTES = 1 << 29
"""How many decoded events a connection or session holds on to."""
ONE_QUERY_BYTES = 1 << 25
WORTHWHILE_BATCHES = 64
LARGE_EVENTS = 100_000

_EVENTS_PER_STREAM = 100  # A short job's start costs the views as much as this many of its values.
_SMALL_BATCH_ROWS = 512
_SMALL_BATCH_BYTES = 1 << 16
_SMALL_COPIES = 8
_BYTES_PER_VALUE = 12

Runs = set[str | None] | None
ChooseRuns = Callable[[set[str | None]], set[str | None]]


class Snapshot:
    """What was committed, and which writers were alive, at the last `refresh`."""

    def __init__(self, ledger: Ledger, memory_bytes: int = MEMORY_BYTES) -> None:
        self.ledger = ledger
        self.cache = cache_of(ledger.folders)
        self._memory = Memory(memory_bytes)
        self._copies: dict[tuple[str, pa.Schema], Copies] = {}
        self._stamps: dict[tuple[str, str], tuple[Stamp | None, int]] = {}
        self._planning = threading.Lock()
        self._state: list[tuple[str, str | None]] = []
        self.alive: set[str] = set()
        self._take_stock()

    def refresh(self) -> bool:
        """Take in new commits, and return whether there were any, or a writer has died."""
        before = self._state, self.alive
        with self._planning:
            self.ledger.refresh()
            self._take_stock()
        return before != (self._state, self.alive)

    def _take_stock(self) -> None:
        self._state = [(stream.name, stream.head) for stream in self.ledger.streams]
        self.alive = {stream.name for stream in self.ledger.streams if stream.alive}
        self.tags = self.ledger.tags
        files = (file for stream in self.ledger.streams for file in stream.summary.files.values())
        events = accumulate((file.rows for file in files), initial=_EVENTS_PER_STREAM * len(self._state))
        self.is_small = all(count < LARGE_EVENTS for count in events)
        self._schemas: dict[str, pa.Schema] = {}
        self._digests: dict[str, str] = {}
        self._holding: dict[str, tuple[list[Stream], int]] = {}

    def schema(self, tag: str) -> pa.Schema:
        if tag not in self._schemas:
            self._schemas[tag] = self.ledger.schema(tag)
        return self._schemas[tag]

    def holding(self, tag: str) -> list[Stream]:
        """The streams that have a file of this kind."""
        return self._holders(tag)[0]

    def rows(self, tag: str) -> int:
        return self._holders(tag)[1]

    def digest_of(self, tag: str) -> str:
        """Return a digest that changes whenever the events of this kind do, or the files that hold them."""
        if tag not in self._digests:
            file = f"{tag}.arrows"
            facts: list[object] = [
                (
                    each.summary.files[file].mark.hash,
                    each.summary.tail and each.head,
                    stamp_of_events(each, file),
                )
                for each in self.holding(tag)
            ]
            if tag == "run_start":  # These decide when an unended run ends.
                facts += [(each.head, each.name in self.alive) for each in self.holding(tag)]
            self._digests[tag] = sha256(msgspec.msgpack.encode([tag, facts]))
        return self._digests[tag]

    def _holders(self, tag: str) -> tuple[list[Stream], int]:
        if tag not in self._holding:
            file = f"{tag}.arrows"
            streams = (
                [each for each in self.ledger.streams if file in each.summary.files]
                if tag in self.tags
                else []
            )
            self._holding[tag] = streams, sum(each.rows(tag) for each in streams)
        return self._holding[tag]

    def batches(
        self, tag: str, schema: pa.Schema, choose_runs: ChooseRuns | None = None
    ) -> Iterator[pa.RecordBatch]:
        """A kind's events with the columns and types of the schema, each stream's in order.

        `choose_runs` is given run ids, and returns those that may be wanted. Others' events may be left out.
        """
        streams, whole = self.holding(tag), self.schema(tag)
        if not streams:
            return
        with self._planning:
            copies = self._copies.get((tag, whole)) or Copies(self.cache, tag, whole)
            self._copies[tag, whole] = copies
            runs: Runs = None
            if choose_runs:
                listed = [*(copy.runs for copy in copies.all), *(each.summary.runs or () for each in streams)]
                runs = choose_runs(
                    set().union(*listed, *(each.tail.runs for each in streams if each.summary.tail))
                )
                streams = [stream for stream in streams if stream.may_hold(runs)]
            used, pending = self._plan(tag, streams, copies)
            if runs is None:
                used = self._tidied(copies, used)
        rows = self.rows(tag) if runs is None else sum(each.rows(tag) for each in streams)
        retain = rows * len(schema) * _BYTES_PER_VALUE <= self._memory.limit_bytes // 2
        for copy in sorted(used, key=lambda copy: copy.name):
            if runs is None or not copy.runs.isdisjoint(runs):
                yield from self._from_copy(tag, schema, copies, copy, used[copy], retain)
        small = [each for each in pending if _is_fragmented(each.ranges)]
        if sum(len(each.ranges) for each in small) < WORTHWHILE_BATCHES:
            small = []
        for copy, batch in copies.make(small):
            yield self._projected(copy.name, schema, retain, lambda _, batch=batch: batch)
        copied = {each.stream for each in small}
        for each in pending:
            if each.stream not in copied:
                yield from self._from_ranges(tag, schema, each, runs, retain)
        for stream in streams:
            if stream.summary.tail and (runs is None or not stream.tail.runs.isdisjoint(runs)):
                yield from self._from_journal(tag, schema, stream)

    def _plan(
        self, tag: str, streams: list[Stream], copies: Copies
    ) -> tuple[dict[Copy, list[int]], list[Pending]]:
        """Which portions of which copies still hold, and the ranges that come after them."""
        name, used, pending = f"{tag}.arrows", defaultdict(list), []
        for stream in streams:
            file, stamp = stream.summary.files[name], stamp_of_events(stream, name)
            places = copies.portions_of(stream.name, file.mark.lines)
            last = places[-1][0].portions[places[-1][1]] if places else None
            if last and not (
                _is_unaltered(last.stamp, stamp) and (last.mark == file.mark or stream.has(last.mark))
            ):
                places, last = [], None
            for copy, index in places:
                used[copy].append(index)
            start = last.start + last.rows if last else 0
            if start < file.rows:
                links = stream.links(last.mark if last and last.reaches_mark else START)
                ranges = [
                    each for commit, _ in links for each in commit.ranges if each.file == name and each.offset
                ]
                pending.append(
                    Pending(
                        stream,
                        _last_rows(ranges, file.rows - start),
                        start,
                        last.mark.hash if last else None,
                        stamp,
                    )
                )
        return used, pending

    def _tidied(self, copies: Copies, used: dict[Copy, list[int]]) -> dict[Copy, list[int]]:
        """Drop the copies that nothing needs, and join the newest if many are small."""
        for copy in copies.all:
            if copy not in used:
                copies.remove(copy)
        newest: list[Copy] = []
        for copy in sorted(used, key=lambda copy: copy.name, reverse=True):
            if sum(each.rows for each in (*newest, copy)) > COPY_ROWS:
                break
            newest.insert(0, copy)
        if len(newest) >= _SMALL_COPIES:
            batches = [copies.load(copy) for copy in newest]
            if all(batches) and sum(batch.nbytes for batch in batches if batch) <= ONE_QUERY_BYTES:
                portions = [copy.portions[index] for copy in newest for index in sorted(used[copy])]
                whole, _ = copies.keep(
                    portions, [_only(b, copy, used[copy]) for b, copy in zip(batches, newest, strict=True)]
                )
                for copy in newest:
                    copies.remove(copy)
                    del used[copy]
                used[whole] = list(range(len(whole.portions)))
        return used

    def _from_copy(
        self, tag: str, schema: pa.Schema, copies: Copies, copy: Copy, places: list[int], retain: bool
    ) -> Iterator[pa.RecordBatch]:
        batch = self._projected(copy.name, schema, retain, lambda _: copies.load(copy))
        if batch is not None:
            yield _only(batch, copy, places)
            return
        copies.remove(copy)  # Another process removed it, or it is damaged.
        streams = {stream.name: stream for stream in self.ledger.streams}
        for portion in (copy.portions[index] for index in sorted(places)):
            for stored in streams[portion.stream].between(
                tag, portion.start, portion.start + portion.rows, schema.names
            ):
                yield self._cast(self._conformed(stored, tag, streams[portion.stream], schema.names), schema)

    def _from_ranges(
        self, tag: str, schema: pa.Schema, pending: Pending, runs: Runs, retain: bool
    ) -> Iterator[pa.RecordBatch]:
        stream, stored_schema = pending.stream, None
        before, generation = self._stamps.get((stream.path, tag), (pending.stamp, 0))
        generation += not _is_unaltered(before, pending.stamp)
        self._stamps[stream.path, tag] = pending.stamp, generation
        wanted = None if runs is None or stream.summary.runs is None else set(stream.ranges_of(tag, runs))

        def decode(names: list[str]) -> pa.RecordBatch:
            nonlocal stored_schema
            stored_schema = stored_schema or stream.schema(tag)
            return self._conformed(read_batch(stream.path, stored_schema, stored, names), tag, stream, names)

        for stored in pending.ranges:
            if wanted is None or stored in wanted:
                yield self._projected((stream.path, stored, generation), schema, retain, decode)

    def _from_journal(self, tag: str, schema: pa.Schema, stream: Stream) -> Iterator[pa.RecordBatch]:
        key, end, tail = (stream.path, tag), stream.end, stream.tail
        mark, seen, batch = self._memory.get(key) or (None, None, None)
        if (
            seen is None
            or mark != end
            or seen.commits > tail.commits
            or (seen.commits == tail.commits and seen != tail)
        ):
            seen, batch = None, None
        try:
            fresh = list(stream.batches(tag, None, stream.journal_rows(tag, seen)))
        except CorruptLedger:  # The journal that was seen may be of another history.
            fresh, batch = list(stream.batches(tag, None, stream.journal_rows(tag))), None
        if batches := [*([] if batch is None else [batch]), *fresh]:
            batch = joined(batches)
            self._memory.put(key, (end, tail, batch), batch.nbytes)
            yield self._cast(self._conformed(batch, tag, stream, schema.names), schema)

    def _projected(
        self, key: Hashable, schema: pa.Schema, retain: bool, decode: Any
    ) -> pa.RecordBatch | None:
        """The columns of one batch. `decode` is asked for those that are not in memory, and may give None."""
        columns = dict(self._memory.get(key) or {})
        if missing := [field for field in schema if field.name not in columns]:
            if (batch := decode([field.name for field in missing])) is None:
                return None
            columns.update(
                zip(
                    (field.name for field in missing),
                    self._cast(batch, pa.schema(missing)).columns,
                    strict=True,
                )
            )
            if retain:
                self._memory.put(
                    key, columns, sum(column.get_total_buffer_size() for column in columns.values())
                )
        return pa.RecordBatch.from_arrays([columns[name] for name in schema.names], schema=schema)

    def _conformed(self, batch: pa.RecordBatch, tag: str, stream: Stream, names: list[str]) -> pa.RecordBatch:
        whole = self.schema(tag)
        return conform(batch, pa.schema([whole.field(name) for name in names]), tag, stream.folder)

    @staticmethod
    def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        batch = batch.select(schema.names)
        return batch if batch.schema == schema else batch.cast(schema)


class Memory:
    """Decoded events. Those that were used longest ago go first."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self._held: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._size_bytes = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._held:
                return None
            self._held.move_to_end(key)
            return self._held[key][0]

    def put(self, key: Hashable, value: Any, size_bytes: int) -> None:
        with self._lock:
            self._size_bytes += size_bytes - self._held.pop(key, (None, 0))[1]
            self._held[key] = value, size_bytes
            while self._size_bytes > self.limit_bytes:
                self._size_bytes -= self._held.popitem(last=False)[1][1]


def stamp_of_events(stream: Stream, file: str) -> Stamp | None:
    try:
        status = os.lstat(f"{stream.path}{os.sep}{file}")
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_unaltered(before: Stamp | None, now: Stamp | None) -> bool:
    """A file that changed without growing is read again, so that its hashes can fail."""
    return (before == now and now is not None) or has_grown(before, now)


def _is_fragmented(ranges: list[Range]) -> bool:
    few_rows = sum(each.rows for each in ranges) < _SMALL_BATCH_ROWS * len(ranges)
    return few_rows and sum(each.length for each in ranges) < _SMALL_BATCH_BYTES * len(ranges)


def _last_rows(ranges: list[Range], rows: int) -> list[Range]:
    first = len(ranges)
    while rows > 0:
        first -= 1
        rows -= ranges[first].rows
    return ranges[first:]


def _only(batch: pa.RecordBatch, copy: Copy, places: list[int]) -> pa.RecordBatch:
    """The rows of some of a copy's portions."""
    if len(places) == len(copy.portions):
        return batch
    import numpy as np

    wanted = np.zeros(len(copy.portions), bool)
    wanted[places] = True
    return batch.filter(np.repeat(wanted, [portion.rows for portion in copy.portions]))
