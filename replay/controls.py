"""What is done with a group's states once its runs have ended. Live runs and audits do the same."""

from dataclasses import dataclass

from learners.engine.fold import Fold, Snapshot
from learners.transport.arms.arm import Arm
from replay.board.examination import examine_confirmation, examine_openly
from replay.canonical import canonical_control


@dataclass(frozen=True)
class Controls:
    """A transport arm is scored on the board, and on confirmation if its seed is given."""

    canonical: bool
    confirmation_seed: int | None = None

    def __call__(self, fold: Fold, snapshots: list[Snapshot]) -> None:
        if isinstance(fold.learner, Arm):
            examine_openly(fold, snapshots[-1].state)
            if self.confirmation_seed is not None:
                examine_confirmation(fold, snapshots[-1].state, self.confirmation_seed)
        elif self.canonical:
            canonical_control(fold, snapshots)
