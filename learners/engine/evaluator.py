"""The one evaluator that scores every method."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from learners.data.loaded import Split
from learners.engine.lanes import Lanes
from learners.engine.learner import Learner
from learners.engine.network import own_head
from learners.engine.state import State
from ledger.events.work import Evaluation

CHUNK_EXAMPLES = 128
CALIBRATION_BINS = 10

Predictor = Callable[[Tensor], Tensor]


def told_task(learner: Learner, task: str) -> str | None:
    return task if learner.setup.head_width < learner.setup.outputs else None


def predictor(learner: Learner, state: State, task: str, lanes: Lanes) -> Predictor:
    return lambda x: learner.predict(state, x, told_task(learner, task), lanes)


def logits_on(split: Split, predict: Predictor, head_width: int, lanes: Lanes) -> Tensor:
    """[lanes, outputs, examples], in chunks of a fixed size, so that no shape depends on the lanes."""
    lanes.task = split.task
    chunks = [predict(x.expand(lanes.count, -1, -1)) for x in split.x.split(CHUNK_EXAMPLES)]
    return own_head(torch.cat(chunks, 2), split.y[None], head_width)


def correct(logits: Tensor, y: Tensor) -> NDArray[np.bool_]:
    """[lanes, examples]. A tie goes to the lowest label, and an answer of NaN is wrong."""
    best = logits.max(1)
    return ((best.indices == y) & ~best.values.isnan()).numpy(force=True)


def calibration_error(logits: Tensor, hits: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Expected calibration error over equal-width bins of confidence (Guo et al. 2017), by lane."""
    confidence = np.nan_to_num(logits.softmax(1).amax(1).numpy(force=True).astype(np.float64))
    lanes, examples = hits.shape
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
    bins += np.arange(lanes)[:, None] * CALIBRATION_BINS
    gaps = np.bincount(bins.ravel(), (hits - confidence).ravel(), lanes * CALIBRATION_BINS)
    # A running sum adds in one fixed order, which `sum` does not promise.
    return np.asarray(np.abs(gaps).reshape(lanes, -1).cumsum(1)[:, -1] / examples)


def evaluate(
    split: Split, predict: Predictor, head_width: int, lanes: Lanes, calibrate: bool = False, **fields: Any
) -> NDArray[np.float64]:
    """Score accuracy on a split, and record the call with any further `Evaluation` fields."""
    logits = logits_on(split, predict, head_width, lanes)
    hits = correct(logits, split.y)
    scores: NDArray[np.float64] = hits.sum(1) / len(split)
    lanes.emit(
        Evaluation,
        task=split.task,
        score=scores,
        split=split.name,
        examples=len(split),
        data_digest=split.digest,
        step=lanes.step,
        calibration_error=calibration_error(logits, hits) if calibrate else None,
        **fields,
    )
    return scores
