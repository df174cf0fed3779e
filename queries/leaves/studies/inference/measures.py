"""A study's outcomes by seed, and the weighted sums of them that the predictions are about."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from trainledger.ledger.encoding.orders import parse_order
from trainledger.queries.leaves.studies.inference.design import Cell, StageDesign
from trainledger.queries.statistics.intervals import Floats

Order = tuple[str, ...]


class Setting(NamedTuple):
    """A method on some families, whose results are averaged, scored after so many blocks."""

    families: Sequence[str | None]
    method: str | None
    horizon: int


class Measures:
    """The rows of measures.sql for one stage. `screened` has the mean of each measure over the study's screens."""

    def __init__(
        self, design: StageDesign, screens: Iterable[str | None], rows: Iterable[Mapping[str, Any]]
    ) -> None:
        self.design = design
        listed = (seeds for orders in design.cells.values() for seeds in orders.values())
        self.seeds = tuple(sorted({seed for seeds in listed for seed in seeds}))
        self.blocks = max(len(parse_order(order)) for orders in design.cells.values() for order in orders)
        self._values: dict[tuple[Cell, str, Order], dict[int, float]] = defaultdict(dict)
        in_screens, screens = defaultdict(list), set(screens)
        for row in rows:
            key = Cell(row["family"], row["method"], row["cuts"]), row["measure"], tuple(row["blocks"])
            if row["value"] is not None and row["stage"] == design.stage:
                self._values[key][row["seed"]] = row["value"]
            elif row["value"] is not None and row["stage"] in screens:
                in_screens[key].append(row["value"])
        self._screened = {key: float(np.mean(sorted(values))) for key, values in in_screens.items()}

    def orders(self, *cells: Cell, horizon: int | None = None) -> list[Order]:
        """Return the orders that all these cells have, each up to the horizon."""
        held = [{parse_order(order)[:horizon] for order in self.design.cells.get(cell, ())} for cell in cells]
        return sorted(set.intersection(*held))

    def tasks(self, family: str | None) -> list[str]:
        return sorted(self.design.plan.families[str(family)].tasks) if self.design.plan else []

    def mean(self, cell: Cell, measure: str, orders: Iterable[Order]) -> Floats:
        found = (self._values.get((cell, measure, order), {}) for order in orders)
        return self.mean_of([np.array([own.get(seed, np.nan) for seed in self.seeds]) for own in found])

    def mean_of(self, parts: Sequence[Floats]) -> Floats:
        """Return the mean of some measures. With none, every seed's value is missing."""
        return np.asarray(np.mean(parts, 0)) if len(parts) else np.full(len(self.seeds), np.nan)

    def change(self, cell: Cell, other: Cell, measure: str) -> Floats:
        """Return the first cell's mean minus the other's, over the orders that they share.

        A curriculum has an order of its own, and is set against all of the other's.
        """
        own_order = cell.method in self.design.having("chooses_order")
        first, second = (
            (self.orders(cell), self.orders(other)) if own_order else [self.orders(cell, other)] * 2
        )
        return self.mean(cell, measure, first) - self.mean(other, measure, second)

    def order_effect(
        self, setting: Setting, cuts: str = "none", pointing: str = "none", beside: str = "none"
    ) -> Floats:
        """Return the mean of τ over tasks and pairs of orders, each signed as the screens' was under `pointing`.

        Since the signs come from other seeds, this is a linear contrast, and noise does not inflate it as it
        would a mean of |τ|. The orders are those that the cells under `cuts` and `beside` and the screens have.
        """
        by_family = []
        for family in setting.families:
            cell, signed, other = (Cell(family, setting.method, each) for each in (cuts, pointing, beside))
            parts = []
            for task in self.tasks(family):
                measure = f"score:{setting.horizon}:{task}"
                screened = {
                    order: self._screened[signed, measure, order]
                    for order in self.orders(cell, other, horizon=setting.horizon)
                    if (signed, measure, order) in self._screened
                }
                scores = {order: self.mean(cell, measure, [order]) for order in screened}
                parts += [
                    np.sign(screened[a] - screened[b]) * (scores[a] - scores[b])
                    for a, b in combinations(screened, 2)
                ]
            by_family.append(self.mean_of(parts))
        return self.mean_of(by_family)

    def position_effect(self, setting: Setting, task: str, position: int) -> Floats:
        """Return the task's score when it is at this position, less its mean over all positions."""
        by_family = []
        for family in setting.families:
            cell = Cell(family, setting.method, "none")
            orders = self.orders(cell, horizon=setting.horizon)
            at_each = [
                self.mean(
                    cell,
                    f"score:{setting.horizon}:{task}",
                    [each for each in orders if each[at : at + 1] == (task,)],
                )
                for at in range(len(self.tasks(family)))
            ]
            by_family.append(at_each[position - 1] - self.mean_of(at_each))
        return self.mean_of(by_family)
