"""Logged numbers as bytes, while they wait for their commit.

`run.log` may be called a million times a second. A row of bytes takes a third of the memory of one that is made of
Python's numbers, and many such rows become columns without a look at each number.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import attrgetter, countOf
from typing import Any, ClassVar

import msgspec
import pyarrow as pa

from trainledger.ledger.events.work import Scalars
from trainledger.ledger.store.schema import TEXT, to_column

_BURST_ROWS = 2048


class PackedScalars(msgspec.Struct, gc=False):
    """The row of a `Scalars` event, whose `data` are its time, its step and its values."""

    kind: ClassVar[Any] = Scalars
    names: tuple[str, ...]
    data: bytes

    @property
    def time_ns(self) -> int:
        return memoryview(self.data).cast("q")[0]

    @property
    def step(self) -> int:
        return memoryview(self.data).cast("q")[1]

    @property
    def values(self) -> tuple[float, ...]:
        return struct.unpack_from(f"{len(self.names)}d", self.data, 16)


@lru_cache(maxsize=256)
def packer_for(names: tuple[str, ...]) -> tuple[tuple[str, ...], Callable[..., bytes]]:
    """Return the names, for rows to share, and what packs their `data`. Raises TypeError for unusual names."""
    if not all(type(name) is str and len(name) < 1024 for name in names):
        raise TypeError
    return names, struct.Struct(f"qq{len(names)}d").pack


def arrays_of_burst(rows: Sequence[Any]) -> list[pa.Array] | None:
    """Return the columns of the time and the fields, if these are many packed rows with the same names."""
    if len(rows) < _BURST_ROWS or countOf(map(type, rows), PackedScalars) < len(rows):
        return None
    names = rows[0].names
    if countOf(map(attrgetter("names"), rows), names) < len(rows):
        return None
    import numpy as np  # A short job need not wait for it.

    def array(column_type: pa.DataType, cells: Any) -> pa.Array:
        return pa.Array.from_buffers(column_type, cells.size, [None, pa.py_buffer(cells.tobytes())])

    words = np.frombuffer(b"".join(map(attrgetter("data"), rows)), np.int64).reshape(len(rows), -1)
    offsets = array(pa.int32(), np.arange(len(rows) + 1, dtype=np.int32) * len(names))
    once = to_column(names, TEXT)
    indices = array(pa.int32(), np.tile(np.array(once.indices.to_pylist(), np.int32), len(rows)))
    lists = pa.DictionaryArray.from_arrays(indices, once.dictionary), array(pa.float64(), words[:, 2:])
    return [
        *(array(pa.int64(), words[:, place]) for place in (0, 1)),
        *(pa.ListArray.from_arrays(offsets, items) for items in lists),
    ]
