"""Arrow arrays of validated values, built from their bytes.

The first call of `pyarrow.array` imports pandas wherever that is installed, which takes longer than all the rest of a
short job. Packing the bytes here avoids that, and is no slower. It does without NumPy, which a small query never loads.
"""

import struct
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from operator import iadd
from typing import Any

import pyarrow as pa

# These go by a type's id, since hashing the type itself takes microseconds.
_STRUCT_CODES = {pa.int64().id: "q", pa.uint64().id: "Q", pa.float64().id: "d"}
_WHOLE_NUMBERS = {pa.int64().id, pa.uint64().id, pa.decimal128(38, 0).id}
_MAX_OFFSET = 2**31 - 1


def array_of(values: Sequence[Any], column_type: pa.DataType) -> pa.Array:
    """Return what `pyarrow.array` would, for any type of an event's column.

    Raises ValueError for a number that the type cannot hold, and for text that is not Unicode.
    """
    # Equal floats may differ, as 0.0 and -0.0 do.
    if _is_constant(values) and (
        values[0] is None or column_type.id in _WHOLE_NUMBERS or pa.types.is_dictionary(column_type)
    ):
        return constant_array(values[0], column_type, len(values))
    if pa.types.is_dictionary(column_type):
        return _texts(values)
    if pa.types.is_list(column_type):
        return _lists(values, column_type)
    if column_type.id in _STRUCT_CODES:
        try:
            return _from_bytes(column_type, len(values), None, _packed(values, column_type))
        except ValueError:  # Looking for None beforehand would cost more than the packing.
            pass
    filled = [0 if value is None else value for value in values]
    return _from_bytes(column_type, len(values), _validity(values), _packed(filled, column_type))


def constant_array(value: Any, column_type: pa.DataType, count: int) -> pa.Array:
    """Return a column that has this value in every row."""
    if value is None:
        return pa.nulls(count, column_type)
    if pa.types.is_dictionary(column_type):
        return _encoded(_from_bytes(pa.int32(), count, None, bytes(4 * count)), [value])
    if column_type.id in _WHOLE_NUMBERS:
        return _from_bytes(column_type, count, None, _packed([value], column_type) * count)
    return array_of([value] * count, column_type)


def _is_constant(values: Sequence[Any]) -> bool:
    """Most columns of a loop's events have one value throughout, which need be encoded only once."""
    return bool(values) and values[0] == values[-1] and values.count(values[0]) == len(values)


def _packed(values: Sequence[Any], column_type: pa.DataType) -> bytes:
    if pa.types.is_boolean(column_type):
        return _bitmap(values)
    if pa.types.is_decimal(column_type):
        if max(map(abs, values), default=0) >= 10**column_type.precision:
            raise ValueError(f"a number is too large for {column_type}")
        return b"".join([value.to_bytes(16, "little", signed=True) for value in values])
    try:
        return struct.Struct(f"<{len(values)}{_STRUCT_CODES[column_type.id]}").pack(*values)
    except struct.error as error:
        raise ValueError(f"expected values of the type {column_type}: {error}") from None


def _texts(values: Sequence[str | None]) -> pa.Array:
    distinct = dict.fromkeys(values)
    validity = _validity(values) if None in distinct else None
    texts = [text for text in distinct if text is not None]
    numbers: dict[str | None, int] = {text: number for number, text in enumerate(texts)}
    numbers[None] = 0
    indices = struct.Struct(f"<{len(values)}i").pack(*map(numbers.__getitem__, values))
    return _encoded(_from_bytes(pa.int32(), len(values), validity, indices), texts)


def _encoded(indices: pa.Array, texts: list[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    dictionary = _from_bytes(pa.string(), len(texts), None, _offsets(encoded), b"".join(encoded))
    return pa.DictionaryArray.from_arrays(indices, dictionary, safe=False)


def _lists(values: Sequence[Any], column_type: pa.DataType) -> pa.Array:
    validity, item_type = None, column_type.value_type
    if not all(values):
        validity, values = _validity(values), [value or () for value in values]
    if pa.types.is_dictionary(item_type) and _is_constant(values):
        once = _texts(values[0])
        items = pa.DictionaryArray.from_arrays(_tiled(once.indices, len(values)), once.dictionary, safe=False)
    else:
        items = array_of(reduce(iadd, values, []), item_type)
    buffers = [validity and pa.py_buffer(validity), pa.py_buffer(_offsets(values))]
    return pa.Array.from_buffers(column_type, len(values), buffers, children=[items])


def _tiled(indices: pa.Array, times: int) -> pa.Array:
    if indices.null_count:
        return pa.concat_arrays([indices] * times)
    return _from_bytes(pa.int32(), len(indices) * times, None, indices.buffers()[1].to_pybytes() * times)


def _offsets(sized: Sequence[Any]) -> bytes:
    offsets = list(accumulate(map(len, sized), initial=0))
    if offsets[-1] > _MAX_OFFSET:
        raise ValueError(f"one column of a commit may hold at most {_MAX_OFFSET:,} items or bytes of text")
    return struct.Struct(f"<{len(offsets)}i").pack(*offsets)


def _validity(values: Sequence[Any]) -> bytes | None:
    present = [value is not None for value in values]
    return None if all(present) else _bitmap(present)


def _bitmap(flags: Sequence[Any]) -> bytes:
    digits = bytes(map(bool, flags)).translate(bytes.maketrans(b"\0\1", b"01"))
    return int(digits[::-1] or b"0", 2).to_bytes((len(flags) + 7) // 8, "little")


def _from_bytes(column_type: pa.DataType, count: int, *contents: Any) -> pa.Array:
    buffers = [None if content is None else pa.py_buffer(content) for content in contents]
    return pa.Array.from_buffers(column_type, count, buffers)
