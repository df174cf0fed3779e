"""Handing a study's scripts to workers, and recording how each ended."""

import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from trainledger.learners.study.cluster import Cluster
from trainledger.learners.study.script_process import (
    Launch,
    Workplace,
    end_processes,
    open_locked,
    output_file,
    run_script,
)
from trainledger.learners.study.workers import MAX_TRIES, WorkerLost, Workers, visible_gpus
from trainledger.ledger.events.event import Event
from trainledger.ledger.events.runs import RunEnd
from trainledger.ledger.events.search import ScriptExit
from trainledger.ledger.jobs.masking import masked_text
from trainledger.ledger.jobs.replaying import Placement
from trainledger.ledger.leaves.recipes.neighbours import OUTPUT
from trainledger.ledger.leaves.studies.scripts import ScriptRun, ScriptStudy, Settings, command_of
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.attempts import attempts_in, last_attempt, run_rows
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.writer import Batches, StreamWriter, events_as_batches

_LAUNCHERS = {"torchrun", "torch.distributed.run", "accelerate", "deepspeed", "mpirun", "srun"}
# These come from outside, as from a scheduler or for lack of memory. A shell reports each as 128 more.
_KILLS = {
    status for each in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP) for status in (-each, 128 + each)
}
_PATIENCE_S = 3.0
_TAIL_BYTES = 4096


def local_pool(command: Sequence[str], workers: int | None) -> Workers:
    """By default a script has the machine to itself, as in a shell loop. Several GPUs have a worker each.

    A command that starts its own ranks is left all the GPUs.
    """
    gpus = [] if _LAUNCHERS.intersection(Path(word).name for word in command) else _gpus()
    gpus = gpus if len(gpus) > 1 else []
    return Workers(workers if workers is not None else len(gpus) or 1, None, gpus=gpus)


def _gpus() -> list[str]:
    """Ask the driver, since torch takes seconds to load."""
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return []
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True, timeout=30)
        return visible_gpus(sum(line.startswith("GPU ") for line in listed.stdout.splitlines()))
    return []


class ScriptRunner(ExitStack):
    """The one process that runs a plan's scripts. Any that an earlier one left behind are ended first."""

    def __init__(self, study: ScriptStudy, plan: str, folder: Path) -> None:
        super().__init__()
        self._study, self._plan, self._folder = study, plan, folder.resolve()
        deadline = time.monotonic() + _PATIENCE_S

        def give_up_in_time() -> None:
            if time.monotonic() > deadline:
                raise BadInput(f"another process is running the study {study.name} in {folder}")

        self.enter_context(open_locked(self._folder / OUTPUT / f".{plan}.lock", give_up_in_time))
        self._end_scripts()
        self.callback(self._end_scripts)
        self._ledger, self._writer = Ledger(self._folder), StreamWriter(self._folder)

    def record(self, event: Event) -> None:
        self._writer.commit(events_as_batches([event]))

    def run(
        self, runs: Mapping[ScriptRun, Settings], pool: Workers | Cluster, workplace: Workplace
    ) -> Iterator[tuple[ScriptRun, str | None]]:
        """Yield each run as it ends, with the reason if it failed. One that was killed from outside is tried again."""
        waiting, tries = {run.run_id: run for run in runs}, Counter[str]()
        while waiting:
            launches = [self._launch(run, runs[run]) for run in waiting.values()]
            for launch, status in pool.map(run_script, workplace, launches):
                tries[run_id := launch.placement.run_id] += 1
                if isinstance(status, WorkerLost):
                    self._end_scripts(run_id)
                    if tries[run_id] >= MAX_TRIES:
                        raise WorkerLost(f"run {run_id} is unfinished: workers died on it {MAX_TRIES} times")
                elif not self._was_killed(run_id, status) or tries[run_id] >= MAX_TRIES:
                    run = waiting.pop(run_id)
                    yield run, self.finish(run, status)

    def finish(self, run: ScriptRun, status: int | None) -> str | None:
        """Record that a run is not to be tried again, and return the reason if it failed.

        A failure that the script could not record itself becomes a last attempt, so that every view shows it.
        """
        ends = self._last_ends(run.run_id)
        reason = next((end.reason or "it failed" for end in ends if end and end.status == "failed"), None)
        batches: Batches = ()
        if reason is None and (reason := self._unrecorded_failure(run, status, ends)):
            attempts = attempts_in(self._ledger, run.run_id)
            last = last_attempt(attempts, 0)
            start = msgspec.structs.replace(
                run.start(self._study.name, self._plan),
                follows=last.attempt if last else None,
                world_size=1 + max((each.rank for each in attempts), default=0),
            )
            batches = events_as_batches([start, RunEnd("failed", reason)], run.run_id)
        self._writer.commit([*batches, *events_as_batches([ScriptExit(self._plan, run.run_id, status)])])
        return reason

    def _launch(self, run: ScriptRun, settings: Settings) -> Launch:
        placed = Placement(
            str(self._folder), run.run_id, self._study.name, self._plan, run.stage, run.method, run.seed
        )
        return Launch(placed, command_of(self._study, run, settings))

    def _end_scripts(self, run_id: str | None = None) -> None:
        own = str(self._folder), self._plan
        end_processes(lambda each: (each.folder, each.plan) == own and run_id in (None, each.run_id))

    def _last_ends(self, run_id: str) -> list[RunEnd | None]:
        """Return how each rank's last attempt ended, if it did."""
        self._ledger.refresh()
        attempts, ends = attempts_in(self._ledger, run_id), list[RunEnd | None]()
        for last in filter(None, (last_attempt(attempts, rank) for rank in {each.rank for each in attempts})):
            rows = run_rows(self._ledger, last.stream, "run_end", run_id)
            own = (RunEnd(row["status"], row["reason"]) for row in rows if row["attempt"] == last.attempt)
            ends.append(next(own, None))
        return ends

    def _was_killed(self, run_id: str, status: int) -> bool:
        statuses = {end.status for end in self._last_ends(run_id) if end}
        return "failed" not in statuses and (status in _KILLS or "terminated" in statuses)

    def _unrecorded_failure(
        self, run: ScriptRun, status: int | None, ends: list[RunEnd | None]
    ) -> str | None:
        if status:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            return f"its script {how}{'' if ends else ' before start_run'}{self._last_words(run.run_id)}"
        if not ends:
            return "its script ended without calling start_run"
        if not all(end and end.status == "completed" for end in ends):
            return "its script ended without completing its run"
        return None

    def _last_words(self, run_id: str) -> str:
        with suppress(OSError, IndexError), output_file(self._folder, run_id).open("rb") as output:
            output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
            text = masked_text(output.read().decode(errors="replace"))
            return f", after printing: {text.strip().splitlines()[-1][:300]}"
        return ""
