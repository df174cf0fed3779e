"""Running, or resuming, a study."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from trainledger.learners.execution.execute import execute
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.registry import method_class, method_event
from trainledger.learners.study.cluster import Cluster
from trainledger.learners.study.groups import Runs, lane_groups, new_attempts
from trainledger.learners.study.registration import RunCounts, commit_plan
from trainledger.learners.study.runs import planned_runs, selected, selections
from trainledger.learners.study.versions import refuse_other_versions
from trainledger.learners.study.workers import MAX_TRIES, WorkerLost, Workers
from trainledger.ledger.events.runs import Environment, RunStart
from trainledger.ledger.jobs.environment import this_environment
from trainledger.ledger.leaves.meters.metering import metering
from trainledger.ledger.leaves.studies.plan import register, registered_plans
from trainledger.ledger.leaves.studies.recorder import Recorder
from trainledger.ledger.messages.progress import Progress
from trainledger.ledger.store.folder import create_ledger
from trainledger.ledger.store.large_blobs import reuse_blob, store_blob
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.writer import Batches, StreamWriter

LARGE_BLOB_BYTES = 1 << 22


@dataclass
class Assignment:
    """What every job of a study shares. A cluster's workers are not `local`, and send back only their streams."""

    experiment: Experiment
    folder: Path
    caller: Environment
    local: bool = False


def register_plan(experiment: Experiment, folder: Path) -> tuple[str, dict[str, RunStart]]:
    """Commit the plan, its list of runs and its data, unless the ledger has them. Returns digest and runs."""
    registration, study = register(experiment.plan), experiment.plan.study
    runs = planned_runs(experiment.plan, digest := registration.digest)
    create_ledger(folder)
    if digest not in registered_plans(Ledger(folder)):
        methods = [
            method_event(digest, name, method_class(name, experiment.trusted)) for name in study.methods
        ]
        data = {key: blob for key, blob in experiment.blobs.items() if isinstance(blob, bytes)}
        commit_plan(folder, registration, runs, methods, data if study.keep_data else {})
    return digest, runs


def endings(ledger: Ledger) -> dict[str, str]:
    """How each run that needs no further attempt ended."""
    ended: dict[str, str] = {}
    for row in ledger.table("run_end", ["run_id", "status"]).to_pylist():
        if ended.get(row["run_id"]) != "completed" and row["status"] != "terminated":
            ended[row["run_id"]] = row["status"]
    return ended


def run_missing(
    experiment: Experiment,
    runs: Runs,
    folder: Path,
    pool: Workers | Cluster,
    lanes: int | None,
    progress: Progress,
) -> RunCounts:
    """Execute the runs that have not ended. A lost worker's are tried again."""
    assignment = Assignment(experiment, folder.resolve(), this_environment(), isinstance(pool, Workers))
    ledger = Ledger(folder)
    ended = endings(ledger)
    unfinished = {str(start.method) for run_id, start in runs.items() if run_id not in ended}
    refuse_other_versions(experiment, unfinished, ledger)
    counted = {run_id for run_id, start in runs.items() if start.role != "search"}
    resumed = len(counted & ended.keys())
    tries: Counter[str] = Counter()
    while missing := {run_id: start for run_id, start in runs.items() if run_id not in ended}:
        chosen = selections(ledger)
        ready = {key: start for key in missing if (start := selected(missing[key], experiment.plan, chosen))}
        # Searches first and then stage by stage, so that all choices are fixed before a confirmation begins.
        stages = [None, *experiment.plan.study.stages]
        first = min((start.stage for start in ready.values()), key=stages.index, default=None)
        ready = {run_id: start for run_id, start in ready.items() if start.stage == first}
        tries.update(ready.keys())
        if not ready or max(tries[run_id] for run_id in ready) > MAX_TRIES:
            raise WorkerLost(f"{len(missing):,} runs are unfinished: workers died on them {MAX_TRIES} times")
        groups = lane_groups(experiment, ready, lanes, pool.count)
        progress(done := len(runs) - len(missing), len(runs))
        with metering(folder):
            for group, result in pool.map(_run_group, assignment, groups):
                if not isinstance(result, WorkerLost):
                    progress(done := done + len(group), len(runs))
        ledger.refresh()
        ended = endings(ledger)
    statuses = [ended[run_id] for run_id in counted]
    return RunCounts(len(counted), resumed, statuses.count("completed"), statuses.count("failed"))


@cache
def own_stream(folder: Path) -> StreamWriter:
    """A worker's one stream in a ledger."""
    return StreamWriter(folder)


def _run_group(assignment: Assignment, group: Runs) -> None:
    def commit(batches: Batches, blobs: Mapping[str, bytes]) -> None:
        """A large state goes outside the chain, where all the runs that have it share one copy."""
        small = {}
        for digest, content in blobs.items():
            if len(content) < LARGE_BLOB_BYTES or not assignment.local:
                small[digest] = content
            elif not reuse_blob(assignment.folder, digest):
                store_blob(assignment.folder, [content])
        own_stream(assignment.folder).commit(batches, small)

    recorder = Recorder(commit)
    execute(
        assignment.experiment,
        new_attempts(group),
        assignment.caller,
        recorder,
        assignment.experiment.plan.study.canonical,
    )
