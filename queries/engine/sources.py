"""Stored events as tables that DuckDB can scan any number of times."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyarrow import dataset
from pyarrow.dataset import Dataset, Expression

from trainledger.ledger.messages.errors import CorruptLedger, LedgerError
from trainledger.ledger.store.schema import HEADER, TEXT
from trainledger.queries.engine.snapshot import Snapshot

_FILTERED_TOGETHER_ROWS = 1 << 17


@dataclass(frozen=True)
class Scan:
    reader: pa.RecordBatchReader

    def to_reader(self) -> pa.RecordBatchReader:
        return self.reader


class Source(Dataset):  # type: ignore[misc]
    """Rows that are fetched when scanned. DuckDB asks a Dataset afresh each time, and says which columns it needs.

    A real pyarrow Scanner would read ahead on threads of its own, without bound and past a LIMIT.
    DuckDB keeps only the text of an error, so the errors themselves are added to `failures`.
    """

    def __init__(self, schema: pa.Schema, failures: list[LedgerError]) -> None:
        self._schema, self._failures = schema, failures

    def _batches(self, schema: pa.Schema, condition: Expression | None) -> Iterable[pa.RecordBatch]:
        """Yield the rows that meet the condition, and perhaps others."""
        raise NotImplementedError

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def scanner(self, columns: list[str] | None = None, filter: Expression | None = None) -> Scan:
        names = columns or self._schema.names
        schema = pa.schema([self._schema.field(name) for name in names])
        return Scan(pa.RecordBatchReader.from_batches(schema, self._matching(schema, filter)))

    def _matching(self, schema: pa.Schema, condition: Expression | None) -> Iterator[pa.RecordBatch]:
        """DuckDB does not apply a condition again once it has handed it over."""
        try:
            if condition is None:
                yield from self._batches(schema, None)
                return
            # DuckDB 2 leaves out the columns that only the condition needs.
            others = _mentioned(condition) - set(schema.names)
            read = pa.schema([*schema, *(field for field in self._schema if field.name in others)])
            for table in _grouped(self._batches(read, condition)):
                yield from filter(len, table.filter(condition).select(schema.names).to_batches())
        except LedgerError as error:
            self._failures.append(error)
            raise


class ResultSource(Source):
    """A view's rows, which are worked out elsewhere."""

    def __init__(
        self, schema: pa.Schema, failures: list[LedgerError], result: Callable[[], pa.Table]
    ) -> None:
        super().__init__(schema, failures)
        self._result = result

    def _batches(self, schema: pa.Schema, condition: Expression | None) -> Iterable[pa.RecordBatch]:
        table = self._result().select(schema.names)
        return list((table if table.schema == schema else table.cast(schema)).to_batches())


class EventSource(Source):
    """One kind's events."""

    def __init__(self, snapshot: Snapshot, tag: str, failures: list[LedgerError]) -> None:
        super().__init__(scanned_schema(snapshot, tag), failures)
        self._snapshot, self._tag = snapshot, tag

    def _batches(self, schema: pa.Schema, condition: Expression | None) -> Iterator[pa.RecordBatch]:
        by_run = condition is not None and "run_id" in _mentioned(condition)
        return self._snapshot.batches(
            self._tag, schema, partial(self._possible_runs, condition) if by_run else None
        )

    def _possible_runs(self, condition: Expression, runs: set[str | None]) -> set[str | None]:
        """Those whose events could meet the condition. pyarrow decides that for partitions, so each run poses as one."""
        if isinstance(only := dataset.get_partition_keys(condition).get("run_id"), str):
            return {only}
        from pyarrow import fs  # Here, since it loads the clients of three clouds.

        listed, run_id = list(runs), dataset.field("run_id")
        partitions = dataset.FileSystemDataset.from_paths(
            list(map(str, range(len(listed)))),
            self._schema.set(0, pa.field("run_id", pa.string())),
            dataset.IpcFileFormat(),
            fs.LocalFileSystem(),
            [run_id.is_null() if each is None else run_id == each for each in listed],
        )
        return {listed[int(fragment.path)] for fragment in partitions.get_fragments(condition)}


def scanned_schema(snapshot: Snapshot, tag: str) -> pa.Schema:
    """DuckDB 1.5 fails on a batch that begins with only empty lists of dictionary values, so those hold plain text."""
    with suppress(CorruptLedger):  # A scan raises it again, and the other kinds stay readable.
        plain = pa.list_(pa.string())
        return pa.schema(
            each.with_type(plain) if each.type == pa.list_(TEXT) else each for each in snapshot.schema(tag)
        )
    return HEADER


def _mentioned(condition: Expression) -> set[str]:
    """Return the columns that a condition reads, and perhaps other words. pyarrow names them only in print."""
    return set(re.findall(r"\w+", str(condition)))


def _grouped(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Starting a filter costs more than running it on a small batch."""
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.num_rows + batch.get_total_buffer_size() // 256
        if size >= _FILTERED_TOGETHER_ROWS:
            yield pa.Table.from_batches(group)
            group, size = [], 0
    if group:
        yield pa.Table.from_batches(group)


STREAMS = pa.schema(
    [
        ("stream", pa.string()),
        ("host", pa.string()),
        ("pid", pa.int64()),
        ("commits", pa.int64()),
        ("head", pa.string()),
        ("last_commit_ns", pa.int64()),
        ("alive", pa.bool_()),
    ]
)


def streams_table(snapshot: Snapshot) -> pa.Table:
    rows = [
        (
            each.name,
            origin.host,
            origin.pid,
            each.commits,
            each.head,
            each.last_commit_ns,
            each.name in snapshot.alive,
        )
        for each in snapshot.streams()
        if (origin := each.origin)
    ]
    return pa.table(list(zip(*rows, strict=True)), schema=STREAMS) if rows else STREAMS.empty_table()
