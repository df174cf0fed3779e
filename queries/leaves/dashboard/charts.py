"""The lines of the dashboard's charts, and their points as CSV."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from trainledger.queries.comparison.direction import is_lower_better
from trainledger.queries.engine.snapshot import Memory
from trainledger.queries.leaves.dashboard import shaping
from trainledger.queries.leaves.dashboard.chart_request import Charts, Line, chart_sql
from trainledger.queries.leaves.dashboard.curves import Curve, Curves, Key
from trainledger.queries.leaves.dashboard.downloads import csv_of_curves
from trainledger.queries.leaves.dashboard.live import Live
from trainledger.queries.leaves.dashboard.run_rows import RunRows
from trainledger.queries.presentation.scale import scale_of
from trainledger.queries.statistics.intervals import Floats

POINTS_PER_CHART = 30_000
MEMORY_BYTES = 1 << 26
_CURVES_READ_TOGETHER = 128
_NOTICED_SHORTFALL = 0.05

Drawn = dict[str, Any]


class Drawer:
    """A line is drawn again only when one of its runs has changed."""

    def __init__(self, live: Live, runs: RunRows) -> None:
        self._runs, self._curves = runs, Curves(live, runs)
        self._memory = Memory(MEMORY_BYTES)

    def charts(self, asked: Charts) -> list[dict[str, Any]]:
        """Return each chart's lines, in the order asked for and None where there is no point, and its scale."""
        lines = self._known(asked)
        window = _window(asked)
        places = {
            (metric, number): (metric, tuple(line.runs), asked.x, window, asked.smoothing, asked.band)
            for metric in asked.metrics
            for number, line in enumerate(lines)
        }
        versions = [[self._curves.version_of(run_id, asked.x) for run_id in line.runs] for line in lines]
        drawn: dict[tuple[str, int], Drawn | None] = {}
        for place, key in places.items():
            if (kept := self._memory.get(key)) and kept[0] == versions[place[1]]:
                drawn[place] = kept[1]
        stale = [place for place in places if place not in drawn]
        with np.errstate(all="ignore"):
            for place, curves in self._read(stale, lines, asked):
                drawn[place] = line = self._draw(curves, window, asked)
                size = sum(getattr(each, "nbytes", 0) for each in line.values()) if line else 0
                self._memory.put(places[place], (versions[place[1]], line), size + 1000)
            if asked.lost and asked.x == "step" and asked.band is None:
                self._add_lost(drawn, lines, window)
            return [
                _chart(metric, [drawn[metric, number] for number in range(len(lines))], asked.log_y)
                for metric in asked.metrics
            ]

    def sql(self, asked: Charts) -> str:
        return chart_sql(asked)

    def csv(self, asked: Charts) -> Iterator[str]:
        """Return the first chart's means as they are drawn, or else every point that its runs logged in view.

        With smoothing, each point that the smoothed line passes through also has that line's value.
        """
        metric, lines = asked.metrics[0], self._known(asked)
        if asked.band:
            drawn = zip(lines, self.charts(asked)[0]["lines"], strict=True)
            columns = ("xs", "ys", "low", "high", "seeds")
            blocks = [
                ([line.label], [each[name] for name in columns])
                for line, each in drawn
                if each and "seeds" in each
            ]
            return csv_of_curves(["group", asked.x, metric, "low", "high", "seeds"], blocks)
        curves = self._curves.of([(metric, run_id) for line in lines for run_id in line.runs], asked.x)
        window = _window(asked)
        return csv_of_curves(
            ["run_id", "run", asked.x, metric, *["smoothed"] * bool(asked.smoothing)],
            (
                ([run_id, line.label], _in_view(curves[metric, run_id], window, asked.smoothing))
                for line in lines
                for run_id in line.runs
            ),
        )

    def _known(self, asked: Charts) -> list[Line]:
        """An address may name a run that this ledger lacks."""
        runs = self._runs.current("runs")
        return [Line(line.label, [each for each in line.runs if each in runs]) for line in asked.lines]

    def _read(
        self, places: list[tuple[str, int]], lines: list[Line], asked: Charts
    ) -> Iterator[tuple[tuple[str, int], dict[str, Curve]]]:
        """Curves are read a few at a time, line by line, since all of them may not fit in memory."""
        places = sorted(places, key=lambda place: place[1])
        while places:
            keys: list[Key] = []
            taken = []
            while places and len(keys) < _CURVES_READ_TOGETHER:
                taken.append(place := places.pop())
                keys += [(place[0], run_id) for run_id in lines[place[1]].runs]
            curves = self._curves.of(keys, asked.x)
            for place in taken:
                yield place, {run_id: curves[place[0], run_id] for run_id in lines[place[1]].runs}

    def _draw(self, curves: dict[str, Curve], window: shaping.Window, asked: Charts) -> Drawn | None:
        if not any(len(curve.xs) for curve in curves.values()):
            return None
        broken = np.unique(np.concatenate([shaping.not_finite(curve, window) for curve in curves.values()]))
        finite = {run_id: shaping.finite(curve) for run_id, curve in curves.items()}
        used = {run_id: curve for run_id, curve in finite.items() if len(curve.xs)}
        drawn: Drawn = {
            "not_finite": broken,
            "unplaced": [run_id for run_id, curve in curves.items() if not len(curve.xs)],
            "never_finite": [
                run_id for run_id, curve in curves.items() if len(curve.xs) and run_id not in used
            ],
        }
        whole = [curves[run_id] for run_id in used]
        if not used:
            return drawn | {"xs": broken[:0], "ys": broken[:0]}
        if asked.band:
            return drawn | self._mean(used, whole, window, asked)
        curve = next(iter(used.values()))
        xs, ys = shaping.with_gaps([*shaping.thinned(curve, window)], whole)
        if asked.smoothing:
            drawn |= {"raw_xs": xs, "raw_ys": ys}
            xs, ys = shaping.with_gaps([*shaping.smoothed(curve, window, asked.smoothing)], whole)
        return drawn | {"xs": xs, "ys": ys}

    def _mean(
        self, used: dict[str, Curve], whole: list[Curve], window: shaping.Window, asked: Charts
    ) -> Drawn:
        """A mean that ends well before its longest run does names the run that it was `ended_by`."""
        seeds = defaultdict(list)
        for run_id, curve in used.items():
            seeds[self._runs.seed_of(run_id) or f"run {run_id}"].append(curve)
        mean = shaping.mean_line(list(seeds.values()), window, asked.smoothing)
        band = (mean.low, mean.high) if asked.band == "interval" else (mean.least, mean.greatest)
        xs, ys, low, high = shaping.with_gaps([mean.xs, mean.ys, *band], whole)
        ends = {run_id: curve.xs[-1] for run_id, curve in used.items()}
        shortest = min(ends, key=ends.__getitem__)
        is_short = ends[shortest] < (1 - _NOTICED_SHORTFALL) * max(ends.values())
        counts = {"seeds": np.full(len(xs), mean.seeds), "ended_by": shortest if is_short else None}
        return {"xs": xs, "ys": ys, "low": low, "high": high} | counts

    def _add_lost(
        self, drawn: dict[tuple[str, int], Drawn | None], lines: list[Line], window: shaping.Window
    ) -> None:
        keys = {place: (place[0], run_id) for place in drawn for run_id in lines[place[1]].runs}
        lost = self._curves.lost(list(keys.values()))
        for place, key in keys.items():
            if attempts := [shaping.thinned(shaping.finite(curve), window) for curve in lost[key]]:
                xs, ys = (
                    np.concatenate([np.append(part, np.nan) for part in each])
                    for each in zip(*attempts, strict=True)
                )
                nothing = dict.fromkeys(("xs", "ys", "not_finite"), xs[:0])
                drawn[place] = (drawn[place] or nothing) | {"lost_xs": xs, "lost_ys": ys}


def _window(asked: Charts) -> shaping.Window:
    parts = min(max(POINTS_PER_CHART // (2 * max(len(asked.lines), 1)), 40), 400)
    return shaping.Window(asked.low, asked.high, asked.log_x, parts)


def _chart(metric: str, lines: list[Drawn | None], is_log: bool) -> dict[str, Any]:
    scale = scale_of([line["ys"] for line in lines if line], is_log, is_lower_better(metric))
    return {"metric": metric, "lines": lines, "scale": scale and scale._asdict()}


def _in_view(curve: Curve, window: shaping.Window, smoothing: float) -> list[Floats]:
    columns = [*curve]
    if smoothing:
        smooth = shaping.smoothed(shaping.finite(curve), window, smoothing)
        columns.append(np.full(len(curve.xs), None))
        columns[-1][np.searchsorted(curve.xs, smooth.xs)] = smooth.ys
    low, high = -np.inf if window.low is None else window.low, np.inf if window.high is None else window.high
    return [each[(low <= curve.xs) & (curve.xs <= high)] for each in columns]
