"""One group of runs, from its first event to its last."""

from collections.abc import Sequence
from contextlib import suppress

import torch

from learners.engine.attempts import Attempt
from learners.engine.experiment import Experiment
from learners.engine.fold import Fold
from learners.engine.recorder import Recorder
from learners.engine.search import search
from ledger.events.runs import Environment


class Abandon(BaseException):
    """Raised by a sink that wants no more events."""


def execute(
    experiment: Experiment, attempts: Sequence[Attempt], origin: Environment, recorder: Recorder
) -> None:
    with suppress(Abandon), torch.no_grad():
        if attempts[0].start.role == "search":
            for attempt in attempts:
                search(experiment, attempt, origin, recorder)
        else:
            fold = Fold(experiment, attempts, recorder)
            fold.announce(origin)
            for _ in fold.boundaries():
                pass
            fold.conclude()
        recorder.flush()
