"""Which events of a series a replay reproduced. There is no tolerance here: floats are compared bit by bit."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainledger.ledger.store.schema import TEXT
from trainledger.replay.records.catalogue import Row
from trainledger.replay.records.history import SEQ_BITS

Index = np.typing.NDArray[np.int64]

MAX_DIFFERENCES = 512
"""How many differences of one series are kept for the judge. Those in the middle of a longer list are only counted."""

# Two executions of one run never share these.
_UNCOMPARED = {"time_ns", "attempt"}
_GROUPING = {"lane_group", "lanes"}
_WORK = {"exposure", "acceptance", "update", "watch.output"}
_PASSES = {"forward", "backward", "traffic", "compute"}


class Series(NamedTuple):
    """The events of one rank and kind that are about one `subject`, such as a metric or a tensor."""

    rank: int
    kind: str
    subject: str | None

    @property
    def is_training(self) -> bool:
        """Whether it records the training itself. Any other series only reports on it."""
        return self.kind in {*_WORK, "checkpoint", "weight_sample"} or (
            self.kind in _PASSES and self.subject != "evaluation"
        )


class Difference(NamedTuple):
    """Two events at one place in a series. Either may be absent. Each row has its `kind`."""

    recorded: Row | None
    replayed: Row | None
    series: Series = Series(0, "", None)

    @property
    def event(self) -> Row:
        return self.recorded or self.replayed or {}

    @property
    def is_paired(self) -> bool:
        return self.recorded is not None and self.replayed is not None

    @property
    def seq(self) -> int:
        return place_of(self.event) & (1 << SEQ_BITS) - 1

    @property
    def fields(self) -> list[str]:
        """The names of the fields that differ, or only `kind` if an event is absent."""
        if self.recorded is None or self.replayed is None:
            return ["kind"]
        return differing_fields(self.recorded, self.replayed)

    @property
    def when(self) -> tuple[int, int, int, bool]:
        """Its place in the order of the run: by the steps done, and then as it was recorded."""
        last = self.recorded is None if "_done" in self.event else self.fields == ["seq"]
        return self.event.get("_done", 0), self.series.rank, place_of(self.event), last


@dataclass(frozen=True)
class Outcome:
    """How one series fared. `reproduced` holds the places of the recorded events that the replay gave too.

    `n_different` counts the others, and those that only the replay has. Of the reproduced events, `values` holds
    any float that training gave, and `moments` the position or step of any state.
    """

    reproduced: Index
    differences: list[Difference]
    n_different: int
    values: np.typing.NDArray[np.float64]
    moments: set[int]


Match = dict[Series, Outcome]


def place_of(row: Row) -> int:
    return int(row.get("_place", row.get("seq")) or 0)


def is_compared(kind: str | None, name: str) -> bool:
    return not (name in _UNCOMPARED or name.startswith("_") or (kind == "run_start" and name in _GROUPING))


def differing_fields(one: Row, other: Row) -> list[str]:
    """`seq` comes last, since one event too many changes the number of each that follows it."""
    names = (
        name
        for name in one | other
        if is_compared(one.get("kind"), name) and _bits(one.get(name)) != _bits(other.get(name))
    )
    return sorted(names, key="seq".__eq__)


def _bits(value: object) -> object:
    """Processors disagree on a NaN's sign and payload, so all NaNs are one."""
    if isinstance(value, float):
        return "nan" if value != value else struct.pack("d", value)
    return list(map(_bits, value)) if isinstance(value, list) else value


def unequal_rows(one: pa.ChunkedArray, other: pa.ChunkedArray) -> Index:
    """The rows of two columns that may differ. Two NaNs with other bits are among them."""
    if one.type == pa.float64():
        one, other = (each.combine_chunks().view(pa.int64()) for each in (one, other))
    elif one.type == TEXT and not one.equals(other):
        one, other = one.cast(pa.string()), other.cast(pa.string())
    if one.equals(other):
        return np.empty(0, np.int64)
    return np.flatnonzero([a != b for a, b in zip(one.to_pylist(), other.to_pylist(), strict=True)])


def aligned(recorded: Iterable[Row], replayed: Iterable[Row]) -> Iterator[Difference]:
    """Pair two versions of a series by step, and in order within a step, and yield the pairs that differ.

    Every audit and every diff compares through this. It yields nothing only if the two are equal, in order.
    """
    ours, theirs = iter(recorded), iter(replayed)
    one, other = next(ours, None), next(theirs, None)
    while one or other:
        pair = Difference(one, other)
        if pair.fields:
            steps = [each and each.get("_at", each.get("step")) for each in (one, other)]
            only_moved = all(name.startswith("after_") for name in pair.fields)
            if (
                isinstance(steps[0], int)
                and isinstance(steps[1], int)
                and steps[0] != steps[1]
                and not only_moved
            ):
                pair = Difference(one, None) if steps[0] < steps[1] else Difference(None, other)
            yield pair
        one, other = (
            next(ours, None) if pair.recorded else one,
            next(theirs, None) if pair.replayed else other,
        )


def outcome_of_rows(series: Series, recorded: list[Row], replayed: list[Row]) -> Outcome:
    found = [each._replace(series=series) for each in aligned(recorded, replayed)]
    missed = {id(each.recorded) for each in found}
    same = [row for row in recorded if id(row) not in missed]
    return Outcome(
        np.array([place_of(row) for row in same], np.int64),
        found,
        len(found),
        np.array([row["loss"] for row in same if row.get("loss") is not None], np.float64),
        {row["position"] for row in same if series.kind == "checkpoint"},
    )


def outcome_of_tables(series: Series, recorded: pa.Table | None, replayed: pa.Table | None) -> Outcome:
    """The same for a job's series of any length. Where the two have the same steps, whole columns are compared."""
    ours, theirs = recorded, replayed
    if ours is not None and theirs is not None and ours.schema == theirs.schema:
        length = min(len(ours), len(theirs))
        length = int(np.append(unequal_rows(ours["_at"][:length], theirs["_at"][:length]), length)[0])
        names = (name for name in ours.column_names if is_compared(series.kind, name))
        unequal = [unequal_rows(ours[name][:length], theirs[name][:length]) for name in names]
        rows = np.unique(np.concatenate([np.empty(0, np.int64), *unequal]))
        ours, theirs = (
            pa.concat_tables([each.take(rows), each[length:]]) if len(rows) else each[length:]
            for each in (ours, theirs)
        )
    found: list[Difference] = []
    missed, count = [], 0
    for difference in aligned(_rows(series, ours), _rows(series, theirs)):
        count += 1
        found[MAX_DIFFERENCES - 1 :] = [difference._replace(series=series)]
        if difference.recorded:
            missed.append(difference.recorded["_place"])
    if recorded is None:
        return Outcome(np.empty(0, np.int64), found, count, np.empty(0), set())
    same = recorded.filter(~np.isin(recorded["_place"].to_numpy(), missed)) if missed else recorded
    column = {"scalars": "value", "update": "loss"}.get(series.kind)
    values = same[column].drop_null().to_numpy() if column else np.empty(0)
    moments = (
        set(same["_at"].to_pylist()) if series.kind in ("checkpoint", "state", "weight_sample") else set()
    )
    return Outcome(same["_place"].to_numpy(), found, count, values, moments)


def _rows(series: Series, table: pa.Table | None) -> Iterator[Row]:
    kind = "checkpoint" if series.kind == "state" else series.kind
    for batch in () if table is None else table.to_batches(1024):
        yield from (row | {"kind": kind} for row in batch.to_pylist())
