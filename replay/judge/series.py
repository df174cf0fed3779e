"""A job's history as series, in the form in which two histories can be held against each other."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainledger.replay.judge.differences import Match, Series, outcome_of_tables
from trainledger.replay.records.history import History, each_scalar

LeavesOut = Callable[[Series, str | None], bool]
"""Whether a series, or if a field is given just that field of it, is left out of a comparison."""

_PLACEMENT = {"run_id", "attempt", "seq", "time_ns"}
_WORK = "exposure", "forward", "backward"
_REPORTS = "scalars", "evaluation"


def match(recorded: History, replayed: History, leaves_out: LeavesOut = lambda series, field: False) -> Match:
    ours, theirs = series_of(recorded), series_of(replayed)
    found = {}
    for series in sorted(ours.keys() | theirs.keys(), key=str):
        if not leaves_out(series, None):
            tables = (
                each and each.drop_columns([name for name in each.column_names if leaves_out(series, name)])
                for each in (ours.get(series), theirs.get(series))
            )
            found[series] = outcome_of_tables(series, *tables)
    return found


def series_of(history: History, kinds: Collection[str] | None = None) -> dict[Series, pa.Table]:
    """The files of a kept state have the kind `state`, and each field of a user's own kind is a series."""
    return {
        series: table
        for rank, tables in history.events.items()
        for kind in tables
        if kinds is None or kind in kinds
        for series, table in _split(rank, kind, _placed(kind, tables))
    }


def _placed(kind: str, tables: dict[str, pa.Table]) -> pa.Table:
    """A value is charged the work that was recorded before it, so its place among that work is compared too."""
    table = each_scalar(tables[kind]) if kind == "scalars" else tables[kind]
    if kind in _REPORTS:
        table = table.append_column("after_step", table["_done"])
        table = table.append_column("after_passes", pa.array(_work_since_update(table, tables)))
    elif kind == "compute":  # Keeping one more state may divide a step's count in two.
        whole = pc.ScalarAggregateOptions(skip_nulls=False)
        sums = [("flops", "sum", whole), *((name, "min") for name in ("_place", "_at", "_done"))]
        table = table.group_by("step", use_threads=False).aggregate(sums)
        table = table.rename_columns({f"{name}_{how}": name for name, how, *_ in sums}).sort_by("_place")
    elif kind in (*_WORK, "update", "traffic"):
        table = table.append_column("after_step", pc.if_else(table["step"].is_null(), table["_at"], None))
    return table.drop_columns(list(_PLACEMENT.intersection(table.column_names)))


def _work_since_update(table: pa.Table, tables: dict[str, pa.Table]) -> np.typing.NDArray[np.int64]:
    def places(*kinds: str) -> np.typing.NDArray[np.int64]:
        return np.sort(np.concatenate([[-1], *(tables[each]["_place"] for each in kinds if each in tables)]))

    own, work, updates = table["_place"].to_numpy(), places(*_WORK), places("update")
    last_update = updates[np.searchsorted(updates, own) - 1]
    return np.asarray(np.searchsorted(work, own) - np.searchsorted(work, last_update, side="right"))


def _split(rank: int, kind: str, table: pa.Table) -> Iterator[tuple[Series, pa.Table]]:
    if kind == "prediction" or ("." in kind and not kind.startswith("watch.")):
        shared = [name for name in ("_place", "_at", "_done") if name in table.column_names]
        own = [name for name in table.column_names if name not in shared]
        yield from ((Series(rank, kind, name), table.select([name, *shared])) for name in own)
        if not own:
            yield Series(rank, kind, None), table
    elif kind == "checkpoint":
        kept = pc.fill_null(table["kept"], False)
        for name, rows in ((kind, table.filter(pc.invert(kept))), ("state", table.filter(kept))):
            for part, same in _grouped(rows, rows["part"]):
                yield Series(rank, name, part), _without_repeats(same)
    elif (subjects := _subjects(kind, table)) is not None:
        yield from ((Series(rank, kind, subject), same) for subject, same in _grouped(table, subjects))
    else:
        yield Series(rank, kind, None), table


def _subjects(kind: str, table: pa.Table) -> pa.ChunkedArray | None:
    if kind == "evaluation":  # As the views name a score.
        split, metric, task, purpose = (
            table[name].cast(pa.string()) for name in ("split", "metric", "task", "purpose")
        )
        unusual = (
            pc.if_else(pc.equal(*each), None, each[0]) for each in ((task, "main"), (purpose, "score"))
        )
        return pc.binary_join_element_wise(
            pc.fill_null(split, ""), metric, *unusual, "/", null_handling="skip"
        )
    name = "name" if kind in ("scalars", "artifact", "media") else "purpose"
    return table[name] if name in table.column_names else None


def _grouped(table: pa.Table, keys: pa.ChunkedArray) -> Iterator[tuple[str | None, pa.Table]]:
    encoded = keys.cast(pa.string()).combine_chunks().dictionary_encode("encode")
    indices = encoded.indices.to_numpy()
    keys_in_order, counts = encoded.dictionary.to_pylist(), np.bincount(indices)
    ordered = table.take(np.argsort(indices, kind="stable")) if len(counts) > 1 else table
    for key, stop, count in zip(keys_in_order, counts.cumsum(), counts, strict=True):
        yield key, ordered.slice(stop - count, count)


def _without_repeats(checkpoints: pa.Table) -> pa.Table:
    """Leave out a digest that repeats the one before it, as when a job is opened again at the same step."""
    if len(checkpoints["_at"].unique()) == len(checkpoints):
        return checkpoints
    rows = checkpoints.drop_columns("_place").to_pylist()
    return checkpoints.filter([index == 0 or row != rows[index - 1] for index, row in enumerate(rows)])
