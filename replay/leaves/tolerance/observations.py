"""What replays in other arithmetic have shown of a span, gathered for the judge."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from trainledger.replay.judge.differences import Difference, Match, Outcome, Series
from trainledger.replay.judge.verdicts import Excuse
from trainledger.replay.leaves.tolerance.tolerances import Movement


@dataclass
class Observations:
    """`clear` has the movements after each state whose steps lay within the tolerance, and `hidden` says why no
    tolerance held after each of the others. `scores` names the values that were computed again from kept weights.

    `steps` has the first and last of each stretch that was replayed. `repeats_floats` says whether each
    training batch, also one of floats, had the recorded digest.
    """

    match: Match = field(default_factory=dict)
    not_confirmed: list[str] = field(default_factory=list)
    clear: list[list[Movement]] = field(default_factory=list)
    steps: list[tuple[int, int]] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    scores: list[str] = field(default_factory=list)
    repeats_floats: bool = True
    _excuses: dict[int, Excuse | None] = field(default_factory=dict)

    def add(
        self, series: Series, outcome: Outcome, let_off: list[Difference], counts: bool, excuse: Excuse | None
    ) -> None:
        """Take in a series that was compared bit by bit. What it reproduced is confirmed only if it `counts`."""
        self.reproduce(series, outcome.reproduced.tolist() if counts else [])
        for each in outcome.differences:
            if each not in let_off:
                self.differ(each, excuse)

    def reproduce(self, series: Series, places: Collection[int]) -> None:
        self._extend(series, places, [])

    def differ(self, difference: Difference, excuse: Excuse | None = None) -> None:
        self._excuses[id(difference)] = excuse
        self._extend(difference.series, [], [difference])

    def excuse_for(self, difference: Difference) -> Excuse | None:
        return self._excuses[id(difference)]

    def _extend(self, series: Series, places: Collection[int], differences: list[Difference]) -> None:
        if earlier := self.match.get(series):
            places, differences = [*earlier.reproduced, *places], earlier.differences + differences
        self.match[series] = Outcome(
            np.array(places, np.int64), differences, len(differences), np.empty(0), set()
        )
