"""Noticing the steps that a GradScaler withholds.

After an overflow it never calls an unfused optimizer, so no optimizer hook fires, and it has no hook of its
own. Its `step` is therefore wrapped, for as long as some optimizer is watched.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer

_UNWRAPPED = GradScaler.step
_listeners: dict[Optimizer, list[Callable[[Optimizer], None]]] = {}


@functools.wraps(_UNWRAPPED)
def _step(scaler: GradScaler, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
    inner = innermost(optimizer)
    if inner not in _listeners:
        return _UNWRAPPED(scaler, optimizer, *args, **kwargs)
    calls: list[None] = []
    with inner.register_step_pre_hook(lambda *_: calls.append(None)):
        result = _UNWRAPPED(scaler, optimizer, *args, **kwargs)
    if not calls:
        for listener in _listeners[inner]:
            listener(inner)
    return result


def innermost(optimizer: Any) -> Any:
    """Accelerate and Lightning hand out wrappers, whose own hooks never fire."""
    while isinstance(getattr(optimizer, "optimizer", None), Optimizer):
        optimizer = optimizer.optimizer
    return optimizer


def on_withheld_step(optimizer: Optimizer, listener: Callable[[Optimizer], None]) -> Callable[[], None]:
    """Returns the call that stops listening."""

    def remove() -> None:
        _listeners[optimizer].remove(listener)
        if not _listeners[optimizer]:
            del _listeners[optimizer]
        if not _listeners and GradScaler.step is _step:  # type: ignore[comparison-overlap]
            GradScaler.step = _UNWRAPPED  # type: ignore[method-assign]

    _listeners.setdefault(optimizer, []).append(listener)
    GradScaler.step = _step  # type: ignore[method-assign, assignment]
    return remove
