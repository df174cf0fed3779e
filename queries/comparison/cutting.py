"""Cutting every run at one budget."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

import numpy as np

from trainledger.queries.comparison.curves import Curve

COST_TOLERANCE = 0.01


@dataclass
class Cut:
    """A side's runs, sorted by what they have to show at the budget.

    Those `used` have a finite value. Those that `failed` ended so before the budget, or have a value there that is
    not finite. The `unfinished` have not got there, and the `unscored` have no value within it. A run that stopped
    early is `redone` if another with its seed and configuration got there. `hidden` runs are in no other list.
    """

    label: str
    budget: float
    used: list[Curve] = field(default_factory=list)
    failed: list[Curve] = field(default_factory=list)
    unfinished: list[Curve] = field(default_factory=list)
    unscored: list[Curve] = field(default_factory=list)
    redone: list[Curve] = field(default_factory=list)
    hidden: list[Curve] = field(default_factory=list)

    @property
    def shown(self) -> list[Curve]:
        return self.used + self.failed + self.unfinished + self.unscored + self.redone

    def values(self) -> dict[object, float]:
        """Return each seed's value, which is NaN if a run of that seed failed."""
        return self._values

    @cached_property
    def _values(self) -> dict[object, float]:
        return self._with_failures(curve.values[curve.last_within(self.budget)] for curve in self.used)

    def values_after(self, cost: float) -> dict[object, float] | None:
        """Return the same for each run's first value that cost at least so much, or None if a run has none."""
        if any(curve.costs[-1] < cost for curve in self.used):
            return None
        return self._with_failures(curve.values[np.searchsorted(curve.costs, cost)] for curve in self.used)

    def spent(self) -> float | None:
        """Return what the values had cost on average, which is less than the budget if they were logged earlier."""
        costs = by_seed((curve, curve.costs[curve.last_within(self.budget)]) for curve in self.used)
        return fmean(costs.values()) if costs else None

    def _with_failures(self, values: Iterable[float]) -> dict[object, float]:
        return by_seed([*zip(self.used, values, strict=True), *((curve, math.nan) for curve in self.failed)])


def by_seed(values: Iterable[tuple[Curve, float]]) -> dict[object, float]:
    """The seed is the unit of replication, so the runs that share one are averaged."""
    same = defaultdict(list)
    for curve, value in values:
        same[curve.run.seed].append(float(value))
    return {seed: fmean(same[seed]) if all(map(math.isfinite, same[seed])) else math.nan for seed in same}


def common_budget(sides: Iterable[Sequence[Curve]], at: str, notify: Callable[[str], None]) -> float:
    """Return the most that every completed run had spent when it last logged the metric.

    It is raised to take in the runs that ended within 1% of that, and until each has a value, since many runs are
    scored only at their end.
    A run that crashed or diverged must not shrink the comparison. Only a side with no completed run counts others.
    """
    reaches, firsts, everyone = [], [], list[Curve]()
    for curves in sides:
        everyone += curves
        sound = [curve for curve in curves if len(curve.costs) and math.isfinite(curve.values[-1])]
        completed = [curve for curve in sound if curve.run.status == "completed"]
        counted = completed or [curve for curve in sound if curve.run.status != "failed"]
        own = sorted((float(curve.costs[-1]), curve.run.run_id) for curve in counted)
        reaches += [(reach, run_id, own[len(own) // 2][0]) for reach, run_id in own]
        firsts += [float(curve.costs[0]) for curve in counted]
    if not reaches:
        return furthest(everyone)
    least, run_id, usual = min(reaches)
    budget = max(*firsts, *(reach for reach, _, _ in reaches if reach <= least * (1 + COST_TOLERANCE)))
    if 2 * budget < usual:
        notify(
            f"the budget is set by {run_id}, which got to {least:,.10g} {at}, where half the runs in its "
            f"group got to {usual:,.10g}. Give --budget, or leave it out with --where"
        )
    return budget


def furthest(curves: Iterable[Curve]) -> float:
    return max((float(curve.costs[-1]) for curve in curves if len(curve.costs)), default=0.0)


def cut_at(label: str, curves: Iterable[Curve], budget: float, *, hide: bool = False) -> Cut:
    """A run that completed within the budget keeps its last value. One that failed only after it counts too."""
    cut, stopped = Cut(label, budget), []
    for curve in curves:
        index = curve.last_within(budget)
        is_through = curve.run.status == "completed" or (len(curve.costs) and curve.costs[-1] >= budget)
        if hide and curve.run.is_hidden:
            cut.hidden.append(curve)
        elif len(curve.costs) and not math.isfinite(curve.values[max(index, 0)]):
            cut.failed.append(curve)
        elif is_through and index >= 0:
            cut.used.append(curve)
        else:
            stopped.append((curve, is_through))
    done = {(curve.run.seed, curve.run.configuration) for curve in cut.used}
    for curve, is_through in stopped:
        if (curve.run.seed, curve.run.configuration) in done:
            cut.redone.append(curve)
        elif is_through:
            cut.unscored.append(curve)
        else:
            (cut.failed if curve.run.status == "failed" else cut.unfinished).append(curve)
    return cut


def cost_to_reach(curve: Curve, target: float, lower: bool) -> float:
    """Return the cost of the run's first value at or past the target, which is infinite if it has none."""
    meets = np.isfinite(curve.values) & (curve.values <= target if lower else curve.values >= target)
    return float(curve.costs[meets.argmax()]) if meets.any() else math.inf


def amount(cost: float, at: str) -> float:
    """A count is an integer, so that it prints as one."""
    return int(cost) if at not in ("seconds", "joules") and cost.is_integer() and cost < 2**53 else cost
