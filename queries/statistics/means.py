"""The mean of several runs' curves over their seeds, which every chart and figure draws."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from trainledger.queries.statistics.intervals import Floats, t_quantile

Line = tuple[Floats, Floats]
"""One run's points: their x, which never falls, and their y. There is at least one."""


class Mean(NamedTuple):
    """At each x, the mean over seeds, its t interval from `low` to `high`, and the seeds' extremes.

    Every point holds all the `seeds` and all the `runs`. With one seed, the interval is NaN.
    """

    xs: Floats
    ys: Floats
    low: Floats
    high: Floats
    least: Floats
    greatest: Floats
    seeds: int
    runs: int


def shared_span(lines: Iterable[Line]) -> tuple[float, float]:
    """Return the x at which the last run begins, and the x at which the first one ends."""
    firsts, lasts = zip(*((float(xs[0]), float(xs[-1])) for xs, _ in lines), strict=True)
    return max(firsts), min(lasts)


def mean_over_seeds(seeds: Sequence[Sequence[Line]], grid: Floats, alpha: float = 0.05) -> Mean:
    """Interpolate each run onto the grid, average the runs that share a seed, and then average the seeds.

    The mean covers only the part of the grid that every run covers, and is NaN where a run is not finite. It would
    otherwise jump to the survivors' level whenever a seed ended or diverged.
    """
    first, last = shared_span(line for same in seeds for line in same)
    xs = grid[(first <= grid) & (grid <= last)]
    values = np.array([np.mean([_interpolated(line, xs) for line in same], axis=0) for same in seeds])
    ys, reach = values.mean(0), np.full(len(xs), np.nan)
    if len(seeds) > 1:
        with np.errstate(over="ignore"):
            reach = t_quantile(alpha, len(seeds)) * values.std(0, ddof=1) / math.sqrt(len(seeds))
    runs = sum(map(len, seeds))
    return Mean(xs, ys, ys - reach, ys + reach, values.min(0), values.max(0), len(seeds), runs)


def _interpolated(line: Line, grid: Floats) -> Floats:
    values = np.interp(grid, *line)
    return np.where(np.isfinite(values), values, np.nan)
