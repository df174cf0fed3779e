"""Committing a plan before any of its runs."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from trainledger.ledger.events.runs import Method, PlannedRun, Registration, RunStart
from trainledger.ledger.leaves.studies.columns import objects
from trainledger.ledger.leaves.studies.recorder import Recorder
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.writer import StreamWriter, events_as_batches, new_attempt


class RunCounts(NamedTuple):
    """Of the runs asked for: how many were already in the ledger, and how many have now ended each way."""

    planned: int
    resumed: int
    completed: int
    failed: int


def commit_plan(
    folder: Path,
    registration: Registration,
    runs: Mapping[str, RunStart | PlannedRun],
    methods: Sequence[Method] = (),
    blobs: Mapping[str, bytes] = {},
) -> None:
    """Commit a plan that the ledger lacks, with its list of runs and its data, all at once."""
    if (name := registration.study) in Ledger(folder).table("plan", ["study"])["study"].to_pylist():
        warnings.warn(
            f"this ledger has another plan named {name}. It stays, and the changed one is the new study "
            f"{name}@{registration.digest[:8]}",
            stacklevel=3,
        )
    head = events_as_batches([registration, *methods])
    recorder = Recorder(lambda batches, blobs: StreamWriter(folder).commit([*head, *batches], blobs))
    rows = recorder.add_runs(list(runs), [new_attempt() for _ in runs])
    fields = PlannedRun.__struct_fields__
    recorder.emit(
        PlannedRun, rows, {name: objects([getattr(run, name) for run in runs.values()]) for name in fields}
    )
    recorder.blobs |= blobs
    recorder.flush()
