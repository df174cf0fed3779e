"""Copies of events that lie in many small batches, as a few large ones in the cache.

A file costs as much to find, open and hash as hundreds of its rows. So 10,000 short jobs, or a slow job in format 1,
are read once. A copy holds a part of those batches, and is used while their files are as they were.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import pyarrow as pa

from trainledger.ledger.store import ipc
from trainledger.ledger.store.commits import Range, sha256
from trainledger.ledger.store.folder import Stamp
from trainledger.ledger.store.pieces import read_ranges
from trainledger.ledger.store.reader import conform
from trainledger.ledger.store.stream import StoredFile, Stream

PART_BATCHES = 1024
_PART_ROWS = 1 << 17
_PART_BYTES = 1 << 24
_SMALL_BATCH_ROWS = 512
_SMALL_BATCH_BYTES = 1 << 16


class Portion(NamedTuple):
    """The batches from `start` to `stop` of one stream's file, which had this stamp before any was read."""

    stream: Stream
    file: StoredFile
    stamp: Stamp | None
    start: int
    stop: int

    def ranges(self) -> list[Range]:
        return self.stream.ranges[self.file.first.file][self.start + 1 : self.stop + 1]


def is_fragmented(file: StoredFile) -> bool:
    return (
        file.rows < _SMALL_BATCH_ROWS * file.batches and file.size_bytes < _SMALL_BATCH_BYTES * file.batches
    )


def parts(files: Iterable[tuple[Stream, StoredFile, Stamp | None]]) -> Iterator[list[Portion]]:
    """Divide the files' batches into parts. Streams are named by their time, so a new one changes only the last."""
    part, fullness = list[Portion](), 0.0
    for stream, file, stamp in files:
        shares = max(file.batches / PART_BATCHES, file.rows / _PART_ROWS, file.size_bytes / _PART_BYTES)
        step = int(file.batches / shares)
        for start in range(0, file.batches, step):
            stop = min(start + step, file.batches)
            part.append(Portion(stream, file, stamp, start, stop))
            if (fullness := fullness + (stop - start) / step) >= 1:
                yield part
                part, fullness = [], 0.0
    if part:
        yield part


def key_of(part: list[Portion], schema: pa.Schema) -> bytes:
    """Return a digest that changes with the part's events, and with the files that hold them."""
    facts = [(each.file.mark.hash, each.stamp, each.start, each.stop) for each in part]
    return sha256(msgspec.msgpack.encode([facts, ipc.encode_schema(schema)])).encode()


def read_part(part: list[Portion], tag: str, schema: pa.Schema) -> pa.RecordBatch | None:
    """Return the part's events with the schema's columns, or None if its batches must be read one by one."""
    from trainledger.ledger.store.small_batches import decode_together  # It loads NumPy.

    by_schema, batches = defaultdict[bytes, list[tuple[Stream, bytes, int]]](list), []
    for each in part:
        contents = read_ranges(each.stream.path, [each.file.first, *(ranges := each.ranges())])
        same = by_schema[next(contents)]
        same += [(each.stream, data, stored.rows) for stored, data in zip(ranges, contents, strict=True)]
    for stored_schema, same in by_schema.items():
        first = same[0][0]
        columns = ipc.decode_schema(stored_schema, f"{first.path}/{tag}.arrows")
        if not (batch := decode_together(columns, [(data, rows) for _, data, rows in same], schema.names)):
            return None
        batches.append(conform(batch, schema, tag, first.folder))
        if "stream" in schema.names:
            batches[-1] = batches[-1].set_column(schema.names.index("stream"), "stream", _stream_column(same))
    return joined(batches)


def joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    (batch,) = pa.Table.from_batches(batches).combine_chunks().to_batches()
    return batch


def _stream_column(batches: list[tuple[Stream, bytes, int]]) -> pa.Array:
    numbers: dict[str, int] = {}
    indices = b"".join(
        [
            numbers.setdefault(stream.name, len(numbers)).to_bytes(4, "little") * rows
            for stream, _, rows in batches
        ]
    )
    array = pa.Array.from_buffers(pa.int32(), len(indices) // 4, [None, pa.py_buffer(indices)])
    return pa.DictionaryArray.from_arrays(array, list(numbers))
