"""The one way from a ledger to DuckDB: a session, whose queries see one snapshot and share their work."""

import re
import threading
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import duckdb
import pyarrow as pa

from trainledger.ledger.messages.errors import BadInput, LedgerError
from trainledger.ledger.store.cache import open_cached
from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.queries.engine.cache import Entry
from trainledger.queries.engine.database import (
    BUILT_IN_TAGS,
    create_source,
    every_name,
    open_database,
    scan_of,
)
from trainledger.queries.engine.definitions import Definition, definitions, functions
from trainledger.queries.engine.narrowed import Narrowed
from trainledger.queries.engine.snapshot import Snapshot
from trainledger.queries.engine.sources import ResultSource
from trainledger.queries.engine.stored_views import Schemas, copied_names, restore_views, store_views

Parameters = Sequence[Any] | dict[str, Any]

_IS_DUCKDB_1 = duckdb.__version__.startswith("1.")


class Session:
    """Creates a view when a query first needs it. One that is kept, cached or named in `keep` is run only once.

    Any thread may use it, and they take turns.
    """

    def __init__(
        self, folder: Folder | Ledger | Snapshot, *others: Folder, keep: Collection[str] = ()
    ) -> None:
        if not isinstance(folder, Snapshot):
            folder = Snapshot(folder if isinstance(folder, Ledger) else open_cached(folder, *others))
        self.snapshot, self.ledger = folder, folder.ledger
        self.connection = open_database(folder.is_small)
        self.remembered: dict[Hashable, Any] = {}
        """What callers have worked out from its answers. It is emptied when those may have changed."""
        self._keep = keep
        self._ready: set[str] = set()
        self._views: set[str] = set()
        self._tags = set(folder.tags)
        self._schemas: Schemas = {}
        self._tables: list[str] = []
        self._failures: list[LedgerError] = []
        self._lock = threading.RLock()
        self._on_demand: Session | None = None
        self._of_runs: tuple[set[str | None], Session] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def create_every_view(self) -> None:
        """Prepare for SQL that the session will not see first. This reads no event.

        The views that are run only once are then left to a second session, which runs each when it is first scanned.
        """
        with self._lock, errors_explained(self._failures):
            self._on_demand = self._on_demand or Session(self.snapshot)
            if not self._views:
                self._create_built_in_views()
            for name in every_name(self.snapshot):
                self._create(name)

    def refresh(self) -> bool:
        """Take in what was committed since. Returns whether any answer may have changed."""
        with self._lock:
            was_small = self.snapshot.is_small
            if changed := self.snapshot.refresh():
                self.forget()
            for each in (self, self._on_demand) if was_small and not self.snapshot.is_small else ():
                if each:
                    each.connection.execute("reset threads")
            return changed

    def forget(self) -> None:
        """Have each view that was run only once run again when it is next needed."""
        with self._lock, errors_explained([]):
            self._of_runs, self.remembered = None, {}
            while self._tables:
                self.connection.execute(f"drop table if exists {self._tables.pop()}")
            # A kind's first events need a source in place of its empty view, and a user's kind may gain columns.
            new, self._tags = set(self.snapshot.tags) - self._tags, set(self.snapshot.tags)
            self._views = {
                name for name in self._views if "." not in name and BUILT_IN_TAGS.get(name) not in new
            }
            self._ready = set(self._views) if self._on_demand else set()
            if self._on_demand:
                self._on_demand.forget()
                self.create_every_view()

    def table(self, sql: str, parameters: Parameters = ()) -> pa.Table:
        """The result of the last statement in `sql`."""
        words = set(re.findall(r"\w+", sql.lower()))
        with self._lock, errors_explained(self._failures):
            for name in every_name(self.snapshot):
                if words.issuperset(name.split(".")):
                    self._create(name)
            return result_of(self.connection, sql, parameters)

    def rows(self, sql: str, parameters: Parameters = ()) -> list[dict[str, Any]]:
        return list(self.table(sql, parameters).to_pylist())

    def _create_built_in_views(self) -> None:
        if restored := restore_views(self.connection):
            self._schemas = restored
            self._views, self._ready = copied_names(), copied_names()
        for name in (*functions(), *every_name(self.snapshot)):
            if "." not in name:
                self._create(name)
        if not restored:
            store_views(self.connection, self._schemas)

    def _create(self, name: str) -> None:
        if name in self._ready:
            return
        definition = definitions().get(name)
        once = definition is not None and (definition.is_shared or name in self._keep)
        if definition and once and not self._on_demand:
            self._create_table(name, definition)
            self._tables.append(name)
        else:
            self._create_needs_of(name, definition)
            if name not in self._views:
                self._create_view(name, definition)
                self._views.add(name)
        self._ready.add(name)

    def _create_needs_of(self, name: str, definition: Definition | None) -> None:
        for needed in sorted(definition.references - {name}) if definition else ():
            self._create(needed)

    def _create_view(self, name: str, definition: Definition | None) -> None:
        if definition is None:
            create_source(self.connection, self.snapshot, name, self._failures)
        elif definition.is_shared and self._on_demand:
            if name not in self._schemas:
                self._schemas[name] = self.connection.sql(definition.query).limit(0).to_arrow_table().schema
            rows = partial(self._on_demand.table, f"from {name}")
            source = ResultSource(self._schemas[name], self._failures, rows)
            scan_of(self.connection, source).create_view(name)
        else:
            self.connection.execute(definition.sql)

    def _create_table(self, name: str, definition: Definition) -> None:
        entry = Entry(self.snapshot, name) if definition.is_cached and self.snapshot.uses_cache else None
        if entry and (stored := entry.load(partial(self._rows_of_runs, name))) is not None:
            self.connection.from_arrow(stored.__arrow_c_stream__()).create(name)
            return
        self._create_needs_of(name, definition)
        # A view that is cached by run will not read these events again, so a copy of them might never be used.
        self.snapshot.makes_copies = not definition.is_cached_by_run
        try:
            self.connection.execute(f"create table {name} as {definition.query}")
        finally:
            self.snapshot.makes_copies = True
        if entry:
            entry.store(self.connection.table(name).to_arrow_table())

    def _rows_of_runs(self, name: str, runs: set[str | None]) -> pa.Table:
        """Return a view's rows, of which only those of these runs are right. One session serves for all such views."""
        if self._of_runs is None or not runs <= self._of_runs[0]:
            self._of_runs = runs, Session(Narrowed(self.snapshot, runs, with_energy=False))
        return self._of_runs[1].table(f"from {name}")


@contextmanager
def errors_explained(failures: list[LedgerError]) -> Iterator[None]:
    """DuckDB's errors become ours: the one that a source met, if any did."""
    failures.clear()
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise (failures[0] if failures else BadInput(str(error))) from error


def result_of(connection: duckdb.DuckDBPyConnection, sql: str, parameters: Parameters = ()) -> pa.Table:
    if parameters and _IS_DUCKDB_1:
        # Its `sql` would gather the result while it holds the GIL, for which the sources are waiting.
        return connection.execute(sql, parameters).to_arrow_table()
    relation = connection.sql(sql, params=parameters or None)
    return pa.table({}) if relation is None else relation.to_arrow_table()
