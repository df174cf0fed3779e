"""A Lightning logger that also counts the trainer's work."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from trainledger.ledger.hooks.options import CHECKPOINT_EVERY_STEPS, Options
from trainledger.ledger.hooks.tensors import examples_in, tensors_in
from trainledger.ledger.hooks.work_counter import EVALUATION, RECOMPUTE, TRAIN, WorkCounter
from trainledger.ledger.jobs.run import Run
from trainledger.ledger.jobs.shutdown import ending_for
from trainledger.ledger.leaves.states.checkpointer import Checkpointer
from trainledger.ledger.leaves.trainers.lightning_states import PACKAGES, checkpointer_for, imported_packages
from trainledger.ledger.leaves.trainers.trainers import TrainerRun, calling, note_unkept_checkpoint, replaced
from trainledger.ledger.messages.extras import require
from trainledger.ledger.numerics.stock import stock_kernels
from trainledger.ledger.store.reader import Folder

if TYPE_CHECKING:
    import lightning.pytorch as pl
else:
    pl = next(iter(imported_packages()), None) or require(PACKAGES[not find_spec("lightning")], "lightning")


class LightningLogger(pl.loggers.Logger):
    """Pass as `Trainer(logger=...)`. `target` is an open run, or a folder with options for `start_run`.

    The other arguments are those of `watch`. Schedulers are kept without being named in `also`.
    """

    def __init__(
        self,
        target: Run | Folder,
        *,
        checkpoint_every: int | None = CHECKPOINT_EVERY_STEPS,
        batch_size: Callable[[Any], int] | None = None,
        digest_batches: bool = True,
        count_flops: bool = True,
        keep_every: int | None = None,
        also: Mapping[str, Any] | None = None,
        **run_options: Any,
    ) -> None:
        super().__init__()
        self._run = TrainerRun(target, run_options)
        options = Options(checkpoint_every, batch_size, digest_batches, count_flops, keep_every, also)
        self._callback = _Callback(self._run, options)

    @property
    def name(self) -> str:
        return "trainledger"

    @property
    def version(self) -> str:
        """The run's id."""
        return self._run.id

    @property
    def run(self) -> Run:
        """The run that is being recorded, to which a script may add events of its own."""
        return self._run.open_for_script()

    @property
    def experiment(self) -> Run:
        """Lightning asks for this on every rank before any work, whatever its settings, so the counter joins then.

        That is too early to open the run, whose first step is not yet known.
        """
        trainer: Any = calling(*(each.Trainer for each in imported_packages()))
        if trainer and self in trainer.loggers and self._callback not in trainer.callbacks:
            trainer.callbacks.insert(0, self._callback)
        raise AttributeError("a LightningLogger has no experiment; use its `run`")

    def log_hyperparams(self, params: dict[str, Any] | Namespace, *args: Any, **kwargs: Any) -> None:
        self._run.config.update(vars(params) if isinstance(params, Namespace) else params)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._callback.report(int(step or 0), metrics)

    def finalize(self, status: str) -> None:
        if status == "finished":  # Slurm's signal to requeue. Training goes on until the job is stopped.
            self._run.commit()
            return
        self._callback.close()
        self._run.finish("completed" if status == "success" else "failed")


class _Callback(pl.Callback):
    """Counts the strategy's steps, since a `training_step` need never call the module's own `forward`.

    It wraps those steps, and does not rely on the hooks around them, because the tuner removes every callback
    while it searches.
    """

    def __init__(self, run: TrainerRun, options: Options) -> None:
        self._run, self._options = run, options
        self._counter: WorkCounter | None = None
        self._checkpointer: Checkpointer | None = None
        self._wrappers: ExitStack | None = None
        self._on_first_rank, self._is_search, self._restored = True, False, False
        self._batch_number: int | None = None
        self._examples = 0
        self._scores: Mapping[str, float] = {}

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        self._run.share()
        self._on_first_rank, strategy = trainer.is_global_zero, trainer.strategy
        self.close()
        self._wrappers = ExitStack()
        begin = partial(self._begin_batch, trainer, strategy.on_train_batch_start)
        self._wrappers.enter_context(replaced(strategy, "on_train_batch_start", begin))
        for name in ("training_step", "validation_step", "test_step", "predict_step"):
            wrapper = partial(self._step, trainer, name == "training_step", getattr(strategy, name))
            self._wrappers.enter_context(replaced(strategy, name, wrapper))
        self._wrappers.enter_context(
            replaced(strategy, "backward", partial(self._backward, strategy.backward))
        )

    def close(self) -> None:
        self._stop_counting()
        wrappers, self._wrappers = self._wrappers, None
        if wrappers:
            wrappers.close()

    def report(self, step: int, metrics: Mapping[str, float]) -> None:
        """Lightning numbers its logs by batch, and the ledger by update. They differ with several optimizers."""
        counter, self._scores = self._counter, metrics
        if self._on_first_rank:
            several = counter is not None and len(counter.optimizers) > 1
            self._run.log(counter.step_done if counter and several else self._run.offset + step, metrics)

    def on_sanity_check_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # The search is an attempt of its own, and the fit has another config.
        if self._is_search and self._counter:
            self._stop_counting()
            self._run.finish()
        self._scores = {}
        if self._counter is None:
            # Lightning logs those that the module began with, which a tuner may change.
            self._run.config |= {
                name: value for name, value in pl_module.hparams.items() if name in self._run.config
            }
            counter = self._start_counting(trainer, is_search=False)
            if counter.digests_states and self._options.keep_every:
                self._checkpointer = checkpointer_for(trainer, counter, self._options.keep_every)

    on_train_start = on_validation_start = on_test_start = on_predict_start = on_sanity_check_start

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self._checkpointer:
            self._checkpointer.snapshot_generators("epoch", trainer.current_epoch)

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        if self._checkpointer:
            self._checkpointer.boundary(trainer.fit_loop.total_batch_idx)
            self._checkpointer.complete()

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if self._checkpointer:
            self._batch_done = trainer.fit_loop.total_batch_idx
            self._checkpointer.snapshot_generators(f"batch{self._batch_done % 2}", self._batch_done)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """This comes before the other callbacks, one of which may put an average in place of the weights."""
        if self._checkpointer:
            self._checkpointer.keep_end(
                trainer.fit_loop.total_batch_idx + 1, trainer.should_stop, weights=True
            )
            if self._counter and (recording := self._counter.run.recording).request.is_audit:
                self._checkpointer.framework.stand_in_for_absent_best(recording.folder)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.sanity_checking or self._counter is None:
            return
        # Its loader drew from the generators, and it is not repeated when batches are passed over.
        if self._checkpointer:
            self._checkpointer.snapshot_generators(f"batch{self._batch_done % 2}", self._batch_done)
        if self._on_first_rank:
            monitored = getattr(trainer.checkpoint_callback, "monitor", None)
            self._run.evaluated(
                self._counter.step_done, "test" if trainer.testing else "validation", self._scores, monitored
            )

    on_test_end = on_validation_end

    def on_exception(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException
    ) -> None:
        status, reason = ("terminated", "SIGTERM") if trainer.received_sigterm else ending_for(exception)
        if self._counter:
            self._counter.run.recording.ending = status
        self.close()
        self._run.finish(status, reason)

    def _start_counting(self, trainer: pl.Trainer, is_search: bool) -> WorkCounter:
        fitting, self._is_search = trainer.state.fn == "fit", is_search
        if fitting:
            run, step = self._run.open_to_train(
                trainer.global_step, from_checkpoint=trainer.ckpt_path is not None
            )
        else:
            run, step = self._run.open(), self._run.offset + trainer.global_step
        self._counter = counter = WorkCounter(run, trainer.lightning_module, self._options, step)
        counter.digests_states, self._batch_number, self._batch_done = fitting, None, 0
        if not fitting and trainer.ckpt_path is not None and self._restored:
            note_unkept_checkpoint(counter)
        self._restored |= run.recording.state_to_restore is not None
        counter.follow(trainer.optimizers if fitting else [])
        counter.checkpoint(background=True)
        return counter

    def _stop_counting(self) -> None:
        counter, self._counter, self._checkpointer = self._counter, None, None
        if counter:
            if counter.digests_states:
                self._run.steps_done = counter.step
            counter.close()

    def _begin_batch(self, trainer: pl.Trainer, hook: Callable[..., Any], *args: Any) -> Any:
        """A batch that no callback was told of belongs to a search."""
        if self._counter is None:
            self._start_counting(trainer, is_search=True)
        return hook(*args)

    def _step(
        self, trainer: pl.Trainer, training: bool, step: Callable[..., Any], batch: Any, *args: Any
    ) -> Any:
        counter, purpose = self._counter, EVALUATION
        if counter is None:
            return step(batch, *args)
        inputs = tensors_in(batch)
        examples = self._options.examples(batch)
        examples = examples_in(inputs) if examples is None else examples
        if training:  # An optimizer may run the step again as its closure.
            purpose = RECOMPUTE if self._batch_number == trainer.fit_loop.total_batch_idx else TRAIN
            self._batch_number, self._examples = trainer.fit_loop.total_batch_idx, examples
        if purpose == TRAIN:
            _report(counter, counter.present, examples, batch, inputs)
        # A step that optimizes by hand holds its own updates, so it is recorded first, and its FLOPs follow apart.
        if training and not trainer.lightning_module.automatic_optimization:
            flops = 0 if self._options.count_flops else None
            _report(counter, counter.forward, examples, purpose, inputs, 0, flops)
            return step(batch, *args)
        counter.flops.begin()
        try:
            return step(batch, *args)
        finally:
            _report(counter, counter.forward, examples, purpose, inputs, 0, counter.flops.end())

    def _backward(self, backward: Callable[..., Any], loss: Any, *args: Any, **kwargs: Any) -> Any:
        if self._counter:
            _report(self._counter, self._counter.output, loss)
            self._counter.backward(self._examples, TRAIN)
        return backward(loss, *args, **kwargs)


def _report(counter: WorkCounter, method: Callable[..., None], *arguments: Any) -> None:
    if not counter.closed and counter.is_recording():
        with stock_kernels():
            method(*arguments)
