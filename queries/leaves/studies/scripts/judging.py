"""Judging the claim that one side is better than each other at equal cost. Studies and reviews rest on this."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import choose_from
from trainledger.queries.comparison.curves import Curve, count_of
from trainledger.queries.comparison.cutting import Cut, amount
from trainledger.queries.comparison.direction import required_direction
from trainledger.queries.comparison.leads import (
    finite_or_none,
    lead_of,
    left_out_by_exports,
    mean_of_finite,
    standing,
)
from trainledger.queries.comparison.sides import check_numbers, cut_sides
from trainledger.queries.engine.session import Session
from trainledger.queries.statistics.differences import MIN_SEEDS, seeds_to_show

Outcome = Literal["supported", "refuted", "inconclusive"]

_REASONS = {
    "undecided": "the noise between seeds could explain its difference from {rival}",
    "too_few_seeds": f"a verdict needs {MIN_SEEDS} seeds, and against {{rival}} there are {{seeds}}",
    "no_variance": "neither it nor {rival} varies with the seed, so there is nothing to test",
    "unequal_cost": "it and {rival} were not scored at similar enough costs to tell",
    "incomplete": "runs that have no value at the budget could overturn the result against {rival}",
}


class Rival(msgspec.Struct, frozen=True):
    """The claimed side against one other. `lead` is by how much it is better, so it is positive if the claim holds.

    The true lead is above `low` with confidence 1 − α. It is below `high`, for all rivals at once, with the same.
    The figures are None if there are too few seeds for them, or if every run of a side failed. `reason` says why
    the `verdict` is inconclusive, and is a verdict of `compare`. `sd` is that of one seed's lead.
    """

    side: str
    verdict: Outcome
    reason: str | None
    lead: float | None
    low: float | None
    high: float | None
    p: float
    sd: float | None
    seeds: int
    paired: bool


class RunValue(msgspec.Struct, frozen=True):
    """What one run gave at the budget, and the event that supplied it. Those fields are None if no event did.

    `use` is the list of a `Cut` that the run is in: used, failed, unfinished, unscored or redone.
    """

    run_id: str
    side: str
    seed: str
    use: str
    value: float | None = None
    cost: float | None = None
    attempt: int | None = None
    seq: int | None = None
    step: int | None = None


class Judgement(msgspec.Struct, frozen=True):
    """The verdict on a claim, and all that it rests on. `means` are over each side's seeds that did not fail.

    `statement` is the claim alone, as a clause.
    """

    statement: str
    verdict: Outcome
    sentence: str
    better: str
    metric: str
    lower: bool
    at: str
    budget: float
    margin: float
    means: dict[str, float | None]
    rivals: list[Rival]
    runs: list[RunValue]
    failed: list[str]
    notices: list[str]


def judge_claim(
    session: Session,
    sides: Mapping[str, Sequence[str]],
    *,
    better: str,
    metric: str,
    lower: bool | None = None,
    at: str = "examples",
    budget: float | None = None,
    margin: float = 0.0,
    alpha: float = 0.05,
    planned: bool = False,
    tried: Mapping[str, int] | None = None,
) -> Judgement:
    """Judge the claim that the side `better` leads each other by more than the margin. `sides` gives their run ids.

    Every run that is listed counts, hidden or not, and one that the ledger lacks is unfinished. With `planned`, the
    caller vouches that the runs were fixed beforehand: there is then no verdict until all have ended, and an export
    takes nothing from it, and a run that failed is a loss whenever it failed.
    If each side's setting was chosen on these very seeds, `tried` says from how many.
    """
    if better not in sides:
        raise BadInput(
            f"the claim is about {better!r}, which is not among the methods; {choose_from(better, sides)}"
        )
    if len(sides) < 2:
        raise BadInput(f"the claim needs another method to compare {better!r} with")
    check_numbers(at, budget, alpha)
    if not math.isfinite(margin):
        raise BadInput(f"margin: expected a finite difference in {metric}, found {margin}")
    lower, notices = required_direction(metric, lower), list[str]()
    cuts = cut_sides(session, sides, metric, at, budget, notices, planned)
    ours = cuts[better]
    rivals = _rivals(
        ours, [cut for cut in cuts.values() if cut is not ours], lower, margin, alpha, tried or {}
    )
    verdict, grounds = _outcome(rivals, better)
    n_left_out, is_selection = left_out_by_exports(session, [each for ids in sides.values() for each in ids])
    if planned and (waiting := sum(len(cut.unfinished) for cut in cuts.values())):
        verdict, grounds = "inconclusive", f"the ledger has no end of {count_of(waiting, 'planned run')}"
    elif is_selection and not planned and verdict != "inconclusive":
        verdict = "inconclusive"
        grounds = f"this ledger is an export that left out {count_of(n_left_out, 'run')}"
    if failures := [f"{len(cut.failed)} of {cut.label}" for cut in cuts.values() if cut.failed]:
        grounds += f", with each failed run counted as a loss ({', '.join(failures)})"
    others = " and ".join(rival.side for rival in rivals)
    statement = (
        f"{statement_of(better, others, metric, lower, margin)} "
        f"at {ours.budget:,.{15 if ours.budget >= 1e9 else 10}g} {at}"
    )
    return Judgement(
        statement=statement,
        verdict=verdict,
        sentence=f"The claim that {statement} is {verdict}: {grounds}.",
        better=better,
        metric=metric,
        lower=lower,
        at=at,
        budget=amount(ours.budget, at),
        margin=margin,
        means={label: mean_of_finite(cut) for label, cut in cuts.items()},
        rivals=rivals,
        runs=[value for cut in cuts.values() for value in run_values(cut, at)],
        failed=[curve.run.run_id for cut in cuts.values() for curve in cut.failed],
        notices=notices,
    )


def statement_of(better: str, others: str, metric: str, lower: bool, margin: float) -> str:
    """A margin below 0 claims no lead at all, only that the side is not much worse."""
    if margin < 0:
        return f"{better} trails {others} in {metric} by less than {-margin:g}, if at all,"
    beyond = f" by more than {margin:g}" if margin else ""
    return f"{better} has a {'lower' if lower else 'higher'} {metric} than {others}{beyond}"


def verdicts_against(
    ours: Cut, others: Sequence[Cut], lower: bool, margin: float, alpha: float, tried: Mapping[str, int]
) -> list[tuple[Outcome, str | None]]:
    """Return the verdict against each rival, and the reason if it is inconclusive."""
    verdicts: list[tuple[Outcome, str | None]] = []
    for theirs in others:
        to_support, to_refute = _tails(ours, theirs, len(others), alpha, tried)
        ahead = standing(ours, theirs, lower, to_support, margin)
        behind = standing(theirs, ours, lower, to_refute, -margin)
        if "leads" in (ahead, behind):
            verdicts.append(("supported" if ahead == "leads" else "refuted", None))
        else:
            verdicts.append(("inconclusive", behind if ahead == "undecided" else ahead))
    return verdicts


def _tails(
    ours: Cut, theirs: Cut, rivals: int, alpha: float, tried: Mapping[str, int]
) -> tuple[float, float]:
    """Support needs a lead over every rival, so each test of it may use all of α. One rival can refute, so they share."""
    return alpha / tried.get(ours.label, 1), alpha / rivals / tried.get(theirs.label, 1)


def _rivals(
    ours: Cut, others: Sequence[Cut], lower: bool, margin: float, alpha: float, tried: Mapping[str, int]
) -> list[Rival]:
    rivals, verdicts = [], verdicts_against(ours, others, lower, margin, alpha, tried)
    for theirs, (verdict, reason) in zip(others, verdicts, strict=True):
        found = lead_of(ours, theirs, lower)
        to_support, to_refute = _tails(ours, theirs, len(others), alpha, tried)
        rivals.append(
            Rival(
                side=theirs.label,
                verdict=verdict,
                reason=reason,
                lead=finite_or_none(found.difference),
                low=finite_or_none(found.difference - found.reach(to_support)),
                high=finite_or_none(found.difference + found.reach(to_refute)),
                p=min(1.0, found.p_above(margin) * tried.get(ours.label, 1)),
                sd=finite_or_none(found.se * math.sqrt(found.n_seeds)),
                seeds=found.n_seeds,
                paired=found.paired,
            )
        )
    return rivals


def seeds_for_claim(
    rivals: Sequence[Rival],
    *,
    margin: float = 0.0,
    lead: float | None = None,
    alpha: float = 0.05,
    power: float = 0.8,
) -> int:
    """Return the seeds that give a true claim this chance of support, judging by the rivals of a pilot or a screen.

    The true lead over each is taken to be `lead`, or else the one that the pilot found.
    """
    if not 0 < power < 1:
        raise BadInput(f"power: expected a number between 0 and 1, found {power}")
    needed = MIN_SEEDS
    for rival in rivals:
        if rival.sd is None or rival.lead is None:
            raise BadInput(f"the noise against {rival.side} is not known; it takes two seeds of each method")
        beyond = (rival.lead if lead is None else lead) - margin
        if beyond <= 0:
            raise BadInput(f"the lead over {rival.side} is not above {margin:g}, so no seeds would show it")
        needed = max(needed, seeds_to_show(beyond, rival.sd, tail=alpha, power=1 - (1 - power) / len(rivals)))
    return needed


def _outcome(rivals: Sequence[Rival], better: str) -> tuple[Outcome, str]:
    """Return the verdict, and its grounds against the rival that decides it."""
    if refuting := [rival for rival in rivals if rival.verdict == "refuted"]:
        return "refuted", _in_words(min(refuting, key=lambda rival: rival.lead or -math.inf), better)
    if open_ones := [rival for rival in rivals if rival.reason]:
        rival = open_ones[0]
        reason = _REASONS[str(rival.reason)].format(rival=rival.side, seeds=rival.seeds)
        has_figures = rival.reason == "undecided" and rival.lead is not None
        return "inconclusive", f"{_in_words(rival, better)}, and {reason}" if has_figures else reason
    return "supported", _in_words(max(rivals, key=lambda rival: rival.p), better)


def _in_words(rival: Rival, better: str) -> str:
    if rival.lead is None or rival.low is None or rival.high is None:
        return f"every run of {better if rival.verdict == 'refuted' else rival.side} failed"
    verb, (size, low, high) = "leads", (rival.lead, rival.low, rival.high)
    if size < 0:
        verb, (size, low, high) = "trails", (-size, -high, -low)
    return f"it {verb} {rival.side} by {size:.3g} (interval {low:.3g} to {high:.3g}) over {rival.seeds} seeds"


def run_values(cut: Cut, at: str) -> list[RunValue]:
    uses = ("used", "failed", "unfinished", "unscored", "redone")
    return [_run_value(curve, cut, use, at) for use in uses for curve in getattr(cut, use)]


def _run_value(curve: Curve, cut: Cut, use: str, at: str) -> RunValue:
    run, index = curve.run, max(curve.last_within(cut.budget), 0)
    names = run.run_id, cut.label, str(run.seed), use
    if (
        curve.events is None
        or not len(curve.values)
        or (use != "used" and math.isfinite(curve.values[index]))
    ):
        return RunValue(*names)
    [event] = curve.events.slice(index, 1).to_pylist()
    return RunValue(*names, float(curve.values[index]), amount(float(curve.costs[index]), at), **event)
