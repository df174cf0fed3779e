"""A run of an ordinary job."""

import os
import secrets
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from time import time_ns
from types import TracebackType
from typing import Any, NoReturn, Protocol, Self, overload

import msgspec

from trainledger.ledger.encoding.orders import parse_order
from trainledger.ledger.events import recipes, tracking
from trainledger.ledger.events.analysis import Analysis, ContrastResult, KillVerdict
from trainledger.ledger.events.event import Event
from trainledger.ledger.events.files import Export, Publication
from trainledger.ledger.events.runs import (
    Environment,
    Method,
    Numerics,
    PlannedRun,
    Registration,
    Rewind,
    RunEnd,
    RunStart,
    Status,
)
from trainledger.ledger.events.search import Choice, ScriptExit
from trainledger.ledger.events.state import Blob, Fork, Resumption, StateMark, WeightSample
from trainledger.ledger.events.work import Exposure, Update
from trainledger.ledger.jobs.committer import Observer
from trainledger.ledger.jobs.config import config_text
from trainledger.ledger.jobs.credentials import without_credentials
from trainledger.ledger.jobs.departures import ResumptionCheck
from trainledger.ledger.jobs.environment import is_turned_off, this_environment
from trainledger.ledger.jobs.masking import masked_text
from trainledger.ledger.jobs.placement import launched_place, placement, way_to_open
from trainledger.ledger.jobs.recording import Recording
from trainledger.ledger.jobs.replaying import REDIRECT_VARIABLE, KeptState, Request, request_for
from trainledger.ledger.jobs.resuming import KeptStates, parse_fork, state_of_parent
from trainledger.ledger.jobs.scalars import media_rows, packed_row, scalars_row, step_and_values
from trainledger.ledger.jobs.shutdown import ending_for, open_runs
from trainledger.ledger.jobs.takeover import taking_over
from trainledger.ledger.messages.errors import BadInput, WriteFailed
from trainledger.ledger.store.artifacts import Source, store_artifact
from trainledger.ledger.store.attempts import earlier_attempts, last_attempt
from trainledger.ledger.store.reader import Folder
from trainledger.ledger.store.rows import to_row

NOT_FOR_JOBS = (
    Registration,
    PlannedRun,
    Method,
    Choice,
    ScriptExit,
    RunStart,
    Rewind,
    RunEnd,
    Environment,
    Numerics,
    StateMark,
    WeightSample,
    Resumption,
    Fork,
    Blob,
    Export,
    Publication,
    Analysis,
    ContrastResult,
    KillVerdict,
    *recipes.VIEWS,
    *tracking.VIEWS,
)

observer_sources: dict[str, Callable[["Run"], Observer]] = {}
"""The package adds what records the `console` and the `system_metrics`, so that recording does not depend on them."""


class RecipeRecorder(Protocol):
    """Records what it takes to run an attempt again."""

    def catch_up(self) -> None: ...
    def declare(self, name: str | os.PathLike[str]) -> None: ...
    def close(self) -> None: ...


recipe_sources: list[Callable[[Recording, bool, bool], RecipeRecorder]] = []
"""The package adds its own. It is told whether to record the command, and whether to mask secrets."""


class Run:
    """An open run, from `start_run`. Any thread may use it. Leaving its `with` block ends it."""

    def __init__(
        self,
        folder: Path,
        run_id: str,
        start: RunStart,
        environment: Environment | None = None,
        request: Request | None = None,
        state: KeptState | None = None,
        mask_secrets: bool = True,
        fork: Fork | None = None,
    ) -> None:
        checked = to_row(start, 0)
        self.id = run_id
        self.rank: int = checked.rank
        self.world_size: int = checked.world_size
        self.resume_from: int | None = checked.resume_from
        self.fork = fork
        self.order: tuple[str, ...] = checked.order
        if self.rank >= self.world_size:
            raise BadInput(f"rank {self.rank} needs a world_size above it, found {self.world_size}")
        self.trains_no_further = False  # Whether it was resumed at its end, and its script asked for no more.
        # A study hands the state to each opening of its run, since it cannot know which one trains.
        self.must_restore = start.plan is None
        self._terminated = False
        self.masks_secrets = mask_secrets
        self._logged_step: int | None = None
        self._recipe: RecipeRecorder | None = None
        self._callbacks: list[Callable[[], object]] = []
        self._unended = [True]  # Popping it is the one atomic way to decide who ends the run.
        environment = environment or this_environment()
        is_reopened = start.follows is not None and start.resume_from is None and not self.rank
        self.recording = Recording(folder, run_id, request or Request(), state, is_reopened)
        first = [start, environment, *filter(None, [fork])]
        self.recording.buffer.rows.extend([to_row(event, time_ns()) for event in first])
        self.commit()
        open_runs.add(self)

    def emit(self, event: Event) -> None:
        """Record an event. A bad one raises here and changes nothing. Waits if the disk is far behind."""
        row = to_row(event, time_ns())
        if type(event) not in self.recording.kinds:
            if type(event) in NOT_FOR_JOBS:
                raise BadInput(f"a job cannot emit {type(event).__name__}; the ledger writes those itself")
            self.recording.declare(type(event))
        self.recording.append(row)
        if type(event) in (Exposure, Update) and row.step is not None:
            self.recording.trained_step = row.step
            if self.recording.rewinds and type(event) is Update:
                self.recording.note_update(row.step)

    @overload
    def log(self, values: Mapping[str, Any], step: int | None = None) -> None: ...
    @overload
    def log(self, step: int, values: Mapping[str, Any]) -> None: ...
    def log(  # type: ignore[misc]
        self, first: Any = None, second: Any = None, /, step: Any = None, values: Any = None
    ) -> None:
        """Record numbers and media, as `log(values)`, `log(values, step=7)` or `log(7, values)`.

        Numbers appear in the view `metrics`, where `{"train": {"loss": 0.3}}` has the name `train/loss`. With no
        step they go at the step that the run last trained on, or if it records no training, at the step after
        the last one logged. A tensor on a GPU is fetched later, so the call does not wait for the device.
        An `Image`, `Text`, `Histogram` or `Table`, or a list of them, appears in the view `media`.
        """
        if type(second) is dict and step is values is None:
            step, values = first, second
        elif type(first) is dict and second is values is None:
            values = first
        else:
            step, values = step_and_values(
                [each for each in (first, second) if each is not None], step, values
            )
        if step is None:
            step = self.recording.trained_step
            if step is None:
                step = (self.resume_from or 0) if self._logged_step is None else self._logged_step + 1
        row = packed_row(step, values, values.values())
        if row is None:
            step, row = self._log_others(step, values)
        self._logged_step = step
        if row is not None:
            self.recording.append(row)
        if self.recording.rewinds:
            self.recording.note_values(step, values)

    def _log_others(self, step: Any, values: Mapping[str, Any]) -> tuple[int, Any]:
        """Record any media. Return the step as an integer, and the row of the numbers."""
        step, row, media = scalars_row(step, values)
        if media and self.recording.state_to_restore is None:
            self.recording.raise_if_closed()
            for each in media_rows(self.recording.folder, step, media):
                self.recording.append(each)
        return step, row

    def log_artifact(self, source: Source, name: str | None = None, *, step: int | None = None) -> None:
        """Store a file or a folder, by default under its own name; or bytes or text, which need a `name`.

        Text that is the path of something stands for that. A folder's credentials are left out.
        On return the artifact survives a power cut.
        """
        self.recording.raise_if_closed()
        self.emit(store_artifact(self.recording.folder, source, name, step, without_credentials))
        self.commit()

    def use_input(self, path: str | os.PathLike[str]) -> None:
        """Add to the run's recipe a file or a folder that the job reads from C or Rust, or through another program."""
        self.recording.raise_if_closed()
        if not self.recording.request.is_audit:
            _check_input(path)
        if self._recipe:
            self._recipe.declare(path)

    def _record_recipe(self, record_command: bool) -> None:
        for source in recipe_sources:
            self._recipe = source(self.recording, record_command, self.masks_secrets)
            self.before_close(self._recipe.close)
            self.commit()

    def commit(self) -> None:
        """On return, everything emitted so far survives a power cut."""
        if self._recipe and not self.recording.buffer.refusal:
            self._recipe.catch_up()
        self.recording.commit()

    def before_close(self, callback: Callable[[], object]) -> None:
        """Have `callback` called while the run can still take its last events."""
        self._callbacks.append(callback)

    def close(self, status: Status = "completed", reason: str | None = None) -> None:
        """End the run, and commit. Later calls do nothing."""
        to_row(RunEnd(status, reason), 0)
        self._end(status, reason)

    def _terminate(self) -> None:
        self._terminated, self.recording.ending = True, "terminated"

    def _end(self, status: Status, reason: str | None, timeout_s: float = -1) -> None:
        try:
            self._unended.pop()
        except IndexError:
            if timeout_s < 0:
                return
            self._callbacks.clear()  # The process is about to die, in the middle of an earlier call.
        if self._terminated:
            status, reason = "terminated", "SIGTERM"
        self.recording.ending = status
        try:
            while self._callbacks and not self.recording.buffer.refusal:
                self._callbacks.pop()()
            if (
                timeout_s < 0
                and "torch" in sys.modules
                and not (self.recording.buffer.refusal or self.recording.state_to_restore)
            ):
                self.recording.record_numerics()
        finally:
            unreached = status == "completed" and self._why_unreached()
            self._record_end(*(("failed", unreached) if unreached else (status, reason)), timeout_s)
        if unreached:
            raise BadInput(f"run {self.id} cannot go on: {unreached}")
        if self.recording.buffer.check:
            self.recording.buffer.check.tell()

    def _why_unreached(self) -> str | None:
        state = self.recording.state_to_restore
        if (
            state is None
            or self.recording.request.is_audit
            or self.trains_no_further
            or not self.must_restore
        ):
            return None
        return (
            f"the loop never reached the batch at which the checkpoint of step {state.step} was saved. Pass "
            "keep_every to watch, train on watched.batches(...), and do not leave the loop while "
            "watched.skipping"
        )

    def _record_end(self, status: Status, reason: str | None, timeout_s: float) -> None:
        if reason and self.masks_secrets:  # An exception may quote a URL or a command line.
            reason = masked_text(reason)
        buffer = self.recording.buffer
        buffer.refusal = buffer.refusal or BadInput(f"run {self.id} has ended")
        buffer.rows.append(to_row(RunEnd(status, reason), time_ns()))
        try:
            self.recording.committer.commit(timeout_s)
        finally:
            open_runs.discard(self)

    def _disown(self) -> None:
        self._unended.clear()
        self.recording.buffer.rows.clear()
        self.recording.buffer.refusal = BadInput(
            f"run {self.id} belongs to the process that this one was forked from. "
            "Emit from there, or call start_run here for a stream of this process's own"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._end(*ending_for(error))
        except WriteFailed as failure:
            if not isinstance(error, Exception):
                raise
            if not isinstance(error, WriteFailed):
                error.add_note(f"trainledger could not record this: {failure}")

    def __reduce__(self) -> NoReturn:
        raise BadInput(
            f"run {self.id} cannot be pickled. Pass its id, and call start_run in the other process"
        )


def start_run(
    folder: Folder,
    *,
    method: str | None = None,
    seed: int | None = None,
    order: Sequence[str] = (),
    name: str | None = None,
    config: object = None,
    study: str | None = None,
    family: str | None = None,
    stage: str | None = None,
    run_id: str | None = None,
    resume: bool = False,
    resume_from: int | None = None,
    fork: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    record_command: bool = True,
    record_code: bool = True,
    record_console: bool = True,
    record_system_metrics: bool = True,
    mask_secrets: bool = True,
) -> Run:
    """Start recording a run in a ledger, which is a folder that is created if need be.

    Giving the `run_id` of an earlier run adds to that run. With `resume=True`, it resumes from the last checkpoint
    that `watch` saved, if there is one. If you load a checkpoint of your own, give `resume_from`, the first step to
    be done again. `fork="job@400"` starts a new run from the checkpoint that the run `job` saved at step 400.

    Ranks share a run by giving the same `run_id`. `rank` and `world_size` then default to those of
    `torch.distributed`.

    The run also records its command line, its code and the hashes of its data, what it prints, and its use of the
    machine. The `record_` options turn those off. Secrets are masked in the config, the command line, the console
    output and any error message, unless `mask_secrets` is false.

    When a study runs the script, the study sets the ledger, id, method and seed, and decides whether to resume.
    """
    if placed := placement():
        folder, run_id, method, seed = placed.folder, placed.run_id, placed.method, placed.seed
        study, stage = placed.study, placed.stage
    if run_id is None and (resume or resume_from is not None or world_size not in (None, 1)):
        raise BadInput("resume, resume_from and world_size need the run_id of the run to resume or share")
    if resume and resume_from is not None:
        raise BadInput(
            "give resume=True to resume from a checkpoint that watch saved, or resume_from for a checkpoint "
            "of your own, but not both"
        )
    if fork is not None and resume_from is not None:
        raise BadInput(
            "a fork starts from a checkpoint that watch saved, so it takes resume and not resume_from"
        )
    if run_id is not None and not (isinstance(run_id, str) and 0 < len(run_id) <= 200):
        raise BadInput(f"run_id: expected text of 1 to 200 characters, found {run_id!r}")
    own_rank, own_world_size = distributed_place() if run_id else (0, 1)
    if placed and own_world_size == 1:
        own_rank, own_world_size = launched_place()
    start = RunStart(
        study=study,
        plan=placed.plan if placed else None,
        family=family,
        stage=stage,
        method=method,
        order=parse_order(order) if isinstance(order, str) else order,  # type: ignore[arg-type]
        seed=seed,
        name=name,
        config=None if config is None else config_text(config, mask_secrets),
        rank=own_rank if rank is None else rank,
        world_size=own_world_size if world_size is None else world_size,
        resume_from=resume_from,
    )
    ledger = Path(os.environ.get(REDIRECT_VARIABLE) or folder).resolve()
    request = request_for(run_id, start)
    if placed and not (fork and placed.earlier):
        resume, resume_from = way_to_open(placed, ledger, start.rank, start.world_size, resume, resume_from)
        start = msgspec.structs.replace(start, resume_from=resume_from)
    elif placed:
        resume = True  # A fork has its parent's state, if none of its own.
    environment = this_environment(record_command, mask_secrets)
    parent = None if fork is None else parse_fork(fork)
    takes_over = resume or resume_from is not None
    with taking_over(ledger, run_id, start.rank) if run_id and takes_over else nullcontext():
        state, kept = request.pending_state(start.rank), None
        if run_id and (last := last_attempt(earlier_attempts(ledger, run_id), start.rank)):
            start = msgspec.structs.replace(
                start, follows=last.attempt, resume_from=0 if resume else resume_from
            )
            if (resume or parent) and not state and start.rank < start.world_size:
                kept = KeptStates(ledger, run_id)
                state, parent = _state_to_resume(kept, run_id, start, parent, resume)
        if parent and not state and start.rank < start.world_size:
            state = state_of_parent(ledger, parent, start.rank, start.world_size)
        if state:
            start = msgspec.structs.replace(start, resume_from=state.step)
        begins = (
            parent
            and state
            and state.step == parent.step
            and Fork(parent.parent_run_id, state.step, state.digest)
        )
        run = Run(
            ledger,
            run_id or secrets.token_hex(8),
            start,
            environment,
            request,
            state,
            mask_secrets,
            begins or None,
        )
    if kept and state and not parent:
        run.recording.buffer.check = ResumptionCheck(state.step, kept.digests_after(start.rank, state))
    for name, is_wanted in (("console", record_console), ("system_metrics", record_system_metrics)):
        if is_wanted and name in observer_sources and not is_turned_off(name):
            run.recording.buffer.observers.append(observer_sources[name](run))
    if record_code and not is_turned_off("code"):
        run._record_recipe(record_command)
    return run


def _check_input(name: object) -> None:
    if not isinstance(name, str | os.PathLike):
        raise BadInput(f"use_input: expected the path of a file or a folder, found {type(name).__name__}")
    if not os.path.exists(name):  # noqa: PTH110 (it takes a name that is too long)
        raise BadInput(f"use_input: there is no file or folder {os.fspath(name)!r:.200}")


def _state_to_resume(
    kept: KeptStates, run_id: str, start: RunStart, fork: Fork | None, resume: bool
) -> tuple[KeptState | None, Fork | None]:
    """Return a run's own last state, or if it has none and is a fork, where it begins again."""
    began = kept.fork()
    if fork not in (None, began) and (began or kept.has_trained()):
        raise BadInput(
            f"fork: run {run_id} is in the ledger already, and did not begin there. Give a new run_id"
        )
    if began and not resume:
        raise BadInput(f"fork: run {run_id} is in the ledger already. Give resume=True, or a new run_id")
    if state := kept.last(start.rank, start.world_size, start.config):
        return state, None
    if not (fork or began or start.rank or any(kept.by_rank.values())):
        warnings.warn(
            f"run {run_id} has no saved checkpoint, so it starts again at step 0, and all its earlier work "
            "counts as lost. If you load a checkpoint of your own, give resume_from in place of resume",
            stacklevel=3,
        )
    return None, began or fork


def distributed_place() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1
