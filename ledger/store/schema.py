"""The Arrow schema of an event kind, derived from its Struct."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import pyarrow as pa
from msgspec import inspect

from trainledger.ledger.events import KINDS
from trainledger.ledger.events.event import Event, tag_of
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.arrays import array_of, constant_array

TEXT = pa.dictionary(pa.int32(), pa.string())
HEADER = pa.schema([("run_id", TEXT), ("attempt", pa.int64()), ("seq", pa.int64()), ("time_ns", pa.int64())])
WIDTHS = {"uint64": pa.uint64(), "decimal128": pa.decimal128(38, 0)}
_PLAIN = {
    inspect.IntType: pa.int64(),
    inspect.FloatType: pa.float64(),
    inspect.BoolType: pa.bool_(),
    inspect.StrType: TEXT,
}
_SCALARS = [*_PLAIN.values(), *WIDTHS.values()]
COLUMN_TYPES = [*_SCALARS, *map(pa.list_, _SCALARS)]

MAX_COLUMNS = 1024
NAME = r"[a-z][a-z0-9_]{0,62}"
_RESERVED = {*HEADER.names, "stream", "kind"}


@cache
def schema_of(kind: type[Event]) -> pa.Schema:
    tag = tag_of(kind)
    if KINDS.get(tag) is not kind and not re.fullmatch(rf"{NAME}\.{NAME}", tag):
        raise BadInput(
            f"{kind.__name__}: a kind of your own needs a lower-case tag such as 'team.upload', found {tag!r}"
        )
    described = inspect.type_info(kind)
    fields = described.fields if isinstance(described, inspect.StructType) else ()
    if len(fields) > (most := MAX_COLUMNS - len(HEADER)):
        raise BadInput(f"{kind.__name__}: expected at most {most} fields, found {len(fields)}")
    columns = []
    for field in fields:
        if field.name in _RESERVED or not re.fullmatch(NAME, field.name):
            raise BadInput(
                f"{kind.__name__}.{field.name}: a field's name is lower-case letters, digits and _, "
                f"and none of {', '.join(sorted(_RESERVED))}"
            )
        column_type = _arrow_type(field.type)
        if column_type not in COLUMN_TYPES:
            raise BadInput(
                f"{kind.__name__}.{field.name}: expected int, float, bool or str, a list of one of them, "
                "or any of these or None"
            )
        columns.append((field.name, column_type))
    return pa.schema([*HEADER, *columns])


def _arrow_type(described: inspect.Type) -> pa.DataType:
    match described:
        case inspect.Metadata(extra={"width": str(width)}):
            return WIDTHS[width]
        case inspect.Metadata(type=inner):
            return _arrow_type(inner)
        case inspect.UnionType(types=(inner, inspect.NoneType()) | (inspect.NoneType(), inner)):
            return _arrow_type(inner)
        case inspect.VarTupleType(item_type=inner) | inspect.ListType(item_type=inner):
            return pa.list_(_arrow_type(inner))
        case inspect.LiteralType(values=values) if all(isinstance(value, str) for value in values):
            return TEXT
    return _PLAIN.get(type(described), pa.null())


def to_array(values: Sequence[Any], column_type: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, column_type)
    except UnicodeEncodeError:
        return pa.array([_spelled_out(value) for value in values], column_type)


def to_column(values: Sequence[Any], column_type: pa.DataType) -> pa.Array:
    """Like `to_array`, but quicker, for values that have been validated."""
    try:
        return array_of(values, column_type)
    except UnicodeEncodeError:
        return array_of([_spelled_out(value) for value in values], column_type)


def repeated(value: Any, column_type: pa.DataType, count: int) -> pa.Array:
    return constant_array(_spelled_out(value), column_type, count)


def runs_in(batch: pa.RecordBatch) -> set[str | None]:
    """The distinct values of `run_id`. It does without pyarrow.compute, which a job need not wait for."""
    column = batch.column("run_id")
    known, unset = column.dictionary.to_pylist(), {None} if column.null_count else set()
    if len(known) <= 1:
        return {*(known if column.null_count < len(column) else ()), *unset}
    if unset:
        return set(column.to_pylist())
    import numpy as np  # Here, since a small query does without it.

    indices = np.frombuffer(column.indices.buffers()[1], np.int32, len(column), 4 * column.offset)
    return {known[index] for index in np.flatnonzero(np.bincount(indices))}


def _spelled_out(value: Any) -> Any:
    """File names that are not UTF-8 reach Python as lone surrogates, which Arrow cannot hold."""
    if isinstance(value, tuple | list):
        return [_spelled_out(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
