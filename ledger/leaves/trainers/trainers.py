"""What the hooks of Lightning and of the Hugging Face Trainer share."""

import inspect
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import torch.distributed

from trainledger.ledger.events.runs import Status
from trainledger.ledger.events.state import StateMark
from trainledger.ledger.events.work import Evaluation
from trainledger.ledger.hooks.work_counter import WorkCounter
from trainledger.ledger.jobs.placement import placement
from trainledger.ledger.jobs.run import Run, start_run
from trainledger.ledger.jobs.shutdown import open_runs
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.reader import Folder

Trainer = TypeVar("Trainer")

RUN_OPTIONS = (
    "method",
    "seed",
    "order",
    "name",
    "config",
    "study",
    "family",
    "stage",
    "run_id",
    "resume",
    "fork",
)

_NOT_SCORES = re.compile(r"epoch|step|_runtime|_per_second|_time|_tokens_seen")


class TrainerRun:
    """The run behind a trainer: the user's own, or with a folder, one in which each call of the trainer is an attempt.

    A second training that does not resume the first goes on numbering its steps, `offset` above the trainer's.
    It pickles while it is closed.
    """

    def __init__(self, target: Run | Folder, options: Mapping[str, Any]) -> None:
        self._target = target
        self._options = dict(options)
        self._run = target if isinstance(target, Run) else None
        allowed = () if self._run else RUN_OPTIONS
        if unknown := [name for name in options if name not in allowed]:
            raise BadInput(f"found the option {unknown[0]!r}; only a folder takes options: {RUN_OPTIONS}")
        if not self._run and (placed := placement()):
            self._options["run_id"] = placed.run_id
        if options.get("resume") and "run_id" not in self._options:
            raise BadInput("resume needs the run_id of the run to resume")
        self.id: str = (
            self._run.id if self._run else self._options.pop("run_id", None) or secrets.token_hex(8)
        )
        self._is_named = "run_id" in options
        self.defaults: dict[str, Any] = {}
        self.config: dict[str, Any] = {}
        self.offset = 0
        self.steps_done: int | None = None

    def share(self) -> None:
        """Take rank 0's id. Every rank must call this."""
        if self._run is None and torch.distributed.is_available() and torch.distributed.is_initialized():
            ids = [self.id]
            torch.distributed.broadcast_object_list(ids)
            self.id = ids[0]

    def open_to_train(self, trainer_step: int, from_checkpoint: bool) -> tuple[Run, int]:
        """Return the run and the number of its next step. Only work that is resumed over is lost."""
        again = from_checkpoint or (self.steps_done is None and self._is_named)
        if not from_checkpoint and self.steps_done is not None:
            self.offset = self.steps_done - trainer_step
        kept = self._kept_state_options()
        run = self.open(
            kept
            if kept and not from_checkpoint
            else {"resume_from": self.offset + trainer_step}
            if again
            else {}
        )
        open_runs.listen()
        return (
            run,
            self.offset + trainer_step
            if run.recording.state_to_restore is None
            else run.recording.state_to_restore.step,
        )

    def open_for_script(self) -> Run:
        """What a script records before the training belongs to the attempt that trains, and is resumed with it."""
        return self.open(self._kept_state_options())

    def _kept_state_options(self) -> dict[str, Any]:
        """Only the first training goes on from a kept state."""
        return {name: value for name in ("resume", "fork") if (value := self._options.pop(name, None))}

    def open(self, resuming: Mapping[str, Any] = {}) -> Run:
        if self._run is None:
            options = {
                "config": self.config or None,
                **self.defaults,
                **self._options,
                "resume": False,
                "fork": None,
                **resuming,
            }
            self._run = start_run(self._target, run_id=self.id, **options)  # type: ignore[arg-type]
        return self._run

    def commit(self) -> None:
        if self._run is not None:
            self._run.commit()

    def log(self, step: int, values: Mapping[str, Any]) -> None:
        if numbers := _numbers(values):
            self.open().log(step, numbers)

    def evaluated(
        self, step: int, split: str, values: Mapping[str, Any], preferred: str | None = None
    ) -> None:
        """Record one evaluator call. Its score is the preferred value, or an accuracy, or another, or the loss."""
        scores = {name: value for name, value in _numbers(values).items() if not _NOT_SCORES.search(name)}

        def fitness(name: str) -> tuple[bool, ...]:
            return (
                bool(preferred and name.endswith(preferred)),
                "acc" in name.lower(),
                "loss" not in name.lower(),
            )

        name = max(scores, key=fitness, default="none")
        metric = re.sub(r"^(eval|val|valid|validation|test)[_/]", "", name)
        self.open().emit(Evaluation(score=scores.get(name), split=split, metric=metric, step=step))

    def finish(self, status: Status = "completed", reason: str | None = None) -> None:
        if self._run is not None and self._run is not self._target:
            run, self._run = self._run, None
            run.close(status, reason)


def _numbers(values: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the numbers. Frameworks also log text and lists, which are left out."""
    plain = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in values.items()}
    return {name: value for name, value in plain.items() if isinstance(value, Real)}


def note_unkept_checkpoint(counter: WorkCounter) -> None:
    """The replay of a span has not saved the checkpoints that the job saved before that span."""
    if counter.run.recording.request.is_audit:
        counter.run.recording.emit(StateMark(counter.step, unkept="the checkpoint that it uses"))


def calling(*kinds: type[Trainer]) -> Trainer | None:
    """Return the trainer whose method is running. Neither framework hands it to a logger or a callback in time."""
    frame = inspect.currentframe()
    while frame is not None and not isinstance(frame.f_locals.get("self"), kinds):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Give one object another attribute for a while."""
    own = {name: vars(owner)[name]} if name in vars(owner) else {}
    vars(owner)[name] = value
    try:
        yield
    finally:
        del vars(owner)[name]
        vars(owner).update(own)


def nothing(*args: object, **kwargs: object) -> None:
    """Stands in for a trainer's work on the batches that are passed over."""


class Stateful(NamedTuple):
    state_dict: Callable[[], Any]
    load_state_dict: Callable[[Any], object]
