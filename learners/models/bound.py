"""An `nn.Module` whose tensors are those of one run's state."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.engine.learner import Setup
from trainledger.learners.engine.state import FROZEN, MODULE, WEIGHTS, State, Tensors
from trainledger.learners.models.counting import WorkCounter, tensor_of
from trainledger.learners.models.initialisation import KeyedInitialisation
from trainledger.learners.own_code import all_seeded, torch_seeded
from trainledger.ledger.events.state import Capacity
from trainledger.ledger.messages.errors import BadInput

_FROZEN_PART_BYTES = 1 << 27


class BoundModule:
    """The part `module/net` holds the trained parameters and the buffers, under their names in the module.

    With `frozen_apart`, the other parameters go in the parts `frozen/0` and on, which are never copied.
    `calls_others` says that code of a user's may call modules besides this one, and so all must be watched.
    """

    def __init__(
        self, build: Callable[[], nn.Module], setup: Setup, frozen_apart: bool, calls_others: bool
    ) -> None:
        self.precision: str = setup.training.precision
        self._calls_others, self._running = calls_others, False
        self.trained: dict[str, nn.Parameter] = {}
        self.buffers: list[str] = []
        self._build, self._setup, self._frozen_apart = build, setup, frozen_apart
        self._module: nn.Module | None = None
        self._slots: dict[str, tuple[nn.Module, str]] = {}
        self._bound: Tensors = {}
        self._training: bool | None = None

    @property
    def module(self) -> nn.Module:
        if self._module is None:
            raise BadInput("the model is used before it has a state")
        return self._module

    def built(self, identity: str, lanes: Lanes) -> nn.Module:
        """Return a new module. Trained parameters are float32, as is all else unless precision is mixed."""
        with all_seeded(lanes.key(identity, "initial"), lanes.device), KeyedInitialisation(identity, lanes):
            module = self._build()
        if not isinstance(module, nn.Module):
            raise BadInput(f"expected the model to be an nn.Module, found {type(module).__name__}")
        for each in chain(module.parameters(), module.buffers()):
            narrow = each.dtype in (torch.float16, torch.bfloat16)
            if narrow and (each.requires_grad or self.precision == "float32"):
                each.data = each.data.float()
        return module.to(lanes.device)

    def initial_state(self, lanes: Lanes) -> State:
        module = self._adopt(self.built(MODULE, lanes))
        state, held_bytes = {WEIGHTS: self.weights_of(module)}, _FROZEN_PART_BYTES
        frozen = {name: each for name, each in module.named_parameters() if not each.requires_grad}
        for name, each in frozen.items() if self._frozen_apart else ():
            if held_bytes >= _FROZEN_PART_BYTES:
                part, held_bytes = state.setdefault(f"{FROZEN}{len(state) - 1}", {}), 0
            part[name] = each.detach()[None]
            held_bytes += each.nbytes
        for name, tensors in ((MODULE, self.trained), ("frozen", frozen)):
            if size := sum(each.numel() for each in tensors.values()):
                lanes.emit(Capacity, module=name, allocated_parameters=size, active_parameters=size)
        return state

    def weights_of(self, module: nn.Module) -> Tensors:
        """Return a copy of what `module/net` holds."""
        parameters = (
            pair for pair in module.named_parameters() if pair[1].requires_grad or not self._frozen_apart
        )
        return {name: each.detach().clone()[None] for name, each in chain(parameters, module.named_buffers())}

    def _adopt(self, module: nn.Module) -> nn.Module:
        self._module, self._bound, self._training, self._slots = module, {}, None, {}
        self.trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
        self.counter = WorkCounter(module, self._setup.features, self._calls_others)
        self.buffers = [name for name, _ in module.named_buffers()]
        for name, _ in chain(module.named_parameters(), module.named_buffers()):
            owner, _, key = name.rpartition(".")
            self._slots[name] = module.get_submodule(owner), key
        return module

    @contextmanager
    def running(self, state: State, draws: tuple[str, str, int], lanes: Lanes) -> Iterator[None]:
        """Point the module at the state's own tensors, seed torch's generators, and count every pass.

        Within itself it only points the module, since a learner may predict or learn at a boundary.
        """
        if self._module is None:
            self._adopt(self.built(MODULE, lanes))
        self.bind(state)
        if self._running:
            yield
            return
        self._running = True
        self.counter.start(lanes)
        try:
            with torch_seeded(lanes.key(*draws), lanes.device):
                yield
        finally:
            self._running = False
            self.counter.stop()

    def bind(self, state: State) -> None:
        for part, tensors in state.items():
            for name, tensor in tensors.items() if part == WEIGHTS or part.startswith(FROZEN) else ():
                if self._bound.get(name) is not tensor:
                    getattr(*self._slots[name]).data, self._bound[name] = tensor[0], tensor

    def collect(self, state: State, everything: bool = False) -> None:
        """Take into the state each buffer, or every tensor, that the module replaced instead of changing it."""
        for name in self._slots if everything else self.buffers:
            live, held = getattr(*self._slots[name]), self._bound[name]
            if live.data_ptr() != held.data_ptr():
                part = next(tensors for tensors in state.values() if tensors.get(name) is held)
                part[name] = self._bound[name] = live.detach()[None]

    def in_mode(self, training: bool) -> nn.Module:
        if self._training is not training or self.module.training is not training:
            self.module.train(training)
            self._training = training
        return self.module

    def autocast(self, device: torch.device) -> AbstractContextManager[Any]:
        if self.precision == "float32":
            return nullcontext()
        return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)

    def call(self, x: Tensor, training: bool, purpose: str, part: str | None = None) -> Tensor:
        """Return the outputs of the model, or of a part of it, for one run's flattened inputs."""
        module, self.counter.purpose = self.in_mode(training), purpose
        x = x.reshape(-1, *self._setup.shape) if x.numel() == len(x) * self._setup.features else x
        with self.autocast(x.device):
            returned = self.counter.counted(module if part is None else getattr(module, part), x)
        if (outputs := tensor_of(returned)) is None:
            raise BadInput(f"expected the model to return a tensor, found {type(returned).__name__}")
        return outputs.float()

    def predict(self, x: Tensor) -> Tensor:
        """[1, examples, features] -> [1, outputs, examples, ...]."""
        outputs = self.call(x[0].clone(), False, "evaluate")
        if self._setup.objective.has_classes:
            return outputs.movedim(-1, 0)[None].contiguous()
        return (outputs[:, None] if outputs.ndim == 1 else outputs).movedim(-1, 0)[None]

    @contextmanager
    def lent(self, weights: Tensors) -> Iterator[None]:
        """Within this, the module has these tensors in place of the state's."""
        own = {name: getattr(*self._slots[name]).data for name in weights}
        for name, tensor in weights.items():
            getattr(*self._slots[name]).data = tensor[0]
        try:
            yield
        finally:
            for name, data in own.items():
                getattr(*self._slots[name]).data = data
