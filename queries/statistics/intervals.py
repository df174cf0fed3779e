"""The t interval of a mean over seeds."""

import numpy as np
from numpy.typing import NDArray

WANTED_SEEDS = 10

Floats = NDArray[np.float64]


def t_quantile(alpha: float, counts: NDArray[np.int64] | Floats | int) -> Floats:
    """The two-sided critical value for the mean of so many seeds."""
    from scipy.special import stdtrit

    return np.asarray(-stdtrit(np.asarray(counts) - 1, alpha / 2))
