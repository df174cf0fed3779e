"""A method's search: for an order if it is a curriculum, and otherwise over its `tune` table."""

import math
from typing import Any

import msgspec

from learners.engine.attempts import Attempt
from learners.engine.experiment import Experiment
from learners.engine.pilots import Pilots
from learners.engine.recorder import Recorder
from learners.methods import tuning_grid
from learners.methods.curriculum import Curriculum
from learners.study.design import sampled
from ledger import keyed
from ledger.events.runs import Environment, RunEnd
from ledger.events.search import Selection


def search(experiment: Experiment, attempt: Attempt, origin: Environment, recorder: Recorder) -> None:
    start = attempt.start
    learner = experiment.learner(str(start.family), str(start.method), "none", {})
    pilots = Pilots(experiment, attempt, origin, recorder)
    for event in (start, experiment.environment(learner, origin)):
        recorder.emit_each(pilots.row, [event])
    if isinstance(learner, Curriculum):
        selection = Selection(None, learner.choose_order(pilots))
    else:
        # Each seed has its own order, the same in every trial, so that no order is tuned for.
        orders = [sampled(pilots.tasks, 1, seed, "tuning")[0] for seed in pilots.seeds]
        grid = tuning_grid(experiment.plan.study, str(start.method))
        candidates = _candidates(grid, pilots.allowance, pilots.plan_seed)
        selection = Selection(max(candidates, key=lambda config: pilots.trial(orders, config)), ())
    recorder.emit_each(pilots.row, [selection])
    recorder.emit_each(pilots.row, [RunEnd("completed")])


def _candidates(grid: dict[str, list[Any]], allowance: int, seed: int) -> list[str]:
    """The whole grid as JSON, or a keyed sample of it if it is over the allowance."""
    size = math.prod(map(len, grid.values()))
    candidates = []
    for number in sorted(keyed.permutation("grid", seed, "tuning", size)[:allowance].tolist()):
        settings = {}
        for name, values in sorted(grid.items()):
            number, place = divmod(number, len(values))
            settings[name] = values[place]
        candidates.append(msgspec.json.encode(settings).decode())
    return candidates
