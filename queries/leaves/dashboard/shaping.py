"""From every point of a curve to the few hundred that a chart draws."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainledger.queries.leaves.dashboard.curves import EMPTY, Curve
from trainledger.queries.statistics.intervals import Floats
from trainledger.queries.statistics.means import Mean, mean_over_seeds, shared_span

Places = NDArray[np.intp]

WIDEST_REACH = 0.05
"""At full smoothing, the share of a curve's points on each side of a point that are averaged with it."""


class Window(NamedTuple):
    """The part of the x axis that is shown, and how many equal parts it is cut into."""

    low: float | None
    high: float | None
    is_log: bool
    parts: int

    def places(self, xs: Floats) -> slice:
        """Return the points within it and one more at each side, so that a line reaches the edge."""
        start = 0 if self.low is None else max(0, int(np.searchsorted(xs, self.low)) - 1)
        stop = len(xs) if self.high is None else int(np.searchsorted(xs, self.high, "right")) + 1
        return slice(max(start, int(np.searchsorted(xs, 0, "right")) if self.is_log else 0), stop)

    def starts(self, xs: Floats) -> Places:
        """Return the first point of each part that has one. With few points, each is its own part."""
        if len(xs) <= 2 * self.parts:
            return np.arange(len(xs))
        low = xs[0] if self.low is None else max(xs[0], self.low)
        high = xs[-1] if self.high is None else min(xs[-1], self.high)
        edges = (np.geomspace if self.is_log else np.linspace)(
            low, max(low, high), self.parts, endpoint=False
        )
        return np.unique([0, *np.searchsorted(xs, edges), len(xs) - 1])


def finite(curve: Curve) -> Curve:
    good = np.isfinite(curve.ys)
    return curve if good.all() else Curve(curve.xs[good], curve.ys[good])


def thinned(curve: Curve, window: Window) -> Curve:
    """Keep the ends, and the least and greatest point of each part of the window, so that no spike is lost."""
    xs, ys = (each[window.places(curve.xs)] for each in curve)
    starts = window.starts(xs)
    if len(starts) == len(xs):
        return Curve(xs.copy(), ys.copy())
    kept, sizes = [np.zeros(1, np.intp)], np.diff(starts, append=len(xs))
    for extreme in (np.minimum, np.maximum):
        matches = np.flatnonzero(ys == np.repeat(extreme.reduceat(ys, starts), sizes))
        kept.append(matches[np.searchsorted(matches, starts)])
    places = np.unique(np.concatenate(kept))
    return Curve(xs[places], ys[places])


def not_finite(curve: Curve, window: Window) -> Floats:
    """Return where each stretch of NaNs or infinities begins, thinned as a curve is."""
    bad = ~np.isfinite(curve.ys)
    xs = curve.xs[bad & np.diff(bad, prepend=False)]
    xs = xs[window.places(xs)]
    return xs[window.starts(xs)]


def with_gaps(columns: list[Floats], curves: Iterable[Curve]) -> list[Floats]:
    """Break a line wherever one of its runs was not finite. The first column is x, and the others get a NaN there."""
    xs, starts, kept = columns[0], [], np.ones(len(columns[0]), bool)
    for curve in curves:
        if (bad := ~np.isfinite(curve.ys)).any():
            starts.append(curve.xs[bad])
            kept &= np.isfinite(np.interp(xs, *curve)) | np.isin(xs, curve.xs[~bad])
    if not starts:
        return columns
    xs, *others = (column[kept] for column in columns)
    breaks = np.concatenate(starts)
    places, firsts = np.unique(np.searchsorted(xs, breaks), return_index=True)
    inner = (places > 0) & (places < len(xs))
    return [
        np.insert(xs, places[inner], breaks[firsts[inner]]),
        *(np.insert(column, places[inner], np.nan) for column in others),
    ]


def smoothed_at(ys: Floats, places: Places, smoothing: float) -> Floats:
    """Return the mean of the points around each place: as many on each side, but for those not yet logged.

    Each mean is added up from blocks. A running total would lose every value that follows one of 1e30.
    """
    reach = np.minimum(places, int(len(ys) * smoothing * WIDEST_REACH))
    if not reach.any():
        return ys[places]
    starts, stops = places - reach, np.minimum(places + reach + 1, len(ys))
    edges = np.union1d(starts, stops)
    blocks = np.append(np.add.reduceat(ys[: edges[-1]], edges[:-1]), 0)
    bounds = np.searchsorted(edges, np.stack([starts, stops], 1).ravel())
    return np.asarray(np.add.reduceat(blocks, bounds)[::2] / (stops - starts))


def smoothed(curve: Curve, window: Window, smoothing: float) -> Curve:
    shown = window.places(curve.xs)
    places = window.starts(curve.xs[shown]) + shown.start
    return Curve(curve.xs[places], smoothed_at(curve.ys, places, smoothing)) if len(places) else EMPTY


def mean_line(seeds: Sequence[Sequence[Curve]], window: Window, smoothing: float) -> Mean:
    """Return the mean over seeds, at the few hundred places that a chart needs."""
    span = shared_span(curve for same in seeds for curve in same)
    if smoothing:
        seeds = [[_smoothed_if_shown(curve, window, smoothing) for curve in same] for same in seeds]
    # Each run's extremes are candidates, so a spike in one of them stays in the mean.
    xs = np.unique(np.concatenate([span, *(thinned(curve, window).xs for same in seeds for curve in same)]))
    mean = mean_over_seeds(seeds, xs[window.places(xs)])
    return mean_over_seeds(seeds, thinned(Curve(mean.xs, mean.ys), window).xs)


def _smoothed_if_shown(curve: Curve, window: Window, smoothing: float) -> Curve:
    """A run with no point in the window stays as it is, since it still says where the mean ends."""
    smooth = smoothed(curve, window, smoothing)
    return smooth if len(smooth.xs) else curve
