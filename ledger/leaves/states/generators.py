"""The random generators that a job draws from, as part of its state."""

import _random
import ctypes
import random
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from trainledger.ledger.numerics.profiles import profile_of_this_process

States = dict[str, Any]

_MT19937_BYTES = 4 * 624 + 4  # Its words, and its place among them.


class _Access(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


class _NumPyGlobal:
    """NumPy takes up to 0.1 ms to give its global state, which is asked for at every step and has seldom changed.

    So the memory that holds it is compared first: the twister's, and the `RandomState` itself for its spare normal draw.
    `startswith` compares without a copy. If only the twister has changed, its words are read from there.
    """

    def __init__(self) -> None:
        self._bits = bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
        self._is_twister = type(bits) is np.random.MT19937
        self._twister = _memory_at(bits.ctypes.state_address, _MT19937_BYTES if self._is_twister else 0)
        self._owner = _fields_of(np.random.mtrand._rand, np.random.RandomState)
        self._seen_twister = self._seen_owner = b""
        self._state: Any = None

    def get_state(self) -> Any:
        is_same = self._state and self._seen_owner.startswith(self._owner)
        if not (is_same and self._is_twister and np.random.get_bit_generator() is self._bits):  # type: ignore[attr-defined]
            self._seen_twister, self._seen_owner = self._twister.raw, self._owner.raw
            self._state = np.random.get_state()
        elif not self._seen_twister.startswith(self._twister):
            self._seen_twister = self._twister.raw
            words = np.frombuffer(self._seen_twister, np.uint32)
            self._state = self._state[0], words[:-1].copy(), int(words[-1]), *self._state[3:]
        return self._state


class _PythonGlobal:
    """The same for Python's generator, whose state is made of 625 new integers each time."""

    def __init__(self) -> None:
        self._generator: Any = random._inst
        self._twister = _fields_of(self._generator, _random.Random)
        self._seen_twister, self._state = self._twister.raw, random.getstate()

    def get_state(self) -> Any:
        if not self._seen_twister.startswith(self._twister) or self._generator.gauss_next != self._state[2]:
            self._seen_twister, self._state = self._twister.raw, random.getstate()
        return self._state


def _memory_at(address: int, size_bytes: int) -> Any:
    return (ctypes.c_char * size_bytes).from_address(address)


def _fields_of(value: object, kind: type) -> Any:
    """Return a live view of the C fields that a type gives an object, which must outlive the view."""
    return _memory_at(id(value) + object.__basicsize__, kind.__basicsize__ - object.__basicsize__)


class Generators:
    """The global generators of torch, Python and NumPy, that of the model's GPU, and any that are added.

    One that nothing has drawn from since the job was first watched is left out of a state. It may never have
    been seeded, and would then differ in every replay without mattering.
    """

    def __init__(self, own: Mapping[str, Any]) -> None:
        self._access = {
            "torch": _Access(torch.default_generator.get_state, torch.set_rng_state),
            "python": _Access(_PythonGlobal().get_state, random.setstate),
            "numpy": _Access(_NumPyGlobal().get_state, np.random.set_state),
        }
        self._untouched = self.capture()
        for name, generator in own.items():
            self.add(f"also {name}", generator)

    def add_device(self, device: torch.device) -> None:
        """Exact arithmetic draws from the CPU's generator on every device."""
        if device.type not in ("cpu", *self._access) and not profile_of_this_process().startswith("exact"):
            backend = torch.get_device_module(device)
            self._access[device.type] = _Access(
                lambda: backend.get_rng_state(device), lambda state: backend.set_rng_state(state, device)
            )
            self._untouched[device.type] = backend.get_rng_state(device)

    def add(self, name: str, generator: Any) -> None:
        if isinstance(generator, random.Random):
            self._access[name] = _Access(generator.getstate, generator.setstate)
        elif isinstance(generator, np.random.Generator):
            bits = generator.bit_generator
            self._access[name] = _Access(lambda: bits.state, lambda state: setattr(bits, "state", state))
        else:
            self._access[name] = _Access(generator.get_state, generator.set_state)

    def capture(self) -> States:
        states = {}
        for name, (
            get,
            _,
        ) in self._access.items():  # This runs at each step, where a comprehension is a call more.
            states[name] = get()
        return states

    def used(self, states: States) -> States:
        untouched = (
            name
            for name, state in self._untouched.items()
            if name in states and same_state(states[name], state)
        )
        return {name: states[name] for name in sorted(states.keys() - set(untouched))}

    def restore(self, states: States) -> None:
        """A generator that this process lacks, such as a GPU's, is passed over."""
        for name in self._access.keys() & states.keys():
            kept = states[name]
            if not isinstance(kept, torch.Tensor) or kept.shape == self._access[name].get().shape:
                self._access[name].set(kept)


def same_state(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_state(one[key], other[key]) for key in one)
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return len(one) == len(other) and all(map(same_state, one, other))
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        return torch.equal(one.cpu(), other.cpu())
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.array_equal(one, other)
    return bool(one == other)
