"""Choosing each side's best setting, and what the search for it cost."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

import msgspec

from trainledger.queries.comparison.curves import Curve
from trainledger.queries.comparison.cutting import Cut, amount, cut_at, furthest
from trainledger.queries.comparison.direction import required_direction
from trainledger.queries.comparison.sides import check_numbers, cut_sides
from trainledger.queries.engine.session import Session

_SPENT = """
    select
        run_id, n_data as examples, n_tokens as tokens, flops, n_updates as updates, n_updates as steps,
        worker_s as seconds, energy_j as joules
    from budget_own
"""


class Trial(msgspec.Struct, frozen=True):
    """One setting of a search. `score` is its mean at the budget, and is None if no run of it has a value.

    `cost` is all that its runs spent. `spent` and `best` are the search's running total and its best score so far,
    so together they give the best score against the search's budget.
    """

    setting: str
    score: float | None
    runs: int
    failed: int
    cost: float
    spent: float
    best: float | None


class Search(msgspec.Struct, frozen=True):
    """One side's settings in the order tried, scored at one `budget`. `best` is None if none of them has a score."""

    side: str
    best: str | None
    budget: float
    cost: float
    trials: list[Trial]


def choose_settings(
    session: Session,
    sides: Mapping[str, Mapping[str, Sequence[str]]],
    *,
    select_by: str,
    tested_on: str,
    lower: bool | None = None,
    at: str = "examples",
    budget: float | None = None,
    planned: bool = False,
) -> dict[str, Search]:
    """Choose each side's best setting by one metric. `sides` gives each side's settings, and the run ids of each.

    All are cut at the budget. By default that is the one that all reached, but no less than the default for the metric
    `tested_on`, or a setting could be chosen for its first epoch and tested on its last. Hidden runs count. A tie goes
    to the earlier setting.
    """
    check_numbers(at, budget, 0.05)
    lower = required_direction(select_by, lower)
    listed = {side: [each for ids in settings.values() for each in ids] for side, settings in sides.items()}
    cuts = cut_sides(session, listed, select_by, at, budget, [], planned)
    if budget is None:
        tested = cut_sides(session, listed, tested_on, at, None, [], planned)
        cuts = {
            side: cut_at(side, cut.shown, max(cut.budget, tested[side].budget)) for side, cut in cuts.items()
        }
    spent = {row["run_id"]: float(row[at] or 0) for row in session.rows(_SPENT)}
    searches = {}
    for side, settings in sides.items():
        curves = {curve.run.run_id: curve for curve in cuts[side].shown}
        tried = [
            cut_at(name, map(curves.__getitem__, ids), cuts[side].budget) for name, ids in settings.items()
        ]
        searches[side] = _search(cuts[side], tried, spent, lower, at)
    return searches


def scores_of(settings: Sequence[Cut], lower: bool) -> list[float | None]:
    """Return each setting's mean over the seeds that all have, or over its own if they have none in common.

    A failed run scores below the search's worst value, by as much as its best value lies above that.
    """
    samples = [cut.values() if cut.used else {} for cut in settings]
    finite = [value for sample in samples for value in sample.values() if math.isfinite(value)]
    if not finite:
        return [None] * len(settings)
    best, worst = (min(finite), max(finite)) if lower else (max(finite), min(finite))
    stand_in = worst + ((worst - best) or (abs(worst) or 1.0) * (1 if lower else -1))
    shared = set.intersection(*(set(sample) for sample in samples if sample))
    return [
        fmean(stand_in if math.isnan(sample[seed]) else sample[seed] for seed in shared or sample)
        if sample
        else None
        for sample in samples
    ]


def _search(side: Cut, settings: Sequence[Cut], spent: Mapping[str, float], lower: bool, at: str) -> Search:
    trials: list[Trial] = []
    chosen, best, total = None, None, 0.0
    for cut, score in zip(settings, scores_of(settings, lower), strict=True):
        if score is not None and (best is None or (score < best if lower else score > best)):
            chosen, best = cut.label, score
        cost = math.fsum(_cost_of(curve, spent) for curve in cut.shown)
        total += cost
        trials.append(
            Trial(
                cut.label, score, len(cut.shown), len(cut.failed), amount(cost, at), amount(total, at), best
            )
        )
    return Search(side.label, chosen, amount(side.budget, at), amount(total, at), trials)


def _cost_of(curve: Curve, spent: Mapping[str, float]) -> float:
    """An imported run records no work, so its last step or time is all that is known of its cost."""
    return max(spent.get(curve.run.run_id, 0.0), furthest([curve]))
