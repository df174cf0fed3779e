"""Having a replayed script score kept weights again, for its audit."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from trainledger.ledger.events.event import Count, Event
from trainledger.ledger.hooks.tensors import tensors_in
from trainledger.ledger.hooks.work_counter import WorkCounter
from trainledger.ledger.jobs.replaying import Rescoring
from trainledger.ledger.leaves.states.holders import (
    OTHER_PARAMETERS,
    load_weights,
    other_parameters,
    refilled,
)
from trainledger.ledger.leaves.states.state_files import StateFiles
from trainledger.ledger.numerics.stock import stock_kernels

_MAX_REMEMBERED_OUTPUTS = 4


class Reload(Event, frozen=True, tag="replay.reload"):
    """After its last step, the script put other weights in its model, such as those of its best checkpoint."""

    step: Count


class Rescorer:
    """Gives the script kept weights when it comes to their step, so that its own code scores them.

    The steps on the way only bring the script to that place. So, if it is asked to, a training call of the model
    gives an earlier output again, unless that call draws from the generator that may also choose the data.
    """

    def __init__(self, counter: WorkCounter, request: Rescoring, objects: dict[str, Any]) -> None:
        self._counter, self._request = counter, request
        self._files = StateFiles(request.state.ledger, request.state.digest)
        self._copies = {name: each for name, each in objects.items() if isinstance(each, nn.Module)}
        self._outputs: dict[object, Any] = {}
        self._versions: list[int] | None = None
        self._is_way_spoiled = False
        counter.run.recording.declare(Reload)
        model: Any = counter.model
        counter.before_closing += [model.register_forward_pre_hook(self._reload).remove, self._reload]
        if request.skips_work and counter.run.world_size == 1:
            forward = model.forward
            model.forward = lambda *args, **kwargs: self._forward(forward, args, kwargs)

    def arrive(self) -> None:
        """Call this when a state has been restored, and after each step."""
        counter, request = self._counter, self._request
        if counter.step == request.state.step:
            self._load()
            for name in self._copies.keys() & set(self._files.sections):
                self._load_at_first_call(name)
        elif counter.step < request.state.step and request.spoils_the_way and not self._is_way_spoiled:
            self._is_way_spoiled = True
            _spoil([*counter.model.parameters(), *self._outside().values()])

    def _load(self) -> None:
        model, outside = self._counter.model, self._outside()
        load_weights(model, self._files)
        if outside and OTHER_PARAMETERS in self._files.sections:
            refilled(dict(outside), self._files.read(OTHER_PARAMETERS))
        if self._request.is_spoiled:
            _spoil(model.parameters())
        self._versions = self._current_versions()

    def _load_at_first_call(self, name: str) -> None:
        """An average of the weights is brought up to date after the step, and the kept one has had that update."""
        module = self._copies[name]

        def load(*_: object) -> None:
            for hook in hooks:
                hook.remove()
            if self._counter.step == self._request.state.step:
                load_weights(module, self._files, name)
                if self._request.is_spoiled:
                    _spoil(each for each in module.parameters() if each not in own)

        own = set(self._counter.model.parameters())
        hooks = [each.register_forward_pre_hook(load) for each in module.modules()]

    def _outside(self) -> dict[str, Tensor]:
        return other_parameters(self._counter.model, self._counter.optimizers)

    def _current_versions(self) -> list[int]:
        return [each._version for each in self._counter.model.parameters()]

    def _reload(self, *_: object) -> None:
        is_there = self._counter.step == self._request.state.step and self._versions is not None
        if is_there and self._versions != self._current_versions():
            self._counter.run.recording.emit(Reload(self._counter.step))
            self._load()

    def _forward(self, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not (self._counter.model.training and torch.is_grad_enabled()):
            return forward(*args, **kwargs)
        key = tuple(each.shape for each in tensors_in((args, kwargs)))
        if key in self._outputs:
            return tree_map_only(
                Tensor,
                lambda each: each.clone().requires_grad_(each.is_floating_point()) + 0,
                self._outputs[key],
            )
        before = torch.get_rng_state()
        output = forward(*args, **kwargs)
        if torch.equal(before, torch.get_rng_state()) and len(self._outputs) < _MAX_REMEMBERED_OUTPUTS:
            self._outputs[key] = tree_map_only(Tensor, lambda each: each.detach().clone(), output)
        return output


def _spoil(tensors: Iterable[Tensor]) -> None:
    with torch.no_grad(), stock_kernels():
        for weights in (each for each in tensors if each.is_floating_point()):
            weights.copy_(weights.flatten().roll(1).view_as(weights) * -0.5)
