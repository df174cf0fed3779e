"""What `watch` returns to a plain loop that keeps its states."""

from collections.abc import Iterable, Iterator
from typing import Any

from trainledger.ledger.hooks.handle import Batch, Watch
from trainledger.ledger.hooks.work_counter import WorkCounter
from trainledger.ledger.leaves.states.batches import Loop
from trainledger.ledger.leaves.states.checkpointer import Checkpointer


class ResumableWatch(Watch):
    def __init__(self, counter: WorkCounter, keep_every: int) -> None:
        self._checkpointer = Checkpointer(counter, keep_every)
        super().__init__(counter)
        self._loop = Loop(self._checkpointer, counter)

    @property
    def skipping(self) -> bool:
        return self._checkpointer.skipping

    def _batches(self, source: Iterable[Batch]) -> Iterator[Batch]:
        return self._loop.batches(source)

    def enumerate(self, source: Iterable[Batch]) -> Iterator[tuple[int, Batch]]:
        batches, loop = self.batches(source), self._loop
        call = len(loop.given) - 1
        return ((loop.given[call] - 1, batch) for batch in batches)

    def carry(self, *values: Any) -> Any:
        return super().carry(*self._loop.carry(values))
