"""Users' own SQL. Each function here is a session in the shape that its caller wants."""

import re
import weakref
from collections.abc import Callable
from typing import TypeVar

import duckdb
import pyarrow as pa

from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.cache import open_cached
from trainledger.ledger.store.reader import Folder
from trainledger.queries.engine.session import Session
from trainledger.queries.engine.snapshot import ONE_QUERY_BYTES, Snapshot

Answer = TypeVar("Answer")

_LISTS_VIEWS = re.compile(
    r"\b(show|describe|pragma|information_schema|(duckdb|pg|sqlite)_\w+)\b", re.IGNORECASE
)

_sessions: "weakref.WeakKeyDictionary[duckdb.DuckDBPyConnection, Session]" = weakref.WeakKeyDictionary()


def connect(folder: Folder, *others: Folder, skip_damaged: bool = False) -> duckdb.DuckDBPyConnection:
    """A DuckDB connection with every view, over what was committed to these ledgers before the call.

    `refresh` brings it up to date. With `skip_damaged`, each damaged stream is left out with a warning.
    """
    session = Session(open_cached(folder, *others, on_damage="skip" if skip_damaged else None))
    session.create_every_view()
    connection = session.connection.cursor()  # The session ends when the caller lets go of this.
    connection.execute("reset threads")  # The caller's own data may be large, though the ledger is small.
    # With parameters, DuckDB's `sql` gathers what exceeds this buffer while it holds the GIL, and so never ends.
    connection.execute("set streaming_buffer_size = '1GB'")
    _sessions[connection] = session
    return connection


def refresh(connection: duckdb.DuckDBPyConnection) -> bool:
    """Let a connection and its cursors see what was committed since. Returns whether any answer may have changed.

    Only the new commits are read. Call it between queries, and not while another thread runs one.
    """
    if connection not in _sessions:
        raise BadInput(
            "refresh takes a connection that `connect` returned, and not a cursor or another connection"
        )
    return _sessions[connection].refresh()


def query(folder: Folder, sql: str, *others: Folder) -> pa.Table:
    """The result of the last statement in `sql`."""
    snapshot = Snapshot(open_cached(folder, *others), ONE_QUERY_BYTES)
    return with_needed_views(sql, lambda: Session(snapshot), lambda session: session.table(sql))


def with_needed_views(
    sql: str, open_session: Callable[[], Session], answer: Callable[[Session], Answer]
) -> Answer:
    """Answer a user's SQL in a new session.

    Only the views that it names are created, which is quickest. All are, if it lists them, or if it names one
    that DuckDB cannot find, so that the error can suggest the right name.
    """
    if not _LISTS_VIEWS.search(sql):
        try:
            with open_session() as session:
                return answer(session)
        except BadInput as error:
            if not isinstance(error.__cause__, duckdb.CatalogException):
                raise
    with open_session() as session:
        session.create_every_view()
        return answer(session)
