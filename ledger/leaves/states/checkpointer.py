"""Keeping a job's whole state every so often, and going on from one.

A resumption and the audit of a span work alike. The script runs from its top, and records nothing while it passes
over the batches that came before the kept state. At the batch where the state was taken, it is restored.

That batch has been fetched by then, and must be the one that the job had. So a state also holds the generators as
they were at a few earlier points of the loop, such as the start of its epoch. Each is restored in passing.

A job's last state is taken after its loop, where there is no batch. It is restored at the first batch that a longer
job has beyond that place.
"""

import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch

from trainledger.ledger.events.state import StateMark
from trainledger.ledger.hooks.digests import digest_of
from trainledger.ledger.hooks.options import is_generator
from trainledger.ledger.hooks.tensors import tensors_in
from trainledger.ledger.hooks.work_counter import WorkCounter
from trainledger.ledger.jobs.resuming import first_kept_state
from trainledger.ledger.jobs.shutdown import open_runs
from trainledger.ledger.leaves.states.buckets import GradientOrder
from trainledger.ledger.leaves.states.generators import Generators, States
from trainledger.ledger.leaves.states.holders import (
    OTHER_PARAMETERS,
    load_weights,
    other_parameters,
    refilled,
)
from trainledger.ledger.leaves.states.rescorer import Rescorer
from trainledger.ledger.leaves.states.samples import WeightSampler
from trainledger.ledger.leaves.states.settings import Settings
from trainledger.ledger.leaves.states.state_files import StateFiles, entries_apart
from trainledger.ledger.leaves.states.writing import StateWriter
from trainledger.ledger.messages.errors import BadInput, LedgerError
from trainledger.ledger.numerics.stock import stock_kernels

CARRIED = "carried"
_FRAMEWORK, _TRAINED = "framework", "loop/weights"
_CUDNN_DROPOUT = "cuDNN's dropout state"
_PROMPT_STEPS = 2  # Most departures show in these first steps, whose comparison training waits for.
_NOT_OF_HOLDERS = {"model", "loop", "settings", "stopped", _FRAMEWORK, _TRAINED}


class Checkpointer:
    """The loop calls `snapshot_generators` where they decide which batches follow, and `boundary` before each batch.

    `own` holds what a trainer keeps besides, and `schedulers` those that it keeps within one of these.
    `on_arrival` is called just before the state is restored. `carried` holds more sections for each state.
    If the loop `carries` values, a state that it has not completed is dropped. `framework` gives and takes a dict
    of whatever else a trainer would save. `on_end` may call `keep_end`, when the job has completed.
    """

    def __init__(self, counter: WorkCounter, every: int, own: dict[str, Any] | None = None) -> None:
        self._counter, self._run, self._every = counter, counter.run, every
        if self._run.recording.keeps_states:
            raise BadInput(
                "watch: a run saves checkpoints of only one watched model. Name the others in `also`"
            )
        if self._run.resume_from and self._run.recording.state_to_restore is None:
            raise BadInput(
                "keep_every cannot resume from a checkpoint of your own. Resume with resume=True instead"
            )
        self._run.recording.keeps_states = True
        self.unkept: str | None = None
        also = counter.options.also or {}
        self.generators = Generators({name: each for name, each in also.items() if is_generator(each)})
        self.on_arrival: Callable[[], object] = lambda: None
        self._objects = {f"also/{name}": each for name, each in also.items() if not is_generator(each)} | (
            own or {}
        )
        self.framework: Any = None
        self.on_end: Callable[[], object] = lambda: None
        self.is_at_end = False  # Whether the state to restore is the last of a job that completed.
        self._finish_end: Callable[[Mapping[str, Any]], None] | None = None
        self._gradients: GradientOrder | None = None
        self._check = self._run.recording.buffer.check
        self.schedulers: dict[str, Any] = {}
        self.carried: dict[str, Any] = {}
        self.restored_from: StateFiles | None = None
        self._settings: Settings | None = None
        self._unfinished: Callable[[Mapping[str, Any]], None] | None = None
        self._stops = self._has_stepped = self.carries = False
        self._moments: dict[str, tuple[Any, States]] = {}
        self._beyond: dict[str, tuple[Any, States]] = {}
        self._slots: set[str] = set()
        self._kept_step: int | None = None
        self._idle_until = 0  # No boundary before this step has anything to do.
        self._extra_from = self._run.recording.request.extra_state_from
        self._files: StateFiles | None = None
        self.target: Any = None
        if (kept := self._run.recording.state_to_restore) is not None:
            self._run.must_restore = True
            self._files = self.restored_from = StateFiles(kept.ledger, kept.digest)
            counter.step = kept.step
            self._loop = self._files.read("loop")
            self.target, self._moments = self._loop["position"], self._loop["moments"]
            for each in counter.optimizers:  # Or a scheduler that steps between skipped epochs would warn.
                vars(each)["_opt_called"] = True
            self.is_at_end = "ended" in self._loop
            if self.is_at_end:
                self.load_weights()  # The script may not enter its loop at all.
            self.carries = any(name.startswith(CARRIED) for name in self._files.sections)
        self._writer = StateWriter(self._run, counter.states)
        self._samples = WeightSampler(counter)
        rescoring = self._run.recording.request.rescoring
        self._rescorer = rescoring and Rescorer(counter, rescoring, self._objects)
        counter.before_closing.append(self._samples.close)
        counter.after_step = self._after_step
        counter.before_closing.append(self._keep_last)

    @property
    def skipping(self) -> bool:
        return self._files is not None

    def begin(self) -> Settings:
        """Note the script's settings, once, as it comes to its first batch."""
        if self._settings is None:
            self.generators.add_device(self._counter.device)
            open_runs.listen()
            if self._run.world_size > 2:
                self._gradients = GradientOrder(self._counter.model)
                self._counter.before_closing.append(self._gradients.close)
            self._settings = Settings(self._holders() | self.schedulers)
        return self._settings

    def snapshot_generators(self, slot: str, name: Any) -> None:
        """Save the generators' state at this point of the loop, or restore it when resuming.

        A state holds the last snapshot of each `slot`, and `name` says which time the loop was there.
        """
        if slot not in self._slots:  # A script may move its model after `watch`.
            self._slots.add(slot)
            self.generators.add_device(self._counter.device)
        if self._files is None:
            self._moments[slot] = name, self.generators.capture()
        elif slot in self._moments and self._moments[slot][0] == name:
            self.generators.restore(self._moments[slot][1])
            self._beyond.pop(slot, None)
        elif self.is_at_end:  # A longer job begins its next epoch before it comes to the kept place.
            self._beyond[slot] = name, self.generators.capture()

    def copy_snapshot(self, source: str, slot: str, name: Any) -> None:
        self._moments[slot] = name, self._moments[source][1]

    def boundary(self, position: Any, batch: Any = None) -> None:
        """The `batch` at this `position` of the loop is about to be trained on. A trainer does not show it.

        A state that is due is taken now. It is recorded by `complete`, or else once the step has been done.
        """
        if self._counter.step < self._idle_until:
            return
        self.complete()
        self.begin()
        step, request = self._counter.step, self._run.recording.request
        if self._files is not None:
            if position == self.target or (self.is_at_end and position > self.target):
                self._restore(self._files)
                self._check_arrival(batch)
                self._kept_step = step
                self._keep(position, batch, store=not request.is_audit, restored=True)
                self._samples.begin()
                if self._rescorer:
                    self._rescorer.arrive()
            return
        is_extra = self._extra_from is not None and step >= self._extra_from
        is_last = request.stop_at is not None and step >= request.stop_at
        if is_due := self._kept_step is None or step // self._every > self._kept_step // self._every:
            self._kept_step = step
        elif not (is_extra or is_last):
            next_due = (step // self._every + 1) * self._every
            self._idle_until = min(
                each for each in (next_due, self._extra_from, request.stop_at) if each is not None
            )
            return
        if is_extra:
            self._extra_from = None
        self._keep(position, batch, store=is_extra or not request.is_audit, restored=False)
        if is_due:
            self._samples.begin()
        self._stops = is_last
        if is_last and self._has_stepped and not self.carries:
            self.complete()

    def complete(self, carried: Mapping[str, Any] = {}) -> None:
        """Record the state of the last boundary, if one was taken, with the values that the loop carries."""
        if self._unfinished is None:
            return
        finish, self._unfinished = self._unfinished, None
        finish(carried)
        if self._stops:
            self._counter.before_closing.remove(self._keep_last)
            self._counter.end_replay()

    def keep_end(self, position: Any, stopped: bool, weights: bool = False) -> None:
        """Take the last state. `position` is that of the next batch, and the loop may have been `stopped` early.

        With `weights`, training goes on from the present ones, whichever the trainer then leaves in the model.
        """
        counter = self._counter
        is_between_steps = self._run.recording.trained_step != counter.step
        if self._has_end() and is_between_steps and not self.carries:
            self.complete()
            sections = self._sections(position, None)
            sections["loop"]["ended"], trained = True, sections.pop("model")
            sections |= ({_TRAINED: trained} if weights else {}) | ({"stopped": True} if stopped else {})
            store = not self._run.recording.request.is_audit
            self._finish_end = self._writer.begin(sections, counter.step, store, background=False)

    def load_weights(self) -> None:
        """A loop loads the kept weights early too, for the code between its epochs."""
        assert self._files is not None
        load_weights(
            self._counter.model, self._files, _TRAINED if _TRAINED in self._files.sections else "model"
        )

    def load_objects(self) -> None:
        """Load all but the model and the generators."""
        files, holders = self._files, self._holders()
        assert files is not None
        dicts = [CARRIED, _FRAMEWORK, *(name for name, each in holders.items() if isinstance(each, dict))]
        entries = tuple(f"{name}/" for name in dicts)
        kept = {name for name in files.sections if name in holders or not name.startswith(entries)}
        if differing := sorted(holders.keys() ^ kept - _NOT_OF_HOLDERS):
            raise BadInput(
                f"cannot restore the checkpoint: {differing[0]} is in the checkpoint or in this script, but "
                "not in both"
            )
        if self.framework and _FRAMEWORK in files.sections:
            holders[_FRAMEWORK] = self.framework
        settings, earlier = self.begin(), self._earlier_settings(files)
        with stock_kernels():
            try:
                for name, holder in holders.items():
                    state = files.read(name)
                    if isinstance(holder, dict):
                        refilled(holder, state)
                    else:
                        settings.update_kept(name, state, earlier)
                        holder.load_state_dict(state)
                name = "its schedulers"
                settings.update_schedules(earlier)
            except LedgerError:
                raise
            except (KeyError, TypeError, ValueError, RuntimeError) as error:
                raise BadInput(f"cannot restore {name} from the checkpoint: {error}") from None
        if self._check:
            self._check.settings = settings.changed_since(earlier)

    def _holders(self) -> dict[str, Any]:
        optimizers = {f"optimizer{index}": each for index, each in enumerate(self._counter.optimizers)}
        outside = other_parameters(self._counter.model, self._counter.optimizers)
        parameters = {OTHER_PARAMETERS: outside} if outside else {}
        return optimizers | parameters | {"scalers": self._counter.scalers} | self._objects

    def _keep(self, position: Any, batch: Any, store: bool, restored: bool) -> None:
        counter = self._counter
        counter.states.wait()  # The events of the state before must come before this one's mark.
        self._run.recording.record_numerics(counter.device, [*counter.model.modules(), *counter.optimizers])
        self._run.recording.emit(StateMark(counter.step, restored, self._forgotten() or self.unkept))
        sections = self._sections(position, batch)
        counter.checkpoint(background=True)
        self._unfinished = self._writer.begin(sections, counter.step, store, background=True)

    def _sections(self, position: Any, batch: Any) -> dict[str, Any]:
        counter = self._counter
        loop = {
            "position": position,
            "batch": _digest_of_batch(batch),
            "task": counter.task,
            "generators": self.generators.used(self.generators.capture()),
            "moments": {
                slot: (name, self.generators.used(states))
                for slot, (name, states) in sorted(self._moments.items())
            },
            "evaluating": [name for name, each in counter.model.named_modules() if not each.training],
            "frozen": [name for name, each in counter.model.named_parameters() if not each.requires_grad],
        }
        if self._gradients:
            loop["gradients"] = list(self._gradients.names)
        sections: dict[str, Any] = {"model": dict(counter.model.state_dict())}
        if self.framework and (entries := self.framework.state_dict()):
            sections |= entries_apart(_FRAMEWORK, entries)
        for name, each in self._holders().items():
            if isinstance(each, dict):
                sections |= entries_apart(name, each) if name.startswith("also/") else {name: each}
            else:
                sections[name] = each.state_dict()
        return sections | {"loop": loop, "settings": self.begin().initial, **self.carried}

    def _has_end(self) -> bool:
        """Whether the job has completed, some steps after its last kept state."""
        completed = self._run.recording.ending == "completed" and not self.skipping
        return completed and self._kept_step not in (None, self._counter.step)

    def _keep_last(self) -> None:
        """The final weights are always kept, for `rebuild`. The rest is kept if training can go on from here."""
        counter = self._counter
        if not self.carries:
            self._stops = False
            self.complete()
        if (
            self._files
            and self.is_at_end
            and not self._run.fork
            and self._run.recording.ending == "completed"
        ):
            self._leave_finished(self._files)
        elif self._has_end():
            if sys.exception() is None:
                self.on_end()
            sections = {"model": dict(counter.model.state_dict())}
            if self._finish_end:
                self._finish_end(sections)
            else:
                store = not self._run.recording.request.is_audit
                self._writer.keep(sections, counter.step, store, background=False)

    def _leave_finished(self, files: StateFiles) -> None:
        self.load_objects()
        load_weights(self._counter.model, files)
        self._run.trains_no_further = True
        if not self._run.rank:
            warnings.warn(
                f"run {self._run.id} had completed at step {self._counter.step:,}, and this script trains no further. "
                "Its result stands, and nothing new was recorded. To add values to it, open it without resume",
                stacklevel=2,
            )

    def _restore(self, files: StateFiles) -> None:
        counter = self._counter
        self.on_arrival()
        frozen = set(self._loop["frozen"])
        for name, parameter in counter.model.named_parameters():
            parameter.requires_grad_(name not in frozen)
        if self._gradients:
            self._gradients.restore(counter.model, self._loop.get("gradients", None if counter.step else []))
        self.load_weights()
        self.load_objects()
        if (
            not self.is_at_end
        ):  # What a script did after its loop, such as a test, is no part of its training.
            evaluating = set(self._loop["evaluating"])
            for name, module in counter.model.named_modules():
                module.training = name not in evaluating
            self.generators.restore(self._loop["generators"])
            counter.task = self._loop["task"]
        self._moments |= self._beyond
        self._files = self._run.recording.state_to_restore = None
        self._run.recording.trained_step = counter.step - 1 if counter.step else None
        self._run.recording.request.note_restored(self._run.rank)

    def _earlier_settings(self, files: StateFiles) -> Any:
        """Return what the script that kept this state began with. Releases before 0.2 did not keep that."""
        if "settings" in files.sections:
            return files.read("settings")
        assert self._run.recording.state_to_restore is not None
        with suppress(LedgerError):
            if first := first_kept_state(self._run.recording.state_to_restore):
                return self.begin().shown_by(StateFiles(first.ledger, first.digest))
        warnings.warn(
            "the first checkpoint of this job is gone, so a setting that the script has changed cannot be "
            "told from a schedule's progress. The optimizer continues with the settings of the last "
            "checkpoint",
            stacklevel=2,
        )
        return {}

    def _check_arrival(self, batch: Any) -> None:
        """Say at once what can be known before a step is taken. A fork may well have other data than its parent."""
        cause, step = None, self._counter.step
        if not (self.is_at_end or self._run.fork) and self._loop["batch"] != _digest_of_batch(batch):
            cause, self.unkept = "data", "whatever decides its batches"
            warnings.warn(
                f"the batch of step {step:,} is not the one that the job had, so its result will differ from "
                "an uninterrupted job's. Give watched.batches the loader itself, once for each epoch; let "
                "the loader do the shuffling; and name any generator of your own in `also`",
                stacklevel=5,
            )
        elif step and _has_cudnn_dropout(self._counter):
            cause = _CUDNN_DROPOUT
            warnings.warn(
                f"{cause} cannot be saved, so from step {step:,} this job has different masks from an "
                "uninterrupted one. To resume exactly, put nn.Dropout between single recurrent layers",
                stacklevel=5,
            )
        elif self._lacks_what_hooks_save():
            cause = "what on_save_checkpoint saves"
            warnings.warn(
                f"an earlier release saved this checkpoint without {cause}, such as an average of the "
                "weights, so this job's result will differ from an uninterrupted job's",
                stacklevel=5,
            )
        if self._check:
            if cause:
                self._check.depart(step, cause)
            self._check.has_begun = True

    def _lacks_what_hooks_save(self) -> bool:
        is_old = self.restored_from is not None and "settings" not in self.restored_from.sections
        entries = self.framework.state_dict() if is_old and self.framework and self._counter.step else ()
        return any(name.startswith("checkpoint ") for name in entries)

    def _after_step(self) -> None:
        if self._unfinished:
            self.complete()
        self._has_stepped = True
        self._samples.after_step()
        if self._counter.step == self._run.recording.request.stop_after:
            self._counter.before_closing.remove(self._keep_last)
            self._counter.digests_states = False
            self._counter.end_replay()
        if self._rescorer:
            self._rescorer.arrive()
        if self._gradients and self._counter.step >= len(self._counter.optimizers):
            self._gradients.close()
        if self._check:
            if self._counter.step - (self._run.resume_from or 0) <= _PROMPT_STEPS:
                self._run.commit()
            self._check.tell()
        if self._kept_step is None:
            self._counter.after_step, self._run.recording.keeps_states = self._counter.digest_if_due, False
            warnings.warn(
                "no checkpoint will be saved: take the training batches from watched.batches(...), or begin "
                "the loop's body with watched.carry(...)",
                stacklevel=2,
            )

    def _forgotten(self) -> str | None:
        """A scheduler leaves a trace in its optimizer, and is the commonest thing to leave out of `also`."""
        if _has_cudnn_dropout(self._counter):
            return _CUDNN_DROPOUT
        scheduled = any(
            "initial_lr" in group for each in self._counter.optimizers for group in each.param_groups
        )
        if not scheduled or any(
            name == "trainer" or hasattr(each, "optimizer") for name, each in self._objects.items()
        ):
            return None
        warnings.warn(
            "the optimizer has a scheduler that is not in the checkpoints, so a resumed or audited job may get "
            "different learning rates. "
            'Pass also={"scheduler": scheduler}',
            stacklevel=2,
        )
        return "a learning-rate scheduler"


def _has_cudnn_dropout(counter: WorkCounter) -> bool:
    """cuDNN draws the masks between a module's recurrent layers from a generator that Python cannot read."""
    layers = (each for each in counter.model.modules() if isinstance(each, torch.nn.RNNBase))
    uses_cudnn = counter.device.type == "cuda" and torch.backends.cudnn.enabled
    return uses_cudnn and any(each.dropout and each.num_layers > 1 for each in layers)


def _digest_of_batch(batch: Any) -> object:
    with stock_kernels():
        return digest_of([each.cpu() for each in tensors_in(batch)])
