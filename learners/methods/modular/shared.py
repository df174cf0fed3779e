"""What the modules have in common, and the `state` cut, which restores it at every boundary."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.engine.network import FLOAT_BYTES
from trainledger.learners.engine.optimizers import BETAS, EPSILON, decay_toward
from trainledger.learners.engine.state import State, part_files, state_bytes
from trainledger.learners.methods.modular.design import Design
from trainledger.ledger.events.modular import Reset
from trainledger.ledger.leaves.studies.columns import objects
from trainledger.ledger.store.commits import sha256

OPTIMIZER = "shared/optimizer"
INPUT = "shared/input"
ROUTER = "shared/router"


def image(design: Design, lanes: Lanes) -> State:
    def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(lanes.count, *shape, dtype=dtype, device=lanes.device)

    return {
        OPTIMIZER: {"second": zeros(design.network.parameters), "second_decay": zeros() + 1},
        INPUT: {"mean": zeros(design.setup.features), "seen": zeros(dtype=torch.int64)},
        ROUTER: {"load": zeros(len(design.names), dtype=torch.int64)},
    }


def reset(design: Design, state: State, position: int, lanes: Lanes) -> None:
    restored = image(design, lanes)
    state.update(restored)
    parts, size = tuple(sorted(restored)), state_bytes(restored)
    digests = [
        sha256("".join(f"{part} {sha256(file)}\n" for part, file in zip(parts, files, strict=True)).encode())
        for files in zip(*(part_files(state[part], lanes.count) for part in parts), strict=True)
    ]
    lanes.spend(read_bytes=size, written_bytes=size)
    lanes.emit(
        Reset, position=position, step=lanes.step, parts=parts, digest=objects(digests), size_bytes=size
    )


def centred(state: State, x: Tensor, lanes: Lanes) -> Tensor:
    """Take a batch into the running mean of all inputs, and subtract that from it."""
    mean, seen = state[INPUT]["mean"], state[INPUT]["seen"]
    _, examples, features = x.shape
    mean.add_(x.sum(1).sub_(mean * examples).div_(seen.add_(examples)[:, None]))
    size = FLOAT_BYTES * features * (examples + 1)
    lanes.spend(read_bytes=size, written_bytes=size)
    return x - mean[:, None]


def adam_steps(
    design: Design, state: State, modules: Sequence[int], gradients: Tensor, busy: Tensor, lanes: Lanes
) -> Tensor:
    """Adam, with a first moment and counter for each module, and one second moment for them all.

    A module that is not `busy` has a zero gradient, and is neither stepped nor decayed.
    [lanes, modules, parameters] -> the same. The gradients are used up.
    """
    memory = state[OPTIMIZER]
    second = decay_toward(memory["second"], (gradients * gradients).sum(1), BETAS[1])
    second_scale = 1 - memory["second_decay"].mul_(BETAS[1])
    root = (second / second_scale[:, None]).rsqrt_().reciprocal_().add_(EPSILON)
    beta = torch.where(busy, BETAS[0], 1.0)
    decay = design.stacked(state, "first_decay", modules).mul_(beta)
    first = design.stacked(state, "first", modules).mul_(beta[:, :, None]).add_(gradients.mul_(1 - BETAS[0]))
    design.store(state, "first_decay", modules, decay)
    design.store(state, "first", modules, first)
    rates = torch.where(busy, design.options.rate / (1 - decay), 0.0)
    size = FLOAT_BYTES * design.network.parameters
    lanes.spend(read_bytes=size * (3 * len(modules) + 1), written_bytes=size * (2 * len(modules) + 1))
    # A first moment can outlive its second, after a reset, and their ratio is then unbounded.
    return (first * rates[:, :, None]).div_(root[:, None]).clamp_(-design.options.rate, design.options.rate)
