"""Trying each module on a few examples before a plan is committed, so that a misfit costs nothing."""

from dataclasses import replace
from itertools import product

import torch

from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.engine.learner import predictor
from trainledger.learners.execution.attempts import Attempt
from trainledger.learners.execution.experiment import Experiment, starting
from trainledger.learners.execution.fold import Fold
from trainledger.learners.methods.module_learner import ModuleLearner
from trainledger.ledger.events.runs import RunStart
from trainledger.ledger.leaves.studies.recorder import Silent
from trainledger.ledger.messages.errors import BadInput


@torch.no_grad()
def rehearse(experiment: Experiment) -> None:
    """Build the model of each method that has a module, and check what it answers."""
    study, on_cpu = experiment.plan.study, replace(experiment, device="cpu", _loaded={})
    pairs = (product(stage.families or study.families, stage.methods) for stage in study.stages.values())
    for family, method in dict.fromkeys(pair for same in pairs for pair in same):
        if experiment.learner(family, method, "none", {}).held_module():
            with starting(method):
                _answer_once(
                    Fold(on_cpu, [Attempt("", 0, RunStart(family=family, method=method, seed=0))], Silent())
                )


def _answer_once(fold: Fold) -> None:
    learner, lanes, setup = fold.learner, Lanes(fold.runs, fold.everyone), fold.learner.setup
    state = learner.initial_state(lanes)
    x, y = next(fold.data[setup.tasks[0]]["train"].chunks(2))
    found = list(predictor(learner, state, setup.tasks[0], lanes)(x[None])[0].movedim(0, -1).shape)
    expected: list[int | str] = [len(x), setup.outputs]
    fits = found == expected or setup.objective.own_loss is not None
    if isinstance(learner, ModuleLearner) and len(found) == 2:
        fits = fits or found[1] > setup.outputs  # Its spare outputs are masked.
    if setup.objective.kind == "mse":
        fits = fits or found == list(y.shape)
    if setup.objective.kind == "next_token":
        expected, fits = [*y.shape, "vocabulary"], found[:-1] == list(y.shape)
    if not fits:
        raise BadInput(
            f"the model of {fold.attempts[0].start.method!r} turns inputs of shape {[len(x), *setup.shape]} into "
            f"{found}, but the family needs [{', '.join(map(str, expected))}]"
        )
