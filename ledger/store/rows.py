"""Single events on their way to columns. Struct constructors do not validate, so this does."""

from collections.abc import Iterable
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
import pyarrow as pa
from msgspec import convert
from msgspec.structs import astuple

from trainledger.ledger.events.event import Count, Event
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.packed import arrays_of_burst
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
    seqs: list[int]
    run_id: str | None
    attempt: int

    def columns(self) -> list[list[Any]]:
        """Return the values of each column that follows the run and the attempt: `seq`, `time_ns`, then the fields."""
        names = "time_ns", *self.kind.__struct_fields__
        return [self.seqs, *(list(map(attrgetter(name), self.rows)) for name in names)]

    def batch(self) -> pa.RecordBatch:
        schema, count = schema_of(self.kind), len(self.rows)
        header = [repeated(self.run_id, TEXT, count), repeated(self.attempt, pa.int64(), count)]
        if burst := arrays_of_burst(self.rows):
            arrays = [to_column(self.seqs, pa.int64()), *burst]
        else:
            arrays = list(map(to_column, self.columns(), schema.types[2:]))
        return pa.RecordBatch.from_arrays([*header, *arrays], schema=schema)


def by_kind(rows: Iterable[Any], run_id: str | None, attempt: int, first_seq: int = 0) -> list[SameKind]:
    """Number one attempt's validated rows, and sort them by their kind."""
    found: dict[type[Event], SameKind] = {}
    row_type: Any
    for row_type, stretch in groupby(rows, type):
        kind = row_type.kind
        _, same, seqs, _, _ = found.get(kind) or found.setdefault(
            kind, SameKind(kind, [], [], run_id, attempt)
        )
        same += stretch
        seq, first_seq = first_seq, first_seq + len(same) - len(seqs)
        seqs += range(seq, first_seq)
    return list(found.values())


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
