"""Claims about quantities, which intervals can prove, refute or leave open, and the ways to combine them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from trainledger.queries.statistics.intervals import Floats


@dataclass(frozen=True, eq=False)
class Quantity:
    """Something with one value for each seed, NaN where a run is missing. `delta` is its margin."""

    name: str
    seeds: tuple[int, ...]
    values: Floats
    delta: float | None


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


Intervals = Mapping[Quantity, Interval]


class Finding(NamedTuple):
    """`holds` is None while a claim is open. `reasons` are the facts that make it so."""

    holds: bool | None
    reasons: list[str]


class Claim(Protocol):
    def quantities(self) -> Iterator[Quantity]: ...
    def judged(self, intervals: Intervals) -> Finding: ...


@dataclass
class Known:
    """A claim that needs no interval."""

    holds: bool | None
    reason: str

    def quantities(self) -> Iterator[Quantity]:
        return iter(())

    def judged(self, intervals: Intervals) -> Finding:
        return Finding(self.holds, [self.reason])


@dataclass
class Past:
    """The quantity is above (`side` 1) or below (`side` -1) the `margin`, which is 1 for +δ and -1 for -δ."""

    quantity: Quantity
    side: int
    margin: int

    def quantities(self) -> Iterator[Quantity]:
        yield self.quantity

    def judged(self, intervals: Intervals) -> Finding:
        name, delta = self.quantity.name, self.quantity.delta
        if delta is None or self.quantity not in intervals:
            return Finding(None, [f"{name} has no {'interval' if delta else 'margin δ'}"])
        estimate, low, high = intervals[self.quantity]
        nearest, farthest = sorted(self.side * (end - self.margin * delta) for end in (low, high))
        holds = True if nearest > 0 else False if farthest <= 0 else None
        return Finding(holds, [f"{name} is {estimate:+.3g} [{low:+.3g}, {high:+.3g}], δ {delta:g}"])


def rises(quantity: Quantity) -> Claim:
    return Past(quantity, 1, 1)


def falls(quantity: Quantity) -> Claim:
    return Past(quantity, -1, -1)


def no_worse(gain: Quantity) -> Claim:
    return Past(gain, 1, -1)


@dataclass
class Joined:
    """One part that is `decisive` settles it: False for a conjunction, and True for a disjunction.

    `otherwise` stands for the reasons, if no part is decisive and they would be too many to read.
    """

    parts: Sequence[Claim]
    decisive: bool
    otherwise: Mapping[bool | None, str] | None = None

    def quantities(self) -> Iterator[Quantity]:
        return (quantity for part in self.parts for quantity in part.quantities())

    def judged(self, intervals: Intervals) -> Finding:
        findings = [part.judged(intervals) for part in self.parts]
        found = {finding.holds for finding in findings}
        holds = self.decisive if self.decisive in found else None if None in found else not self.decisive
        if self.otherwise and holds in self.otherwise:
            return Finding(holds, [self.otherwise[holds]])
        behind = [finding for finding in findings if finding.holds is holds]
        reasons = (
            reason
            for finding in behind[: 1 if holds and self.decisive else None]
            for reason in finding.reasons
        )
        return Finding(holds, list(dict.fromkeys(reasons)))


def all_of(*parts: Claim) -> Claim:
    return Joined(parts, False)


def any_of(*parts: Claim) -> Claim:
    return Joined(parts, True)


@dataclass
class Given:
    """A claim that stays open unless its premise holds."""

    premise: Claim
    claim: Claim

    def quantities(self) -> Iterator[Quantity]:
        yield from self.premise.quantities()
        yield from self.claim.quantities()

    def judged(self, intervals: Intervals) -> Finding:
        premise = self.premise.judged(intervals)
        if premise.holds:
            return self.claim.judged(intervals)
        return Finding(None, [f"no order effect beyond δ is shown: {reason}" for reason in premise.reasons])
