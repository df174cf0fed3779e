"""Runs' curves with every point, kept in memory until their run changes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, product
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from trainledger.queries.engine.database import literal
from trainledger.queries.engine.session import Session
from trainledger.queries.engine.snapshot import Memory
from trainledger.queries.leaves.dashboard.live import Live, sql_of
from trainledger.queries.leaves.dashboard.points import Points, curves_by_step, logged_points
from trainledger.queries.leaves.dashboard.run_rows import RunRows
from trainledger.queries.statistics.intervals import Floats

MEMORY_BYTES = 1 << 29
_LINEAGE = "from lineage where in_lineage and run_id in (select unnest($run_ids))"

Axis = Literal["step", "seconds", "examples", "tokens", "flops", "updates", "joules"]
Key = tuple[str, str]
"""A metric and a run id."""


class Curve(NamedTuple):
    """Points in order of x."""

    xs: Floats
    ys: Floats


EMPTY = Curve(np.empty(0), np.empty(0))


class Curves:
    def __init__(self, live: Live, runs: RunRows) -> None:
        self._live, self._runs = live, runs
        self._memory = Memory(MEMORY_BYTES)

    def version_of(self, run_id: str, axis: Axis) -> int:
        return self._live.changes.version_of(run_id, axis == "joules")

    def of(self, keys: Sequence[Key], axis: Axis) -> dict[Key, Curve]:
        """Return these curves without lost work. One is empty if its run lacks the metric or the axis."""
        found: dict[Key, Curve] = {}
        for key in keys:
            version, curve = self._memory.get((key, axis)) or (None, None)
            if curve is not None and version == self.version_of(key[1], axis):
                found[key] = curve
        if stale := [key for key in keys if key not in found]:
            metrics, run_ids = (set(each) for each in zip(*stale, strict=True))
            read = self._read(metrics, run_ids, axis)
            for key in product(metrics, run_ids):
                found[key] = curve = read.get(key, EMPTY)
                self._memory.put(
                    (key, axis), (self.version_of(key[1], axis), curve), 2 * curve.xs.nbytes + 500
                )
        return found

    def lost(self, keys: Sequence[Key]) -> dict[Key, list[Curve]]:
        """Return, by step, what each attempt of these runs logged in vain."""
        runs, found = self._runs.current("runs"), defaultdict(list)
        if resumed := {run_id for _, run_id in keys if runs[run_id]["attempts"] > 1}:
            session, metrics = self._live.session_for(resumed), {metric for metric, _ in keys}
            for key, lists in _lists(_table(session, sql_of("lost_points"), metrics, resumed)):
                found[key].append(Curve(*lists))
        return found

    def _read(self, metrics: set[str], run_ids: set[str], axis: Axis) -> dict[Key, Curve]:
        found = {}
        if axis == "step":
            found = _by_step(self._live.session_for(run_ids), metrics, run_ids)
            # A score with no step stands where training had got to, which only `curves` knows.
            run_ids = {run_id for (_, run_id), curve in found.items() if np.isnan(curve.xs[-1])}
        if run_ids:
            session, sql = self._runs.session_with_costs(run_ids), sql_of("points_by_cost").format(axis=axis)
            found = {key: curve for key, curve in found.items() if key[1] not in run_ids}
            found |= {key: Curve(*lists) for key, lists in _lists(_table(session, sql, metrics, run_ids))}
        return found


def _table(session: Session, sql: str, metrics: set[str], run_ids: set[str]) -> pa.Table:
    """The lists are written into the SQL. Given parameters, DuckDB can deadlock on a large result from our sources."""
    lists = {"metrics": metrics, "run_ids": run_ids}
    return session.table(re.sub(r"\$(\w+)", lambda name: f"[{', '.join(map(literal, lists[name[1]]))}]", sql))


def _lists(table: pa.Table) -> list[tuple[Key, list[Floats]]]:
    """Each row's key, and a copy of each of its lists."""
    columns = [column for column in table.columns if pa.types.is_list(column.type)]
    keys = zip(table["metric"].to_pylist(), table["run_id"].to_pylist(), strict=True)
    return [(key, [np.array(column[row].values) for column in columns]) for row, key in enumerate(keys)]


def _by_step(session: Session, metrics: set[str], run_ids: set[str]) -> dict[Key, Curve]:
    lineage = _table(session, _LINEAGE, metrics, run_ids).to_pylist()
    scores = (
        _table(session, sql_of("scores"), metrics, run_ids).to_pylist()
        if "evaluation" in session.snapshot.tags
        else []
    )
    scored = (
        Points(row["attempt"], row["name"], *(np.array(row[name]) for name in ("seqs", "steps", "scores")))
        for row in scores
    )
    points = chain(logged_points(session.snapshot, sorted(metrics), run_ids), scored)
    return {key: Curve(*curve) for key, curve in curves_by_step(points, lineage).items()}
