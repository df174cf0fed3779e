"""Checks that the sides were tuned alike, chosen for as the plan says, and judged at a like cost."""

from collections.abc import Iterator
from statistics import median

import msgspec

from trainledger.ledger.leaves.studies.scripts import CONFIRM, SCREEN, Settings, as_json, described, spelled
from trainledger.ledger.messages.suggest import choose_from
from trainledger.queries.comparison.curves import count_of
from trainledger.queries.comparison.cutting import COST_TOLERANCE, furthest
from trainledger.queries.comparison.sides import cut_sides
from trainledger.queries.leaves.studies.scripts.record import Finding, Record, grouped, named

_LOGGED = """
    select run_id, metric, bool_and(isfinite(value)) as is_finite from metric_points
    where run_id in (select unnest($run_ids)) group by all order by all
"""
_MOST_NAMES = 30
_EVEN_OUT = (
    "Train the cheaper method for longer, log the metric more often, or hold another cost equal in claim.at"
)


def absent_metrics(record: Record) -> Iterator[Finding]:
    """A run that diverged may have stopped before it came to a metric, so it shows nothing about the script."""
    logged = grouped(record.rows(_LOGGED), "run_id")
    sound = [
        run
        for run in record.runs
        if run.state == "completed" and all(row["is_finite"] for row in logged.get(run.run_id, []))
    ]
    for key in ("metric", "select_by"):
        metric = getattr(record.claim, key)
        for method in record.study.trials if metric else ():
            own = [run for run in sound if run.method == method]
            names = sorted({row["metric"] for run in own for row in logged.get(run.run_id, [])})
            if own and metric not in names:
                known = choose_from(metric, names[:_MOST_NAMES]) if names else "it logged nothing"
                sentence = f"claim.{key} is {metric}, which {named(own[0])} never logged; {known}"
                yield Finding("metrics", True, sentence, own[0].run_id)
                break
    for run in (run for run in sound if run.stage == SCREEN):
        if all(row["metric"] != record.claim.select_by for row in logged.get(run.run_id, [])):
            sentence = f"{named(run)} has no {record.claim.select_by}, so its settings could not be chosen"
            yield Finding("metrics", False, sentence, run.run_id)
    for problem in record.problems():
        yield Finding("metrics", True, f"claim.at is {record.claim.at}, but {problem.removesuffix('.')}")


def unequal_tuning(record: Record) -> Iterator[Finding]:
    """More trials for a rival only make the claim harder to support."""
    better, trials = record.claim.better, record.study.trials
    for rival in trials:
        if len(trials[rival]) != len(trials[better]):
            less, more = sorted((better, rival), key=lambda method: len(trials[method]))
            sentence = (
                f"{more} was tuned harder than {less}: it tries {count_of(len(trials[more]), 'setting')}, "
                f"against {len(trials[less]):,}"
            )
            is_fault = more == better and "trials" not in record.claim.unequal
            caveat = f"{better} was tuned harder" if more == better else None
            yield Finding("tuning_effort", is_fault, sentence, caveat=caveat)


def settings_at_an_edge(record: Record) -> Iterator[Finding]:
    for method, settings in record.chosen.items():
        for name, value in settings.items():
            tried = {each[name] for each in record.study.trials[method]}
            numbers = [each for each in tried if not isinstance(each, bool | str)]
            if len(numbers) == len(tried) > 1 and value in (min(numbers), max(numbers)):
                edge = "lowest" if value == min(numbers) else "highest"
                sentence = (
                    f"the best {name} of {method}, {spelled(value)}, is at the edge of its range: it is the {edge} "
                    "that was tried, so a better one may lie beyond"
                )
                yield Finding("tuning_range", False, sentence)


def unfounded_choices(record: Record) -> Iterator[Finding]:
    starts = [
        row["start_ns"] for run in record.of_stage(CONFIRM) for row in record.attempts.get(run.run_id, [])
    ]
    for method, trials in record.study.trials.items():
        recorded = record.choices.get(method, [])
        if len(trials) == 1 or not (recorded or starts):
            continue
        if not recorded:
            fault = "has no recorded choice of settings, though the confirmation has begun"
        elif len({row["settings"] for row in recorded}) > 1:
            fault = "has more than one recorded choice of settings"
        elif method not in record.chosen:
            fault = (
                f"was given the settings {recorded[0]['settings']!s:.200}, which are not among those that it "
                "tuned over"
            )
        elif not record.has_ended(SCREEN):
            fault = "had its settings chosen before all of its tuning runs had ended"
        elif (best := record.best_of(method)) != as_json(record.chosen[method]):
            fault = (
                f"was given {described(record.chosen[method])}, but by {record.claim.select_by} the best "
                f"setting is {described(msgspec.json.decode(best, type=Settings))}"
            )
        elif starts and min(starts) < recorded[0]["time_ns"]:
            fault = "had its settings chosen after the confirmation began"
        else:
            continue
        yield Finding("choice", True, f"{method} {fault}")


def unequal_budgets(record: Record) -> Iterator[Finding]:
    """A value counts only if it was logged within the budget, so work beyond it is no fault unless no value is."""
    judgement, claim = record.judgement, record.claim
    if judgement is None:
        return
    runs = {run.run_id: run for run in record.of_stage(CONFIRM)}
    cuts = cut_sides(
        record.session, record.sides(runs.values()), claim.metric, claim.at, claim.budget, [], True
    )
    budget = f"the budget of {judgement.budget:,.10g} {claim.at}"
    slack = 1 + (10 if claim.at in ("seconds", "joules") else 1) * COST_TOLERANCE
    for method, cut in cuts.items():
        for curve in (each for each in cut.unscored if len(each.costs)):
            sentence = (
                f"{named(runs[curve.run.run_id])} was given more than {budget} allows: it first logged "
                f"{claim.metric} at {curve.costs[0]:,.10g}"
            )
            yield Finding("equal_cost", True, sentence, curve.run.run_id)
        reaches = {curve.run.run_id: float(curve.costs[-1]) for curve in cut.used}
        if reaches and (most := max(reaches.values())) > cut.budget * slack:
            sentence = (
                f"{method} was given more than {budget}: its runs went on to {most:,.10g}. Only what they "
                "logged within the budget counts, though a schedule may have been set for the longer run"
            )
            caveat = None if method == claim.better else f"{method} was cut off before the end of its runs"
            yield Finding("equal_cost", False, sentence, caveat=caveat)
        if reaches and claim.budget is None:
            shortest = min(reaches, key=reaches.__getitem__)
            if reaches[shortest] <= cut.budget < median(reaches.values()) / slack:
                sentence = (
                    f"{named(runs[shortest])} stopped sooner than the other runs of its method, and so set "
                    f"{budget}"
                )
                yield Finding("equal_cost", False, sentence, shortest)
    ours = cuts[claim.better].spent()
    for rival in judgement.rivals:
        if ours and (theirs := cuts[rival.side].spent()) and max(ours, theirs) > min(ours, theirs) * slack:
            is_fault = rival.reason == "unequal_cost"
            opening = "the methods were compared at unequal cost:" if is_fault else "within the budget,"
            sentence = (
                f"{opening} the values of {claim.better} cost {round(ours, 3):,.15g} {claim.at}, and those of "
                f"{rival.side} {round(theirs, 3):,.15g}"
            )
            yield Finding("equal_cost", is_fault, sentence + f". {_EVEN_OUT}" * is_fault)


def unequal_cost_ahead(record: Record) -> str | None:
    """Say if the tuning runs show that a rival ends long before it has spent what the claimed method does."""
    claim, sides = record.claim, record.sides(record.of_stage(SCREEN))
    cuts = cut_sides(record.session, sides, claim.metric, claim.at, claim.budget, [], True)
    ours = cuts[claim.better].spent() or 0
    for rival, cut in cuts.items():
        if 0 < (theirs := furthest(cut.used)) < ours / (1 + 10 * COST_TOLERANCE):
            return (
                f"in tuning, {rival} ended at {theirs:,.10g} {claim.at}, and {claim.better} was scored at "
                f"{ours:,.10g}. No lead will count at such unequal cost, so you may want to stop now. {_EVEN_OUT}"
            )
    return None
