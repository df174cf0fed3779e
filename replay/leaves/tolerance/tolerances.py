"""How far a job in other arithmetic may lie from a replay. docs/audits.md says how these numbers were chosen.

Each tolerance comes from two replays of the reviewer's own, in two precisions, and has a fixed cap. No number that
the ledger holds enters it.
"""

from typing import Literal, NamedTuple

import numpy as np

Floats = np.typing.NDArray[np.float64]
Standing = Literal["within", "hidden", "beyond", "far beyond"]

NOISE_FACTOR, LEAST_DISTANCE, MOST_DISTANCE = 2.5, 0.02, 0.2
GAIN_FACTOR, LEAST_GAIN_ERROR, MOST_GAIN_ERROR = 0.5, 0.02, 0.08
LEAST_SCORE_ERROR, MOST_SCORE_ERROR = 0.005, 0.01
FAR = 4.0
"""Only what lies this many tolerances away accuses the author. Rounding has rare large effects, as at a ReLU's kink."""


class Movement(NamedTuple):
    """How the sampled weights moved over some steps, as shares of the float32 replay's movement.

    `distance` is that of the job's movement from the replay's, and `noise` that of the bfloat16 replay's. `gain` is
    the length of the job's movement along the replay's, which is 1.1 if its rate was 10% higher.
    """

    distance: float
    gain: float
    noise: float

    @property
    def tolerance(self) -> float:
        return max(LEAST_DISTANCE, NOISE_FACTOR * self.noise)

    @property
    def gain_tolerance(self) -> float:
        return max(LEAST_GAIN_ERROR, GAIN_FACTOR * self.tolerance)

    @property
    def is_clear(self) -> bool:
        """Whether the noise leaves the tolerances under their caps."""
        return self.tolerance <= MOST_DISTANCE

    @property
    def excess(self) -> float:
        """How many tolerances away the job lies."""
        gain_tolerance = min(self.gain_tolerance, MOST_GAIN_ERROR) if self.is_clear else self.gain_tolerance
        excess = max(self.distance / self.tolerance, abs(self.gain - 1) / gain_tolerance)
        return excess if np.isfinite([self.distance, self.gain]).all() else np.inf


def movement(recorded: Floats, replayed: Floats, rounded: Floats) -> Movement | None:
    """Lengths are sums of absolute values, since Adam turns a few gradients near zero into whole steps either way.

    Return None if the replay did not move the weights, as under a rate of zero.
    """
    length = np.abs(replayed).sum()
    if not (0 < length < np.inf and np.isfinite(rounded).all()):
        return None
    distance, noise = (float(np.abs(each - replayed).sum() / length) for each in (recorded, rounded))
    return Movement(distance, float((recorded * np.sign(replayed)).sum() / length), noise)


def standing_of(movements: list[Movement]) -> Standing:
    """Judge the movements up to 1, 2, 4… steps after one state. A cheat shows in each of them, and a kink in one."""
    clear = [each for each in movements if each.is_clear]
    if movements and min(each.excess for each in movements) > FAR:
        return "far beyond"
    if not clear:
        return "hidden"
    return "within" if np.median([each.excess for each in clear]) <= 1 else "beyond"


def standing_of_score(recorded: float, replayed: float, rounded: float | None, examples: int) -> Standing:
    """`rounded` is the score in bfloat16, if that was needed. A few of the `examples` may lie on a class's border."""
    error, size = abs(recorded - replayed), max(abs(replayed), 1e-12)
    noise = 0 if rounded is None else abs(rounded - replayed)
    if error <= min(MOST_SCORE_ERROR * size, max(LEAST_SCORE_ERROR * size, 3 * noise)):
        return "within"
    if noise > MOST_SCORE_ERROR * size:
        return "hidden"
    flips = 3 / max(examples, 1) * (100 if size > 1 else 1) * _is_count(replayed, examples)
    return "beyond" if error <= max(1.5 * MOST_SCORE_ERROR * size, 6 * noise, flips) else "far beyond"


def _is_count(score: float, examples: int) -> bool:
    """Whether a score is a number of the examples, as a share or in percent."""
    counts = score * examples, score * examples / 100
    return any(abs(each - round(each)) < 1e-3 for each in counts if np.isfinite(each))
