"""Putting kept values back into the objects of a script."""

from collections.abc import Iterable, MutableMapping
from typing import Any

import torch
from torch import Tensor, nn

from trainledger.ledger.leaves.states.state_files import StateFiles
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.numerics.stock import stock_kernels

OTHER_PARAMETERS = "other parameters"


def other_parameters(model: nn.Module, optimizers: Iterable[torch.optim.Optimizer]) -> dict[str, Tensor]:
    """Return what the optimizers train outside the model, by its place among all that they train."""
    own = set(model.parameters())
    trained = (each for one in optimizers for group in one.param_groups for each in group["params"])
    return {str(index): each for index, each in enumerate(trained) if each not in own}


def load_weights(model: nn.Module, files: StateFiles, section: str = "model") -> None:
    """Load the kept weights, one tensor at a time."""
    kept = files.read(section, lazily=True)
    with torch.no_grad(), stock_kernels():
        held = model.state_dict()
        if differing := sorted(kept.keys() ^ held.keys()):
            raise BadInput(
                f"cannot restore the checkpoint: {differing[0]} is in the checkpoint or in the model, but "
                "not in both"
            )
        if any(not isinstance(each, Tensor) or nn.parameter.is_lazy(each) for each in held.values()):
            model.load_state_dict(files.read(section))
            return
        for name, tensor in held.items():
            value = kept[name]()
            if (value.shape, value.dtype) != (tensor.shape, tensor.dtype):
                raise BadInput(
                    f"cannot restore the checkpoint: its {name} is {value.dtype} {list(value.shape)}, and "
                    f"the model's is {tensor.dtype} {list(tensor.shape)}"
                )
            tensor.copy_(value)


def refilled(held: Any, kept: Any, device: torch.device | None = None) -> Any:
    """Return what stands for `held` once it has the kept value. Others refer to dicts and parameters, so those stay.

    A tensor goes to the device of the one that it replaces, or if it replaces none, to `device`.
    """
    if isinstance(kept, dict):
        target = held if isinstance(held, MutableMapping) else kept
        values = {
            key: refilled(None if target is kept else held.get(key), value, device)
            for key, value in kept.items()
        }
        target.clear()
        target.update(values)
        return target
    if isinstance(kept, list | tuple):
        is_alike = isinstance(held, type(kept))
        olds = held if is_alike and len(held) == len(kept) else [None] * len(kept)
        items = [refilled(old, value, device) for old, value in zip(olds, kept, strict=True)]
        if isinstance(kept, tuple):
            return held._make(items) if olds is held and hasattr(held, "_make") else tuple(items)
        filled = held if is_alike else kept
        filled[:] = items
        return filled
    if not isinstance(kept, Tensor):
        return kept
    if not isinstance(held, Tensor):
        return kept.to(device or kept.device)
    if isinstance(held, nn.Parameter) or (held.requires_grad and held.is_leaf):
        held.detach().copy_(kept)
        return held
    return kept.to(held.device)
