"""Emissions, each one event for each of some lanes, turned into a record batch.

Nothing that the bundled learners emit goes through `pyarrow.array`, whose first call imports pandas.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainledger.ledger.events.event import Event
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.schema import TEXT, schema_of, to_array, to_column

Index = NDArray[np.int64]


class Emission(msgspec.Struct, gc=False):
    """A field is one value for all the lanes, or a NumPy array with an entry for each.

    The events are numbered `first_seq + later`, so that a series of emissions can share one array.
    """

    rows: Index
    first_seq: Index
    later: int
    time_ns: int
    fields: dict[str, Any]


def objects(values: Sequence[Any]) -> NDArray[Any]:
    """Per-lane text or tuples, in the form that a field takes."""
    return np.fromiter(values, object, len(values))


@cache
def defaults_of(kind: type[Event]) -> dict[str, Any]:
    return {field.name: field.default for field in msgspec.structs.fields(kind)}


def to_columns(
    kind: type[Event], emissions: Sequence[Emission], run_ids: pa.Array, attempts: Index
) -> pa.RecordBatch:
    schema = schema_of(kind)
    row_groups, first_seqs, later, times, fields = zip(*map(msgspec.structs.astuple, emissions), strict=True)
    rows, lanes = np.concatenate(row_groups), np.array(list(map(len, row_groups)))
    source = np.repeat(np.arange(len(emissions), dtype=np.int32), lanes)
    columns = [
        run_ids.take(_wrapped(rows)),
        _wrapped(attempts.take(rows)),
        _wrapped(np.concatenate(first_seqs) + np.repeat(later, lanes)),
        _wrapped(np.repeat(times, lanes)),
    ]
    for name, default in defaults_of(kind).items():
        try:
            columns.append(
                _column([each.get(name, default) for each in fields], source, schema.field(name).type)
            )
        except (pa.ArrowException, OverflowError, TypeError, IndexError) as error:
            raise BadInput(
                f"{kind.__name__}.{name}: a learner left it out or gave a wrong value: {error}"
            ) from None
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _column(values: list[Any], source: NDArray[np.int32], column_type: pa.DataType) -> pa.Array:
    """`values` has an entry for each emission, and `source` names each row's emission."""
    arrays = [value for value in values if type(value) is np.ndarray]
    if len(arrays) == len(values):
        return _joined(arrays, column_type)
    if not arrays:
        shared = _converted(values, column_type)
        return shared if len(values) == len(source) else shared.take(_wrapped(source))
    shared = _converted([None if type(value) is np.ndarray else value for value in values], column_type)
    from_arrays = np.array([type(value) is np.ndarray for value in values])[source]
    index = np.where(from_arrays, len(values) + np.cumsum(from_arrays) - 1, source)
    return pa.concat_arrays([shared, _joined(arrays, column_type)]).take(_wrapped(index))


def _joined(arrays: list[NDArray[Any]], column_type: pa.DataType) -> pa.Array:
    if arrays[0].ndim == 2:
        lengths = np.repeat([array.shape[1] for array in arrays], list(map(len, arrays)))
        offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
        items = _joined([array.ravel() for array in arrays], column_type.value_type)
        return pa.ListArray.from_arrays(_wrapped(offsets), items)
    joined = np.concatenate(arrays)
    if joined.dtype.kind not in "biuf" or column_type == TEXT:
        return _converted(joined.tolist(), column_type)
    numbers = _wrapped(joined.view(np.uint8) if joined.dtype == bool else joined)
    return numbers if numbers.type == column_type else numbers.cast(column_type)


def _converted(values: list[Any], column_type: pa.DataType) -> pa.Array:
    """`to_column` would take anything for a flag. What it refuses, such as 2.0 for a count, is left to pyarrow."""
    if column_type != pa.bool_() or set(values) <= {True, False, None}:
        with suppress(ValueError, TypeError, AttributeError):
            return to_column(values, column_type)
    return to_array(values, column_type)


def _wrapped(numbers: NDArray[Any]) -> pa.Array:
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, pa.py_buffer(numbers)]
    )
