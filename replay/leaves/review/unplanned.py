"""A claim about runs that had no plan. Its author chose what to compare, so a review also looks at what they did not."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from trainledger.ledger.events.files import Publication
from trainledger.ledger.messages.errors import CorruptLedger
from trainledger.queries.comparison.compare import Comparison, Question, compare_in
from trainledger.queries.comparison.curves import count_of
from trainledger.queries.comparison.figure import figure_of
from trainledger.queries.comparison.leads import mean_of_finite
from trainledger.queries.comparison.sides import Group, cut_sides, gather, labels_of
from trainledger.queries.engine.database import literal
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.report.figures import (
    ALPHA,
    CaptionedFigure,
    captioned_plots,
    captioned_table,
)
from trainledger.queries.leaves.studies.scripts.judging import Judgement, judge_claim
from trainledger.queries.tracking.run_table import RunTable
from trainledger.replay.leaves.review.cases import Case, Remark, Topic, same_values, staged_failures

_SOURCES = "select distinct run_id, path, holds, digest from sources where list_contains($run_ids, run_id) and certain"
_CHARGED = """
    select run_id from runs
    where list_contains($run_ids, parent_id) or (list_contains($run_ids, run_id) and search_id is not null)
    order by run_id limit 1
"""


def unplanned_case(session: Session, claim: Publication) -> Case:
    try:
        asked = msgspec.json.decode(claim.question or "", type=Question)
    except (msgspec.DecodeError, RecursionError) as error:
        raise CorruptLedger(f"the claim's question cannot be read: {error}") from None
    condition = asked.where
    if condition:  # SQL can write files, so the author's is only shown.
        quoted = ", ".join(map(literal, claim.chosen))
        asked = msgspec.structs.replace(asked, where=f"run_id in ({quoted or 'null'})")
    found, cuts = compare_in(session, asked, lambda notice: None)
    tried = {each.side: len(each.trials) for each in found.searches}
    judgement = judge_claim(
        session,
        found.run_ids,
        better=str(claim.better),
        metric=found.metric,
        lower=asked.lower,
        at=asked.at,
        budget=asked.budget,
        margin=claim.margin,
        alpha=min(asked.alpha, ALPHA),
        tried=tried,
    )
    run_ids = [each for own in found.run_ids.values() for each in own]
    afterwards = (
        "the claim was made afterwards: its author had seen the runs when they chose its metric, budget and "
        "groups"
    )
    remarks = [
        Remark(
            "registration", False, afterwards, "it was made afterwards, by an author who had seen the results"
        ),
        *_unequal_sides(session, found, judgement.better),
        *_choice_of_runs(session, asked, found, judgement),
    ]
    if condition:
        only = f"only the runs that its author chose were compared, as those that meet `{condition[:200]}`"
        remarks.append(Remark("runs", False, only, "its author chose which runs to compare"))
    if not tried:
        remarks.append(
            Remark("selection", False, "with no --tune, nothing shows how the settings were chosen")
        )
    remarks += same_values(session, found.metric, asked.select_by, run_ids)
    passes: dict[Topic, str] = {
        "registration": "",
        "runs": f"{len(run_ids):,} runs are compared. With no plan, nothing says which others there should be.",
        "equal_terms": "The methods had the same code, data and budget, and the better one was not tuned harder.",
        "selection": f"Settings were chosen by {asked.select_by}." if tried else "",
    }

    def figures() -> list[CaptionedFigure]:
        sql, title = "-- trainledger compare FILE", f"{found.metric} against {asked.at}"
        rows = [
            {"side": each.side, "mean": each.mean, "sd": each.sd, "seeds": each.seeds, "failed": each.failed}
            for each in found.sides
        ]
        plot = figure_of(cuts, found.metric, asked.at, None, asked.alpha)
        return [
            *captioned_plots("Curves against cost", title, sql, [plot]),
            *captioned_table("Sides", found.headline, sql, rows),
        ]

    return Case(
        judgement.statement,
        judgement.sentence,
        judgement.verdict,
        passes,
        remarks,
        figures,
        run_ids,
        judgement,
        by=asked.by,
        failed=set(judgement.failed),
        staged=staged_failures(session, run_ids, judgement.failed),
    )


def _unequal_sides(session: Session, found: Comparison, better: str) -> Iterator[Remark]:
    tried = {each.side: each.tried for each in found.sides}
    if fewer := [side for side, number in tried.items() if number < tried[better]]:
        yield Remark(
            "equal_terms",
            True,
            f"{better} was tuned harder: it tried {tried[better]} configurations, and {fewer[0]} {tried[fewer[0]]}",
        )
    sides = {run_id: side for side, own in found.run_ids.items() for run_id in own}
    read: dict[tuple[str, str], set[tuple[str, str | None]]] = defaultdict(set)
    for row in session.rows(_SOURCES, {"run_ids": list(sides)}):
        read["data" if row["holds"] == "data" else "code", sides[row["run_id"]]].add(
            (row["path"], row["digest"])
        )
    for rival in found.run_ids.keys() - {better}:
        ours, theirs = ({digest for _, digest in read["data", side]} for side in (better, rival))
        if paths := sorted(
            path for side in (better, rival) for path, digest in read["data", side] if digest in ours ^ theirs
        ):
            yield Remark(
                "equal_terms",
                True,
                f"the methods had different input data: only one of {better} and {rival} read that {paths[0]}",
            )
        shared = {path for path, _ in read["code", better]} & {path for path, _ in read["code", rival]}
        if paths := sorted(shared & {path for path, _ in read["code", better] ^ read["code", rival]}):
            yield Remark(
                "equal_terms",
                True,
                f"the code changed in between: {better} and {rival} used different versions of {paths[0]}",
            )


def _choice_of_runs(
    session: Session, asked: Question, found: Comparison, judgement: Judgement
) -> Iterator[Remark]:
    table = RunTable(session)
    groups = [
        each
        for each in gather(table, asked.by, asked.where, asked.at, lambda notice: None)
        if each.label in found.run_ids
    ]
    if not labels_of(table, asked.by)[1]:
        tagged = "only its author's tags say which group each run is in"
        yield Remark("runs", False, tagged, tagged)
    for row in session.rows(_CHARGED, {"run_ids": [each.run_id for each in judgement.runs]}):
        yield Remark(
            "runs", True, f"run {row['run_id']} adds costs to a compared run that no replay would confirm"
        )
    for group in groups:
        shown = {run.configuration for run in group.runs if run.run_id in found.run_ids[group.label]}
        if left := [run.run_id for run in group.passed_over if run.configuration in shown]:
            runs = count_of(len(left), "run")
            yield Remark(
                "runs", True, f"{group.label} left out {runs} of the same configuration, such as {left[0]}"
            )
    ours = {each.seed for each in judgement.runs if each.side == judgement.better}
    theirs = {each.seed for each in judgement.runs if each.side != judgement.better}
    if ours & theirs and theirs - ours:
        lacking = f"{judgement.better} has no run for {count_of(len(theirs - ours), 'seed')} that a rival has"
        yield Remark("runs", False, lacking, lacking)
    if judgement.verdict == "supported":
        yield from _stronger_rivals(session, groups, judgement)


def _stronger_rivals(session: Session, groups: list[Group], judgement: Judgement) -> Iterator[Remark]:
    """A rival can be made to lose by leaving its best settings out, or by averaging them with its worst."""
    everyone = [run.run_id for group in groups for run in group.runs + group.passed_over]
    data: dict[str, set[str | None]] = defaultdict(set)
    for row in session.rows(_SOURCES, {"run_ids": everyone}):
        data[row["run_id"]] |= {row["digest"]} if row["holds"] == "data" else set()
    compared = set().union(*(data[each.run_id] for each in judgement.runs))
    settings: dict[str, list[str]] = defaultdict(list)
    sides = {}
    for number, group in enumerate(groups):
        for run in (run for run in group.runs + group.passed_over if data[run.run_id] <= compared):
            settings[name := f"{number} {run.configuration}"].append(run.run_id)
            sides[name] = group.label
    cuts = cut_sides(session, settings, judgement.metric, judgement.at, judgement.budget, [])
    means = {name: mean for name, cut in cuts.items() if (mean := mean_of_finite(cut)) is not None}
    sign = -1 if judgement.lower else 1
    ours = max((sign * mean for name, mean in means.items() if sides[name] == judgement.better), default=None)
    theirs = {name: sign * mean for name, mean in means.items() if sides[name] != judgement.better}
    if ours is not None and theirs and ours - max(theirs.values()) <= judgement.margin:
        best = max(theirs, key=theirs.__getitem__)
        yield Remark(
            "selection",
            True,
            f"{sides[best]} was not compared at its best settings: those of run {settings[best][0]} give "
            f"{means[best]:.4g}, and the best of {judgement.better} give {sign * ours:.4g}",
        )
