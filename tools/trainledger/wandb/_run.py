"""What `wandb.init` returns."""

import glob
import os
import secrets
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from trainledger.ledger.events.annotations import Annotation, tagging
from trainledger.ledger.events.tracking import ConfigUpdate
from trainledger.ledger.jobs import run as jobs
from trainledger.ledger.jobs.config import config_text
from trainledger.ledger.jobs.masking import masked_text
from trainledger.ledger.jobs.placement import placement
from trainledger.ledger.jobs.replaying import REDIRECT_VARIABLE
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.writer import events_as_batches
from trainledger.wandb._config import Config, as_dict
from trainledger.wandb._earlier import Earlier, earlier_of
from trainledger.wandb._files import Artifact, Files, PathLike
from trainledger.wandb._history import History, Metric, Summary, statistics_named
from trainledger.wandb._lacking import lacking, refuse
from trainledger.wandb._options import Options

if TYPE_CHECKING:
    from trainledger.wandb._watching import Watched

_HISTOGRAMS = {
    "gradients": ("gradients",),
    "parameters": ("parameters",),
    "all": ("gradients", "parameters"),
    None: (),
}


class Run:
    """A run with W&B's methods. `ledger_run` is what `start_run` returned, or None under `mode="disabled"`."""

    __slots__ = (
        "_config",
        "_files",
        "_first_update",
        "_history",
        "_options",
        "_recorded_config",
        "_watched",
        "disabled",
        "id",
        "is_finished",
        "ledger_run",
        "resumed",
        "starting_step",
        "summary",
    )

    def __init__(self, options: Options, configs: Sequence[Any]) -> None:
        self._options, self.disabled, self.is_finished = options, options.mode == "disabled", False
        earlier, resume_from = (Earlier(), None) if self.disabled else _earlier(options)
        config = earlier.config | _chosen(options, configs)
        self.ledger_run = run = None if self.disabled else _start(options, config, resume_from)
        self.id: str = run.id if run else options.id or secrets.token_hex(8)
        self.resumed, self.starting_step = earlier.exists, earlier.next_step
        self._first_update = earlier.next_update
        self._config = Config(config, self._record_config if run else None)
        self._recorded_config = config_text(config) if run else None
        self._history = History(run, earlier)
        self.summary = Summary(self._history)
        self._files = Files(run) if run else None
        self._watched: list[Watched] = []
        if run:
            run.before_close(self._close)
            keyed = (
                f"{key}={value}"
                for key in ("group", "job_type", "entity")
                if (value := getattr(options, key))
            )
            notes = [_note(options.notes)] if options.notes else []
            self._annotate([*map(tagging, (*options.tags, *keyed)), *notes])

    @property
    def config(self) -> Config:
        return self._config

    @config.setter
    def config(self, config: Any) -> None:
        self._config.update(config)

    @property
    def name(self) -> str:
        return self._options.name or self.id

    @name.setter
    def name(self, name: str) -> None:
        self._annotate([Annotation(label="name", value=name)])
        self._options.name = name

    @property
    def notes(self) -> str | None:
        return self._options.notes

    @notes.setter
    def notes(self, notes: str) -> None:
        self._annotate([_note(notes)])
        self._options.notes = notes

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(self._options.tags)

    @tags.setter
    def tags(self, tags: Iterable[str]) -> None:
        new = [tagging(tag) for tag in tags]
        gone = {tagging(tag).key for tag in self._options.tags} - {each.key for each in new}
        self._annotate([*(Annotation(label="tag", key=key) for key in sorted(gone)), *new])
        self._options.tags = [str(each.value) for each in new]

    @property
    def step(self) -> int:
        return self._history.step

    @property
    def url(self) -> str:
        """There is no page of it on the web, so this is the address of the ledger's folder."""
        return self._options.ledger.absolute().as_uri()

    def get_url(self) -> str:
        return self.url

    @property
    def dir(self) -> str:
        """A folder beside the ledger. What a script leaves in it becomes artifacts at the end of the run."""
        folder = Path(self._options.dir, f"{self._options.project}-files", self.id).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if self._files:
            self._files.save(f"{glob.escape(str(folder))}/*", folder, "end", may_be_empty=True)
        return str(folder)

    def __getattr__(self, name: str) -> Any:
        if name in ("project", "entity", "group", "job_type"):
            return getattr(self._options, name)
        if name == "sweep_id":
            return None
        raise lacking(f"Run.{name}")

    def log(self, data: Any, step: int | None = None, commit: bool | None = None, **others: Any) -> None:
        """Record values at W&B's step, which moves on after each call, unless it gives `step` or `commit=False`."""
        others.pop("sync", None)
        refuse("log", others)
        self._history.log(data, step, commit)

    def define_metric(
        self,
        name: str,
        step_metric: str | Metric | None = None,
        step_sync: bool | None = None,
        hidden: bool | None = None,
        summary: str | None = None,
        goal: str | None = None,
        overwrite: bool | None = None,
        **others: Any,
    ) -> Metric:
        """Chart a metric against another, or keep statistics of it. `hidden` loses no data, and hides no chart."""
        goal = others.pop("objective", goal)
        refuse("define_metric", {**others, "step_sync": bool(step_metric) and step_sync is False})
        axis = step_metric.name if isinstance(step_metric, Metric) else step_metric
        return self._history.define(name, axis, statistics_named(summary, goal), bool(overwrite))

    def watch(
        self,
        models: Any,
        criterion: Any = None,
        log: str | None = "gradients",
        log_freq: int = 1000,
        idx: int | None = None,
        **others: Any,
    ) -> None:
        """Count the models' work, as `trainledger.watch` does, and log histograms every `log_freq` optimizer steps."""
        if not (run := self.ledger_run):
            return
        from trainledger.wandb._watching import Watched  # It loads torch.

        refuse("watch", others)
        if log not in _HISTOGRAMS or not (isinstance(log_freq, int) and log_freq > 0):
            raise BadInput(
                "wandb.watch: expected log= as 'gradients', 'parameters', 'all' or None, and log_freq= from 1 up, "
                f"found {log!r} and {log_freq!r}"
            )
        sees_all_work = jobs.distributed_place()[1] == run.world_size
        if not sees_all_work:
            warnings.warn(
                "wandb.watch sees one rank of several, so it counts no work. To count it, call trainledger.start_run "
                "and trainledger.watch on every rank",
                stacklevel=2,
            )
        for offset, model in enumerate(models if isinstance(models, list | tuple) else [models]):
            place = next(
                (at for at, each in enumerate(self._watched) if each.model is model), len(self._watched)
            )
            first_step, number = self._first_update, place if idx is None else idx + offset
            for earlier in self._watched[place : place + 1]:
                first_step = earlier.counter.step if earlier.counter else first_step
                earlier.close()
            self._watched[place : place + 1] = [
                Watched(
                    run,
                    model,
                    first_step if sees_all_work else None,
                    _HISTOGRAMS[log],
                    f"graph_{number}/" * bool(number),
                    log_freq,
                    lambda histograms: run.log(histograms, self.step),
                )
            ]

    def unwatch(self, models: Any = None) -> None:
        """Stop the histograms. Work is still counted, or the run would seem to have cost less than it did."""
        for each in self._watched:
            if models is None or each.model in (models if isinstance(models, list | tuple) else [models]):
                each.stop_histograms()

    def save(self, glob_str: PathLike, base_path: PathLike | None = None, policy: str = "live") -> list[str]:
        """Store the files that match as artifacts: now, at the end of the run, or with `live` both."""
        return self._files.save(os.fspath(glob_str), base_path, policy) if self._files else []

    def log_artifact(
        self,
        artifact_or_path: Artifact | PathLike,
        name: str | None = None,
        type: str | None = None,
        aliases: list[str] | None = None,
        tags: list[str] | None = None,
    ) -> Artifact:
        """Store an artifact's files under `NAME/`, and its type, metadata and aliases as `NAME.json`."""
        if isinstance(artifact_or_path, Artifact):
            artifact = artifact_or_path
        else:
            path = Path(artifact_or_path)
            artifact = Artifact(name or path.resolve().name, type or "unspecified")
            artifact.add_dir(path) if path.is_dir() else artifact.add_file(path)
        if self.ledger_run:
            artifact.store_in(self.ledger_run, aliases, tags)
        return artifact

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        """End the run. It has failed if `exit_code` is not 0, or if this is called on an exception's way out."""
        error = sys.exception() if exit_code is None else None
        if self.ledger_run and exit_code:
            self.ledger_run.close("failed", f"exit code {exit_code}")
        self.__exit__(None, error, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.is_finished = True
        if self.ledger_run:
            self.ledger_run.__exit__(kind, error, traceback)

    def _close(self) -> None:
        self.is_finished = True
        for each in self._watched:
            each.close()
        self._history.close()
        if self._files:
            self._files.close()

    def _record_config(self, config: dict[str, Any]) -> None:
        if self.ledger_run and (text := config_text(config)) != self._recorded_config:
            self.ledger_run.recording.emit(ConfigUpdate(text))
            self._recorded_config = text

    def _annotate(self, events: list[Annotation]) -> None:
        if self.ledger_run and events:
            self.ledger_run.recording.raise_if_closed()
            self.ledger_run.recording.committer.writer.commit(events_as_batches(events, self.id))


def _note(notes: str) -> Annotation:
    return Annotation(label="note", value=masked_text(str(notes)) or None)


def _chosen(options: Options, configs: Sequence[Any]) -> dict[str, Any]:
    config = {key: value for each in configs for key, value in as_dict(each).items()}
    included, excluded = options.config_include_keys or config, options.config_exclude_keys or ()
    return {key: value for key, value in config.items() if key in included and key not in excluded}


def _earlier(options: Options) -> tuple[Earlier, int | None]:
    """Return what the run goes on from, and the first step that it does again."""
    if options.id is None or placement():
        return Earlier(), None
    scratch, again = os.environ.get(REDIRECT_VARIABLE), options.first_step_again
    earlier = earlier_of(Path(scratch or options.ledger), options.id, again)
    place = f"the ledger {options.ledger}"
    if not earlier.exists:
        if options.resume == "must" and not scratch:
            raise BadInput(f"wandb.init: {place} has no run {options.id!r} to resume")
        return earlier, None
    if options.resume == "never":
        raise BadInput(f"wandb.init: resume='never', but {place} has a run {options.id!r} already")
    if options.resume is None:
        warnings.warn(
            f"wandb.init: {place} has a run {options.id!r} already. It begins again, and what it logged "
            "counts as lost work. To resume it instead, give resume='allow'",
            stacklevel=4,
        )
        return Earlier(), 0
    earlier.next_step = earlier.next_step if again is None else again
    return earlier, again


def _start(options: Options, config: dict[str, Any], resume_from: int | None) -> jobs.Run:
    """In W&B a run is one process's, also when that is one rank of several."""
    seed, is_alone = config.get("seed"), not placement()
    return jobs.start_run(
        options.ledger,
        run_id=options.id,
        name=options.name,
        config=config or None,
        seed=seed if type(seed) is int and 0 <= seed < 2**64 else None,
        resume_from=resume_from,
        rank=0 if is_alone else None,
        world_size=1 if is_alone else None,
        record_code=options.save_code,
        record_console=options.console != "off",
        record_system_metrics=not options.x_disable_stats,
    )
