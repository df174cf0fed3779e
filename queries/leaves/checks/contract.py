"""The table of checks, and how a check's findings become its status."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Literal, NamedTuple

import msgspec
import pyarrow as pa

from trainledger.ledger.messages.run_ids import find_run
from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.queries.engine.extensions import files_of_leaves, module_at
from trainledger.queries.engine.session import Session


class Check(NamedTuple):
    """`findings` is a query or a function with a row for each thing examined: `run_id`, `seq`, and `detail` if it offends.

    `beyond_sql` is given the rows that do not offend, and yields those three for each that does after all.
    A check `only_with` a kind of event, or with what a function finds, is left out for a ledger that has none.
    One that `withholds`
    stops an analysis from giving confirmatory results when it fails. One that `only_notices` never fails: what it
    finds may be meant, so its status is then `notice`. Any other may mark single findings so, in a column `notice`.
    One `of_jobs` looks at each job by itself, and is left out for a ledger that has none.
    """

    name: str
    findings: str | Callable[[Session], pa.Table]
    beyond_sql: Callable[[Ledger, pa.Table], Iterable[tuple[str, int, str]]] | None = None
    only_with: str | Callable[[Ledger], object] | None = None
    withholds: bool = True
    only_notices: bool = False
    of_jobs: bool = False


CHECKS = [
    Check("exposure", "from exposure_findings"),
    Check("capacity", "from capacity_findings"),
    Check("budget", "from budget_findings"),
    Check("execution", "from execution_findings"),
    Check("repeated_batches", "from repeated_batches_findings", only_notices=True, of_jobs=True),
    Check("rank_overlap", "from rank_overlap_findings", only_notices=True, of_jobs=True),
    Check("finite_losses", "from finite_losses_findings", only_notices=True, of_jobs=True),
]


@cache
def every_check() -> list[Check]:
    """Return these and the `CHECKS` of each leaf's `checks.py`. Those that look at one job at a time come last."""
    of_leaves = [each for path in files_of_leaves("checks.py") for each in module_at(path).CHECKS]
    return sorted([*CHECKS, *of_leaves], key=lambda each: each.of_jobs)


class CheckResult(msgspec.Struct, frozen=True):
    """One check's outcome, with its first offender. A check that examined nothing is `not_applicable`."""

    check: str
    status: Literal["pass", "fail", "notice", "not_applicable"]
    n_examined: int
    n_offending: int
    run_id: str | None = None
    seq: int | None = None
    detail: str | None = None


class Offender(msgspec.Struct, frozen=True):
    """`seq` is NULL where no one event is at fault, as for a total. A `notice` fails nothing."""

    check: str
    run_id: str | None
    seq: int | None
    detail: str
    notice: bool = False


def check(ledger: Folder, *, runs: Sequence[str] = ()) -> list[CheckResult]:
    """Check that a study was fair, and look for common bugs in jobs. With `runs`, compare only those with each other."""
    with Session(ledger) as session:
        choose_runs(session, runs)
        return run_checks(session)


def choose_runs(session: Session, runs: Sequence[str]) -> list[str]:
    """Narrow the checks to these runs, if any, and give their whole ids. The session must not have run a check yet."""
    if not runs:
        return []
    started = set(session.table("select run_id from run_starts")["run_id"].to_pylist())
    chosen = list(dict.fromkeys(find_run(prefix, started, session.ledger.folder) for prefix in runs))
    session.connection.execute("set variable chosen_runs = ?", [chosen])
    return chosen


def run_checks(session: Session) -> list[CheckResult]:
    results = []
    for each in _applicable(session):
        examined, found = _examine(session, each)
        if found:
            first = found[0].run_id, found[0].seq, found[0].detail
            results.append(
                CheckResult(each.name, "notice" if found[0].notice else "fail", examined, len(found), *first)
            )
        else:
            results.append(CheckResult(each.name, "pass" if examined else "not_applicable", examined, 0))
    return results


def deciding_statuses(results: Iterable[CheckResult]) -> dict[str, str]:
    """Return the status of each check that an analysis depends on, and give notice of what another has found."""
    statuses: dict[str, str] = {}
    for result in results:
        each = next(each for each in every_check() if each.name == result.check)
        if each.withholds and not each.only_notices and result.status != "notice":
            statuses[result.check] = result.status
        elif result.n_offending and not each.of_jobs:
            others = f" ({result.n_offending - 1:,} more are like it)" if result.n_offending > 1 else ""
            warnings.warn(f"run {result.run_id}: {result.detail}{others}", stacklevel=2)
    return statuses


def offenders(session: Session) -> list[Offender]:
    return [offender for each in _applicable(session) for offender in _examine(session, each)[1]]


def _applicable(session: Session) -> list[Check]:
    has_jobs = session.rows("select 1 from run_starts where role in ('job', 'imported') limit 1")
    tags = None, *session.ledger.tags
    return [
        each
        for each in every_check()
        if (each.only_with(session.ledger) if callable(each.only_with) else each.only_with in tags)
        and (has_jobs or not each.of_jobs)
    ]


def _examine(session: Session, check: Check) -> tuple[int, list[Offender]]:
    findings = session.table(check.findings) if isinstance(check.findings, str) else check.findings(session)
    found = [
        Offender(check.name, row["run_id"], row["seq"], row["detail"], row.get("notice", check.only_notices))
        for row in findings.filter(findings["detail"].is_valid()).to_pylist()
    ]
    if check.beyond_sql:
        clean = findings.filter(findings["detail"].is_null())
        found += (Offender(check.name, *row) for row in check.beyond_sql(session.ledger, clean))
    found.sort(key=lambda each: (each.notice, each.run_id or "", each.seq is None, each.seq, each.detail))
    return findings.num_rows, found
