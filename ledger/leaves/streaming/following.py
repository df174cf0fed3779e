"""Following a ledger's events as they are committed."""

import heapq
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa

from trainledger.ledger.events import KINDS
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import choose_from
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.stream import Stream

Row = dict[str, Any]


class Follower:
    """Events come as rows with their `kind`, oldest first. `run_id` may be the start of an id."""

    def __init__(self, ledger: Ledger, tags: Collection[str] = (), run_id: str = "") -> None:
        for tag in tags:
            if tag not in KINDS and "." not in tag:
                raise BadInput(f"unknown kind {tag!r}; {choose_from(tag, KINDS)}")
        self._ledger, self._tags, self._run_id = ledger, tags, run_id
        self._seen = {(stream.name, tag): stream.rows(tag) for stream, tag in self._files()}

    def latest(self, count: int) -> list[Row]:
        """The last events committed before this follower began. Only the ends of files are read."""
        found: list[Row] = []
        for stream, tag in self._files():
            own: list[Row] = []
            for stored in reversed(stream.batch_ranges(tag)):
                if len(own) >= count:
                    break
                own += self._rows(tag, next(stream.batches(tag, ranges=[stored])), last=count)
            found = heapq.nlargest(count, found + own, key=_when)
        return found[::-1]

    def news(self) -> list[Row]:
        found = []
        for stream, tag in self._files() if self._ledger.refresh() else ():
            for batch in stream.between(tag, self._seen.get((stream.name, tag), 0)):
                found += self._rows(tag, batch)
            self._seen[stream.name, tag] = stream.rows(tag)
        return sorted(found, key=_when)

    def _files(self) -> Iterator[tuple[Stream, str]]:
        for stream in self._ledger.streams:
            yield from ((stream, tag) for tag in stream.tags if not self._tags or tag in self._tags)

    def _rows(self, tag: str, batch: pa.RecordBatch, last: int | None = None) -> list[Row]:
        import pyarrow.compute as pc  # Slow to import, and a job that only writes never needs it.

        if self._run_id:
            batch = batch.filter(pc.starts_with(batch["run_id"].cast("string"), self._run_id))
        return [row | {"kind": tag} for row in (batch if last is None else batch[-last:]).to_pylist()]


def _when(row: Row) -> tuple[int, int]:
    return row["time_ns"] or 0, row["seq"] or 0
