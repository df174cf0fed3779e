"""Giving a resumed DistributedDataParallel model the buckets that it had.

After a process's first backward pass, DDP packs gradients into buckets in the order in which they became ready.
With three ranks or more, a gradient's place in its bucket decides the order in which the ranks' shares are added. So
a state holds that order, and a resumed process shows it to DDP in a pass of zeros.
"""

import gc
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class GradientOrder:
    """`names` are those of a model's parameters, in the order in which each first got a gradient."""

    def __init__(self, model: nn.Module) -> None:
        self.names: dict[str, None] = {}
        self._hooks = {
            name: each.register_post_accumulate_grad_hook(partial(self._note, name))
            for name, each in model.named_parameters()
            if each.requires_grad and not nn.parameter.is_lazy(each)
        }

    def close(self) -> None:
        while self._hooks:
            self._hooks.popitem()[1].remove()

    def restore(self, model: nn.Module, names: list[str] | None) -> None:
        """A state of a release before 0.2 has no `names`. The reverse of the model's own order is then the best guess."""
        parameters = dict(model.named_parameters())
        if names is None:
            names = [*reversed(parameters)]
        if not names:
            return
        self.close()
        self.names = dict.fromkeys(names)
        places = {parameters[name]: place for place, name in enumerate(names) if name in parameters}
        # Neither trainer, nor a script that watches the inner module, shows its wrappers.
        for wrapper in [each for each in gc.get_objects() if issubclass(type(each), DistributedDataParallel)]:
            own = [each for each in wrapper.parameters() if each.requires_grad]
            rebuilds = not (wrapper.find_unused_parameters or wrapper.static_graph)
            if rebuilds and own and all(each in places for each in own):
                _show_order(wrapper.reducer, sorted(own, key=places.__getitem__))

    def _note(self, name: str, _: torch.Tensor) -> None:
        self.names.setdefault(name)


def _show_order(reducer: Any, parameters: list[nn.Parameter]) -> None:
    reducer.prepare_for_forward()
    reducer.prepare_for_backward([])
    for each in parameters:
        each.backward(torch.zeros_like(each))
    for each in parameters:
        each.grad = None
