"""A method's search: over its `tune` table, and then, if it is a curriculum, for an order."""

import math
from typing import Any

import msgspec

from trainledger.learners.execution.attempts import Attempt
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.execution.pilots import Pilots
from trainledger.learners.methods.curriculum import Curriculum
from trainledger.learners.registry import tuning_grid
from trainledger.ledger.encoding import keyed
from trainledger.ledger.encoding.orders import sampled
from trainledger.ledger.events.runs import Environment, RunEnd
from trainledger.ledger.events.search import Selection
from trainledger.ledger.leaves.studies.recorder import Recorder


def search(experiment: Experiment, attempt: Attempt, caller: Environment, recorder: Recorder) -> None:
    start = attempt.start
    learner = experiment.learner(str(start.family), str(start.method), "none", {})
    pilots = Pilots(experiment, attempt, caller, recorder)
    for event in (start, experiment.environment(learner, caller)):
        recorder.emit_each(pilots.row, [event])
    if grid := tuning_grid(experiment.plan.study, str(start.method)):
        # Each seed has its own order, the same in every trial, so that no order is tuned for.
        orders = [sampled(pilots.tasks, 1, seed, "tuning")[0] for seed in pilots.seeds]
        candidates = _candidates(grid, pilots.allowance, pilots.plan_seed)
        pilots.config = max(candidates, key=lambda config: pilots.trial(orders, config))
        pilots.allowance -= len(candidates)
    order = learner.choose_order(pilots) if isinstance(learner, Curriculum) else ()
    selection = Selection(pilots.config, order)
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
