"""Record batches as byte ranges of an Arrow IPC stream file.

The file's first range is its schema. Every later range holds one batch with its own dictionaries, so
it can be decoded with the schema alone. The whole file is still one ordinary Arrow stream.
"""

import re
import struct
from collections.abc import Collection, Iterator
from functools import lru_cache

import pyarrow as pa

from trainledger.ledger.messages.errors import BadInput, CorruptLedger
from trainledger.ledger.store.ipc_messages import decompressed_bytes
from trainledger.ledger.store.schema import COLUMN_TYPES, HEADER, MAX_COLUMNS, NAME, TEXT

MAX_BATCH_BYTES = 1 << 28
MAX_BATCH_ROWS = 1 << 20

_END_OF_STREAM_BYTES = 8
WRITE_OPTIONS = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


def encode_schema(schema: pa.Schema) -> bytes:
    return bytes(schema.serialize())


def encode_batch(batch: pa.RecordBatch) -> Iterator[tuple[bytes, int]]:
    """The batch's ranges and their row counts: one, unless it is over what a reader accepts."""
    # Staying under the reader's limit leaves room for padding and for data that does not compress.
    size = unpacked_bytes(batch, MAX_BATCH_BYTES // 2)
    if batch.num_rows <= 1 and size > MAX_BATCH_BYTES * 3 // 4:
        raise BadInput(f"an event of {size:,} bytes is over the limit of {MAX_BATCH_BYTES * 3 // 4:,}")
    if batch.num_rows > MAX_BATCH_ROWS or (size > MAX_BATCH_BYTES // 2 and batch.num_rows > 1):
        half = batch.num_rows // 2
        for piece in (batch.slice(0, half), batch.slice(half)):
            # Through Python, because a slice would keep the whole of each dictionary.
            yield from encode_batch(pa.RecordBatch.from_pydict(piece.to_pydict(), batch.schema))
        return
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=WRITE_OPTIONS) as writer:
        writer.write_batch(batch)
    stream = memoryview(sink.getvalue())
    schema_bytes = 8 + struct.unpack_from("<i", stream, 4)[0]
    yield bytes(stream[schema_bytes:-_END_OF_STREAM_BYTES]), batch.num_rows


def unpacked_bytes(batch: pa.RecordBatch, exact_above: int) -> int:
    return max(int(batch.nbytes), _text_bytes_bound(batch, exact_above))


def is_event_schema(schema: pa.Schema) -> bool:
    return (
        list(schema)[: len(HEADER)] == list(HEADER)
        and len(set(schema.names)) == len(schema) <= MAX_COLUMNS
        and all(field.type in COLUMN_TYPES and re.fullmatch(NAME, field.name) for field in schema)
    )


def decode_schema(data: bytes, place: str) -> pa.Schema:
    try:
        schema = _event_schema(data)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise CorruptLedger(f"{place}: expected an Arrow schema: {error}") from None
    if schema is None:
        raise CorruptLedger(f"{place}: the columns are not those of an event kind")
    return schema


@lru_cache(maxsize=1)
def _event_schema(data: bytes) -> pa.Schema | None:
    """Decode a schema only once, since a scan meets the same bytes in one stream after another."""
    schema = pa.ipc.read_schema(pa.py_buffer(data))
    return schema if is_event_schema(schema) else None


def decode_batch(
    schema: pa.Schema, data: bytes, rows: int, place: str, columns: Collection[str] | None = None
) -> pa.RecordBatch:
    """Decode untrusted bytes. Only the named columns are decompressed."""
    included = [index for index, name in enumerate(schema.names) if columns is None or name in columns]
    options = pa.ipc.IpcReadOptions(included_fields=included or [1], use_threads=False)
    try:
        size = sum(map(decompressed_bytes, pa.ipc.MessageReader.open_stream(data)))
        if size > MAX_BATCH_BYTES or rows > MAX_BATCH_ROWS:
            raise CorruptLedger(
                f"{place}: a batch of {rows:,} rows would unpack to {size:,} bytes; "
                f"the limits are {MAX_BATCH_ROWS:,} and {MAX_BATCH_BYTES:,}"
            )
        (batch,) = pa.ipc.open_stream(encode_schema(schema) + data, options=options)
        batch.validate(full=True)
    except (pa.ArrowException, OSError, ValueError, struct.error) as error:
        raise CorruptLedger(f"{place}: expected one Arrow batch: {error}") from None
    if batch.num_rows != rows:
        raise CorruptLedger(f"{place}: holds {batch.num_rows} rows, but its commit says {rows}")
    if (size := _text_bytes_bound(batch, MAX_BATCH_BYTES)) > MAX_BATCH_BYTES:
        raise CorruptLedger(
            f"{place}: its text would unpack to {size:,} bytes; the limit is {MAX_BATCH_BYTES:,}"
        )
    return batch


def _text_bytes_bound(batch: pa.RecordBatch, exact_above: int) -> int:
    """At least the size of the text once every row has its own copy, which a dictionary hides."""
    flat = (column.values if pa.types.is_list(column.type) else column for column in batch.columns)
    texts = [column for column in flat if column.type == TEXT]
    bound = sum(len(text) * text.dictionary.get_total_buffer_size() for text in texts)
    if bound <= exact_above:
        return int(bound)
    import pyarrow.compute as pc  # Slow to load, and a job that only logs seldom gets here.

    return sum(pc.sum(pc.binary_length(text.dictionary).take(text.indices)).as_py() or 0 for text in texts)
