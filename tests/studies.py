"""Small studies for tests, given as the tables of a study file."""

import json
from collections import defaultdict
from functools import cache
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

import trainledger as tl
from trainledger.learners.execution.attempts import Attempt
from trainledger.learners.execution.execute import execute
from trainledger.learners.execution.fold import Fold
from trainledger.learners.study.planning import prepare
from trainledger.learners.study.runs import planned_runs
from trainledger.ledger.events.runs import Environment
from trainledger.ledger.leaves.studies.plan import Study
from trainledger.ledger.leaves.studies.recorder import Recorder

ORDERS = ["a>b>c>d", "d>c>b>a", "b>a>c>d"]


def tables(methods=("sequential",), orders=ORDERS, seeds=(0, 1), stage=None, **others):
    return {
        "name": "small",
        "families": {"digits": {"generator": "digits"}},
        "stages": {
            "screen": {"methods": list(methods), "orders": orders, "seeds": list(seeds), **(stage or {})}
        },
        **others,
    }


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return "[" + ", ".join(map(_toml, value)) + "]" if isinstance(value, list | tuple) else json.dumps(value)


def write_study(folder, document):
    path = Path(folder) / "study.toml"
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in document.items()))
    return path


def run(folder, document, **options):
    """Runs a study into `folder/ledger`, and returns that path."""
    Path(folder).mkdir(exist_ok=True)
    tl.run_study(write_study(folder, document), Path(folder) / "ledger", **options)
    return Path(folder) / "ledger"


def experiment_and_attempts(document, folder=Path()):
    experiment = prepare(msgspec.convert(document, Study), folder)
    runs = planned_runs(experiment.plan, "0" * 64)
    runs = {  # A curriculum gets a fixed order in place of its search.
        run_id: msgspec.structs.replace(start, order=start.order or tuple("cadb"))
        for run_id, start in runs.items()
        if start.role == "planned"
    }
    return experiment, [Attempt(run_id, number, start) for number, (run_id, start) in enumerate(runs.items())]


def fold_of(experiment, attempts):
    return Fold(experiment, attempts, Recorder(lambda batches, blobs: None))


class Events:
    """Rows by tag. Making them takes longer than the training, so each tag's are made when first asked for."""

    def __init__(self, batches):
        self.tables = {tag: pa.Table.from_batches(same) for tag, same in batches.items()}
        self.rows = cache(lambda tag: self.tables[tag].to_pylist() if tag in self.tables else [])

    def __getitem__(self, tag):
        return self.rows(tag)

    def of_run(self, run_id):
        """One run's events in order, without what differs between two executions."""
        rows = [
            row | {"tag": tag, "time_ns": None, "attempt": None}
            for tag, table in self.tables.items()
            for row in table.filter(pc.field("run_id") == run_id).to_pylist()
        ]
        assert rows
        return sorted(rows, key=lambda row: row["seq"])


def events_of(experiment, attempts):
    """Executes one group with no ledger."""
    batches = defaultdict(list)

    def sink(new, blobs):
        for tag, batch in new:
            batches[tag].append(batch)

    execute(experiment, attempts, Environment("", "", ""), Recorder(sink))
    return Events(batches)
