"""A published claim as the events bear it out: its sentence, what the checks find, and the runs that carry it."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.report.figures import CaptionedFigure
from trainledger.queries.leaves.studies.scripts.judging import Judgement, Outcome, RunValue

Topic = Literal["registration", "runs", "equal_terms", "selection", "conclusion"]

_SAME_VALUES = """
    select count(*) > 1 and bool_and(ours.last = theirs.last) as is_same
    from summaries as ours join summaries as theirs using (run_id)
    where ours.metric = $metric and theirs.metric = $select_by and list_contains($run_ids, run_id) and isfinite(ours.last)
"""
_NEEDS = """
    select run_id, status, reason, needs.name
    from (
        select run_id, path as name from sources
        union select run_id, name from variables
        union select run_id, name from packages
    ) as needs
    right join runs using (run_id)
    where list_contains($run_ids, run_id)
"""


class Remark(NamedTuple):
    """A notice that qualifies the claim has a `caveat`, which is a clause that any verdict of support must carry."""

    topic: Topic
    is_fault: bool
    sentence: str
    caveat: str | None = None


@dataclass
class Case:
    """`claim` is what was claimed, and `passes` says for each topic what holds if no remark faults it.

    `screened` are the values of `select_by` that chose the settings. The sides were told apart by the label or config
    key `by`. `staged` are the runs that `failed` for want of something that their own recipes leave out.
    A study of task orders has no `judgement`: its claim is its report's conclusion, and it is replayed as a whole.
    """

    claim: str
    sentence: str
    verdict: Outcome
    passes: dict[Topic, str]
    remarks: list[Remark]
    figures: Callable[[], list[CaptionedFigure]]
    run_ids: list[str]
    judgement: Judgement | None = None
    screened: list[RunValue] = field(default_factory=list)
    select_by: str | None = None
    by: str = "method"
    failed: set[str] = field(default_factory=set)
    staged: set[str] = field(default_factory=set)
    plan: str | None = None
    is_of_orders: bool = False


def same_values(session: Session, metric: str, select_by: str | None, run_ids: list[str]) -> Iterator[Remark]:
    asked = {"metric": metric, "select_by": select_by, "run_ids": run_ids}
    if select_by and run_ids and (select_by == metric or session.rows(_SAME_VALUES, asked)[0]["is_same"]):
        alias = "" if select_by == metric else f": {select_by} has exactly the same values as {metric}"
        yield Remark("selection", True, f"the settings were chosen on the test metric{alias}")


def staged_failures(session: Session, run_ids: list[str], failed: Collection[str]) -> set[str]:
    """Take a file out of a run's recipe, and its replay fails for want of it. That says nothing of the method."""
    rows = session.rows(_NEEDS, {"run_ids": run_ids}) if failed else []
    names: dict[str, set[str]] = defaultdict(set)
    for row in (row for row in rows if row["name"]):
        names[row["run_id"]].add(PurePosixPath(row["name"]).name.removesuffix(".py"))
    needed = set().union(*(own for run_id, own in names.items() if run_id not in failed))
    reasons = {row["run_id"]: row["reason"] or "" for row in rows if row["status"] == "failed"}
    return {
        run_id
        for run_id, reason in reasons.items()
        if not (needed - names[run_id]).isdisjoint(re.findall(r"[\w.-]*\w", reason))
    }
