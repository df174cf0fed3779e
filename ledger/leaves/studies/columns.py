"""Emissions, each one event for each of some lanes, turned into a record batch."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainledger.ledger.events.event import Event
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.schema import TEXT, schema_of, to_array

Index = NDArray[np.int64]


class Emission(NamedTuple):
    """A field is one value for all the lanes, or a NumPy array with an entry for each."""

    rows: Index
    seq: Index
    time_ns: int
    fields: dict[str, Any]


def objects(values: Sequence[Any]) -> NDArray[Any]:
    """Per-lane text or tuples, in the form that a field takes."""
    return np.fromiter(values, object, len(values))


@cache
def defaults_of(kind: type[Event]) -> dict[str, Any]:
    return {field.name: field.default for field in msgspec.structs.fields(kind)}


def to_columns(
    kind: type[Event], emissions: Sequence[Emission], run_ids: Sequence[str], attempts: Index
) -> pa.RecordBatch:
    schema = schema_of(kind)
    row_groups, seqs, times, fields = zip(*emissions, strict=True)
    rows = np.concatenate(row_groups)
    source = np.repeat(np.arange(len(emissions), dtype=np.int32), list(map(len, row_groups)))
    columns = [
        pa.DictionaryArray.from_arrays(rows.astype(np.int32), pa.array(run_ids, pa.string())),
        pa.array(attempts[rows]),
        pa.array(np.concatenate(seqs)),
        pa.array(np.array(times)[source]),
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
    by_lane = np.array([type(value) is np.ndarray for value in values])
    if not by_lane.any():
        return to_array(values, column_type).take(source)
    arrays = _joined([value for value in values if type(value) is np.ndarray], column_type)
    if by_lane.all():
        return arrays
    shared = to_array([None if type(value) is np.ndarray else value for value in values], column_type)
    from_arrays = by_lane[source]
    index = np.where(from_arrays, len(values) + np.cumsum(from_arrays) - 1, source)
    return pa.concat_arrays([shared, arrays]).take(index)


def _joined(arrays: list[NDArray[Any]], column_type: pa.DataType) -> pa.Array:
    if arrays[0].ndim == 2:
        lengths = np.repeat([array.shape[1] for array in arrays], list(map(len, arrays)))
        offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
        items = pa.array(np.concatenate([array.ravel() for array in arrays]), column_type.value_type)
        return pa.ListArray.from_arrays(offsets, items)
    joined = np.concatenate(arrays)
    if joined.dtype == object or column_type == TEXT:
        return to_array(joined.tolist(), column_type)
    return pa.array(joined).cast(column_type)
