"""A range for a chart's y axis that one diverged run does not ruin."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainledger.queries.statistics.intervals import Floats

_FENCE_SPANS = 3
_NEAR_SPANS = 100
_OPENING_SPANS = 20
_DIVERGED_SPANS = 10_000


class Scale(NamedTuple):
    low: float
    high: float
    lines_cut: int


def scale_of(lines: Sequence[Floats], is_log: bool, lower: bool | None) -> Scale | None:
    """Return a range for the y axis that leaves out the values far from a typical line's, or None if there are none.

    A line that merely lies at another level, such as a higher learning rate, is not far. Nor is the value that most
    lines begin at, unless showing it would flatten all the rest. With `is_log` the range is in powers of ten.

    The best line stays in view, however far it is from the rest. Where `lower` does not say whether lower is better, any
    line's last value may be the best, and only one that has plainly diverged is left out.
    """
    lines = [np.log10(ys[ys > 0]) if is_log else ys[np.isfinite(ys)] for ys in lines]
    if not (lines := [ys for ys in lines if len(ys)]):
        return None
    bodies = np.array([np.quantile(ys, [0.1, 0.9], method="nearest") for ys in lines])
    sizes = np.abs(bodies).max(1) if not is_log else np.ptp(bodies, axis=1)
    typical = bodies[np.argsort(sizes)[: math.ceil(len(lines) / 2)]]
    low, high = typical.min(), typical.max()
    span = max(high - low, 1) if is_log else max(high - low, abs(low), abs(high))
    if not span:
        return None
    opening = sorted((ys[0] for ys in lines), key=lambda y: max(low - y, y - high))[(len(lines) - 1) // 2]
    if max(low - opening, opening - high) <= _OPENING_SPANS * span:
        low, high = min(low, opening), max(high, opening)
        span = max(span, high - low)
    shown = []
    for ys in lines:
        distances = np.maximum(low - ys, ys - high) / span
        is_far = distances.max() > (_NEAR_SPANS if distances.min() > _FENCE_SPANS else _FENCE_SPANS)
        shown.append(ys[distances <= 1] if is_far else ys)
        if lower is not None:
            shown.append(ys[ys < low] if lower else ys[ys > high])
        elif distances[-1] <= (math.log10(_DIVERGED_SPANS) if is_log else _DIVERGED_SPANS):
            shown.append(ys[np.abs(ys - ys[-1]) <= max(span, distances[-1] * span / 4)])
    everything = np.concatenate(shown)
    margin = 0.06 * (np.ptp(everything) or span)
    low, high = float(everything.min() - margin), float(everything.max() + margin)
    cut = sum(bool(ys.min() < low or ys.max() > high) for ys in lines)
    return Scale(low, high, cut) if cut else None
