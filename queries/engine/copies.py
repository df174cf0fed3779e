"""Copies of events that lie in many small batches, as a few large ones in the cache.

A batch costs as much to decode as thousands of its rows. So 10,000 short jobs, or a slow job in format 1, are
decoded once. A copy says which rows of which streams it holds, and is used while those streams still begin so.
"""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa

from trainledger.ledger.store import ipc
from trainledger.ledger.store.cache import load_checked, store_checked
from trainledger.ledger.store.commits import Mark, Range, sha256
from trainledger.ledger.store.folder import Stamp
from trainledger.ledger.store.pieces import place_of, read_ranges
from trainledger.ledger.store.reader import conform
from trainledger.ledger.store.schema import runs_in
from trainledger.ledger.store.stream import Stream

COPY_ROWS = 1 << 16
_COPY_BYTES = 1 << 25
_DECODED_TOGETHER = 256


class Portion(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """Some rows of one stream, read when its file ended at `mark` and had this stamp.

    `basis` is the hash in the mark of the portion before it. If it `reaches_mark`, it ends where the file did.
    """

    stream: str
    start: int
    rows: int
    basis: str | None
    mark: Mark
    reaches_mark: bool
    stamp: Stamp | None


class Copy(msgspec.Struct, frozen=True, eq=False):
    """Its rows are those of its portions, in order. Names sort by age."""

    name: str
    portions: list[Portion]
    runs: frozenset[str | None]

    @property
    def rows(self) -> int:
        return sum(portion.rows for portion in self.portions)


class Pending(NamedTuple):
    """The ranges at the end of a stream's file that no copy holds. The first begins at the row `start`."""

    stream: Stream
    ranges: list[Range]
    start: int
    basis: str | None
    stamp: Stamp | None


class Copies:
    """The copies of one kind of event of one ledger. Other processes may add and remove some at any time."""

    def __init__(self, folder: Path, tag: str, schema: pa.Schema) -> None:
        self._folder, self._tag, self._schema = folder, tag, schema
        self._prefix = f"events-{sha256(f'{tag} {schema.names} {schema.types}'.encode())[:16]}-"
        self._known: dict[str, Copy] = {}
        self._starts: dict[tuple[str, int, str | None], tuple[Copy, int]] = {}
        for path in sorted(folder.glob(f"{self._prefix}*.portions")):
            with suppress(msgspec.DecodeError):
                self._add(msgspec.msgpack.decode(load_checked(path) or b"", type=Copy))

    @property
    def all(self) -> list[Copy]:
        return list(self._known.values())

    def portions_of(self, stream: str, last_line: int) -> list[tuple[Copy, int]]:
        """The newest portions that follow one another from a stream's first row, each as a copy and a place in it."""
        found, start, basis = list[tuple[Copy, int]](), 0, None
        while place := self._starts.get((stream, start, basis)):
            portion = place[0].portions[place[1]]
            # Copies are read oldest first, and a stream's rows must stay in order.
            if portion.mark.lines > last_line or (found and place[0].name < found[-1][0].name):
                break
            found.append(place)
            start, basis = start + portion.rows, portion.mark.hash
        return found

    def load(self, copy: Copy) -> pa.RecordBatch | None:
        content = load_checked(self._folder / f"{copy.name}.rows")
        return None if content is None else pa.ipc.open_stream(content).read_next_batch()

    def make(self, pending: Iterable[Pending]) -> Iterator[tuple[Copy, pa.RecordBatch]]:
        """Read the pending ranges, and keep them as copies."""
        portions: list[Portion] = []
        batches: list[pa.RecordBatch] = []
        rows = size_bytes = 0
        for more, batch in self._decoded(pending):
            added_bytes = ipc.unpacked_bytes(batch, _COPY_BYTES)
            if batches and (rows >= COPY_ROWS or size_bytes + added_bytes > _COPY_BYTES):
                yield self.keep(portions, batches)
                portions, batches, rows, size_bytes = [], [], 0, 0
            portions += more
            batches.append(batch)
            rows, size_bytes = rows + batch.num_rows, size_bytes + added_bytes
        if batches:
            yield self.keep(portions, batches)

    def keep(self, portions: Sequence[Portion], batches: list[pa.RecordBatch]) -> tuple[Copy, pa.RecordBatch]:
        batch = joined(batches)
        name = f"{self._prefix}{time.time_ns():020d}-{secrets.token_hex(4)}"
        copy = Copy(name, _merged(portions), frozenset(runs_in(batch)))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema, options=ipc.WRITE_OPTIONS) as writer:
            writer.write_batch(batch)
        store_checked(self._folder / f"{name}.rows", memoryview(sink.getvalue()))
        store_checked(self._folder / f"{name}.portions", msgspec.msgpack.encode(copy))
        self._add(copy)
        return copy, batch

    def remove(self, copy: Copy) -> None:
        self._known.pop(copy.name, None)
        for portion in copy.portions:
            if self._starts.get(key := (portion.stream, portion.start, portion.basis), (None,))[0] is copy:
                del self._starts[key]
        for suffix in ("portions", "rows"):
            with suppress(OSError):
                (self._folder / f"{copy.name}.{suffix}").unlink()

    def _add(self, copy: Copy) -> None:
        self._known[copy.name] = copy
        for index, portion in enumerate(copy.portions):
            self._starts[portion.stream, portion.start, portion.basis] = copy, index

    def _decoded(self, pending: Iterable[Pending]) -> Iterator[tuple[list[Portion], pa.RecordBatch]]:
        wanted = pa.schema(list(self._schema)[:-1])
        for _, same_schema in groupby(self._read(pending), key=lambda each: each.schema):
            while group := list(islice(same_schema, _DECODED_TOGETHER)):
                schema = ipc.decode_schema(group[0].schema, f"{group[0].stream.path}/{self._tag}.arrows")
                whole = ipc.decode_together(schema, [(each.data, each.portion.rows) for each in group])
                for members in [group] if whole is not None else ([each] for each in group):
                    stream, stored, _, data, portion = members[0]
                    batch = whole or ipc.decode_batch(
                        schema, data, portion.rows, place_of(stream.path, stored)
                    )
                    portions = [each.portion for each in members]
                    batch = conform(batch, wanted, self._tag, stream.folder)
                    yield (
                        portions,
                        batch.append_column(self._schema.field("stream"), _stream_column(portions)),
                    )

    def _read(self, pending: Iterable[Pending]) -> Iterator["_Read"]:
        for stream, ranges, start, basis, stamp in pending:
            file = stream.summary.files[f"{self._tag}.arrows"]
            contents = read_ranges(stream.path, [file.first, *ranges])
            schema = next(contents)
            for stored, data in zip(ranges, contents, strict=True):
                if stored.rows:
                    portion = Portion(
                        stream.name,
                        start,
                        stored.rows,
                        basis,
                        file.mark,
                        start + stored.rows == file.rows,
                        stamp,
                    )
                    yield _Read(stream, stored, schema, data, portion)
                    start, basis = start + stored.rows, file.mark.hash


class _Read(NamedTuple):
    stream: Stream
    stored: Range
    schema: bytes
    data: bytes
    portion: Portion


def joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    (batch,) = pa.Table.from_batches(batches).combine_chunks().to_batches()
    return batch


def _merged(portions: Iterable[Portion]) -> list[Portion]:
    merged: list[Portion] = []
    for portion in portions:
        if merged and ((last := merged[-1]).stream, last.start + last.rows) == (
            portion.stream,
            portion.start,
        ):
            merged[-1] = msgspec.structs.replace(
                portion, start=last.start, rows=last.rows + portion.rows, basis=last.basis
            )
        else:
            merged.append(portion)
    return merged


def _stream_column(portions: list[Portion]) -> pa.Array:
    import numpy as np

    numbers: dict[str, int] = {}
    indices = np.array([numbers.setdefault(portion.stream, len(numbers)) for portion in portions], np.int32)
    return pa.DictionaryArray.from_arrays(
        np.repeat(indices, [portion.rows for portion in portions]), list(numbers)
    )
