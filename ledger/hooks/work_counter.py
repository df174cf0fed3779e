"""Turning a loop's passes and optimizer steps into events. docs/frameworks.md states the rules."""

import os
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from time import time_ns
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainledger.ledger.events.event import DEFAULT_TASK, Count, Event
from trainledger.ledger.events.state import StateMark
from trainledger.ledger.events.work import Backward, Compute, Exposure, Forward, Traffic, Update
from trainledger.ledger.hooks.audited import ExampleDigests
from trainledger.ledger.hooks.digests import OUTPUT_SAMPLE_VALUES, DeviceDigest, digest_of, sample_of
from trainledger.ledger.hooks.flops import FlopCounter, backward_pass_id
from trainledger.ledger.hooks.options import Options, expect
from trainledger.ledger.hooks.products import uncompiled
from trainledger.ledger.hooks.scaler import ScalerFollower, innermost
from trainledger.ledger.hooks.states import StateRecorder
from trainledger.ledger.hooks.tensors import holds_values, size_bytes, tensors_in, tokens_in
from trainledger.ledger.jobs.deferred import Deferred, is_on_device
from trainledger.ledger.jobs.recording import MAX_PENDING_EVENTS
from trainledger.ledger.jobs.run import Run
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.rows import row_type_of, to_row

TRAIN, EVALUATION, RECOMPUTE = "train", "evaluation", "recompute"

_INLINE_STATE_BYTES = 1 << 20  # Hashing less than this takes no longer than handing it to a thread.


class Output(Event, frozen=True, tag="watch.output"):
    """What a training forward pass gave. It dates a difference in arithmetic between two checkpoints."""

    step: Count
    digest: str


# Between two matrix products the caches are cold, and validating six events is a large share of a small step.
# So the task and step are validated when set, and rows are built directly: the fields, then the time.
_KINDS = (Exposure, Forward, Output, Backward, Update, Traffic, Compute)
_ROW_TYPES: list[Any] = [row_type_of(kind) for kind in _KINDS]
_exposure, _forward, _output, _backward, _update, _traffic, _compute = _ROW_TYPES
_MARK_ROW: Any = row_type_of(StateMark)

_is_autocasting = torch._C._is_any_autocast_enabled
_open: list["WorkCounter"] = []


class WorkCounter:
    """The count of one model's work. Hooks report its passes here, and it follows the optimizers itself.

    `step` is the number of steps done. Call `present`, `forward` and `output` only while it `is_recording` and is not
    `closed`, and under `stock_kernels`.
    """

    def __init__(self, run: Run, model: nn.Module, options: Options, step: int | None = None) -> None:
        expect("run", run, Run, "what start_run returns")
        expect("model", model, nn.Module, "a torch.nn.Module")
        self.run, self.model, self.options = run, _unwrapped(model), options
        self.task: str = run.order[0] if run.order else DEFAULT_TASK
        self.step: int = to_row(Output((run.resume_from or 0) if step is None else step, ""), 0).step
        self.digests_states = True
        self.has_digested = self.closed = False
        self.precision: str | None = None
        self._examples = ExampleDigests(run.recording) if run.recording.request.is_audit else None
        self.example_ids: tuple[int, ...] | None = None
        self.optimizers: list[Optimizer] = []
        self.states = StateRecorder(run)
        self.scalers = ScalerFollower(
            self.optimizers, lambda optimizer: self._update(optimizer, skipped=True)
        )
        self.after_step: Callable[[], None] = self.digest_if_due
        self.before_closing: list[Callable[[], None]] = []
        self._recording, self._buffer, self._pid = run.recording, run.recording.buffer, os.getpid()
        self._rows: Any = self._buffer.rows
        self._replicas_rows: dict[int, list[Any]] = {}
        self._replicas_turn = threading.RLock()
        self._passed_back: list[tuple[str, int]] = []
        self._handed_over: set[Optimizer] = set()
        self._named_unknown: set[str] = set()
        self._is_in_step = False
        self._embedding = next((each for each in model.modules() if isinstance(each, nn.Embedding)), None)
        self._seen_in_closure: set[Hashable] | None = None
        self._presented = self._measured = False
        self._weights_bytes = self._gradients_bytes = 0
        self._optimizer_bytes: dict[Optimizer, tuple[int, int]] = {}
        self._held_bytes = self._batch_bytes = self._read_bytes = self._written_bytes = 0
        self._step_hooks: list[Any] = []
        for kind in _KINDS:
            run.recording.declare(kind)
        self.flops = FlopCounter(model, run.recording, options.count_flops, self._record_backwards)
        self._settler = uncompiled(self._settle)
        run.recording.settlers.append(self._settler)
        run.before_close(self.close)
        _open.append(self)

    def replace_earlier(self, keeps_step: bool) -> None:
        """Close whatever watched this model before, as when a notebook's cell is run again, so that nothing counts twice.

        Two models of one run may share an optimizer. Both then follow its steps, and only the later records them.
        """
        for earlier in [each for each in _open if each is not self]:
            shared, is_own = set(earlier.optimizers) & set(self.optimizers), earlier.run is self.run
            if earlier.model is self.model or (shared and not is_own):
                if is_own:
                    self.step = self.step if keeps_step else earlier.step
                    earlier.digests_states = False
                    self._recording.keeps_states &= not earlier.options.keep_every
                earlier.close()
            else:
                earlier._handed_over |= shared

    @contextmanager
    def as_replica(self, number: int) -> Iterator[None]:
        """`DataParallel` calls its replicas from racing threads. Their rows are held back, to be put in their order."""
        with self._replicas_turn:
            self._rows = self._replicas_rows.setdefault(number, [])
            try:
                yield
            finally:
                self._rows = self._buffer.rows

    def follow(self, optimizers: Sequence[Any]) -> None:
        """Count the steps of these optimizers, and no longer those of any others."""
        inner = list(map(innermost, optimizers))
        if inner == self.optimizers:
            return
        for each in inner:
            expect("optimizer", each, Optimizer, "a torch.optim.Optimizer or a list of them")
        while self._step_hooks:
            self._step_hooks.pop().remove()
        self.optimizers[:] = inner
        self._optimizer_bytes = {each: (0, 0) for each in inner if each in self._optimizer_bytes}
        for each in inner:
            self._step_hooks += (
                each.register_step_pre_hook(uncompiled(self._before_step)),
                each.register_step_post_hook(uncompiled(self._after_step)),
            )

    def adopt(self, optimizer: Optimizer) -> None:
        """Also follow an optimizer that is met only now. If another model of the run has it, that one records its steps."""
        if any(each.run is self.run and optimizer in each.optimizers for each in _open if each is not self):
            self._handed_over.add(optimizer)
        self.follow([*self.optimizers, optimizer])

    @property
    def device(self) -> torch.device:
        return next((each.device for each in self.model.parameters()), torch.device("cpu"))

    @property
    def step_done(self) -> int:
        """An evaluation belongs to the step whose result it scores, so that resuming after it does not lose it."""
        return max(self.step - 1, 0)

    def present(self, examples: int, batch: Any, inputs: Sequence[Tensor]) -> None:
        """Record a training batch, in which `inputs` are the tensors."""
        digest = digest_of(inputs) if self.options.digest_batches and inputs else None
        if self._seen_in_closure is not None:  # An optimizer may run its closure on one batch many times.
            key = tuple(each.data_ptr() for each in inputs) if isinstance(digest, DeviceDigest) else digest
            if key in self._seen_in_closure:
                return
            self._seen_in_closure.add(key)
        ids, self.example_ids = self.example_ids, None
        if ids is not None and len(ids) != examples:
            raise BadInput(f"step {self.step}: {len(ids)} example ids were given for {examples} examples")
        self._presented = self._is_in_step = True
        self._recording.trained_step = self.step
        self.precision = _autocast_type(inputs) if _is_autocasting() else None
        if self._examples:
            self._examples.add(self.step, TRAIN, examples, inputs)
        tokens = tokens_in(batch, inputs, self._embedding)
        row = _exposure(self.task, examples, self.step, digest, ids, tokens, time_ns())
        is_known = type(digest) is not DeviceDigest and (tokens is None or type(tokens) is int)
        self._rows.append(row if is_known else _once_fetched(row, "data_digest"))

    def forward(
        self, examples: int, purpose: str, inputs: Sequence[Tensor], output_bytes: int, flops: int | None
    ) -> None:
        if not self._measured:
            self._measured = True
            self._measure()  # Lazy layers have only now got their sizes.
        input_bytes = size_bytes(inputs)
        read_bytes, batch_bytes = self._weights_bytes + input_bytes, input_bytes + output_bytes
        if purpose != EVALUATION:
            self._rows.append(_forward(self.task, examples, purpose, self.step, flops, None, time_ns()))
            self._read_bytes += read_bytes
            self._written_bytes += output_bytes
            if batch_bytes > self._batch_bytes:
                self._batch_bytes = batch_bytes
            return
        step, now_ns, digest = self.step_done, time_ns(), None
        if self.options.digest_batches and inputs:
            if self._examples:
                self._examples.add(step, purpose, examples, inputs)
            digest = digest_of(inputs)
        row = _forward(self.task, examples, purpose, step, flops, digest, now_ns)
        traffic = _traffic(read_bytes, output_bytes, self._held_bytes + batch_bytes, purpose, step, now_ns)
        self._rows.extend(
            [_once_fetched(row, "data_digest") if type(digest) is DeviceDigest else row, traffic]
        )

    def output(self, tensor: Tensor) -> None:
        if self.options.digest_batches:
            digest = digest_of([tensor if tensor.numel() <= OUTPUT_SAMPLE_VALUES else sample_of(tensor)])
            row = _output(self.step, digest, time_ns())
            self._rows.append(row if type(digest) is str else _once_fetched(row, "digest"))

    def backward(self, examples: int, purpose: str) -> None:
        """Note that a backward pass goes through a call. It is recorded when the pass is over, and its cost is known."""
        if not self.closed:
            self._passed_back.append((purpose, examples))

    def checkpoint(self, background: bool = False) -> None:
        """Digest each tensor of the model's state dict, as it stands before the step `self.step`."""
        if not self.is_recording():
            return
        self.has_digested = True
        if self.digests_states:
            self._recording.record_numerics(self.device, [*self.model.modules(), *self.optimizers])
            state = self.model.state_dict()
            self._optimizer_bytes |= {each: (0, 0) for each in self.optimizers if each.state}
            self._measure()
            is_small = self._weights_bytes < _INLINE_STATE_BYTES and self.device.type == "cpu"
            self.states.digest(state, self.step, background and not is_small)

    def close(self) -> None:
        """Remove the hooks and digest the final state."""
        if self.closed:
            return
        self.closed = True
        _open.remove(self)
        try:
            self.flops.end_interrupted()
            if not self._buffer.refusal:
                self._record_rest()
            while self.before_closing:
                self.before_closing.pop()()
            if not self._buffer.refusal:
                if self._read_bytes:
                    self._rows.append(self._take_traffic())
                self.checkpoint()
        finally:
            self.flops.close()
            self._recording.settlers.remove(self._settler)
            self.follow([])
            self.scalers.close()
            # The run outlives this call, and must not keep a finished model in memory.
            self.model, self._embedding, self.after_step = nn.Module(), None, self.digest_if_due
            self.states.close()

    def is_recording(self) -> bool:
        """Does what `Run.emit` does besides: it waits for a slow disk, and raises for a failed one."""
        if self._buffer.refusal or len(self._rows) >= MAX_PENDING_EVENTS:
            if os.getpid() != self._pid:
                return False  # A forked worker may use its copy of the model.
            self.run.commit()
        if self._replicas_rows and self._rows is self._buffer.rows:
            held, self._replicas_rows = self._replicas_rows, {}
            self._rows.extend([row for number in sorted(held) for row in held[number]])
        return self._recording.state_to_restore is None

    def _record_backwards(self, flops: int | None) -> bool:
        """Record the calls that a backward pass went through. The first bears its FLOPs. Return whether there was one."""
        if not self._passed_back:
            return False
        passed, self._passed_back = self._passed_back, []
        passed.sort()  # Devices' threads come in any order.
        if self.is_recording():
            for purpose, examples in passed:
                step = self.step_done if purpose == EVALUATION else self.step
                counted = flops if self.options.count_flops else None
                self._rows.append(_backward(self.task, examples, purpose, step, counted, time_ns()))
                self._read_bytes += self._weights_bytes
                self._written_bytes += self._gradients_bytes
                flops = 0
        return True

    def _settle(self, row: Any) -> None:
        """A thread that only logs, such as a monitor's, must not cut a step's work in two at a chance moment."""
        if type(row) is _MARK_ROW:
            self.flops.forget()
            if row.restored:
                self.flops.take_rest()  # The attempt that kept the state has paid for the way here.
        if self.flops.is_on_this_thread:
            self._record_rest()

    def _record_rest(self) -> None:
        """Record the FLOPs outside the passes. Between two steps they belong to the earlier, as an evaluation does."""
        if self._passed_back and backward_pass_id() == -1:
            self._record_backwards(0)
        flops, unknown = self.flops.take_rest()
        if (flops or unknown) and self.is_recording():
            step = self.step if self._is_in_step else self.step_done
            self._rows.append(_compute(step, None if unknown else flops, unknown, time_ns()))
            if new := sorted(set(unknown) - self._named_unknown):
                self._named_unknown.update(new)
                warnings.warn(
                    f"run {self.run.id} has no count of FLOPs, since the cost of {' and '.join(new)} is not known. "
                    "An operator can be given one with torch.utils.flop_counter.register_flop_formula",
                    stacklevel=2,
                )

    def _take_traffic(self) -> Any:
        """Return the row of the bytes that training has moved since the last one."""
        peak_bytes = self._held_bytes + self._batch_bytes
        row = _traffic(self._read_bytes, self._written_bytes, peak_bytes, TRAIN, self.step, time_ns())
        self._read_bytes = self._written_bytes = self._batch_bytes = 0
        return row

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if not self.has_digested:
            self.checkpoint(background=True)
        self._seen_in_closure = set()
        self.flops.begin_step()

    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if self._seen_in_closure is None:
            return  # A subclass's step called its parent's, so the hooks fired twice.
        self._seen_in_closure = None
        # A GradScaler leaves it to a fused optimizer to do nothing after an overflow.
        self._update(optimizer, getattr(optimizer, "found_inf", False))

    def _update(self, optimizer: Optimizer, skipped: Any) -> None:
        if not self.is_recording():
            if os.getpid() == self._pid:
                raise BadInput(
                    f"run {self.run.id} resumes from the checkpoint at step {self.step}, but an optimizer "
                    "stepped before the loop reached it. Pass keep_every to watch, and train only on "
                    "watched.batches(...)"
                )
            return
        self._is_in_step = True
        self._record_rest()
        self._is_in_step = False
        if optimizer in self._handed_over:
            self._rows.append(self._take_traffic())
        else:
            self._record_update(optimizer, skipped)
        self.step += 1
        self.after_step()

    def _record_update(self, optimizer: Optimizer, skipped: Any) -> None:
        if not self._presented:
            self._presented = True
            warnings.warn(
                "watch saw an optimizer step but no training batch: call the watched model as model(x), "
                "in training mode, for its examples to be counted",
                stacklevel=2,
            )
        is_later = skipped is not False and is_on_device(skipped)
        # A fused optimizer has its state from its first step on, even if that one overflowed.
        if optimizer not in self._optimizer_bytes and (is_later or not skipped):
            self._optimizer_bytes[optimizer] = 0, 0
            self._measure()
        module = f"optimizer{self.optimizers.index(optimizer)}" if len(self.optimizers) > 1 else None
        traffic = self._take_traffic()
        update = _update(self.task, module, self.step, None, False, traffic.time_ns)
        known = update, traffic, self._optimizer_bytes.get(optimizer, (0, 0))
        # Rows are finished in order, so the traffic is right by the time that it is committed.
        row = Deferred([skipped.sum()], partial(_updated, *known)) if is_later else _updated(*known, skipped)
        self._rows.extend((row, traffic))
        self._recording.note_update(self.step)

    def digest_if_due(self) -> None:
        if self.options.checkpoint_every and self.step % self.options.checkpoint_every == 0:
            self.checkpoint(background=True)
        if self.step == self._recording.request.stop_at and not self._recording.keeps_states:
            self.end_replay()

    def end_replay(self) -> NoReturn:
        """End the process. Whatever the script does after these steps is no part of what was asked for."""
        self.run.close()
        raise SystemExit(0)

    def _measure(self) -> None:
        weights = [each for each in (*self.model.parameters(), *self.model.buffers()) if holds_values(each)]
        self._weights_bytes = size_bytes(weights)
        self._gradients_bytes = size_bytes([each for each in weights if each.requires_grad])
        for optimizer in self._optimizer_bytes:
            groups = (group["params"] for group in optimizer.param_groups)
            trained = [
                each for group in groups for each in group if each.requires_grad and holds_values(each)
            ]
            self._optimizer_bytes[optimizer] = (
                size_bytes(trained),
                size_bytes(tensors_in(optimizer.state)),
            )
        states_bytes = sum(state_bytes for _, state_bytes in self._optimizer_bytes.values())
        self._held_bytes = self._weights_bytes + self._gradients_bytes + states_bytes


def _updated(update: Any, traffic: Any, sizes_bytes: tuple[int, int], overflowed: object) -> Any:
    """Return an update's row, once it is known whether it was applied. Only then does it move any bytes."""
    if overflowed:
        update.skipped = True
    else:
        trained_bytes, state_bytes = sizes_bytes
        traffic.read_bytes += 2 * trained_bytes + state_bytes
        traffic.written_bytes += trained_bytes + state_bytes
    return update


def _once_fetched(row: Any, field: str) -> Any:
    """Stand in for a row whose digest in this `field`, or whose count of tokens, may still be on a device."""
    digest, tokens = getattr(row, field), getattr(row, "tokens", None)
    words = digest.words if type(digest) is DeviceDigest else []
    counts: list[Any] = [tokens] if is_on_device(tokens) else []
    if tokens is not None and not counts:
        row.tokens = int(tokens)

    def filled(*fetched: Any) -> Any:
        if words:
            setattr(row, field, digest.text(fetched[: len(words)]))
        if counts:
            row.tokens = fetched[-1]
        return row

    return Deferred([*words, *counts], filled) if words or counts else row


def _autocast_type(inputs: Sequence[Tensor]) -> str:
    return str(torch.get_autocast_dtype(inputs[0].device.type if inputs else "cpu")).removeprefix("torch.")


def _unwrapped(model: nn.Module) -> nn.Module:
    """Parts keep their names, whether or not the model is compiled or parallel."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(model.module)
    inner = getattr(model, "_orig_mod", None)
    return model if inner is None else _unwrapped(inner)
