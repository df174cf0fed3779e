"""Finding, among the many runs of a lane group, the few whose events must be compared one by one."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainledger.ledger.events.runs import Attempt
from trainledger.ledger.leaves.studies.columns import Index
from trainledger.replay.judge.differences import is_compared, unequal_rows
from trainledger.replay.records.catalogue import Row
from trainledger.replay.records.history import SEQ_BITS

Events = Mapping[str, pa.Table]


def suspects(recorded: Events, replayed: Events, attempts: Sequence[Attempt]) -> set[int]:
    """The places in `attempts` of those that may differ. It works on whole columns, as most runs agree."""
    found: set[int] = set()
    for tag in (recorded.keys() | replayed.keys()) - {"environment"}:
        ours, theirs = recorded.get(tag), replayed.get(tag)
        our_keys, their_keys = _keys(ours, attempts), _keys(theirs, attempts)
        if not np.array_equal(our_keys, their_keys):
            our_keys, ours_at, theirs_at = np.intersect1d(
                all_ours := our_keys, their_keys, return_indices=True
            )
            unpaired = np.concatenate([np.delete(all_ours, ours_at), np.delete(their_keys, theirs_at)])
            found.update(np.unique(unpaired >> SEQ_BITS).tolist())
            if ours is not None and theirs is not None:
                ours, theirs = ours.take(ours_at), theirs.take(theirs_at)
        if ours is not None and theirs is not None:
            for name in filter(partial(is_compared, tag), ours.column_names):
                found.update(np.unique(our_keys[unequal_rows(ours[name], theirs[name])] >> SEQ_BITS).tolist())
    return found


def _keys(table: pa.Table | None, attempts: Sequence[Attempt]) -> Index:
    """Each event's place in `attempts`, above its sequence number. A stray event goes with its run."""
    if table is None:
        return np.empty(0, np.int64)
    places = _places(table, attempts).astype(np.int64)
    seq = table["seq"].fill_null(-1).to_numpy() & (1 << SEQ_BITS) - 1
    return np.asarray(places << SEQ_BITS | seq)


def _places(table: pa.Table, attempts: Sequence[Attempt]) -> Index:
    places = pc.index_in(table["attempt"], pa.array([each.id for each in attempts], pa.int64()))
    if places.null_count:
        run_ids = pa.array([each.run_id for each in attempts])
        places = pc.coalesce(places, pc.index_in(table["run_id"].cast(pa.string()), run_ids))
    return np.asarray(places.to_numpy())


def histories(events: Events, attempts: Sequence[Attempt], places: set[int]) -> Iterator[list[Row]]:
    """The events of each attempt at `places`, in ascending order of place, each in sequence."""
    ranges = {}
    for tag, table in events.items():
        found = _places(table, attempts)
        order = np.argsort(found, kind="stable")
        ranges[tag] = order, np.searchsorted(found[order], np.arange(len(attempts) + 1))
    for place in sorted(places):
        rows = [
            {"kind": tag, **row}
            for tag, (order, bounds) in ranges.items()
            for row in events[tag].take(order[bounds[place] : bounds[place + 1]]).to_pylist()
        ]
        yield sorted(rows, key=lambda row: row["seq"] or 0)
