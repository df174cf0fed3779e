"""Counting a plain PyTorch loop's work, by hooks on its model and optimizer."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from inspect import signature
from threading import get_ident
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer

from trainledger.ledger.hooks.flops import backward_pass_id
from trainledger.ledger.hooks.handle import Watch
from trainledger.ledger.hooks.keepers import state_keepers
from trainledger.ledger.hooks.options import CHECKPOINT_EVERY_STEPS, Options
from trainledger.ledger.hooks.products import may_learn
from trainledger.ledger.hooks.tensors import examples_in, size_bytes, tensors_in
from trainledger.ledger.hooks.work_counter import EVALUATION, RECOMPUTE, TRAIN, WorkCounter
from trainledger.ledger.jobs.run import Run
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.numerics import profiles
from trainledger.ledger.numerics.stock import stock_kernels


def watch(
    run: Run,
    model: nn.Module,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    *,
    task: str | None = None,
    step: int | None = None,
    checkpoint_every: int | None = CHECKPOINT_EVERY_STEPS,
    batch_size: Callable[..., int] | None = None,
    digest_batches: bool = True,
    count_flops: bool = True,
    keep_every: int | None = None,
    also: Mapping[str, Any] | None = None,
) -> Watch:
    """Count a loop's examples, tokens, steps, FLOPs and bytes, and hash its batches and weights.

    Watching ends when the run or the returned handle is closed. `step` is the number of the next step, by default the
    run's `resume_from`. `batch_size` is called with the model's arguments, and is needed if a batch's first tensor
    does not have one row for each example. `checkpoint_every` is the number of steps between hashes of the weights.

    `keep_every` saves a full checkpoint every so many steps, so that the job can be resumed and audited in parts. The
    loop must then take its batches from the handle's `batches`. `also` names what else to save: anything with
    `state_dict` and `load_state_dict`, a dict, or a random generator.
    """
    options = Options(checkpoint_every, batch_size, digest_batches, count_flops, keep_every, also)
    counter = watch_passes(run, model, optimizer, options, step)
    handle = state_keepers[-1](counter, keep_every) if keep_every else Watch(counter)
    handle.task = counter.task if task is None else task
    return handle


def watch_passes(
    run: Run, model: nn.Module, optimizer: Any, options: Options, step: int | None
) -> WorkCounter:
    """Return a counter that is told of each call of the model."""
    if isinstance(model, torch.jit.ScriptModule):
        raise BadInput(
            "watch: a scripted model takes no hooks. Watch the module that it was made from, or one that calls it"
        )
    counter = WorkCounter(run, model, options, step)
    try:
        counter.follow(
            optimizer if isinstance(optimizer, list | tuple) else [] if optimizer is None else [optimizer]
        )
    except BadInput:
        counter.digests_states = False
        counter.close()
        raise
    counter.replace_earlier(keeps_step=step is not None)
    # Evaluation often calls the inner module directly.
    called = model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model
    passes = _Passes(counter, isinstance(model, nn.DataParallel))
    # The first hook comes before FSDP's, which gathers weights that taking the state dict would scatter again.
    counter.before_closing += (
        called.register_forward_pre_hook(_Hook(passes.before), prepend=True, with_kwargs=True).remove,
        called.register_forward_hook(_Hook(passes.after), with_kwargs=True, always_call=True).remove,
    )
    if isinstance(model, nn.DataParallel):
        counter.before_closing.append(model.module.register_forward_pre_hook(_Hook(passes.join)).remove)
    return counter


class _Passes:
    """The hooks of a model. If it `is_parallel`, it does its work on other threads."""

    def __init__(self, counter: WorkCounter, is_parallel: bool) -> None:
        self._counter, self._is_parallel = counter, is_parallel
        self._names = _positional_names(counter.model)
        self._thread = get_ident()

    def before(self, model: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        counter = self._counter
        is_replica = get_ident() != self._thread and _replica_number() is not None
        if is_replica:
            with counter.as_replica(-1):
                self._digest_once()
        elif not counter.has_digested:
            self._digest_once()
        counter.flops.begin(None if is_replica or self._is_parallel else model, args, kwargs)

    def join(self, model: nn.Module, args: Any) -> None:
        self._counter.flops.activate()

    def after(self, model: nn.Module, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        purpose = TRAIN if model.training and may_learn() else EVALUATION
        if backward_pass_id() != -1:
            purpose = RECOMPUTE
        # Checkpointing stops its second pass with an exception, once it has all that the backward pass needs.
        failed = output is None and sys.exception() is not None and purpose != RECOMPUTE
        flops = self._counter.flops.end(not failed)
        if failed or torch.compiler._is_exporting_flag:
            return
        if get_ident() == self._thread and not profiles.exact_threads:
            self._record(model, args, kwargs, output, purpose, flops)
            return
        number = _replica_number()
        with stock_kernels(), nullcontext() if number is None else self._counter.as_replica(number):
            self._record(model, args, kwargs, output, purpose, flops)

    def _digest_once(self) -> None:
        """Not before the first call, since a script may load or broadcast weights after `watch`."""
        counter = self._counter
        if not counter.has_digested and not counter.run.recording.buffer.refusal:
            counter.checkpoint(background=True)

    def _record(
        self,
        model: nn.Module,
        args: Any,
        kwargs: dict[str, Any],
        output: Any,
        purpose: str,
        flops: int | None,
    ) -> None:
        counter = self._counter
        inputs = tensors_in((args, kwargs) if kwargs else args)
        outputs = [output] if type(output) is Tensor else tensors_in(output)
        examples = counter.options.examples(*args, **kwargs) if counter.options.batch_size else None
        examples = examples_in(inputs) if examples is None else examples
        if not counter.closed and counter.is_recording():
            if purpose == TRAIN:
                is_bare = len(args) == 1 and not kwargs and type(args[0]) is Tensor
                counter.present(examples, None if is_bare else self._with_names(args, kwargs), inputs)
            counter.forward(examples, purpose, inputs, size_bytes(outputs), flops)
            if purpose == TRAIN and outputs:
                counter.output(outputs[0])
        if purpose == RECOMPUTE:
            purpose = TRAIN if model.training else EVALUATION
        if len(outputs) > 1 and sum([each.requires_grad for each in outputs]) > 1:
            counter.flops.leave_plain_path()
        on_gradient = partial(self._on_gradient, examples, purpose, [-1])
        for tensor in outputs:
            # Changing a view in place takes its own node out of the graph, but not its base's.
            base = tensor._base
            node = tensor.grad_fn if base is None else base.grad_fn or tensor.grad_fn
            if node is not None:
                node.register_prehook(on_gradient)

    def _with_names(self, args: Any, kwargs: dict[str, Any]) -> Any:
        return args, dict(zip(self._names, args, strict=False)) | kwargs if args[1:] else kwargs

    def _on_gradient(self, examples: int, purpose: str, counted: list[int], _: Any) -> None:
        pass_id = backward_pass_id()
        if pass_id != counted[0]:  # Several outputs share one backward pass.
            counted[0] = pass_id
            self._counter.backward(examples, purpose)


def _replica_number() -> int | None:
    """Return which of `DataParallel`'s replicas this thread runs, if it runs one."""
    thread: Any = threading.current_thread()
    is_worker = (
        getattr(getattr(thread, "_target", None), "__module__", None) == "torch.nn.parallel.parallel_apply"
    )
    return int(thread._args[0]) if is_worker else None


def _positional_names(model: nn.Module) -> list[str]:
    """So that an `attention_mask` is found also where it is given by place."""
    try:
        parameters = signature(model.forward).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]


class _Hook:
    """A model's hook that stays out of compiled graphs, and does nothing in a copy of the model."""

    __slots__ = ("_call", "_call_uncompiled")

    def __init__(self, call: Callable[..., None]) -> None:
        self._call = call
        self._call_uncompiled = torch.compiler.disable(call)

    def __call__(self, *arguments: Any) -> None:
        if not is_dynamo_compiling():
            self._call(*arguments)
        elif (
            not torch.compiler._is_exporting_flag
        ):  # While torch 2.11 compiles, `is_exporting` is always true.
            self._call_uncompiled(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # `().__init__` takes anything and returns None. Being built in, it loads without this package.
        return getattr, ((), "__init__")
