"""One group of runs, from its first event to its last."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch

from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.engine.state import state_of_files
from trainledger.learners.execution.attempts import Attempt
from trainledger.learners.execution.canonical import canonical_control
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.execution.fold import Fold, Snapshot
from trainledger.learners.execution.search import search
from trainledger.learners.registry import kind_of
from trainledger.ledger.events.runs import Environment
from trainledger.ledger.leaves.studies.recorder import Recorder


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
    fold.runs.steps[:] = stored.step
    return Snapshot(stored.position, fold.everyone, state_of_files(stored.files, fold.runs.device))


def execute(
    experiment: Experiment,
    attempts: Sequence[Attempt],
    caller: Environment,
    recorder: Recorder,
    canonical: bool = False,
    revealed_seed: int | None = None,
) -> None:
    with suppress(Abandon), torch.no_grad():
        if attempts[0].start.role == "search":
            for attempt in attempts:
                search(experiment, attempt, caller, recorder)
        else:
            fold = Fold(experiment, attempts, recorder)
            fold.announce(caller)
            run_to_the_end(fold, canonical, revealed_seed)
        recorder.flush()


def run_to_the_end(fold: Fold, canonical: bool, revealed_seed: int | None = None) -> None:
    """Planned runs that complete then get the `canonical` control, or what their kind of family measures."""
    controlled = fold.attempts[0].start.role == "planned"
    snapshots = [snapshot for snapshot in fold.boundaries() if controlled]
    fold.conclude()
    if controlled and snapshots and snapshots[-1].position == fold.blocks:
        with fold.containing_errors():
            _after_end(fold, snapshots, canonical, revealed_seed)


def _after_end(fold: Fold, snapshots: list[Snapshot], canonical: bool, revealed_seed: int | None) -> None:
    kind, last = kind_of(fold.family), snapshots[-1]
    if canonical and not kind.methods:
        canonical_control(fold, snapshots)
    kind.examine(fold.learner, last.state, Lanes(fold.runs, last.lanes), fold.family)
    if revealed_seed is not None:
        kind.confirm(fold.learner, last.state, Lanes(fold.runs, last.lanes), fold.family, revealed_seed)
