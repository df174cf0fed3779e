"""Where a word of swaps takes each item. The swap i exchanges i and i + 1, and the first swap acts first."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def image(word: Sequence[int], m: int) -> tuple[int, ...]:
    """The answer to each query from 0 to m − 1."""
    items = list(range(m))
    for swap in word:
        items[swap], items[swap + 1] = items[swap + 1], items[swap]
    return tuple(items.index(query) for query in range(m))


def moved(queries: NDArray[np.int8], swaps: NDArray[np.int8], lengths: NDArray[np.int8]) -> NDArray[np.int8]:
    """One answer for each of many padded words. `swaps` is [..., places], and the rest broadcast to [...]."""
    for place in range(swaps.shape[-1]):
        swap, live = swaps[..., place], place < lengths
        queries = queries + (live & (queries == swap)) - (live & (queries == swap + 1))
    return queries
