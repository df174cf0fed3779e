"""Each two sides of a comparison, with verdicts and intervals that hold for all pairs at once."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Literal

import msgspec

from trainledger.queries.comparison.cutting import Cut, amount
from trainledger.queries.comparison.leads import finite_or_none, lead_of, rising, standing
from trainledger.queries.statistics.differences import probability_above

Verdict = Literal[
    "a_better", "b_better", "undecided", "too_few_seeds", "no_variance", "unequal_cost", "incomplete"
]
MEANINGS = {
    "a_better": "{a} is better than {b}",
    "b_better": "{b} is better than {a}",
    "undecided": "{a} and {b} cannot be told apart, which does not show that they are equal",
    "too_few_seeds": "{a} and {b} have too few seeds for a verdict",
    "no_variance": "{a} and {b} each give one value whatever the seed, so there is nothing to test",
    "unequal_cost": "{a} and {b} were not scored at similar enough costs to tell. Log the metric more often, or "
    "train the cheaper one for longer",
    "incomplete": "{a} and {b} differ in the runs shown, but the runs that were left out could overturn that",
}


class Pair(msgspec.Struct, frozen=True):
    """Two sides at one budget. `difference` is a − b, and the intervals of all pairs hold at once.

    `p_better` is the probability that a run of a is better than a run of b. `seeds` counts those that are
    `paired`, or else those of the side that has fewer. A failed run counts in every figure, as a loss.
    """

    a: str
    b: str
    budget: float
    difference: float | None
    low: float | None
    high: float | None
    p_adjusted: float | None
    p_better: float | None
    paired: bool
    verdict: Verdict
    seeds: int


def every_pair(
    cuts: Sequence[Cut], lower: bool, alpha: float, at: str, tried: Mapping[str, int]
) -> list[Pair]:
    """Compare each two sides. `tried` says from how many settings a side was chosen, if it was."""
    pairs = []
    verdicts = verdicts_of_pairs(cuts, lower, alpha, tried)
    for (a, b, a_tests, b_tests), verdict in zip(_tests(cuts, tried), verdicts, strict=True):
        found = lead_of(a, b, lower)
        lead = found.difference
        low, high = lead - found.reach(alpha / a_tests), lead + found.reach(alpha / b_tests)
        p = min(1.0, found.p_above() * a_tests, lead_of(b, a, lower).p_above() * b_tests)
        samples = rising(a.values(), lower), rising(b.values(), lower)
        pairs.append(
            Pair(
                a=a.label,
                b=b.label,
                budget=amount(a.budget, at),
                difference=finite_or_none(0.0 - lead if lower else lead),
                low=finite_or_none(0.0 - high if lower else low),
                high=finite_or_none(0.0 - low if lower else high),
                p_adjusted=None if math.isnan(found.se) else p,
                p_better=probability_above(*samples) if found.n_seeds else None,
                paired=found.paired,
                verdict=verdict,
                seeds=found.n_seeds,
            )
        )
    return pairs


def verdicts_of_pairs(
    cuts: Sequence[Cut], lower: bool, alpha: float, tried: Mapping[str, int]
) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for a, b, a_tests, b_tests in _tests(cuts, tried):
        ahead, behind = standing(a, b, lower, alpha / a_tests), standing(b, a, lower, alpha / b_tests)
        if ahead == "leads":
            verdicts.append("a_better")
        elif behind == "leads":
            verdicts.append("b_better")
        else:
            verdicts.append(behind if ahead == "undecided" else ahead)
    return verdicts


def _tests(cuts: Sequence[Cut], tried: Mapping[str, int]) -> Iterator[tuple[Cut, Cut, int, int]]:
    """Yield each pair, and among how many tests each of its sides shares α: every pair, direction and own setting."""
    tests = 2 * math.comb(len(cuts), 2)
    for a, b in combinations(cuts, 2):
        yield a, b, tests * tried.get(a.label, 1), tests * tried.get(b.label, 1)
