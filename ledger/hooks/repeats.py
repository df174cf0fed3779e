"""Telling whether a call of a model must dispatch the same products as an earlier one, so that it need not be counted.

It must if its arguments have the same shapes, nothing that the model holds has changed, and the earlier call read no
tensor's values and drew no number in Python.
"""

import gc
import random
from collections.abc import Hashable, Iterator
from operator import is_
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._dynamo.eval_frame import cached_backends

MAX_NESTING = 4
MAX_FOLLOWED_ITEMS = 256
"""A longer list or dict, such as a vocabulary, is taken for a constant."""

_PLAIN = frozenset([type(None), bool, int, float, str])
_OWN_DRAWS = (random.Random, np.random.Generator, np.random.RandomState)
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_NO_PART_OF_A_CALL = vars(nn.Module()).keys() - {"_modules", "_parameters", "_buffers", *_HOOKS}


class Unrepeatable(Exception):
    """Nothing says what the next call will do."""


def signature_of(value: Any, depth: int = 0) -> Hashable:
    """Return all that can choose a call's work in its arguments, other than the values of tensors."""
    kind = type(value)
    if kind is Tensor:
        if value.layout is not torch.strided or value.is_nested:
            raise Unrepeatable
        return value.shape, value.stride(), value.dtype, value.requires_grad
    if kind in _PLAIN:
        return kind.__name__, value
    if depth < MAX_NESTING:
        if isinstance(value, tuple | list):
            return tuple([signature_of(each, depth + 1) for each in value])
        if kind is dict:
            return tuple([(name, signature_of(each, depth + 1)) for name, each in value.items()])
    raise Unrepeatable


def python_draws() -> object:
    """Return something that changes when Python's or NumPy's global generator is used."""
    return random.getstate(), np.random.get_bit_generator().state["state"].get("pos")  # type: ignore[attr-defined]


def is_compiler_in_use() -> bool:
    """Compiled code is tied to the dispatch keys that were on, and would be compiled again for each choice of them."""
    return any(cached_backends.values())


class Holdings:
    """The objects that a model held at one moment: its modules' attributes, and the variables that their code names."""

    def __init__(self, model: nn.Module) -> None:
        modules = list(model.modules())
        self.parameters = list(model.parameters())
        if _has_foreign_hooks(modules, self.parameters):
            raise Unrepeatable
        unused = {id(vars(each).get(name)) for each in modules for name in _NO_PART_OF_A_CALL}
        unused |= {id(vars(each)) for each in modules}
        code = [each for kind in set(map(type, modules)) for each in _own_functions(kind)]
        named = {
            (id(each.__globals__), name): each.__globals__
            for each in code
            for name in each.__code__.co_names
            if name in each.__globals__
        }
        self._namespaces, self._variables = list(named.values()), [name for _, name in named]
        self._holders: list[Any] = [cell for each in code for cell in each.__closure__ or ()]
        self._holders += [*modules, *map(vars, modules)]
        for value in self._held():
            if id(value) in unused:
                continue
            if isinstance(value, _OWN_DRAWS):
                raise Unrepeatable
            if isinstance(value, dict | list | set):
                if len(value) <= MAX_FOLLOWED_ITEMS:
                    self._holders.append(value)
            elif hasattr(value, "__dict__") and not (
                callable(value) or isinstance(value, Tensor | ModuleType)
            ):
                self._holders += value, vars(value)
        self._objects = self._held()

    def are_unchanged(self) -> bool:
        held = self._held()
        return len(held) == len(self._objects) and all(map(is_, held, self._objects))

    def _held(self) -> list[Any]:
        """The garbage collector lists what many containers hold in one call, several times as fast as iterating."""
        held = gc.get_referents(*self._holders)
        if self._variables:
            held += map(dict.get, self._namespaces, self._variables)
        return held


def _own_functions(kind: type) -> Iterator[FunctionType]:
    for each in kind.__mro__:
        if not each.__module__.startswith("torch."):
            yield from (value for value in vars(each).values() if isinstance(value, FunctionType))


def _has_foreign_hooks(modules: list[nn.Module], parameters: list[nn.Parameter]) -> bool:
    """A hook has a state of its own, as when K-FAC gathers its statistics every so many steps."""
    hooks = [hook for each in modules for name in _HOOKS for hook in getattr(each, name).values()]
    return (
        any(not type(each).__module__.startswith("trainledger.") for each in hooks)
        or any(each._backward_hooks or each._post_accumulate_grad_hooks for each in parameters)
        or bool(nn.modules.module._has_any_global_hook())
    )
