"""A stream's journal: the small commits since the last line of its log, each a line of JSON rows.

The journal continues the log's hash chain. The log's next line holds the same rows as the first of its
batches, and the journal is then deleted. So a kind's rows keep their numbers within the stream for good.
"""

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Annotated, Any, BinaryIO, Generic, TypeVar

import msgspec
import pyarrow as pa

from trainledger.ledger.events.event import Count
from trainledger.ledger.messages.errors import CorruptLedger
from trainledger.ledger.store.arrays import array_of
from trainledger.ledger.store.commits import read_lines, sha256
from trainledger.ledger.store.schema import TEXT

MAX_JOURNAL_BYTES = 1 << 22
SUFFIX = ".journal"

Row = Sequence[Any]
Rows = TypeVar("Rows")

_FLOAT_BITS = struct.Struct(">d")
_Float = float | Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
_JSON_TYPES: dict[pa.DataType, Any] = {pa.float64(): _Float, pa.bool_(): bool, TEXT: str}


class Entry(msgspec.Struct, Generic[Rows], frozen=True):
    """One commit, with its rows by tag. A row has a value for each column of its kind's file."""

    time_ns: Count
    previous: str
    rows: dict[str, Rows]


class Tail(msgspec.Struct, frozen=True, array_like=True):
    """What a journal holds, up to the line that ends at `size_bytes` and has this `hash`."""

    hash: str | None
    size_bytes: int = 0
    commits: int = 0
    time_ns: int = 0
    rows: dict[str, int] = {}
    runs: frozenset[str | None] = frozenset()


class _RowStart(msgspec.Struct, array_like=True, gc=False):
    run_id: str | None


_COUNTING = msgspec.json.Decoder(Entry[list[_RowStart]])
_UNPARSED = msgspec.json.Decoder(Entry[msgspec.Raw])


def name_after(lines: int) -> str:
    """The name of the journal that follows this many lines of the log."""
    return f"{lines:012d}{SUFFIX}"


def extended(tail: Tail, file: BinaryIO, place: str) -> Tail:
    """The tail with the whole commits that follow it, which the file is positioned to read."""
    last, size_bytes, commits, time_ns = tail.hash, tail.size_bytes, tail.commits, tail.time_ns
    rows, runs = dict(tail.rows), set(tail.runs)
    for digest, entry, length in read_lines(file, _COUNTING.decode, place, commits, last):
        last, size_bytes, commits, time_ns = digest, size_bytes + length, commits + 1, entry.time_ns
        if size_bytes > MAX_JOURNAL_BYTES:
            raise CorruptLedger(f"{place}: a journal holds at most {MAX_JOURNAL_BYTES:,} bytes")
        for tag, same in entry.rows.items():
            if same:
                rows[tag] = rows.get(tag, 0) + len(same)
                runs.update([row.run_id for row in same])
    return Tail(last, size_bytes, commits, time_ns, rows, frozenset(runs))


def read_rows(file: BinaryIO, tag: str, after: Tail, until: Tail, place: str) -> list[Row]:
    """A kind's rows in the commits between two states of one journal."""
    file.seek(after.size_bytes)
    rows: list[Row] = []
    for digest, entry, _ in read_lines(file, _UNPARSED.decode, place, after.commits, after.hash):
        if tag in entry.rows:
            try:
                rows += msgspec.json.decode(entry.rows[tag])
            except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
                raise CorruptLedger(f"{place}: its rows of {tag} are not JSON: {error}") from None
        if digest == until.hash:
            return rows
    raise CorruptLedger(f"{place}: no longer has the commit {until.hash}")


def rows_of(batch: pa.RecordBatch) -> list[Row]:
    columns = [
        _mapped(each.to_pylist(), int) if pa.types.is_decimal(_item_type(each.type)) else each.to_pylist()
        for each in batch.columns
    ]
    return rows_from(columns, batch.schema)


def rows_from(values_by_column: Sequence[Sequence[Any]], schema: pa.Schema) -> list[Row]:
    """JSON has no NaN or infinity, so those become their bits in hexadecimal, which also keeps a NaN's sign."""
    columns = list(values_by_column)
    for place in _float_columns(schema):
        columns[place] = _mapped(
            columns[place], lambda value: value if math.isfinite(value) else _bits(value)
        )
    return list(zip(*columns, strict=True))


@lru_cache(maxsize=64)
def _float_columns(schema: pa.Schema) -> list[int]:
    return [place for place, each in enumerate(schema.types) if pa.types.is_floating(_item_type(each))]


def batch_of(rows: Sequence[Row], schema: pa.Schema, place: str = "a journal") -> pa.RecordBatch:
    """The reverse of `rows_of`. The rows are untrusted."""
    try:
        columns = zip(*rows, strict=True) if rows else [()] * len(schema)
        arrays = [_array(values, each) for values, each in zip(columns, schema.types, strict=True)]
    except (ValueError, OverflowError, TypeError, pa.ArrowException) as error:
        raise CorruptLedger(f"{place}: expected rows with the columns {schema.names}: {error}") from None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def rows_digest(kinds: Iterable[tuple[str, Iterable[pa.RecordBatch]]]) -> str:
    """A digest of events by their values, which is the same before and after they are folded.

    Floats and text go in as hexadecimal, since JSON has several spellings for each.
    """
    document = {tag: [row for batch in batches for row in _canonical_rows(batch)] for tag, batches in kinds}
    return sha256(msgspec.json.encode(document, order="sorted"))


def _canonical_rows(batch: pa.RecordBatch) -> Iterator[Row]:
    spellings = {pa.float64(): _bits, TEXT: lambda text: text.encode().hex(), pa.bool_(): bool}
    columns = [_mapped(each.to_pylist(), spellings.get(_item_type(each.type), int)) for each in batch.columns]
    return zip(*columns, strict=True)


def _array(values: Sequence[Any], column_type: pa.DataType) -> pa.Array:
    item_type = _item_type(column_type)
    item: Any = _JSON_TYPES.get(item_type, int) | None
    checked = msgspec.convert(values, list[item] if item_type == column_type else list[list[item] | None])
    try:
        return array_of(checked, column_type)
    except ValueError:
        if not pa.types.is_floating(item_type):
            raise
        return array_of(_mapped(checked, _from_bits), column_type)


def _item_type(column_type: pa.DataType) -> pa.DataType:
    return column_type.value_type if pa.types.is_list(column_type) else column_type


def _mapped(values: Sequence[Any], change: Any) -> list[Any]:
    return [
        None if value is None else _mapped(value, change) if type(value) in (list, tuple) else change(value)
        for value in values
    ]


def _bits(value: float) -> str:
    return _FLOAT_BITS.pack(value).hex()


def _from_bits(value: float | str) -> float:
    return float(_FLOAT_BITS.unpack(bytes.fromhex(value))[0]) if isinstance(value, str) else value
