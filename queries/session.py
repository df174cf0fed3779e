"""Several queries over one snapshot of a ledger, which share their work."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import duckdb
import pyarrow as pa

from ledger.errors import BadInput, LedgerError
from ledger.store.reader import Folder, Ledger
from queries.connection import create_all, create_source, every_name, open_database
from queries.definitions import creation_order, definitions

_LISTS_THE_CATALOG = re.compile(r"\b(show|information_schema|(duckdb|sqlite|pg)_\w+)\b")


class Session:
    """Creates a view when a query first needs it. One marked as kept, or named in `keep`, is run only once."""

    def __init__(self, folder: Folder, *others: Folder, keep: Collection[str] = ()) -> None:
        self._keep = keep
        self.ledger = Ledger(folder, *others)
        self.connection = open_database()
        self._created: set[str] = set()
        self._failures: list[LedgerError] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def table(self, sql: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> pa.Table:
        """The result of the last statement in `sql`."""
        words = set(re.findall(r"\w+", sql.lower()))
        with self._errors_explained():
            self._create([name for name in every_name(self.ledger) if words.issuperset(name.split("."))])
            return _result(self.connection, sql, parameters)

    def rows(self, sql: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[dict[str, Any]]:
        return list(self.table(sql, parameters).to_pylist())

    def _create(self, names: list[str]) -> None:
        for name in creation_order(names):
            if name in self._created:
                continue
            if name not in definitions():
                create_source(self.connection, self.ledger, name, self._failures)
            else:
                definition = definitions()[name]
                self.connection.execute(
                    definition.as_table if definition.is_kept or name in self._keep else definition.sql
                )
            self._created.add(name)

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise (self._failures[0] if self._failures else BadInput(str(error))) from error


def query(folder: Folder, sql: str, *others: Folder) -> pa.Table:
    """The result of a user's SQL."""
    if not _LISTS_THE_CATALOG.search(sql.lower()):
        with Session(folder, *others) as session:
            try:
                return session.table(sql)
            except BadInput as error:
                if not isinstance(error.__cause__, duckdb.CatalogException):
                    raise
    # With every view present, DuckDB can list them, or suggest the name that was meant.
    with Session(folder, *others) as session, session._errors_explained():
        create_all(session.connection, session.ledger, session._failures)
        return _result(session.connection, sql, ())


def _result(
    connection: duckdb.DuckDBPyConnection, sql: str, parameters: Sequence[Any] | dict[str, Any]
) -> pa.Table:
    relation = connection.sql(sql, params=parameters or None)
    return pa.table({}) if relation is None else relation.to_arrow_table()
