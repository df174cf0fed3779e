"""Whether one side leads another, once noise, cost and the runs that are not in the figures have been allowed for."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from statistics import fmean
from typing import Literal

from trainledger.queries.comparison.curves import count_of
from trainledger.queries.comparison.cutting import COST_TOLERANCE, Cut, cut_at
from trainledger.queries.engine.session import Session
from trainledger.queries.statistics.differences import MIN_SEEDS, Estimate, Sample, estimate

Standing = Literal["leads", "undecided", "too_few_seeds", "no_variance", "unequal_cost", "incomplete"]

# An export of an export keeps the earlier one's record. A plan lists its runs, so a reader sees if any is missing.
_OMISSIONS = """
    select
        (select coalesce(sum(n_left_out + n_damaged_streams), 0)::bigint from exports) as n_left_out,
        coalesce(bool_and(plan is not null), false) and not exists (
            from runs
            where status = 'planned' and plan in (select plan from runs where list_contains($run_ids, run_id))
        ) as is_whole_plan
    from runs
    where list_contains($run_ids, run_id)
"""


def lead_of(ahead: Cut, behind: Cut, lower: bool) -> Estimate:
    """Estimate by how much the first side is better than the second."""
    return estimate(rising(ahead.values(), lower), rising(behind.values(), lower))


def standing(ahead: Cut, behind: Cut, lower: bool, tail: float, margin: float = 0.0) -> Standing:
    """Say whether the first side is better by more than the margin, with a chance of at most `tail` of a false lead."""
    if any(not cut.values() and any(len(curve.costs) for curve in cut.unscored) for cut in (ahead, behind)):
        return "unequal_cost"
    found = _at_like_cost(ahead, behind, lower, tail, margin)
    if found != "leads":
        return found
    # Whoever stopped, hid or did not score a run may have known how it was going. So the lead must also stand with the
    # hidden runs put back, and with those of its own runs that have no value counted as failures.
    whole, rival = _with_hidden(ahead), _with_hidden(behind)
    whole = replace(whole, failed=whole.failed + whole.unfinished + whole.unscored)
    if _at_like_cost(whole, rival, lower, tail, margin) != "leads":
        return "incomplete"
    others = defaultdict(list)
    for curve in behind.hidden:
        if curve not in rival.shown:
            others[curve.run.configuration].append(curve)
    hidden = (cut_at(behind.label, curves, behind.budget) for curves in others.values())
    return "incomplete" if any(lead_of(ahead, cut, lower).difference <= margin for cut in hidden) else "leads"


def left_out_by_exports(session: Session, run_ids: Collection[str]) -> tuple[int, bool]:
    """Return how many runs the exports that made this ledger left out, and whether any may belong beside these."""
    [row] = session.rows(_OMISSIONS, {"run_ids": list(run_ids)})
    return row["n_left_out"], bool(row["n_left_out"] and not row["is_whole_plan"])


def export_cautions(session: Session, studies: Collection[str | None] | None = None) -> list[str]:
    """Return the sentence that stands in place of a verdict on these studies, or on all runs, if they are a selection."""
    rows = session.rows("select run_id, study from runs")
    n_left_out, is_selection = left_out_by_exports(
        session, [row["run_id"] for row in rows if studies is None or row["study"] in studies]
    )
    runs = count_of(n_left_out, "run")
    return [
        f"This ledger is an export that left out {runs}, which could overturn what it shows, so it gives no verdict."
    ] * is_selection


def _at_like_cost(ahead: Cut, behind: Cut, lower: bool, tail: float, margin: float) -> Standing:
    ours, theirs = rising(ahead.values(), lower), rising(behind.values(), lower)
    found = estimate(ours, theirs)
    if found.n_seeds < MIN_SEEDS:
        return "too_few_seeds"
    if all(min(side.values()) == max(side.values()) for side in (ours, theirs)) and not (
        ahead.failed or behind.failed
    ):
        return "no_variance"
    if found.p_above(margin) > tail:
        return "undecided"
    if (spent := (ahead.spent() or 0) / (1 + COST_TOLERANCE)) > (behind.spent() or 0):
        # The other side's values are older. The lead must stand against its next ones too.
        later = behind.values_after(spent)
        if later is None or estimate(ours, rising(later, lower)).p_above(margin) > tail:
            return "unequal_cost"
    return "leads"


def _with_hidden(cut: Cut) -> Cut:
    """Put back the hidden runs. Where the side shows one configuration, those of another were no seeds of it."""
    shown = {curve.run.configuration for curve in cut.shown}
    hidden = [curve for curve in cut.hidden if len(shown) > 1 or curve.run.configuration in shown]
    return cut_at(cut.label, cut.shown + hidden, cut.budget)


def rising(values: Sample, lower: bool) -> Sample:
    """Return the values with the sign that makes higher better."""
    return {seed: -value for seed, value in values.items()} if lower else values


def finite_or_none(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def mean_of_finite(cut: Cut) -> float | None:
    values = list(filter(math.isfinite, cut.values().values()))
    return fmean(values) if values else None
