"""A ledger as queries see it. Each scan decodes only the events that no earlier one has kept."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Set
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import xxhash

from trainledger.ledger.messages.errors import CorruptLedger
from trainledger.ledger.store.cache import cache_of, load_table, store_table
from trainledger.ledger.store.folder import Stamp, has_grown
from trainledger.ledger.store.pieces import read_batch
from trainledger.ledger.store.reader import Ledger, conform
from trainledger.ledger.store.stream import Stream
from trainledger.queries.engine import copies

MEMORY_BYTES = 1 << 29
"""How many decoded events a connection or session holds on to."""
ONE_QUERY_BYTES = 1 << 25
WORTHWHILE_BATCHES = 64
LARGE_EVENTS = 100_000

_EVENTS_PER_STREAM = 100  # A short job's start costs the views as much as this many of its values.
_BYTES_PER_VALUE = 12

Runs = set[str | None] | None
States = dict[str, tuple[bytes, frozenset[str | None] | None]]
ChooseRuns = Callable[[set[str | None]], set[str | None]]


class Snapshot:
    """What was committed, and which writers were alive, at the last `refresh`."""

    def __init__(self, ledger: Ledger, memory_bytes: int = MEMORY_BYTES) -> None:
        self.ledger = ledger
        self.cache, self.uses_cache = cache_of(ledger.folders), ledger.trusts_cache
        self.makes_copies = True
        self._memory = Memory(memory_bytes)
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
        self._states: dict[frozenset[str], States] = {}
        self._first_stamps: dict[str, dict[str, Stamp | None]] = {}
        self._holding: dict[str, tuple[list[Stream], int]] = {}

    def schema(self, tag: str) -> pa.Schema:
        if tag not in self._schemas:
            self._schemas[tag] = self.ledger.schema(tag)
        return self._schemas[tag]

    def streams(self) -> list[Stream]:
        return self.ledger.streams

    def rows(self, tag: str) -> int:
        return self._holders(tag)[1]

    def states_of(self, tags: Set[str]) -> States:
        """Return a state and the runs of each stream that holds any of these kinds, by its name.

        The state changes when its events do, or the files that hold them, or when its writer dies.
        """
        if (held := frozenset(tags).intersection(self.tags)) not in self._states:
            for tag in held.difference(self._first_stamps):
                file = f"{tag}.arrows"
                self._first_stamps[tag] = {
                    each.name: stamp_of_events(each, file) for each in self._holders(tag)[0]
                }
            stamps, encode = (
                [self._first_stamps[tag] for tag in sorted(held)],
                msgspec.msgpack.Encoder().encode,
            )
            self._states[held] = {
                each.name: (
                    xxhash.xxh3_128_digest(encode((each.head, each.name in self.alive, own))),
                    each.runs,
                )
                for each in (self.ledger.streams if held else ())
                if any(own := [by_name.get(each.name) for by_name in stamps])
            }
        return self._states[held]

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
        (streams, rows), runs, file = self._holders(tag), None, f"{tag}.arrows"
        if choose_runs and streams:
            runs = choose_runs(set().union(*(each.runs or each.tail.runs for each in streams)))
            streams = [stream for stream in streams if stream.may_hold(runs)]
            rows = sum(each.rows(tag) for each in streams)
        retain = rows * len(schema) * _BYTES_PER_VALUE <= self._memory.limit_bytes // 2
        with self._planning:
            files = [(each, each.summary.files[file], stamp_of_events(each, file)) for each in streams]
        small = [each for each in files if copies.is_fragmented(each[1])]
        if sum(stored.batches for _, stored, _ in small) < WORTHWHILE_BATCHES:
            small = []
        keeps = self.uses_cache and len(streams) == len(self._holders(tag)[0])
        for number, part in enumerate(copies.parts(small)):
            path = self.cache / f"events-{tag}-{number}" if keeps else None
            yield from self._from_part(tag, schema, part, path, retain)
        for stream, stored, stamp in files:
            if not (small and copies.is_fragmented(stored)):
                yield from self._from_ranges(tag, schema, stream, stamp, runs, retain)
        for stream in streams:
            if stream.summary.tail and (runs is None or not stream.tail.runs.isdisjoint(runs)):
                yield from self._from_journal(tag, schema, stream)

    def _from_part(
        self, tag: str, schema: pa.Schema, part: list[copies.Portion], path: Path | None, retain: bool
    ) -> Iterator[pa.RecordBatch]:
        """Yield its events from memory, or else from its copy at the path, or else from the ledger."""
        key = copies.key_of(part, self.schema(tag))

        def decode(names: list[str]) -> pa.RecordBatch | None:
            stored_key, stored = load_table(path) if path else (b"", None)
            if stored is not None and stored_key == key:
                return stored.to_batches()[0]
            whole, is_kept = self.schema(tag), self.makes_copies
            with self._planning:
                batch = copies.read_part(
                    part, tag, whole if path and is_kept else pa.schema(map(whole.field, names))
                )
            if path and is_kept and batch:
                store_table(path, key, pa.Table.from_batches([batch]))
            return batch

        if (batch := self._projected(key, schema, retain, decode)) is not None:
            yield batch
            return
        for each in part:
            for batch in each.stream.batches(tag, schema.names, each.ranges()):
                yield self._cast(self._conformed(batch, tag, each.stream, schema.names), schema)

    def _from_ranges(
        self, tag: str, schema: pa.Schema, stream: Stream, stamp: Stamp | None, runs: Runs, retain: bool
    ) -> Iterator[pa.RecordBatch]:
        stored_schema = None
        before, generation = self._stamps.get((stream.path, tag), (stamp, 0))
        generation += not _is_unaltered(before, stamp)
        self._stamps[stream.path, tag] = stamp, generation

        def decode(names: list[str]) -> pa.RecordBatch:
            nonlocal stored_schema
            stored_schema = stored_schema or stream.schema(tag)
            return self._conformed(read_batch(stream.path, stored_schema, stored, names), tag, stream, names)

        with self._planning:
            is_whole = runs is None or stream.runs is None
            ranges = stream.ranges[f"{tag}.arrows"][1:] if is_whole else stream.ranges_of(tag, runs or set())
        for stored in ranges:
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
            batch = copies.joined(batches)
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
