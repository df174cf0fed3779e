"""The difference between two sides' means over seeds, and the one test of it that every verdict on runs uses.

The test is a t test with a wider interval. A few seeds of a skewed score often miss its tail, and then look both
better and steadier than they are. No sample of that size can reveal this, so the test always allows for it: it
multiplies the standard error by 1 + 1/√n. That is the first term of the Edgeworth expansion of t at a 5% tail,
γ(2z² + 1)/(6z√n), for a skewness γ of 1.5. Exponential scores give a difference about that skewed if one side
is twice as noisy as the other.
Sides that share no seeds get Welch's standard error, with the degrees of freedom of the smaller side.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from trainledger.ledger.messages.errors import BadInput
from trainledger.queries.statistics.intervals import t_quantile

MIN_SEEDS = 5
"""With fewer, chance alone makes one side win on every seed more often than once in twenty."""
MAX_SEEDS = 1_000_000

Sample = Mapping[object, float]
"""A side's value for each seed, where higher is better. A seed whose run failed has NaN."""

_ROUNDING = 1e-12


class Estimate(NamedTuple):
    """a − b, over `n_seeds` pairs of runs, or else over sides of which the smaller has so many seeds.

    If every run of one side failed, the difference is infinite. `exact_p` is the one-sided p of a difference that
    has no standard error: one that is infinite, or the same for every seed.
    """

    difference: float
    se: float
    n_seeds: int
    paired: bool
    exact_p: float = 1.0

    def reach(self, tail: float) -> float:
        """Return how far from the estimate a bound lies that is wrong with a chance of at most `tail`."""
        return self.se * critical_value(tail, self.n_seeds) if self.se > 0 else self.se

    def p_above(self, margin: float = 0.0) -> float:
        """Return the one-sided p value of the claim that the true difference is above the margin."""
        from scipy.special import stdtr  # Here, since SciPy is slow to load.

        lead = self.difference - margin
        if not self.se > 0:
            return self.exact_p if lead > 0 else 1.0
        return float(stdtr(self.n_seeds - 1, -lead / self.se / _widening(self.n_seeds)))


def critical_value(tail: float, n_seeds: int) -> float:
    """Return the standard errors that a lead must exceed, for a chance of at most `tail` that it is false."""
    return float(t_quantile(2 * tail, n_seeds)) * _widening(n_seeds)


def _widening(n_seeds: int) -> float:
    return 1 + 1 / math.sqrt(n_seeds)


def estimate(a: Sample, b: Sample) -> Estimate:
    """Estimate a − b. A failed seed counts as a loss for its side, as large as the largest difference seen."""
    ours, theirs = (list(filter(math.isfinite, side.values())) for side in (a, b))
    if not (ours and theirs):
        return _by_failures_alone(len(a), len(a) - len(ours), len(b), len(b) - len(theirs))
    scale = max(map(abs, ours + theirs))
    if seeds := _paired_seeds(a, b):
        differences = [a[seed] - b[seed] for seed in seeds]
        largest = max(map(abs, filter(math.isfinite, differences))) or scale or 1.0
        for place, seed in enumerate(seeds):
            if math.isnan(differences[place]):
                differences[place] = largest * (math.isnan(b[seed]) - math.isnan(a[seed]))
        return paired(differences, scale)
    rising, falling = _with_stand_ins(ours, len(a), theirs), _with_stand_ins(theirs, len(b), ours)
    return _from_samples([rising, [-value for value in falling]], scale)


def paired(differences: Sequence[float], scale: float) -> Estimate:
    """Estimate the mean of each seed's difference between values of about this scale, whose rounding is no noise."""
    return _from_samples([differences], scale)


def _paired_seeds(a: Sample, b: Sample) -> list[object]:
    """Sides are paired if they share most of the smaller one's seeds, and pairing would drop no failed run."""
    shared = a.keys() & b.keys()
    if 2 * len(shared) <= min(len(a), len(b)) or (len(shared) == 1 and len(a) != len(b)):
        return []
    drops_a_failure = any(math.isnan(side[seed]) for side in (a, b) for seed in side.keys() - shared)
    if drops_a_failure or all(math.isnan(a[seed] - b[seed]) for seed in shared):
        return []
    return sorted(shared, key=str)


def _with_stand_ins(own: list[float], n_seeds: int, other: list[float]) -> list[float]:
    """A failed run lies as far below the other side's mean as any run of its side lies from it, and above no run."""
    centre = fmean(other)
    distance = max(abs(value - centre) for value in own) or abs(centre) or 1.0
    return own + [min(centre - distance, *other)] * (n_seeds - len(own))


def _from_samples(samples: Sequence[Sequence[float]], scale: float) -> Estimate:
    """Estimate the sum of the means of independent samples."""
    count, is_paired, scale = min(map(len, samples)), len(samples) == 1, scale or 1.0
    means = list(map(fmean, samples))
    difference = sum(means) if abs(sum(means)) > _ROUNDING * scale else 0.0
    if count < 2:
        return Estimate(difference, math.nan, count, is_paired)
    if all(max(each) - min(each) <= _ROUNDING * scale for each in samples):
        return Estimate(difference, 0.0, count, is_paired, exact_p=0.5**count)
    errors = [
        math.dist(sorted(each), [mean] * len(each)) / math.sqrt(len(each) * (len(each) - 1))
        for each, mean in zip(samples, means, strict=True)
    ]
    return Estimate(difference, math.hypot(*errors), count, is_paired)


def _by_failures_alone(a_seeds: int, a_failed: int, b_seeds: int, b_failed: int) -> Estimate:
    """One side has no value at all. Fisher's exact test says whether chance could have dealt the failures so."""
    count = min(a_seeds, b_seeds)
    if not count or a_failed + b_failed == a_seeds + b_seeds:
        return Estimate(math.nan, math.nan, count, False)
    difference, lost = (-math.inf, a_seeds) if a_failed == a_seeds else (math.inf, b_seeds)
    p = math.comb(a_failed + b_failed, lost) / math.comb(a_seeds + b_seeds, lost)
    return Estimate(difference, 0.0, count, False, exact_p=p)


def probability_above(a: Sample, b: Sample) -> float:
    """Return the share of all pairs of a seed of a and one of b in which a is higher. A failed seed is lowest."""
    ours, theirs = (np.nan_to_num(list(side.values()), nan=-math.inf) for side in (a, b))
    theirs.sort()
    below = np.searchsorted(theirs, ours, side="left") + np.searchsorted(theirs, ours, side="right")
    return float(below.sum()) / (2 * len(a) * len(b))


def seeds_to_show(lead: float, sd: float, *, tail: float = 0.05, power: float = 0.8) -> int:
    """Return the fewest seeds with which the test finds a true lead with this probability, if the noise is normal.

    `sd` is the deviation of one seed's difference, and `tail` the one-sided chance of a false verdict.
    """
    from scipy.stats import nct

    def is_enough(seeds: int) -> bool:
        shift = min(lead / sd * math.sqrt(seeds), 1e3) if sd else 1e3
        return bool(nct.sf(critical_value(tail, seeds), seeds - 1, shift) >= power)

    if not (lead > 0 and is_enough(MAX_SEEDS)):
        raise BadInput(
            f"a lead of {lead:g} against a deviation of {sd:.3g} would take over {MAX_SEEDS:,} seeds"
        )
    return bisect_left(range(MAX_SEEDS), True, lo=MIN_SEEDS, key=is_enough)
