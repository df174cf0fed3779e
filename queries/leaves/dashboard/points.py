"""The rows of the view `metric_points` as curves by step, taken straight from the stored batches.

Passing ten million points through DuckDB takes five times as long. A test holds this to the view.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainledger.queries.engine.snapshot import Snapshot
from trainledger.queries.statistics.intervals import Floats

Row = dict[str, Any]
Integers = NDArray[np.int64]


class Points(NamedTuple):
    """Some values of one metric in one attempt. A missing step is NaN."""

    attempt: int
    metric: str
    seqs: Integers
    steps: Floats
    values: Floats


def logged_points(snapshot: Snapshot, metrics: Sequence[str], run_ids: Collection[str]) -> Iterator[Points]:
    """Yield at least what these runs logged of these metrics, lost work included."""
    places = {metric: place for place, metric in enumerate(metrics)}
    for batch in _scalars(snapshot, ["attempt", "seq", "step", "names", "values"], run_ids):
        rows, names, values = _paired(batch["names"], batch["values"])
        known = np.array([*(places.get(name, -1) for name in names.dictionary.to_pylist()), -1])
        codes = known[_filled(names.indices, len(known) - 1)]
        if values.null_count:
            codes[values.is_null().to_numpy(zero_copy_only=False)] = -1
        attempts, seqs, steps = (
            batch[name].to_numpy(zero_copy_only=False)[rows] for name in ("attempt", "seq", "step")
        )
        numbers = values.to_numpy(zero_copy_only=False)
        for part in _parts(attempts, codes):
            yield Points(
                int(attempts[part][0]),
                metrics[codes[part][0]],
                seqs[part],
                steps[part].astype(float),
                numbers[part],
            )


def first_metrics(snapshot: Snapshot, run_id: str) -> list[str]:
    """Return the names in a run's first batch of values, which costs the same however long the run is."""
    for batch in _scalars(snapshot, ["run_id", "names"], [run_id]):
        if len(own := batch.filter(pc.equal(batch["run_id"], run_id))):
            return list(own["names"].flatten().unique().drop_null().to_pylist())
    return []


def curves_by_step(
    points: Iterator[Points], lineage: list[Row]
) -> dict[tuple[str, str], tuple[Floats, Floats]]:
    """Return each metric and run's last value at each step, from the lowest rank that has any that is not lost work."""
    attempts = {row["attempt"]: row for row in lineage}
    kept: dict[tuple[str, str], list[Points]] = defaultdict(list)
    for each in points:
        if (attempt := attempts.get(each.attempt)) and len((each := _not_lost(each, attempt)).values):
            kept[each.metric, attempt["run_id"]].append(each)
    curves = {}
    while kept:  # Each curve's batches are let go of as it is made.
        key, parts = kept.popitem()
        rank = min(attempts[each.attempt]["rank"] for each in parts)
        own = [each for each in parts if attempts[each.attempt]["rank"] == rank]
        steps, values = (
            np.concatenate([each.steps for each in own]),
            np.concatenate([each.values for each in own]),
        )
        if not (np.diff(steps) > 0).all():
            numbers = np.concatenate(
                [np.full(len(each.seqs), attempts[each.attempt]["number"]) for each in own]
            )
            order = np.lexsort((np.concatenate([each.seqs for each in own]), numbers, steps))
            order = order[np.append(np.diff(steps[order]) != 0, True)]
            steps, values = steps[order], values[order]
        curves[key] = steps, values
    return curves


def _scalars(snapshot: Snapshot, columns: list[str], run_ids: Collection[str]) -> Iterator[pa.RecordBatch]:
    schema = pa.schema([snapshot.schema("scalars").field(name) for name in columns])
    return snapshot.batches("scalars", schema, lambda _: set(run_ids))


def _filled(indices: pa.Array, missing: int) -> Integers:
    return np.asarray((indices.fill_null(missing) if indices.null_count else indices).to_numpy())


def _paired(
    names: pa.ListArray, values: pa.ListArray
) -> tuple[Integers | slice, pa.DictionaryArray, pa.Array]:
    """Return the row, name and value of each logged number. A forged row may have more of one than of the other."""
    if names.offsets.equals(values.offsets) and not (names.null_count or values.null_count):
        counts = np.diff(names.offsets.to_numpy())
        rows = slice(None) if (counts == 1).all() else np.repeat(np.arange(len(names)), counts)
        return rows, names.flatten(), values.flatten()
    counts = np.minimum(_filled(names.value_lengths(), 0), _filled(values.value_lengths(), 0))
    rows = np.repeat(np.arange(len(names)), counts)
    within = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    paired_names, paired_values = (
        each.values.take(each.offsets.to_numpy()[rows] + within) for each in (names, values)
    )
    return rows, paired_names, paired_values


def _parts(attempts: Integers, codes: Integers) -> Sequence[Integers | slice]:
    """Return the places of each attempt's values of each wanted metric. One that is not wanted has the code -1."""
    wanted = np.flatnonzero(codes >= 0)
    if not len(wanted):
        return []
    if (codes == codes[0]).all() and (attempts == attempts[0]).all():
        return [slice(None)]
    order = wanted[np.lexsort((codes[wanted], attempts[wanted]))]
    return np.split(order, np.flatnonzero(np.diff(codes[order]) | np.diff(attempts[order])) + 1)


def _not_lost(points: Points, attempt: Row) -> Points:
    """The rule is that of the view `lineage`."""
    from_step, from_seq = attempt["lost_from_step"], attempt["lost_from_seq"]
    if from_step is None and from_seq is None:
        return points
    lost = np.zeros(len(points.seqs), bool) if from_seq is None else points.seqs >= from_seq
    if from_step is not None:
        lost = np.where(np.isnan(points.steps), lost, points.steps >= from_step)
    return points._replace(seqs=points.seqs[~lost], steps=points.steps[~lost], values=points.values[~lost])
