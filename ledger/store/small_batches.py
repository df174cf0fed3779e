"""Decoding many small batches as one, a column at a time.

pyarrow sets up a decompressor for every buffer, and an object for every column of every batch, so one row costs it as
much as thousands. Here each distinct buffer is decompressed once, and the batches' columns are joined as plain bytes.
Only what a writer gives is accepted, and no batch can refer to the values of another.
"""

import struct
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import zstandard
from numpy.typing import NDArray

from trainledger.ledger.store import ipc
from trainledger.ledger.store.ipc_messages import Layout, layout_of
from trainledger.ledger.store.schema import TEXT

Counts = NDArray[np.int64]
Message = tuple[Layout, bytes]
Repeating = tuple[list[Message], list[int]]
"""Some messages, and for each range which of them it has."""

_MAX_BYTES = ipc.MAX_BATCH_BYTES // 4
_PREFIX = struct.Struct("<II")


def decode_together(
    schema: pa.Schema, ranges: Sequence[tuple[bytes, int]], names: Collection[str] | None = None
) -> pa.RecordBatch | None:
    """Return the batches with these bytes and row counts as one. Only the named columns are decompressed.

    Return None if they are too large for that or anything is amiss. `ipc.decode_batch` then says what, and where.
    """
    rows = np.array([rows for _, rows in ranges], np.int64)
    n_dictionaries = sum(TEXT in (each, getattr(each, "value_type", None)) for each in schema.types)
    try:
        *dictionaries, (distinct, chosen) = _messages([data for data, _ in ranges], n_dictionaries)
        batches = [distinct[place] for place in chosen]
        _require([layout.rows for layout, _ in batches] == rows.tolist())
        columns = _Columns(batches, _Unpacker(), dictionaries)
        arrays = {}
        for field in schema:
            # `attempt` is always read, since one column must confirm the number of rows.
            if names is None or field.name in names or field.name == "attempt":
                arrays[field.name] = columns.array(field.type, rows)
            else:
                columns.skip(field.type)
        whole = pa.record_batch(arrays)
        whole.validate(full=True)
    except (pa.ArrowException, OSError, EOFError, LookupError, ValueError, struct.error, zstandard.ZstdError):
        return None
    return whole if ipc.unpacked_bytes(whole, ipc.MAX_BATCH_BYTES) <= ipc.MAX_BATCH_BYTES else None


def _require(condition: Any) -> None:
    if not np.all(condition):
        raise ValueError("these batches are not as a writer makes them")


def _messages(ranges: list[bytes], n_dictionaries: int) -> list[Repeating]:
    """Return every range's first dictionary, then every range's second and so on, and last their batches."""
    starts, found = [0] * len(ranges), list[Repeating]()
    for dictionary_id in (*range(n_dictionaries), None):
        known: dict[bytes, tuple[Layout, int]] = {}
        messages, chosen, ends, last, place = list[Message](), [], [], b"", -1
        for data, at in zip(ranges, starts, strict=True):
            if not (last and data.startswith(last, at)):  # Most dictionaries equal the one before.
                body_at = at + 8 + _PREFIX.unpack_from(data, at)[1]
                if (metadata := data[at:body_at]) not in known:
                    known[metadata] = _checked_layout(data[at:], dictionary_id)
                layout, body_bytes = known[metadata]
                last, place = data[at : body_at + body_bytes], place + 1
                if len(last) != len(metadata) + body_bytes:
                    raise ValueError("a message is cut short")
                messages.append((layout, last[len(metadata) :]))
            chosen.append(place)
            ends.append(at + len(last))
        starts = ends
        found.append((messages, chosen))
    _require(starts == list(map(len, ranges)))
    return found


def _checked_layout(data: bytes, dictionary_id: int | None) -> tuple[Layout, int]:
    """Return the first message's layout and the size of its body. pyarrow checks that its metadata is well formed."""
    message = pa.ipc.read_message(data)
    layout, body_bytes = layout_of(message), len(message.body or b"")
    if (
        not data.startswith(b"\xff" * 4)
        or message.type != ("record batch" if dictionary_id is None else "dictionary")
        or (layout.dictionary_id, layout.is_delta, layout.is_zstd) != (dictionary_id, False, True)
        or not all(
            0 <= each.start <= each.stop <= body_bytes and each.start % 8 == 0 for each in layout.buffers
        )
    ):
        raise ValueError("this message is not as a writer makes it")
    return layout, body_bytes


class _Unpacker(dict[bytes, bytes]):
    """Gives what a stored buffer unpacks to. It decompresses each distinct one once, up to a limit on the size of all."""

    def __init__(self) -> None:
        self[b""] = b""
        self._left_bytes = _MAX_BYTES
        self._decompress = zstandard.ZstdDecompressor().decompress

    def spend(self, size_bytes: int) -> None:
        self._left_bytes -= size_bytes
        if self._left_bytes < 0:
            raise ValueError("these batches are too large")

    def __missing__(self, stored: bytes) -> bytes:
        size, frame = int.from_bytes(stored[:8], "little"), stored[8:]
        self._left_bytes -= size
        if not size or self._left_bytes < 0 or zstandard.frame_content_size(frame) != size:
            raise ValueError("a buffer is too large, or states two sizes")
        self[stored] = content = self._decompress(frame, 0, False, False)  # One frame, and nothing after it.
        return content


class _Columns:
    """Reads the arrays of some messages side by side, in the order in which Arrow stores their nodes and buffers."""

    def __init__(
        self, messages: list[Message], unpacker: _Unpacker, dictionaries: Sequence[Repeating] = ()
    ) -> None:
        _require(len({(len(layout.nodes), len(layout.buffers)) for layout, _ in messages}) == 1)
        nodes = np.frombuffer(b"".join([layout.nodes for layout, _ in messages]), np.int64)
        self._nodes = list(nodes.reshape(len(messages), -1, 2).transpose(1, 2, 0))
        self._messages, self._unpacker, self._dictionaries = messages, unpacker, list(dictionaries)
        self._buffers_read = 0

    def array(self, kind: pa.DataType, lengths: Counts) -> pa.Array:
        """Return the next array of every message, joined. Each must have its length."""
        stated, nulls = self._nodes.pop(0)
        _require((stated == lengths) & (lengths >= 0) & (lengths <= _MAX_BYTES))
        self._unpacker.spend(total := int(lengths.sum()))
        valid = None
        if not nulls.any():
            self._buffers_read += 1  # As in pyarrow, a bitmap counts only where there are nulls.
        else:
            pieces, full = self._next_buffer(), b"\xff" * (int(lengths.max()) // 8 + 1)
            valid = _bits(
                [piece if n else full for piece, n in zip(pieces, nulls.tolist(), strict=True)], lengths
            )
            _require(np.bincount(_owners(lengths)[valid == 0], minlength=len(nulls)) == nulls)
        buffers: list[Any] = [None if valid is None else np.packbits(valid, bitorder="little")]
        children = None
        if kind == TEXT:
            dictionary, indices = self._encoded(lengths, valid)
            return pa.DictionaryArray.from_buffers(kind, total, _wrapped([*buffers, indices]), dictionary)
        if kind == pa.bool_():
            buffers.append(np.packbits(_bits(self._next_buffer(), lengths), bitorder="little"))
        elif kind == pa.string():
            offsets, sizes = self._offsets(lengths)
            buffers += offsets, _joined(self._next_buffer(), sizes)
        elif pa.types.is_list(kind):
            offsets, sizes = self._offsets(lengths)
            buffers, children = [*buffers, offsets], [self.array(kind.value_type, sizes)]
        else:
            buffers.append(_joined(self._next_buffer(), lengths * kind.byte_width))
        return pa.Array.from_buffers(kind, total, _wrapped(buffers), children=children)

    def skip(self, kind: pa.DataType) -> None:
        self._nodes.pop(0)
        self._buffers_read += kind.num_buffers
        if kind == TEXT:
            self._dictionaries.pop(0)
        elif pa.types.is_list(kind):
            self.skip(kind.value_type)

    def _next_buffer(self) -> list[bytes]:
        place, unpacked = self._buffers_read, self._unpacker
        self._buffers_read += 1
        pieces = [unpacked[body[layout.buffers[place]]] for layout, body in self._messages]
        self._unpacker.spend(sum(map(len, pieces)))
        return pieces

    def _offsets(self, lengths: Counts) -> tuple[NDArray[np.int32], Counts]:
        """Return the joined offsets, and how many items or bytes each message's offsets cover."""
        pieces = [piece or bytes(4) for piece in self._next_buffer()]
        own = np.frombuffer(_joined(pieces, 4 * lengths + 4), np.int32).astype(np.int64)
        lasts = np.cumsum(lengths + 1) - 1
        sizes = np.delete(np.diff(own), lasts[:-1])
        _require(own[lasts - lengths] == 0)
        _require(sizes >= 0)
        return np.concatenate([[0], sizes]).cumsum().astype(np.int32), own[lasts]

    def _encoded(
        self, lengths: Counts, valid: NDArray[np.uint8] | None
    ) -> tuple[pa.Array, NDArray[np.uint32]]:
        """Return the distinct dictionaries as one, and the indices into that."""
        distinct, chosen = self._dictionaries.pop(0)
        sizes = np.array([layout.rows for layout, _ in distinct], np.int64)
        dictionary = _Columns(distinct, self._unpacker).array(pa.string(), sizes)
        indices = np.frombuffer(_joined(self._next_buffer(), 4 * lengths), np.uint32)
        is_inside = indices < np.repeat(sizes[chosen].astype(np.uint32), lengths)
        _require(is_inside if valid is None else is_inside | (valid == 0))
        firsts = (sizes.cumsum() - sizes).astype(np.uint32)
        return dictionary, indices + np.repeat(firsts[chosen], lengths)


def _joined(pieces: list[bytes], sizes: Counts) -> bytes:
    """A buffer may be padded beyond the size that its array needs."""
    wanted = sizes.tolist()
    if list(map(len, pieces)) != wanted:
        pieces = [piece[:size] for piece, size in zip(pieces, wanted, strict=True)]
        _require(list(map(len, pieces)) == wanted)
    return b"".join(pieces)


def _bits(pieces: list[bytes], lengths: Counts) -> NDArray[np.uint8]:
    """Return the bits of some bitmaps, without those that pad each to whole bytes."""
    sizes = (lengths + 7) // 8
    bits = np.unpackbits(np.frombuffer(_joined(pieces, sizes), np.uint8), bitorder="little")
    padding = 8 * sizes - lengths
    places: Counts = np.arange(lengths.sum()) + np.repeat(padding.cumsum() - padding, lengths)
    return bits[places]


def _owners(lengths: Counts) -> Counts:
    return np.repeat(np.arange(len(lengths)), lengths)


def _wrapped(buffers: list[Any]) -> list[pa.Buffer | None]:
    return [None if each is None else pa.py_buffer(each) for each in buffers]
