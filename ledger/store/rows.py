"""Single events on their way to columns. Struct constructors do not validate, so this does."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from operator import attrgetter
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
import pyarrow as pa
from msgspec import convert
from msgspec.structs import astuple

from trainledger.ledger.events.event import Count, Event
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.schema import TEXT, WIDTHS, repeated, schema_of, to_column

MAX_TEXT_CHARS = 1 << 24
MAX_LIST_ITEMS = 1 << 24

_ITEM_TYPES: dict[pa.DataType, Any] = {
    pa.int64(): Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
    pa.float64(): float | None,
    pa.bool_(): bool,
    TEXT: Annotated[str, msgspec.Meta(max_length=MAX_TEXT_CHARS)],
    **dict.fromkeys(WIDTHS.values(), int),
}
_SPANS = {
    pa.int64(): range(-(2**63), 2**63),
    WIDTHS["uint64"]: range(2**64),
    WIDTHS["decimal128"]: range(10**38),
}
_WITHIN_INT64 = (int, int | None, Count, Count | None)


class Row(msgspec.Struct, array_like=True, gc=False):
    """A validated copy of an event's fields, then its time."""

    kind: ClassVar[type[Event]]
    spans: ClassVar[dict[str, range]]


def to_row(event: Event, time_ns: int) -> Any:
    """Validate an event. Tensors and NumPy values become plain numbers, so no graph is kept alive."""
    row_type = row_type_of(type(event))
    values = astuple(event) + (time_ns,)  # noqa: RUF005 (unpacking goes through a list)
    try:
        row = convert(values, row_type)
    except msgspec.ValidationError:
        try:
            row = convert(tuple(map(_plain, values)), row_type)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$[")
            field = f".{event.__struct_fields__[int(path.partition(']')[0])]}" if path else ""
            raise BadInput(f"{type(event).__name__}{field}: {problem}") from None
    if row_type.spans:
        _check_spans(row)
    return row


class SameKind(NamedTuple):
    """Rows of one kind and one attempt, and their sequence numbers."""

    kind: type[Event]
    rows: list[Any]
    seqs: Sequence[int]
    run_id: str | None
    attempt: int

    def columns(self) -> list[Sequence[Any]]:
        """Return the values of each column that follows the run and the attempt: `seq`, `time_ns`, then the fields."""
        *fields, time = self.rows[0].__struct_fields__
        return [self.seqs, *(list(map(attrgetter(name), self.rows)) for name in (time, *fields))]

    def batch(self) -> pa.RecordBatch:
        schema, count = schema_of(self.kind), len(self.rows)
        header = [repeated(self.run_id, TEXT, count), repeated(self.attempt, pa.int64(), count)]
        return pa.RecordBatch.from_arrays(
            [*header, *map(to_column, self.columns(), schema.types[2:])], schema=schema
        )


def by_kind(rows: list[Any], run_id: str | None, attempt: int, first_seq: int = 0) -> list[SameKind]:
    """Number one attempt's validated rows, and sort them by their kind."""
    seqs = range(first_seq, first_seq + len(rows))
    if len(set(map(type, rows))) == 1:  # As in a burst of values.
        return [SameKind(rows[0].kind, rows, seqs, run_id, attempt)]
    found = defaultdict[Any, list[int]](list)
    for place, row in enumerate(rows):
        found[type(row)].append(place)
    return [
        SameKind(
            row_type.kind, [rows[at] for at in places], [first_seq + at for at in places], run_id, attempt
        )
        for row_type, places in found.items()
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


@cache
def row_type_of(kind: type[Event]) -> type[Row]:
    if not issubclass(kind, Event):
        raise BadInput(f"expected an event such as Exposure or Update, found {kind.__name__}")
    schema = schema_of(kind)
    fields = [
        (field.name, _bounded(field.type, schema.field(field.name).type))
        for field in msgspec.structs.fields(kind)
    ]
    spans = {
        field.name: span
        for field in msgspec.structs.fields(kind)
        if (span := _unchecked_span(field.type, schema.field(field.name).type))
    }
    namespace = {"kind": kind, "spans": spans}
    columns: list[Any] = [*fields, ("time_ns", int)]
    return msgspec.defstruct(kind.__name__, columns, bases=(Row,), namespace=namespace)  # type: ignore[return-value]


def _bounded(annotation: Any, column_type: pa.DataType) -> Any:
    """The annotation, narrowed to what its column can hold."""
    optional = type(None) in getattr(annotation, "__args__", ())
    if pa.types.is_list(column_type):
        item = _ITEM_TYPES[column_type.value_type]
        bounded = Annotated[tuple[item, ...], msgspec.Meta(max_length=MAX_LIST_ITEMS)]  # type: ignore[valid-type]
    elif annotation in (int, int | None, str, str | None):
        bounded = _ITEM_TYPES[column_type]  # type: ignore[misc]
    else:
        return annotation
    return bounded | None if optional else bounded


def _unchecked_span(annotation: Any, column_type: pa.DataType) -> range | None:
    """The integers that a column holds, where msgspec cannot see to it: its bounds stop at 64 signed bits."""
    if pa.types.is_list(column_type):
        return None if column_type.value_type == pa.int64() else _SPANS.get(column_type.value_type)
    return None if annotation in _WITHIN_INT64 else _SPANS.get(column_type)


def _check_spans(row: Row) -> None:
    for name, span in row.spans.items():
        value = getattr(row, name)
        for number in value if type(value) is tuple else (value,):
            if number is not None and not span.start <= number < span.stop:
                raise BadInput(
                    f"{row.kind.__name__}: Expected `{name}` from {span.start} to {span.stop - 1}, got {number}"
                )
