"""The metadata of Arrow IPC messages, which is FlatBuffers. pyarrow reads it, but shows little of it.

The slots and layouts are those of `Message.fbs` in Arrow's format.
"""

import struct
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

_ZSTD = 1
_REMEMBERED_BYTES = 4096
_SIZE = struct.Struct("<q")


class Layout(NamedTuple):
    """What a message says of its body. `nodes` has the length and the count of nulls of each array."""

    dictionary_id: int | None
    is_delta: bool
    is_zstd: bool
    rows: int
    nodes: bytes
    buffers: list[slice]


def layout_of(message: pa.Message) -> Layout:
    metadata = message.metadata.to_pybytes()
    return (_remembered_layout if len(metadata) < _REMEMBERED_BYTES else _layout)(metadata, message.type)


def decompressed_bytes(message: pa.Message) -> int:
    """Return what a message says it unpacks to. pyarrow allocates that much unasked, and offers no cap."""
    body = memoryview(message.body or b"")
    # Never below zero, or a buffer that pyarrow ignores could cancel one that it unpacks.
    stored = [each for each in layout_of(message).buffers if each.stop != each.start]
    return sum([max(0, each.stop - each.start, _SIZE.unpack_from(body, each.start)[0]) for each in stored])


def _layout(metadata: bytes, message_type: str) -> Layout:
    table = _child(metadata, struct.unpack_from("<I", metadata)[0], slot=2)  # Message.header
    dictionary_id, is_delta = None, False
    if message_type == "dictionary":
        dictionary_id = _number(metadata, table, slot=0, code="<q")  # DictionaryBatch.id
        is_delta = bool(_number(metadata, table, slot=2, code="B"))  # DictionaryBatch.isDelta
        table = _child(metadata, table, slot=1)  # DictionaryBatch.data
    if not (compression := _child(metadata, table, slot=3)):  # RecordBatch.compression
        raise ValueError("its buffers are not compressed")
    codec, method = (_number(metadata, compression, slot, code="B") for slot in (0, 1))
    spans = struct.iter_unpack("<qq", _pairs(metadata, table, slot=2))  # RecordBatch.buffers
    return Layout(
        dictionary_id,
        is_delta,
        (codec, method) == (_ZSTD, 0),
        _number(metadata, table, slot=0, code="<q"),  # RecordBatch.length
        _pairs(metadata, table, slot=1),  # RecordBatch.nodes
        [slice(at, at + length) for at, length in spans],
    )


# A small batch is mostly dictionaries, and their metadata repeats from one batch to the next.
_remembered_layout = lru_cache(maxsize=256)(_layout)


def _pairs(flatbuffer: bytes, table: int, slot: int) -> bytes:
    """Return the bytes of a field that is a vector of structs, each of two 64-bit numbers."""
    vector = _child(flatbuffer, table, slot)
    count = vector and struct.unpack_from("<I", flatbuffer, vector)[0]
    return flatbuffer[vector + 4 : vector + 4 + 16 * count]


def _number(flatbuffer: bytes, table: int, slot: int, code: str) -> int:
    field = _field(flatbuffer, table, slot)
    return int(field and struct.unpack_from(code, flatbuffer, field)[0])


def _child(flatbuffer: bytes, table: int, slot: int) -> int:
    """Where the table or vector in a FlatBuffers table's field lies, or 0 if the field is absent."""
    field = _field(flatbuffer, table, slot)
    return int(field and field + struct.unpack_from("<I", flatbuffer, field)[0])


def _field(flatbuffer: bytes, table: int, slot: int) -> int:
    """Where a FlatBuffers table's field lies, or 0 if it is absent."""
    vtable = table - struct.unpack_from("<i", flatbuffer, table)[0]
    if 4 + 2 * slot >= struct.unpack_from("<H", flatbuffer, vtable)[0]:
        return 0
    offset = struct.unpack_from("<H", flatbuffer, vtable + 4 + 2 * slot)[0]
    return int(offset and table + offset)
