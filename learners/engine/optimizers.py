"""Optimizers on lanes. Each turns gradients into the steps to subtract, and its state is explicit."""

import math
from functools import reduce

import torch
from torch import Tensor

from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.engine.state import Tensors, lane_bytes, per_lane
from trainledger.ledger.leaves.studies.plan import Training

BETAS = (0.9, 0.999)
EPSILON = 1e-8


class Sgd:
    def initial(self, weights: Tensors) -> Tensors:
        return {}

    def steps(self, memory: Tensors, gradients: Tensors, lr: float | Tensor, lanes: Lanes) -> Tensors:
        """`lr` is one rate, or one for each lane. The gradients are used up."""
        size = lane_bytes(gradients)
        lanes.spend(read_bytes=2 * size, written_bytes=size)
        return {
            name: each.mul_(per_lane(lr, each) if isinstance(lr, Tensor) else lr)
            for name, each in gradients.items()
        }


class Momentum(Sgd):
    """Heavy-ball momentum, as in PyTorch."""

    def __init__(self, momentum: float) -> None:
        self._momentum = momentum

    def initial(self, weights: Tensors) -> Tensors:
        return {f"velocity.{name}": torch.zeros_like(each) for name, each in weights.items()}

    def steps(self, memory: Tensors, gradients: Tensors, lr: float | Tensor, lanes: Lanes) -> Tensors:
        for name, gradient in gradients.items():
            gradient.copy_(memory[f"velocity.{name}"].mul_(self._momentum).add_(gradient))
        size = lane_bytes(gradients)
        lanes.spend(read_bytes=size, written_bytes=size)
        return super().steps(memory, gradients, lr, lanes)


class Adam(Sgd):
    """Kingma and Ba (2015), with PyTorch's defaults.

    Bias corrections are running products, since `pow` gives other bits at other tensor sizes.
    """

    def initial(self, weights: Tensors) -> Tensors:
        memory: Tensors = {}
        for moment in ("first", "second"):
            memory |= {f"{moment}.{name}": torch.zeros_like(each) for name, each in weights.items()}
            some = next(iter(weights.values()))
            memory[f"{moment}.decay"] = some.new_ones(len(some))
        return memory

    def steps(self, memory: Tensors, gradients: Tensors, lr: float | Tensor, lanes: Lanes) -> Tensors:
        first_scale = 1 - memory["first.decay"].mul_(BETAS[0])
        second_scale = 1 - memory["second.decay"].mul_(BETAS[1])
        directions = {}
        for name, gradient in gradients.items():
            first = decay_toward(memory[f"first.{name}"], gradient, BETAS[0])
            second = decay_toward(memory[f"second.{name}"], gradient.square(), BETAS[1])
            directions[name] = adam_direction(first, second, first_scale, second_scale)
        size = lane_bytes(gradients)
        lanes.spend(read_bytes=2 * size, written_bytes=2 * size)
        return super().steps(memory, directions, lr, lanes)


def decay_toward(average: Tensor, value: Tensor, beta: float) -> Tensor:
    return average.mul_(beta).add_(value * (1 - beta))


def adam_direction(first: Tensor, second: Tensor, first_scale: Tensor, second_scale: Tensor) -> Tensor:
    # `sqrt` differs between processors even under the portable profile; `rsqrt` does not.
    root = (second / per_lane(second_scale, second)).rsqrt_().reciprocal_()
    return (first / per_lane(first_scale, first)).div_(root.add_(EPSILON))


class Optimizer:
    """The whole update that `[training]` describes: clipping, weight decay, the rule, and the scheduled rate."""

    def __init__(self, training: Training) -> None:
        self._training = training
        plain = Momentum(training.momentum) if training.momentum else Sgd()
        self._rule = plain if training.optimizer == "sgd" else Adam()

    def initial(self, weights: Tensors) -> Tensors:
        return self._rule.initial(weights)

    def steps(
        self, memory: Tensors, weights: Tensors, gradients: Tensors, lr: float | Tensor, lanes: Lanes
    ) -> Tensors:
        training, lr = self._training, lr * rate_factor(self._training, *lanes.progress)
        if training.clip:
            clip(gradients, training.clip, lanes)
        if training.weight_decay and training.optimizer != "adamw":
            for name, gradient in gradients.items():
                gradient.add_(weights[name] * training.weight_decay)
        steps = self._rule.steps(memory, gradients, lr, lanes)
        if training.weight_decay and training.optimizer == "adamw":
            for name, step in steps.items():
                rate = per_lane(lr, step) if isinstance(lr, Tensor) else lr
                step.add_(weights[name] * (rate * training.weight_decay))
        return steps


def clip(gradients: Tensors, limit: float, lanes: Lanes) -> None:
    """Scale each lane's gradients so that their joint norm is at most the limit."""
    squares = reduce(
        torch.add, (each.square().reshape(lanes.count, -1).sum(1) for each in gradients.values())
    )
    scale = squares.rsqrt_().mul_(limit).clamp_(max=1)
    for each in gradients.values():
        each.mul_(per_lane(scale, each))
    lanes.spend(read_bytes=lane_bytes(gradients), written_bytes=lane_bytes(gradients))


def rate_factor(training: Training, done: int, total: int) -> float:
    """The share of the learning rate in force when so many of a block's batches are done."""
    rising = int(training.warmup * total)
    if done < rising:
        return (done + 1) / rising
    gone = (done - rising) / (total - rising)
    if training.schedule == "cosine":
        return round((1 + math.cos(math.pi * gone)) / 2, 9)  # The last bit of a cosine may vary by library.
    return 1 - gone if training.schedule == "linear" else 1
