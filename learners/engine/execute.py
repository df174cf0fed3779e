"""One group of runs, from its first event to its last."""

from collections.abc import Sequence
from contextlib import suppress

import torch

from learners.engine.experiment import Experiment
from learners.engine.fold import Attempt, Fold
from learners.engine.lanes import Lanes
from learners.engine.recorder import Recorder, Sink
from ledger.errors import WriteFailed
from ledger.events.runs import Environment


class Abandon(BaseException):
    """Raised by a sink that wants no more events."""


def execute(experiment: Experiment, attempts: Sequence[Attempt], origin: Environment, sink: Sink) -> None:
    recorder = Recorder(sink)
    fold = Fold(experiment, attempts, recorder)
    with suppress(Abandon), torch.no_grad():
        fold.announce(experiment.environment(fold.learner, origin))
        try:
            for _ in fold.boundaries(fold.initial()):
                pass
        except (WriteFailed, MemoryError):
            raise  # The machine's fault and not the run's, so the run is left to be tried again.
        except Exception as error:
            Lanes(fold.roster, fold.everyone).fail(fold.everyone >= 0, f"{type(error).__name__}: {error}")
        fold.conclude()
        recorder.flush()
