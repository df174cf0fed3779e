"""A small sample of the weights at each kept state and at 1, 2, 4… steps after it.

A replay in other arithmetic gives other bits, but moves these weights almost as the job did.
"""

import base64
from functools import partial
from time import time_ns
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainledger.ledger.encoding import keyed
from trainledger.ledger.events.state import WeightSample
from trainledger.ledger.hooks.work_counter import WorkCounter
from trainledger.ledger.jobs.deferred import Deferred
from trainledger.ledger.numerics.stock import stock_kernels
from trainledger.ledger.store.rows import to_row

SAMPLED_WEIGHTS = 2048
MAX_SAMPLED_TENSORS = 64
STEPS_AFTER = frozenset((1, 2, 4, 8, 16, 32))


class WeightSampler:
    def __init__(self, counter: WorkCounter) -> None:
        self._counter = counter
        self._began: int | None = None
        self._layout: object = None
        self._chosen: list[tuple[Tensor, Tensor]] = []

    def begin(self) -> None:
        """A state was kept or restored. Choose among the weights that are being trained now, and take a sample."""
        groups = (group for optimizer in self._counter.optimizers for group in optimizer.param_groups)
        trained = [each for group in groups for each in group["params"] if _can_be_sampled(each)]
        if (layout := [(id(each), each.shape, each.device) for each in trained]) != self._layout:
            self._layout = layout
            with stock_kernels():
                self._chosen = [
                    (trained[number], torch.from_numpy(places).to(trained[number].device, non_blocking=True))
                    for number, places in sampled_places([each.numel() for each in trained]).items()
                ]
        self._began = self._counter.step
        self._record(None)  # An attempt that has just restored this state has made no pass yet.

    def after_step(self) -> None:
        if self._began is not None and self._counter.step - self._began in STEPS_AFTER:
            self._record(self._counter.precision)

    def close(self) -> None:
        self._chosen = []

    def _record(self, precision: str | None) -> None:
        if not self._chosen:
            return
        counter, device = self._counter, self._chosen[0][0].device
        with torch.no_grad(), stock_kernels():
            taken = [weights.take(places).to(device, torch.float32) for weights, places in self._chosen]
            row = to_row(WeightSample(counter.step, "", precision), time_ns())
            counter.run.recording.append(Deferred([torch.cat(taken)], partial(_filled, row)))


def sampled_places(sizes: list[int]) -> dict[int, np.typing.NDArray[np.int64]]:
    """For some of these tensors, the places to sample. Each one's share goes by the square root of its size."""
    numbers = sorted(keyed.permutation("weights", 0, "tensors", len(sizes))[:MAX_SAMPLED_TENSORS].tolist())
    roots = np.sqrt([sizes[number] for number in numbers])
    counts = np.ceil(roots / roots.sum() * (SAMPLED_WEIGHTS - len(numbers))).astype(int) if numbers else ()
    return {
        number: np.unique(
            keyed.bits("weights", number, "places", int(count)) % np.uint64(sizes[number])
        ).astype(np.int64)
        for number, count in zip(numbers, counts, strict=True)
    }


def _can_be_sampled(weights: Tensor) -> bool:
    is_plain = not torch.nn.parameter.is_lazy(weights) and not hasattr(weights, "to_local")
    return is_plain and weights.requires_grad and weights.is_floating_point() and weights.numel() > 0


def _filled(row: Any, values: list[float] | None) -> Any:
    row.values = base64.b64encode(np.array(values or [], "<f4").tobytes()).decode()
    return row
