"""Labelled examples, before and after they are divided into tasks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ledger import keyed


@dataclass(frozen=True)
class Examples:
    """`x` is [examples, ...]. `ids` are row numbers in the source, which exposures cite."""

    x: NDArray[np.float32]
    y: NDArray[np.int64]
    ids: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[np.int64] | NDArray[np.bool_] | slice) -> "Examples":
        return Examples(self.x[rows], self.y[rows], self.ids[rows])

    def set_aside(self, share: float, identity: str, seed: int, stream: str) -> tuple["Examples", "Examples"]:
        """The rest, and a keyed share, each still in the source's order."""
        aside = np.zeros(len(self), bool)
        aside[keyed.permutation(identity, seed, stream, len(self))[: round(share * len(self))]] = True
        return self.take(~aside), self.take(aside)


Splits = dict[str, Examples]
"""`train` and `test`, and `validation` where there is any."""
