"""Simultaneous inference on paired differences, with the seed as the only unit of replication."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainledger.ledger.encoding import keyed
from trainledger.queries.statistics.intervals import Floats, t_quantile

EXACT_UP_TO_SEEDS = 12
DRAWS = 10_000

_CHUNK_CONTRASTS = 256
_TIE = 1e-9  # Patterns that differ only by rounding are ties, and count against the contrast.


class Inference(NamedTuple):
    """For each contrast: p values, and the multiples of its standard error that its intervals span."""

    p: Floats
    p_adjusted: Floats
    critical: Floats
    critical_unadjusted: Floats


def sign_patterns(seeds: int, plan_seed: int) -> Floats:
    """[patterns, seeds]: all of them, or keyed draws. The first is the identity."""
    if seeds <= EXACT_UP_TO_SEEDS:
        flips = np.arange(2**seeds)[:, None] >> np.arange(seeds) & 1
    else:
        top_bits = keyed.bits("signs", plan_seed, "analysis", DRAWS * seeds) >> np.uint64(63)
        flips = top_bits.astype(np.int64).reshape(DRAWS, seeds)
        flips[0] = 0
    return 1 - 2 * flips.astype(np.float64)


def max_t(differences: Floats, alpha: float, plan_seed: int = 0) -> Inference:
    """Flip whole seeds in all contrasts at once. This assumes that null differences are symmetric.

    `differences` is [contrasts, seeds], with NaN where a seed is no part of a contrast's design. Every
    contrast must vary. The critical value is the larger of those from raw and from centred differences: the
    raw one alone covers too little when effects are large.
    """
    counts = np.isfinite(differences).sum(1)
    raw = np.nan_to_num(differences)
    centred = np.nan_to_num(differences - (raw.sum(1) / counts)[:, None])
    signs = sign_patterns(differences.shape[1], plan_seed)
    largest = np.zeros((2, len(signs)))
    observed, p = np.empty((2, len(raw)))
    for start in range(0, len(raw), _CHUNK_CONTRASTS):
        chunk = slice(start, start + _CHUNK_CONTRASTS)
        statistics = _absolute_t(raw[chunk], counts[chunk], signs)
        observed[chunk] = statistics[:, 0] * (1 - _TIE) - _TIE
        p[chunk] = (statistics >= observed[chunk, None]).mean(1)
        largest[0] = np.maximum(largest[0], statistics.max(0))
        largest[1] = np.maximum(largest[1], _absolute_t(centred[chunk], counts[chunk], signs).max(0))
    largest.sort(1)
    p_adjusted = 1 - np.searchsorted(largest[0], observed) / len(signs)
    critical = largest[:, math.ceil((1 - alpha) * len(signs) - _TIE) - 1].max()
    return Inference(p, p_adjusted, np.full(len(raw), critical), t_quantile(alpha, counts))


def _absolute_t(differences: Floats, counts: NDArray[np.int64], signs: Floats) -> Floats:
    """[contrasts, patterns]. Flipping signs leaves the sum of squares alone, so only the sum is needed."""
    scaled = differences / np.abs(differences).max(1, keepdims=True)
    explained = np.square(scaled @ signs.T) / (counts * np.square(scaled).sum(1))[:, None]
    rest = np.where(explained > 1 - 1e-14, 0, 1 - explained)
    with np.errstate(divide="ignore"):
        return np.asarray(np.sqrt(explained * (counts - 1)[:, None] / rest))


def holm(statistics: Floats, counts: NDArray[np.int64] | Floats, alpha: float) -> Inference:
    """Holm's step-down on t tests, with Bonferroni t intervals. A count is one more than the degrees of freedom."""
    from scipy.special import stdtr

    p = 2 * stdtr(counts - 1, -np.abs(statistics))
    order = np.argsort(p, kind="stable")
    p_adjusted = np.empty_like(p)
    p_adjusted[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)))
    return Inference(p, p_adjusted, t_quantile(alpha / len(p), counts), t_quantile(alpha, counts))
