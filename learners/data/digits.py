"""The bundled handwritten digits, by E. Alpaydin and C. Kaynak. `digits.LICENSE` has their source and licence."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainledger.learners.data.examples import TEST_SHARE, Examples, Splits, Tasks

TASKS: Tasks = {"a": (0, 1), "b": (2, 3), "c": (4, 5), "d": (6, 7)}
_DARKEST = 16


def load_digits() -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return 1,797 images of handwritten digits, each as a row of 64 pixels from 0 to 16, and their labels."""
    rows = np.loadtxt(Path(__file__).with_name("digits.csv.gz"), np.uint8, delimiter=",", encoding="ascii")
    return rows[:, :-1].astype(np.float64), rows[:, -1].astype(np.int64)


def digits(seed: int) -> Splits:
    pixels, labels = load_digits()
    images = (pixels.reshape(-1, 1, 8, 8) / _DARKEST).astype(np.float32)
    train, test = Examples(images, labels, np.arange(len(images))).set_aside(
        TEST_SHARE, "digits", seed, "test"
    )
    return {"train": train, "test": test}
