"""The findings of studies of scripts, as rows of `trainledger check`."""

from functools import partial

import pyarrow as pa

from trainledger.ledger.leaves.studies.plan import registered_script_plans
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.checks.contract import Check

_NAMES = (
    *("plan", "planned_runs", "unlisted_runs", "attempts", "metrics", "commands", "code", "inputs"),
    *("shared_files", "tuning_effort", "tuning_range", "choice", "equal_cost"),
)
_SCHEMA = pa.schema({"run_id": pa.string(), "seq": pa.int64(), "detail": pa.string(), "notice": pa.bool_()})


def _findings(check: str, session: Session) -> pa.Table:
    """Return a row for each finding, and one for each other run that has begun. Other runs are not the study's concern."""
    from trainledger.queries.leaves.studies.scripts.study import script_studies  # SciPy is slow to load.

    rows, states = [], script_studies(session)
    [[chosen]] = (row.values() for row in session.rows("select getvariable('chosen_runs')::varchar[]"))
    for state in states:
        found = [each for each in state.findings if each.check == check]
        prefix, offending = f"in {state.name}, " * (len(states) > 1), {each.run_id for each in found}
        rows += [
            {"run_id": each.run_id, "detail": prefix + each.sentence, "notice": not each.fault}
            for each in found
        ]
        rows += [
            {"run_id": run.run_id}
            for run in state.runs
            if run.state != "planned" and run.run_id not in offending
        ]
    return pa.Table.from_pylist([row for row in rows if chosen is None or row["run_id"] in chosen], _SCHEMA)


CHECKS = [
    Check(name, partial(_findings, name), only_with=registered_script_plans, withholds=False)
    for name in _NAMES
]
