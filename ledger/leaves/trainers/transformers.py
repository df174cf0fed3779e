"""A callback for the Hugging Face Trainer."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from trainledger.ledger.hooks.options import CHECKPOINT_EVERY_STEPS, Options
from trainledger.ledger.hooks.watch import watch_passes
from trainledger.ledger.hooks.work_counter import WorkCounter
from trainledger.ledger.jobs.run import Run
from trainledger.ledger.leaves.states.checkpointer import Checkpointer
from trainledger.ledger.leaves.trainers.trainers import (
    Stateful,
    TrainerRun,
    calling,
    note_unkept_checkpoint,
    nothing,
    replaced,
)
from trainledger.ledger.messages.extras import require
from trainledger.ledger.store.reader import Folder

if TYPE_CHECKING:
    import transformers
else:
    transformers = require("transformers", "transformers")

# The sums behind the losses that the Trainer logs. A release that lacks one logs another mean after a resumption.
_RUNNING_SUMS = "_tr_loss", "_globalstep_last_logged", "_total_loss_scalar", "current_flos"
_TIMED = re.compile(r"(runtime|_per_second|_time)$")


class TrainerCallback(transformers.TrainerCallback):
    """Pass in `Trainer(callbacks=[...])`. `target` is an open run, or a folder with `start_run` options.

    The other arguments are those of `watch`. The Trainer's scheduler is kept without being named in `also`.
    """

    def __init__(
        self,
        target: Run | Folder,
        *,
        checkpoint_every: int | None = CHECKPOINT_EVERY_STEPS,
        batch_size: Callable[..., int] | None = None,
        digest_batches: bool = True,
        count_flops: bool = True,
        keep_every: int | None = None,
        also: Mapping[str, Any] | None = None,
        **run_options: Any,
    ) -> None:
        self._run = TrainerRun(target, run_options)
        self._options = Options(checkpoint_every, batch_size, digest_batches, count_flops, keep_every, also)
        self._counter: WorkCounter | None = None
        self._checkpointer: Checkpointer | None = None
        self._trainer: Any = None

    @property
    def run_id(self) -> str:
        return self._run.id

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if restarted := self._counter is not None:  # The Trainer tells no callback of an exception.
            self._stop()
            self._run.finish("failed", "training began again before it had ended")
        model = kwargs["model"]
        self._describe(args, model)
        self._run.share()
        run, step = self._run.open_to_train(state.global_step, restarted or state.global_step > 0)
        self._counter = watch_passes(run, model, kwargs["optimizer"], self._options, step)
        if self._options.keep_every:
            self._trainer = calling(transformers.Trainer)
            self._checkpointer = _checkpointer_for(self._trainer, self._counter, self._options.keep_every)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._checkpointer:
            self._checkpointer.snapshot_generators("epoch", state.global_step)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._checkpointer:
            self._checkpointer.boundary(state.global_step)
            self._checkpointer.complete()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._checkpointer:
            self._checkpointer.snapshot_generators(f"step{state.global_step % 2}", state.global_step)
        self.on_epoch_end(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._checkpointer and self._checkpointer.skipping:
            control.should_log = control.should_evaluate = control.should_save = False

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._checkpointer and "train_loss" in kwargs["logs"]:
            self._keep_end(self._checkpointer, args, state)
        if state.is_world_process_zero:
            self._run.log(self._last_step(state), kwargs["logs"])
            # An evaluation logs its runtime, and `on_evaluate` follows.
            if self._counter is None and not any(name.endswith("_runtime") for name in kwargs["logs"]):
                self._run.finish()

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Its loader drew from the generators, and it is not repeated when batches are passed over.
        if self._checkpointer:
            self._checkpointer.snapshot_generators(f"step{state.global_step % 2}", state.global_step)
        self._score(args, state, kwargs["metrics"])

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self._run.log(self._last_step(state), metrics)
            self._score(args, state, metrics)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stop()
        self._run.finish()

    def _keep_end(self, checkpointer: Checkpointer, args: Any, state: Any) -> None:
        """The Trainer logs its summary just before it loads the best model. It has added up the last losses by then."""
        assert self._counter is not None
        if hasattr(self._trainer, "_tr_loss"):
            self._trainer._tr_loss.zero_()
            self._trainer._globalstep_last_logged = state.global_step
        checkpointer.keep_end(
            state.global_step, state.global_step < state.max_steps, args.load_best_model_at_end
        )
        if args.load_best_model_at_end and (state.best_global_step or 0) <= (
            self._counter.run.resume_from or -1
        ):
            note_unkept_checkpoint(self._counter)

    def _describe(self, args: Any, model: Any) -> None:
        self._run.config["arguments"] = args.to_dict()  # This masks the Hub's token.
        if hasattr(getattr(model, "config", None), "to_dict"):
            self._run.config["model"] = model.config.to_dict()
        name = None if args.run_name == args.output_dir else args.run_name
        self._run.defaults = {"name": name, "seed": args.seed}
        if adapters := getattr(model, "peft_config", None):
            self._run.config["peft"] = {name: each.to_dict() for name, each in adapters.items()}

    def _last_step(self, state: Any) -> int:
        """The Trainer counts the steps done. What it reports belongs to the last of them."""
        return int(self._run.offset + max(state.global_step - 1, 0))

    def _score(self, args: Any, state: Any, metrics: Mapping[str, Any]) -> None:
        if state.is_world_process_zero:
            split = "test" if any(name.startswith("test") for name in metrics) else "validation"
            self._run.evaluated(self._last_step(state), split, metrics, args.metric_for_best_model)
            if self._counter is None:
                self._run.finish()

    def _stop(self) -> None:
        counter, self._counter, self._checkpointer, self._trainer = self._counter, None, None, None
        if counter:
            self._run.steps_done = counter.step
            counter.close()


class _TrainerExtras:
    """The rest of what the Trainer's own checkpoint holds, less the times and paths that no replay would repeat."""

    def __init__(self, trainer: Any, is_fork: bool) -> None:
        self._trainer, self._is_fork = trainer, is_fork
        exportable = transformers.trainer_callback.ExportableState
        callbacks = (each for each in trainer.callback_handler.callbacks if isinstance(each, exportable))
        self._callbacks = {f"callback {place}": each for place, each in enumerate(callbacks)}

    def state_dict(self) -> dict[str, Any]:
        state = self._trainer.state
        history = [
            {
                name: value
                for name, value in entry.items()
                if isinstance(value, int | float) and not _TIMED.search(name)
            }
            for entry in state.log_history
        ]
        entries = {name: each.state().get("attributes", {}) for name, each in self._callbacks.items()}
        return entries | {"log history": history, "best step": getattr(state, "best_global_step", None)}

    def load_state_dict(self, entries: dict[str, Any]) -> None:
        state = self._trainer.state
        state.log_history = entries["log history"]
        for name, callback in self._callbacks.items():
            vars(callback).update(entries.get(name, {}))
        if self._is_fork:  # Its parent's best checkpoint is not among its own.
            state.best_metric = None
        elif step := entries["best step"]:
            folder = Path(self._trainer.args.output_dir, f"checkpoint-{step}")
            state.best_global_step, state.best_model_checkpoint = (
                step,
                str(folder) if folder.is_dir() else None,
            )


def _checkpointer_for(trainer: Any, counter: WorkCounter, every: int) -> Checkpointer:
    """To reach a kept state the Trainer goes through its own loop with the work taken out, so its counts are right."""
    stoppers = [
        each
        for each in trainer.callback_handler.callbacks
        if hasattr(each, "early_stopping_patience_counter")
    ]
    fields = [
        *((trainer, name) for name in _RUNNING_SUMS if hasattr(trainer, name)),
        *((trainer.state, name) for name in ("total_flos", "best_metric")),
        *((each, "early_stopping_patience_counter") for each in stoppers),
    ]

    def load(values: list[Any]) -> None:
        for (owner, name), value in zip(fields, values, strict=True):
            setattr(owner, name, value.to(trainer.args.device) if isinstance(value, torch.Tensor) else value)

    counts = Stateful(lambda: [getattr(*field) for field in fields], load)
    checkpointer = Checkpointer(counter, every, {"trainer": counts, "scheduler": trainer.lr_scheduler})
    checkpointer.framework = _TrainerExtras(trainer, counter.run.fork is not None)
    if checkpointer.skipping:
        idle, no_loss = ExitStack(), partial(torch.zeros, (), device=trainer.args.device)
        idle.enter_context(replaced(trainer, "training_step", lambda *args, **kwargs: no_loss()))
        idle.enter_context(
            replaced(trainer.accelerator, "clip_grad_norm_", lambda *args, **kwargs: no_loss())
        )
        idle.enter_context(replaced(trainer.optimizer, "step", nothing))
        idle.enter_context(replaced(trainer.lr_scheduler, "step", nothing))
        checkpointer.on_arrival = idle.close
        counter.before_closing.append(idle.close)
    return checkpointer
