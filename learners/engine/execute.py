"""One group of runs, from its first event to its last."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch

from learners.engine.attempts import Attempt
from learners.engine.columns import objects
from learners.engine.experiment import Experiment
from learners.engine.fold import Fold, Snapshot
from learners.engine.lanes import Lanes
from learners.engine.recorder import Recorder
from learners.engine.search import search
from learners.engine.state import state_of_files
from ledger.events.event import Event
from ledger.events.runs import Environment

Control = Callable[[Fold, list[Snapshot]], None]
"""Called after a group's runs have ended, with its state at each boundary."""


class Abandon(BaseException):
    """Raised by a sink that wants no more events."""


@dataclass(frozen=True)
class StoredState:
    """One run's state as each part's safetensors bytes, when `position` blocks and `step` batches were done."""

    position: int
    step: int
    files: dict[str, bytes]


def resumed(fold: Fold, stored: StoredState) -> Snapshot:
    """The snapshot from which a fold of one lane goes on."""
    fold.roster.steps[:] = stored.step
    return Snapshot(stored.position, fold.everyone, state_of_files(stored.files, fold.roster.device))


def execute(
    experiment: Experiment,
    attempts: Sequence[Attempt],
    origin: Environment,
    recorder: Recorder,
    control: Control | None = None,
) -> None:
    with suppress(Abandon), torch.no_grad():
        if attempts[0].start.role == "search":
            for attempt in attempts:
                search(experiment, attempt, origin, recorder)
        else:
            fold = Fold(experiment, attempts, recorder)
            fold.announce(origin)
            controlled = control if attempts[0].start.role == "planned" else None
            snapshots = [snapshot for snapshot in fold.boundaries() if controlled]
            fold.conclude()
            if controlled and snapshots and snapshots[-1].position == fold.blocks:
                with fold.containing_errors():
                    controlled(fold, snapshots)
        recorder.flush()


def execute_from(
    experiment: Experiment,
    attempt: Attempt,
    origin: Environment,
    recorder: Recorder,
    why: Event,
    stored: StoredState,
) -> None:
    """A run that begins in the middle, from a state that the event `why` accounts for."""
    with suppress(Abandon), torch.no_grad():
        fold = Fold(experiment, [attempt], recorder)
        fold.announce(origin)
        recorder.emit_each(fold.roster.rows, [why])
        snapshot = resumed(fold, stored)
        with fold.containing_errors():
            fold.checkpoint(snapshot)
            if stored.position:
                after = objects([fold.block_of(0, stored.position).task])
                fold.examiner.examine(
                    snapshot.state, Lanes(fold.roster, fold.everyone), stored.position, after
                )
            for _ in fold.boundaries(snapshot):
                pass
        fold.conclude()
        recorder.flush()
