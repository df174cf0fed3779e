"""The rows of cached views, kept between sessions."""

from collections.abc import Callable
from functools import cache

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from trainledger.ledger.events import KINDS
from trainledger.ledger.store.cache import LAYOUT, load_table, store_table
from trainledger.ledger.store.commits import sha256
from trainledger.queries.engine.database import BUILT_IN_TAGS
from trainledger.queries.engine.definitions import creation_order, definitions
from trainledger.queries.engine.snapshot import Snapshot
from trainledger.queries.engine.sources import STREAMS

_OF_NO_RUN = {"registration"}
"""The kinds beneath a view that is cached by run, but whose events bear on any run."""


@cache
def code_digest() -> str:
    """Return a digest of all that decides what a view gives, besides the events."""
    kinds = [f"{tag} {kind.__annotations__} {kind.__struct_defaults__}" for tag, kind in KINDS.items()]
    views = [each.sql for each in definitions().values()]
    return sha256("\n".join([LAYOUT, duckdb.__version__, str(STREAMS.names), *kinds, *views]).encode())


class _Basis(msgspec.Struct, array_like=True):
    """What some rows were worked out from: the state of each stream, and the runs that it lists."""

    shared: str
    streams: dict[str, tuple[bytes, frozenset[str | None] | None]]


class Entry:
    """One view's rows for one ledger.

    They hold while each stream beneath the view has the same head, and its files the same identity and change times.
    So after a byte is altered the files are read again, and their hashes fail. All this is noted before any event
    is read, so that it is never newer than the rows.
    """

    def __init__(self, snapshot: Snapshot, view: str) -> None:
        self._snapshot, self._path = snapshot, snapshot.cache / f"{view}.arrows"
        self._is_by_run = definitions()[view].is_cached_by_run
        tags = {BUILT_IN_TAGS[name] for name in creation_order([view]) if name in BUILT_IN_TAGS}
        shared = msgspec.msgpack.encode([code_digest(), snapshot.states_of(tags & _OF_NO_RUN)])
        self._basis = _Basis(sha256(shared), snapshot.states_of({"run_start", *tags}))
        self._key = msgspec.msgpack.encode(self._basis)

    def load(self, rows_of_runs: Callable[[set[str | None]], pa.Table]) -> pa.Table | None:
        """Return the rows, unless all must be worked out again. `rows_of_runs` is asked for those of a few runs."""
        key, rows = load_table(self._path)
        if rows is None or key == self._key:
            return rows
        if not self._is_by_run or self._snapshot.is_small or (runs := self._changed_runs(key)) is None:
            return None
        fresh, changed = rows_of_runs(runs), pa.array(runs, pa.string())
        rows = pa.concat_tables(
            [
                rows.filter(pc.invert(pc.is_in(rows["run_id"], changed))),
                fresh.filter(pc.is_in(fresh["run_id"], changed)),
            ]
        ).combine_chunks()
        self.store(rows)
        return rows

    def store(self, rows: pa.Table) -> None:
        store_table(self._path, self._key, rows)

    def _changed_runs(self, key: bytes) -> set[str | None] | None:
        """Return the runs of the streams that have come, gone or changed, or None if those are many or unknown."""
        before, now = msgspec.msgpack.decode(key, type=_Basis), self._basis
        changed = [runs for _, (_, runs) in before.streams.items() ^ now.streams.items()]
        if before.shared != now.shared or None in changed or len(changed) > len(now.streams):
            return None
        return set().union(*filter(None, changed))
