"""The pilot runs of one search. They use discovery seeds and validation data, and it pays for them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from msgspec import json
from numpy.typing import NDArray

from trainledger.learners.data.loaded import Split
from trainledger.learners.engine.evaluator import logits_on
from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.engine.learner import Predictor, predictor
from trainledger.learners.engine.network import cross_entropy
from trainledger.learners.engine.state import state_bytes
from trainledger.learners.execution.attempts import Attempt, dependent
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.execution.fold import Fold, Snapshot
from trainledger.ledger.encoding import keyed
from trainledger.ledger.events.runs import Environment
from trainledger.ledger.events.search import Trial
from trainledger.ledger.events.work import Evaluation
from trainledger.ledger.leaves.studies.recorder import Recorder

Order = tuple[str, ...]


class Pilots:
    """`allowance` is the number of trials left to spend, and `config` the settings under which orders are tried."""

    def __init__(
        self, experiment: Experiment, search: Attempt, caller: Environment, recorder: Recorder
    ) -> None:
        study = experiment.plan.study
        self.tasks = tuple(experiment.data(str(search.start.family)))
        self.allowance = study.tuning.trials
        self.config: str | None = None
        self.plan_seed = study.seed
        self.seeds = study.tuning.seeds
        self.row = recorder.add_runs([search.run_id], [search.id])
        self._experiment, self._search, self._caller, self._recorder = experiment, search, caller, recorder
        self._trials = 0

    def trial(self, orders: Sequence[Order], config: str | None = None) -> float:
        """Return the mean final score with one order for each seed, signed so that higher is better.

        It is -inf if any pilot failed.
        """
        self._trials += 1
        pairs, by_fold = list(zip(self.seeds, orders, strict=True)), []
        for _, fold, _ in self._run_pilots(f"trial {self._trials}", pairs, config):
            by_fold.append(None if fold.runs.failures else fold.evaluator.scores)
        scores = np.concatenate([each.ravel() for each in by_fold if each is not None] or [np.zeros(1)])
        score = None if any(each is None for each in by_fold) else float(scores.cumsum()[-1] / scores.size)
        shared_order = orders[0] if len(set(orders)) == 1 else ()
        self._recorder.emit_each(self.row, [Trial(self._trials, config, shared_order, score)])
        if score is None or np.isnan(score):
            return -np.inf
        return -score if fold.learner.setup.objective.lower_is_better else score

    def best_order(self, candidates: Sequence[Order]) -> Order:
        """One trial each. A tie goes to the earlier."""
        return max(candidates, key=lambda order: self.trial([order] * len(self.seeds), self.config))

    def transfer_losses(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """[a, b]: the loss on b of a model trained on a alone, with b's true labels and with them shuffled.

        It costs the training of one trial. A task whose pilots all failed has NaN.
        """
        pairs = [(seed, (task,)) for task in self.tasks for seed in self.seeds]
        losses = np.full((2, len(pairs), len(self.tasks)), np.nan)
        for first, fold, last in self._run_pilots("transfer", pairs, self.config):
            if last is None or last.position != 1:
                continue
            lanes = Lanes(fold.runs, last.lanes)
            for column, task in enumerate(self.tasks):
                true = fold.data[task]["validation"]
                shuffle = torch.from_numpy(keyed.permutation(task, self.plan_seed, "labels", len(true)))
                predict = predictor(fold.learner, last.state, task, lanes)
                for layer, (metric, split) in enumerate(
                    {"loss": true, "shuffled_loss": replace(true, y=true.y[shuffle])}.items()
                ):
                    head_width = fold.learner.setup.head_width
                    losses[layer, first + last.lanes, column] = _mean_loss(
                        split, predict, head_width, metric, lanes
                    )
                    lanes.record_traffic("evaluate", state_bytes(last.state))
        by_seed = losses.reshape(2, len(self.tasks), len(self.seeds), -1)
        with np.errstate(invalid="ignore"):
            means = np.nancumsum(by_seed, 2)[:, :, -1] / np.isfinite(by_seed).sum(2)
        return means[0], means[1]

    def _run_pilots(
        self, name: str, pairs: Sequence[tuple[int, Order]], config: str | None
    ) -> Iterator[tuple[int, Fold, Snapshot | None]]:
        """Yield each group that fits the learner's lanes, with its first pilot's place, and then end its runs."""
        start = self._search.start
        learner = self._experiment.learner(
            str(start.family), str(start.method), "none", json.decode(config or "{}")
        )
        lanes = min(len(pairs), learner.max_lanes or len(pairs))
        attempts = [
            dependent(
                self._search,
                "pilot",
                f"{name}.{number}",
                seed=seed,
                order=order,
                config=config,
                lanes=lanes,
            )
            for number, (seed, order) in enumerate(pairs, 1)
        ]
        for first in range(0, len(attempts), lanes):
            fold = Fold(self._experiment, attempts[first : first + lanes], self._recorder)
            fold.announce(self._caller)
            last = None
            for snapshot in fold.boundaries():
                last = snapshot
            yield first, fold, last
            fold.conclude()


def _mean_loss(
    split: Split, predict: Predictor, head_width: int, metric: str, lanes: Lanes
) -> NDArray[np.float64]:
    logits = logits_on(split, predict, head_width, lanes)
    losses = cross_entropy(logits, split.y.expand(lanes.count, -1), head_width)[0].mean(1).double()
    lanes.emit(
        Evaluation,
        task=split.task,
        score=losses,
        split=split.name,
        metric=metric,
        examples=len(split),
        data_digest=split.digest,
        purpose="decision",
        step=lanes.step,
    )
    return losses.numpy(force=True)
