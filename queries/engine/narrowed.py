"""A snapshot of only some runs, so that a query about them costs no more as the ledger grows."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from trainledger.ledger.store.stream import Stream
from trainledger.queries.engine.snapshot import ChooseRuns, Snapshot


class Narrowed(Snapshot):
    """A snapshot that may leave out the events of all but some runs. It shares the whole one's memory."""

    def __init__(self, whole: Snapshot, runs: Iterable[str | None] = (), *, with_energy: bool = True) -> None:
        self._whole, self._with_energy = whole, with_energy
        self.runs = {None, *runs}
        self.uses_cache = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def streams(self) -> list[Stream]:
        return (
            self._whole.streams()
            if self._shares_meters()
            else [each for each in self._whole.streams() if each.may_hold(self.runs)]
        )

    def _shares_meters(self) -> bool:
        """A run's joules depend on when the others ran."""
        return self._with_energy and "energy" in self.tags

    def batches(
        self, tag: str, schema: pa.Schema, choose_runs: ChooseRuns | None = None
    ) -> Iterator[pa.RecordBatch]:
        if tag in ("run_start", "run_end") and self._shares_meters():
            return self._whole.batches(tag, schema, choose_runs)
        return self._whole.batches(tag, schema, lambda _: self.runs)
