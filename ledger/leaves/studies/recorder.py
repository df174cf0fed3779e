"""Collects the events of many runs, such as a lane group's, and hands them on as columns."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trainledger.ledger.events.event import Event, tag_of
from trainledger.ledger.leaves.studies.columns import Emission, Index, defaults_of, objects, to_columns
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.schema import TEXT, to_column
from trainledger.ledger.store.writer import Batches

COMMIT_INTERVAL_NS = 1_000_000_000
MAX_PENDING_EVENTS = 500_000

Sink = Callable[[Batches, Mapping[str, bytes]], None]
"""Takes batches and blobs: a stream's `commit` in a live run, and the comparison in an audit."""


class Recorder:
    """Each run has a row here, which holds its attempt and its next sequence number."""

    def __init__(self, sink: Sink) -> None:
        self.run_ids: list[str] = []
        self.attempts = np.empty(0, np.int64)
        self.blobs: dict[str, bytes] = {}
        self._sink = sink
        self._seq = np.empty(0, np.int64)
        # A lane's steps make a long series of emissions for the same rows, which is added to `_seq` when it ends.
        self._series_rows, self._series_seq, self._series_length = self._seq, self._seq, 0
        self._pending: dict[type[Event], list[Emission]] = defaultdict(list)
        self._pending_events = 0
        self._flushed_ns = time.time_ns()

    def add_runs(self, run_ids: Sequence[str], attempts: Sequence[int]) -> Index:
        rows = np.arange(len(self.run_ids), len(self.run_ids) + len(run_ids))
        self.run_ids += run_ids
        self.attempts = np.concatenate([self.attempts, np.array(attempts, np.int64)])
        self._seq = np.concatenate([self._seq, np.zeros(len(rows), np.int64)])
        return rows

    def emit(self, kind: type[Event], rows: Index, fields: dict[str, Any]) -> None:
        """One event for each row. Arrays are not copied, so the caller must not change them afterwards."""
        if not fields.keys() <= defaults_of(kind).keys():
            raise BadInput(f"{kind.__name__} has no field {min(fields.keys() - defaults_of(kind).keys())!r}")
        if not len(rows):
            return
        if rows is not self._series_rows:
            self._begin_series(rows)
        self._pending[kind].append(
            Emission(rows, self._series_seq, self._series_length, time.time_ns(), fields)
        )
        self._series_length += 1
        self._pending_events += len(rows)

    def _begin_series(self, rows: Index) -> None:
        self._seq[self._series_rows] += self._series_length
        self._series_rows, self._series_seq, self._series_length = rows, self._seq[rows], 0

    def emit_each(self, rows: Index, events: Sequence[Event]) -> None:
        """Record a different event, of one kind, for each row."""
        kind = type(events[0])
        fields = {
            name: objects([getattr(event, name) for event in events]) for name in kind.__struct_fields__
        }
        self.emit(kind, rows, fields)

    def skip_to(self, rows: Index, seq: int) -> None:
        """Number the next events from here, for a replay that begins in the middle."""
        self._begin_series(rows[:0])
        self._seq[rows] = seq

    def flush_if_due(self) -> None:
        """Commit now and then. That bounds memory, and the work that a kill can leave uncharged."""
        if (
            self._pending_events > MAX_PENDING_EVENTS
            or time.time_ns() - self._flushed_ns > COMMIT_INTERVAL_NS
        ):
            self.flush()

    def flush(self) -> None:
        pending, blobs = self._pending, self.blobs
        self._pending, self.blobs, self._pending_events = defaultdict(list), {}, 0
        run_ids = to_column(self.run_ids, TEXT)
        batches = [
            (tag_of(kind), to_columns(kind, emissions, run_ids, self.attempts))
            for kind, emissions in pending.items()
        ]
        self._sink(batches, blobs)
        self._flushed_ns = time.time_ns()


class Silent(Recorder):
    """A recorder that keeps nothing, for work whose events nobody needs."""

    def __init__(self) -> None:
        super().__init__(lambda batches, blobs: None)

    def emit(self, kind: type[Event], rows: Index, fields: dict[str, Any]) -> None:
        pass
