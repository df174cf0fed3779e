"""Running, or resuming, a study."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from learners.engine.execute import execute
from learners.engine.experiment import Experiment
from learners.study.groups import Runs, lane_groups, new_attempts
from learners.workers import WorkerLost, Workers
from ledger.environment import this_environment
from ledger.events.runs import Environment
from ledger.jobs.metering import metering
from ledger.store.reader import Ledger
from ledger.store.writer import StreamWriter

MAX_TRIES = 3

Progress = Callable[[int, int], None]
"""Told how many runs are done, and how many there are to do."""


@dataclass
class Assignment:
    """What every job of a study shares."""

    experiment: Experiment
    folder: Path
    origin: Environment


class Tally(msgspec.Struct, frozen=True):
    """Of the runs asked for: how many were already in the ledger, and how many have now ended each way."""

    planned: int
    resumed: int
    completed: int
    failed: int


def endings(ledger: Ledger) -> dict[str, str]:
    """How each run that needs no further attempt ended."""
    ended: dict[str, str] = {}
    for row in ledger.table("run_end", ["run_id", "status"]).to_pylist():
        if ended.get(row["run_id"]) != "completed" and row["status"] != "terminated":
            ended[row["run_id"]] = row["status"]
    return ended


def run_missing(
    experiment: Experiment, runs: Runs, folder: Path, pool: Workers, lanes: int | None, progress: Progress
) -> Tally:
    """Execute the runs that have not ended. Those of a lost worker are tried again as new attempts."""
    assignment = Assignment(experiment, folder.resolve(), this_environment())
    ledger = Ledger(folder)
    ended = endings(ledger)
    resumed = len(runs.keys() & ended.keys())
    lost = None
    for _ in range(MAX_TRIES):
        missing = {run_id: start for run_id, start in runs.items() if run_id not in ended}
        if not missing:
            break
        done = len(runs) - len(missing)
        progress(done, len(runs))
        groups = lane_groups(experiment, missing, lanes, pool.count)
        with metering(folder):
            for group, result in pool.map(_run_group, assignment, groups):
                if isinstance(result, WorkerLost):
                    lost = result
                else:
                    progress(done := done + len(group), len(runs))
        ledger.refresh()
        ended = endings(ledger)
    statuses = [ended.get(run_id) for run_id in runs]
    if None in statuses:
        raise WorkerLost(f"{statuses.count(None)} runs are unfinished after {MAX_TRIES} tries: {lost}")
    return Tally(len(runs), resumed, statuses.count("completed"), statuses.count("failed"))


@cache
def _own_stream(folder: Path) -> StreamWriter:
    return StreamWriter(folder)


def _run_group(assignment: Assignment, group: Runs) -> None:
    execute(
        assignment.experiment, new_attempts(group), assignment.origin, _own_stream(assignment.folder).commit
    )
