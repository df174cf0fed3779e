"""When a run is scored, and on what. It is the same for every method."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from learners.data.loaded import TaskData
from learners.engine.evaluator import evaluate, predictor, told_task
from learners.engine.lanes import Lanes
from learners.engine.learner import Learner, Probe
from learners.engine.service import serve
from learners.engine.state import State, state_bytes
from ledger.plan import Study


@dataclass
class Examiner:
    """`scores` holds the latest accuracies, [tasks, lanes]. A pilot never meets the test examples."""

    learner: Learner
    data: TaskData
    study: Study
    blocks: int
    role: str
    scores: NDArray[np.float64] | None = None

    def probe(self, state: State, lanes: Lanes, position: int, done: int, total: int) -> None:
        """Add to the task's learning curve before a block's first batch, and after each share of them."""
        probes, task = self.study.scoring.probes, lanes.task
        due = probes and (done == 0 or done * probes // total > (done - 1) * probes // total)
        if not due or "validation" not in self.data[task]:
            return
        predict = predictor(self.learner, state, task, lanes)
        head_width = self.learner.setup.head_width
        scores = evaluate(
            self.data[task]["validation"], predict, head_width, lanes, purpose="probe", position=position
        )
        self.learner.transition(
            state, Probe(task, torch.tensor(scores, device=lanes.device), done, total), lanes
        )
        lanes.settle("probe", state_bytes(state))

    def examine(self, state: State, lanes: Lanes, position: int, after: NDArray[Any]) -> None:
        """Score every task at a block's end. After the last, also each ablation, and the service phase."""
        learner, held_bytes = self.learner, state_bytes(state)
        split = "validation" if self.role == "pilot" else "test"
        final = position == min(self.study.scoring.horizon or self.blocks, self.blocks)
        in_full = position == self.blocks and self.role not in ("pilot", "baseline")
        head_width, when = learner.setup.head_width, {"after": after, "position": position}
        scores = []
        for task, splits in self.data.items():
            predict = predictor(learner, state, task, lanes)
            scores.append(evaluate(splits[split], predict, head_width, lanes, final, **when))
            lanes.settle("evaluate", held_bytes)
            for ablation in learner.ablations(state, told_task(learner, task), lanes) if in_full else ():
                purpose, module, predict = ablation
                evaluate(
                    splits[split], predict, head_width, lanes, False, purpose=purpose, module=module, **when
                )
                lanes.settle("evaluate", held_bytes)
        self.scores = np.stack(scores)
        if in_full and self.study.service.predictions:
            serve(learner, state, self.data, self.study.service, self.study.training, lanes)
