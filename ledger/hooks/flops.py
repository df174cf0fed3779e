"""Sharing out a job's products among the calls of a watched model, the backward passes, and all the rest.

Every product that the training thread dispatches is counted as it comes. The one exception saves time: a call that
must repeat an earlier one, and the plain backward pass through it, take the earlier count.
"""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import torch
from torch import nn

from trainledger.ledger.hooks import products
from trainledger.ledger.hooks.products import Tally, count_products, here, notice_reads
from trainledger.ledger.hooks.repeats import (
    Holdings,
    Unrepeatable,
    is_compiler_in_use,
    python_draws,
    signature_of,
)

MAX_KNOWN_CALLS = 4096
MAX_FAILURES = 4
"""After so many calls in a row that could not be repeated, we stop asking whether the next one can."""
UNSEEN_CHANGE = "a call whose work changed, though its arguments and the model had not"

backward_pass_id = (
    torch._C._current_graph_task_id
)  # -1 outside a backward pass. PyTorch has no public form of it.
_graph_nodes_made = torch._C._autograd._get_sequence_nr
_is_autocasting = torch._C._is_any_autocast_enabled
_transform_level = torch._C._functorch.maybe_current_level
_requires_grad = attrgetter("requires_grad")
_RUN_BACKWARD = torch.autograd._engine_run_backward  # type: ignore[attr-defined]


class _Known(NamedTuple):
    """What a call cost, and how many graph nodes it made. `backwards` goes by the nodes that the loss added."""

    flops: int
    nodes: int | None
    backwards: dict[int, int]


class _Call(msgspec.Struct):
    """A call that is under way. It is `known`, or else has a `tally`. With a `key`, its count may be kept."""

    counter: "FlopCounter"
    model: nn.Module | None
    outer: Tally | None
    nodes_before: int
    known: _Known | None = None
    tally: Tally | None = None
    key: Hashable = None
    draws: object = None


class _Thread(threading.local):
    """`counter` was the last to be active on this thread, and is charged for products outside any call."""

    def __init__(self) -> None:
        self.counter: FlopCounter | None = None
        self.counters: list[FlopCounter] = []
        self.calls: list[_Call] = []


_thread = _Thread()
_open: list["FlopCounter"] = []


class FlopCounter:
    """Call `begin` before a forward pass and `end` after it. `rest` gathers the products of no pass.

    When a backward pass is over, `on_backward` is given its FLOPs. It returns whether the pass went through the model.
    `wrapper` is the model as the job calls it. Counters of one `run` take over from each other.
    """

    def __init__(
        self, wrapper: nn.Module, run: object, is_on: bool, on_backward: Callable[[int | None], bool]
    ) -> None:
        self.is_on, self.rest = is_on, Tally()
        self._wrapper, self._run, self._on_backward = wrapper, run, on_backward
        self.forget()
        if is_on:
            products.meet_new_operators()
        _open.append(self)
        torch.autograd._engine_run_backward = _run_backward  # type: ignore[attr-defined, assignment]
        for each in _open:  # One model may be a part of another.
            each.forget()
        self.activate()

    def forget(self) -> None:
        """Count the next calls afresh, as a job that is resumed at this point will."""
        self._known: dict[Hashable, _Known] = {}
        self._holdings: Holdings | None = None
        self._failures = [0, 0]
        self._graphs, self._was_plain = 0, True
        self._last: _Known | None = None
        self._nodes_at_end = 0

    @property
    def is_on_this_thread(self) -> bool:
        return self in _thread.counters

    def activate(self) -> None:
        """From now on, charge this thread's other products here."""
        if _thread.counter is not self:
            _thread.counter = self
            if self not in _thread.counters:
                _thread.counters.append(self)
        if not _thread.calls and backward_pass_id() == -1:
            here.tally = self.rest
            count_products(self.is_on)

    def begin(self, model: nn.Module | None = None, args: Any = (), kwargs: Any = None) -> None:
        """With no `model`, the pass is counted whatever came before."""
        calls, key = _thread.calls, None
        while calls and _was_interrupted(calls[-1]):
            calls[-1].counter.end(completed=False)
        if calls or backward_pass_id() != -1:
            (here.tally or products.autograd_tallies[-1]).is_irregular = True
        else:
            if _thread.counter is not self:
                self.activate()
            if model is not None and self.is_on:
                key = self._key(model, args, kwargs)
            if known := self._known.get(key):
                calls.append(_Call(self, model, self.rest, _graph_nodes_made(), known))
                count_products(False)
                return
            count_products(self.is_on)
        if self.is_on:
            products.meet_new_operators()
        draws = None if key is None else python_draws()
        calls.append(_Call(self, model, here.tally, _graph_nodes_made(), None, tally := Tally(), key, draws))
        here.tally = tally
        if key is not None:
            notice_reads(True)

    def end(self, completed: bool = True) -> int | None:
        """Return the pass's FLOPs. Those of a pass that failed go to the `rest`."""
        calls = _thread.calls
        if not calls or calls[-1].counter is not self:
            return 0 if self.is_on else None
        call, learns = calls.pop(), torch.is_grad_enabled()
        here.tally, self._nodes_at_end, self._last = call.outer, _graph_nodes_made(), None
        nodes = None if _is_autocasting() else self._nodes_at_end - call.nodes_before  # Casts may be cached.
        self._graphs += learns or products.may_learn()
        if known := call.known:
            count_products(True)
            if not completed:
                return 0
            if nodes != known.nodes:
                self._lose_count()
                return None
            self._last, self._failures[learns] = known if learns else None, 0
            return known.flops
        tally = call.tally
        assert tally is not None
        if call.key is not None:
            notice_reads(False)
            if completed and self._is_repeatable(tally, call.draws):
                self._known[call.key] = _Known(tally.flops, nodes, {})
            else:
                self._failures[learns] += 1
        if not completed:
            self.rest.flops += tally.flops
        return self._flops_of(tally)

    def begin_step(self) -> None:
        """An optimizer is about to step, and its products are charged here."""
        if _thread.calls and backward_pass_id() == -1:
            self.end_interrupted()
        self.activate()

    def end_interrupted(self) -> None:
        """End any call that an interrupt left open."""
        while _thread.calls and _thread.calls[-1].counter is self:
            self.end(completed=False)

    def leave_plain_path(self) -> None:
        """The next backward pass may take another way through the last call, or go on beyond it."""
        self._last = None

    def take_rest(self) -> tuple[int, tuple[str, ...]]:
        """Return the FLOPs outside any pass since the last call of this, and the names of all that had no count."""
        rest = self.rest
        if not self.is_on:
            return 0, ()
        if is_compiler_in_use() and products.has_generated_products():
            rest.unknown.add("a product in a kernel that torch.compile generated")
        products.meet_new_operators()
        if backward_pass_id() != -1:  # An optimizer that steps in a hook is no part of what the pass repeats.
            products.autograd_tallies[-1].is_irregular = True
        flops, rest.flops = rest.flops, 0
        if not rest.unknown:
            return flops, ()
        unknown, rest.unknown = rest.unknown, set()
        return flops, tuple(sorted(unknown))

    def close(self) -> None:
        """Stop counting, and let go of the model."""
        self.end_interrupted()
        self.forget()
        self.is_on, self._wrapper = False, nn.Module()
        _open.remove(self)
        _thread.counters = [each for each in _thread.counters if each in _open]
        if _thread.counter is self:
            _thread.counter = here.tally = None
            count_products(False)
            for each in _open:
                if each._run is self._run:
                    each.activate()
        if not _open:
            torch.autograd._engine_run_backward = _RUN_BACKWARD  # type: ignore[attr-defined]

    def _key(self, model: nn.Module, args: Any, kwargs: Any) -> Hashable:
        """Return what tells this call's work from another's, or None if nothing does."""
        learns = torch.is_grad_enabled()
        if self._failures[learns] >= MAX_FAILURES or is_compiler_in_use():
            return None
        try:
            signature = *map(signature_of, args), signature_of(kwargs) if kwargs else None
            if (
                self._holdings is None
                or not self._holdings.are_unchanged()
                or len(self._known) > MAX_KNOWN_CALLS
            ):
                self._failures[learns] += self._holdings is not None
                self._known, self._holdings = {}, None
                self._holdings = Holdings(model)
        except Unrepeatable:
            self._failures[learns] += 1
            return None
        trained = learns and bytes(map(_requires_grad, self._holdings.parameters))
        return signature, trained, _is_autocasting(), _transform_level()

    def _is_repeatable(self, tally: Tally, draws: object) -> bool:
        if self._holdings is None or not self._holdings.are_unchanged():
            self._holdings = None  # It may hold a tensor that the model has let go of, and its graph.
            return False
        is_regular = not (tally.is_irregular or tally.unknown or products.meet_new_operators())
        return is_regular and draws == python_draws() and not is_compiler_in_use()

    def _flops_of(self, tally: Tally) -> int | None:
        self.rest.unknown |= tally.unknown
        return tally.flops if self.is_on and not tally.unknown else None

    def _lose_count(self) -> None:
        self.rest.unknown.add(UNSEEN_CHANGE)
        self._failures = [MAX_FAILURES, MAX_FAILURES]

    def _plain_backwards(self, roots: Any, settings: Any) -> dict[int, int] | None:
        """A plain backward pass leads from one loss through one known call, and meets no other product."""
        _, keeps_graph, creates_graph, inputs = settings[:4]
        is_plain = self._graphs == 1 and not (self.rest.has_graph or keeps_graph or creates_graph or inputs)
        is_alone = len(_open) == 1 or [each._run for each in _open].count(self._run) == 1
        known = self._last if is_plain and self._was_plain and len(roots) == 1 and is_alone else None
        self._graphs, self._was_plain, self._last, self.rest.has_graph = 0, is_plain, None, False
        return known.backwards if known and not vars(self._wrapper).get("_comm_hooks") else None

    def _backward(self, roots: Any, settings: Any, options: Any) -> Any:
        kept, key = self._plain_backwards(roots, settings), _graph_nodes_made() - self._nodes_at_end
        if kept and key in kept:
            count_products(False)
            try:
                result = _RUN_BACKWARD(roots, *settings, **options)
            finally:
                count_products(True)
            if not self._on_backward(kept[key]):
                self._lose_count()
            return result
        tally = here.tally = Tally()
        products.autograd_tallies.append(tally)
        notice_reads(kept is not None)
        try:
            result = _RUN_BACKWARD(roots, *settings, **options)
        finally:
            notice_reads(False)
            products.autograd_tallies.remove(tally)
            self.activate()
            is_placed = self._share_out(tally)
        if kept is not None and is_placed and not (tally.is_irregular or tally.unknown):
            kept[key] = tally.flops
        return result

    def _share_out(self, tally: Tally) -> bool:
        """Charge a backward pass to the first model that it went through. Return whether there was one."""
        flops, is_placed = self._flops_of(tally), False
        for each in _thread.counters:
            is_placed |= each._on_backward(0 if is_placed else flops)
        if not is_placed:
            self.rest.flops += tally.flops
        return is_placed


def _was_interrupted(call: _Call) -> bool:
    """A hook is not told when an interrupt ends a call. One that is really under way is on the stack, below the newest."""
    frame: Any = sys._getframe()
    models = []
    while frame := frame.f_back:
        if frame.f_code is nn.Module._call_impl.__code__:
            models.append(frame.f_locals["self"])
    return (
        call.model is not None
        and all(each is not call.model for each in models[1:])
        and not is_compiler_in_use()
    )


def _run_backward(roots: Any, *settings: Any, **options: Any) -> Any:
    """Stands in for the function through which `backward` and `grad` start autograd, which has no hook."""
    counter = _thread.counter
    if counter is None or _thread.calls or backward_pass_id() != -1 or products.is_tracing():
        return _RUN_BACKWARD(roots, *settings, **options)
    return counter._backward(roots, settings, options)


products.keep_from_compiler(_run_backward)


@contextmanager
def uncounted() -> Iterator[None]:
    """Inside this block, work outside the watched models is charged to nobody."""
    counter, _thread.counter = _thread.counter, None
    count_products(False)
    try:
        yield
    finally:
        if counter is not None:
            counter.activate()
