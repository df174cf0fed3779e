"""Committing a plan before any of its runs."""

from pathlib import Path

from learners.engine.columns import objects
from learners.engine.experiment import Experiment
from learners.engine.recorder import Recorder
from learners.study.runs import planned_runs
from ledger.events.runs import PlannedRun, RunStart
from ledger.plan import register, registered_plans
from ledger.store.folder import create_ledger
from ledger.store.reader import Ledger
from ledger.store.writer import StreamWriter, events_as_batches, new_attempt


def register_plan(experiment: Experiment, folder: Path) -> tuple[str, dict[str, RunStart]]:
    """Commit the plan, its list of runs and its data, unless the ledger has them. Returns digest and runs."""
    registration = register(experiment.plan)
    runs = planned_runs(experiment.plan, registration.digest)
    create_ledger(folder)
    if registration.digest not in registered_plans(Ledger(folder)):
        head = events_as_batches([registration])
        recorder = Recorder(lambda batches, blobs: StreamWriter(folder).commit([*head, *batches], blobs))
        rows = recorder.add_runs(list(runs), [new_attempt() for _ in runs])
        fields = PlannedRun.__struct_fields__
        recorder.emit(
            PlannedRun,
            rows,
            {name: objects([getattr(run, name) for run in runs.values()]) for name in fields},
        )
        if experiment.plan.study.keep_data:
            recorder.blobs.update(experiment.blobs)
        recorder.flush()
    return registration.digest, runs
