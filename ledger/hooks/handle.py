"""What `watch` returns to a plain loop."""

from collections.abc import Iterable, Iterator
from typing import Any, Self, TypeVar

from torch import Tensor

from trainledger.ledger.events.work import Exposure, Update
from trainledger.ledger.hooks.work_counter import WorkCounter
from trainledger.ledger.jobs.shutdown import open_runs
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.rows import to_row

Batch = TypeVar("Batch")


class Watch:
    """A watched model. Set `task` when it changes.

    This one keeps no states, so it gives the loop its batches and its variables as they are.
    """

    def __init__(self, counter: WorkCounter) -> None:
        self._counter = counter
        open_runs.listen()

    @property
    def task(self) -> str:
        return self._counter.task

    @task.setter
    def task(self, name: str) -> None:
        self._counter.task = to_row(Update(task=name), 0).task

    @property
    def step(self) -> int:
        """The number of steps done."""
        return self._counter.step

    @property
    def skipping(self) -> bool:
        """Whether a resumption or an audit is still on its way to a kept state. Nothing is recorded meanwhile."""
        return False

    def batches(self, source: Iterable[Batch]) -> Iterator[Batch]:
        """Yield a loader's batches, less those that a resumption or an audit does not need."""
        if not hasattr(source, "__iter__") and not hasattr(source, "__getitem__"):
            raise BadInput(f"batches: expected a loader or another iterable, found {type(source).__name__}")
        return self._batches(source)

    def _batches(self, source: Iterable[Batch]) -> Iterator[Batch]:
        return iter(source)

    def enumerate(self, source: Iterable[Batch]) -> Iterator[tuple[int, Batch]]:
        """Like `enumerate(self.batches(source))`, which would count from 0 in the middle of a resumed epoch."""
        return enumerate(self.batches(source))

    def carry(self, *values: Any) -> Any:
        """Keep a loop's own variables in its state: `step, x = watched.carry(step, x)`, at the top of its body.

        It returns what it is given, and on a resumption the kept values. One value is returned as it is, and several
        as a tuple. In a loop with no `batches`, this is the place where states are kept and restored.
        """
        return values[0] if len(values) == 1 else values

    def example_ids(self, ids: Iterable[int] | Tensor) -> None:
        """Name the examples of the next training batch."""
        listed: Any = ids.tolist() if hasattr(ids, "tolist") else list(ids)
        self._counter.example_ids = to_row(Exposure(examples=0, example_ids=listed), 0).example_ids

    def checkpoint(self) -> None:
        """Digest each tensor of the model's state dict, as it stands before the step `self.step`."""
        self._counter.checkpoint()

    def close(self) -> None:
        """Remove the hooks and digest the final state. Ending the run does this too."""
        self._counter.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
