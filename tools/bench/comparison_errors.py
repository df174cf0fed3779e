"""A seeded simulation of false verdicts and of power, for registered claims and for `compare`.

Simulated runs go through the code that judges real ones. In the first table no method is better: all have one mean
and one chance of diverging. Every `supported`, `refuted` or `_better` there is counted as false. Beside each rate
stands that of a t test, paired if the seeds are shared, which drops diverged runs and knows nothing of tuning.

A cell is a design, a noise, a number of seeds, and whether the sides share their seeds. The table gives the worst
cell of each design and noise. Shared seeds have an effect as large as the noise. `uneven` makes the first and third
sides twice as noisy as the others, which then have twice as many seeds unless they are shared. `skewed` and
`skewed up` put an exponential tail on the bad and on the good side.

Usage: python tools/bench/comparison_errors.py [TRIALS_PER_CELL] [SEEDS ...]
"""

import itertools
import math
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

from trainledger.queries.comparison.curves import Curve, Run
from trainledger.queries.comparison.cutting import Cut, cut_at
from trainledger.queries.comparison.pairs import verdicts_of_pairs
from trainledger.queries.comparison.tuning import scores_of
from trainledger.queries.leaves.studies.scripts.judging import verdicts_against
from trainledger.queries.statistics.intervals import Floats

ALPHA = 0.05
_COSTS = np.ones(1)

Noise = Callable[[np.random.Generator, tuple[int, ...]], Floats]
NOISES: dict[str, Noise] = {
    "normal": lambda draw, shape: draw.normal(size=shape),
    "skewed": lambda draw, shape: 1 - draw.exponential(size=shape),
    "skewed up": lambda draw, shape: draw.exponential(size=shape) - 1,
    "heavy": lambda draw, shape: draw.standard_t(3, size=shape) / math.sqrt(3),
    "5% collapse": lambda draw, shape: draw.normal(size=shape) - 30 * (draw.random(shape) < 0.05),
    "5% NaN": lambda draw, shape: np.where(draw.random(shape) < 0.05, np.nan, draw.normal(size=shape)),
}
UNEVEN = ("normal", "skewed", "skewed up", "heavy")


class Design(NamedTuple):
    """The first side is the claimed one. It is chosen from `settings` on the very values that are compared."""

    is_claim: bool
    rivals: int
    settings: int = 1

    @property
    def size(self) -> int:
        """A larger design takes longer to judge, and gets so many times fewer trials."""
        return self.rivals + self.settings - 1


# A study's screen chooses on other seeds, so its confirmation is an untuned claim.
DESIGNS = {
    "claim, 1 rival": Design(True, 1),
    "claim, 3 rivals": Design(True, 3),
    "compare, 2 sides": Design(False, 1),
    "compare, 4 sides": Design(False, 3),
    "compare --tune, 5 settings against 1": Design(False, 1, 5),
}


def cut_of(label: str, values: Floats, first_seed: int) -> Cut:
    runs = (Run("", first_seed + seed, "completed") for seed in range(len(values)))
    return cut_at(label, (Curve(run, _COSTS, values[at : at + 1]) for at, run in enumerate(runs)), 1.0)


def simulate(
    design: Design, noise: str, is_uneven: bool, seeds: int, is_shared: bool, lead: float, trials: int
) -> tuple[float, float]:
    """Return the share of trials with a verdict, from our test and from the t test. With a lead, only true ones count."""
    draw = np.random.default_rng([*design, list(NOISES).index(noise), is_uneven, seeds, is_shared])
    # `sides[0]` is [trials, settings, seeds], and each other is [trials, 1, seeds].
    shared, sides = draw.normal(size=(trials, 1, seeds)), []
    for side in range(1 + design.rivals):
        is_steady = not is_uneven or side % 2
        count = 2 * seeds if is_uneven and is_steady and not is_shared else seeds
        values = NOISES[noise](draw, (trials, 1 if side else design.settings, count)) * (
            1 if is_steady else 2
        )
        sides.append(values + (shared if is_shared else 0) + (0 if side else lead))
    chosen, found = np.empty((trials, seeds)), 0
    for trial in range(trials):
        own = [cut_of("0", row, 0) for row in sides[0][trial]]
        best = int(np.argmax([-math.inf if score is None else score for score in scores_of(own, False)]))
        chosen[trial] = sides[0][trial, best]
        others = [
            cut_of(str(side), values[trial, 0], 0 if is_shared else 100 * side)
            for side, values in enumerate(sides[1:], 1)
        ]
        if design.is_claim:
            verdicts = [verdict for verdict, _ in verdicts_against(own[best], others, False, 0.0, ALPHA, {})]
            found += set(verdicts) == {"supported"} or (not lead and "refuted" in verdicts)
        else:
            pairs = verdicts_of_pairs([own[best], *others], False, ALPHA, {"0": design.settings})
            found += pairs[0] == "a_better" if lead else any(each.endswith("_better") for each in pairs)
    return found / trials, t_test_rate(
        [chosen, *(values[:, 0] for values in sides[1:])], design, is_shared, bool(lead)
    )


def moments(values: Floats) -> tuple[Floats, Floats, Floats]:
    return np.nanmean(values, 1), np.nanstd(values, 1, ddof=1), np.isfinite(values).sum(1)


def t_test_rate(values: list[Floats], design: Design, is_shared: bool, has_lead: bool) -> float:
    """Each side is [trials, seeds]. A claim is one-sided, and a comparison has Bonferroni's correction."""

    def p(a: int, b: int, alternative: str) -> Floats:
        # SciPy leaves NaNs out one row at a time, which is slow, so it is given each sample's moments.
        if is_shared:
            mean, sd, count = moments(values[a] - values[b])
            t, freedom = mean / sd * np.sqrt(count), count - 1
            return stats.t.sf(t, freedom) if alternative == "greater" else 2 * stats.t.sf(np.abs(t), freedom)
        samples = *moments(values[a]), *moments(values[b])
        return stats.ttest_ind_from_stats(*samples, equal_var=False, alternative=alternative).pvalue

    if design.is_claim:
        return float(np.all([p(0, b, "greater") <= ALPHA for b in range(1, design.rivals + 1)], 0).mean())
    pairs = list(itertools.combinations(range(design.rivals + 1), 2))
    if has_lead:
        return float(np.mean(p(0, 1, "greater") <= ALPHA / len(pairs) / 2))
    return float(np.any([p(a, b, "two-sided") <= ALPHA / len(pairs) for a, b in pairs], 0).mean())


def main() -> None:
    warnings.simplefilter("ignore", RuntimeWarning)  # The t test has no p where nearly every seed diverged.
    trials = int(sys.argv[1]) if sys.argv[1:] else 2000
    counts = list(map(int, sys.argv[2:])) or [3, 5, 7, 10]
    error = math.sqrt(ALPHA * (1 - ALPHA) / trials)
    print(f"{trials} trials a cell for two untuned sides; Monte Carlo standard error {error:.3f}")
    print(f"False verdicts in the worst cell over {counts} seeds, shared or not: ours (t test)")
    print(f"{'':20}", *DESIGNS, sep=" | ")
    for noise, is_uneven in [*((name, False) for name in NOISES), *((name, True) for name in UNEVEN)]:
        cells = []
        for design in DESIGNS.values():
            rates = [
                simulate(design, noise, is_uneven, seeds, is_shared, 0.0, max(1, trials // design.size))
                for seeds, is_shared in itertools.product(counts, (True, False))
            ]
            cells.append("{:.3f} ({:.3f})".format(*np.max(rates, 0)))
        print(f"{noise + ', uneven' * is_uneven:20}", *cells, sep=" | ", flush=True)
    print(
        "Power with normal noise and shared seeds, by the lead in deviations of a seed's difference: ours (paired t)"
    )
    for name, seeds in itertools.product(("claim, 1 rival", "compare, 2 sides"), counts):
        powers = [
            simulate(DESIGNS[name], "normal", False, seeds, True, lead * math.sqrt(2), trials)
            for lead in (1, 2, 3)
        ]
        cells = [f"{lead}: {ours:.2f} ({theirs:.2f})" for lead, (ours, theirs) in enumerate(powers, 1)]
        print(f"{name}, {seeds} seeds", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
