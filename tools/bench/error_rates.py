"""A seeded simulation of the family-wise error and simultaneous coverage of `analyze`.

Each study has 24 orders, so 276 correlated contrasts. With "large effects", half of the orders are
shifted by ten noise deviations, and the error is counted among the contrasts that are still null.

Usage: python tools/bench/error_rates.py [STUDIES]
"""

import itertools
import math
import sys

import numpy as np

from trainledger.queries.leaves.studies.inference.resampling import max_t

ALPHA = 0.05
FIRST, SECOND = np.array(list(itertools.combinations(range(24), 2))).T


def simulate(seeds: int, effect: float, studies: int) -> tuple[float, float, float]:
    """The share of studies with a false p, with a false interval, and with every interval right."""
    generator = np.random.default_rng([seeds, int(effect)])
    means = effect * (np.arange(24) % 2)
    truth = means[FIRST] - means[SECOND]
    counts = np.zeros(3)
    for number in range(studies):
        outcomes = means[:, None] + generator.normal(size=(24, seeds)) + 3 * generator.normal(size=seeds)
        differences = outcomes[FIRST] - outcomes[SECOND]
        inference = max_t(differences, ALPHA, number)
        reach = inference.critical * differences.std(1, ddof=1) / math.sqrt(seeds)
        missed = np.abs(differences.mean(1) - truth) > reach
        counts += [
            (inference.p_adjusted[truth == 0] <= ALPHA).any(),
            missed[truth == 0].any(),
            not missed.any(),
        ]
    return tuple(counts / studies)


def main() -> None:
    studies = int(sys.argv[1]) if sys.argv[1:] else 1000
    print(
        f"{studies} studies a row; Monte Carlo standard error {math.sqrt(ALPHA * (1 - ALPHA) / studies):.3f}"
    )
    print("seeds  large effects  error by p  error by interval  coverage")
    for seeds, effect in itertools.product((8, 10, 16), (0, 10)):
        by_p, by_interval, coverage = simulate(seeds, effect, studies)
        print(f"{seeds:5}  {bool(effect)!s:13}  {by_p:10.3f}  {by_interval:17.3f}  {coverage:8.3f}")


if __name__ == "__main__":
    main()
