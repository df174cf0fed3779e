"""A DuckDB database, and the sources that every view rests on."""

import atexit
import secrets
import tempfile
from functools import partial
from pathlib import Path
from weakref import WeakSet

import duckdb
import pyarrow as pa

from trainledger.ledger.events import VIEWS
from trainledger.ledger.events.event import tag_of
from trainledger.ledger.messages.errors import LedgerError
from trainledger.ledger.store.schema import TEXT
from trainledger.queries.engine.definitions import definitions, functions
from trainledger.queries.engine.extensions import module_at
from trainledger.queries.engine.snapshot import Snapshot
from trainledger.queries.engine.sources import STREAMS, EventSource, ResultSource, Source, streams_table

BUILT_IN_TAGS = {view: tag_of(kind) for kind, view in VIEWS.items()}
_DUCKDB_NAMESPACES = {"main", "temp", "memory", "system", "information_schema", "pg_catalog"}
_SQL_TYPES = {
    pa.int64(): "bigint",
    pa.uint64(): "ubigint",
    pa.float64(): "double",
    pa.decimal128(38, 0): "decimal(38, 0)",
    pa.bool_(): "boolean",
    TEXT: "varchar",
}

_connections: WeakSet[duckdb.DuckDBPyConnection] = WeakSet()


@atexit.register
def _close_connections() -> None:
    """A result left half read keeps DuckDB's threads calling Python, which aborts a closing interpreter."""
    for connection in list(_connections):
        connection.close()


def every_name(snapshot: Snapshot) -> list[str]:
    return ["streams", *BUILT_IN_TAGS, *definitions(), *(tag for tag in snapshot.tags if "." in tag)]


def open_database(is_small: bool) -> duckdb.DuckDBPyConnection:
    """On a small ledger, one thread takes a third less time than two, which wait for each other."""
    connection = duckdb.connect(
        config={
            **({"threads": 1} if is_small else {}),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(Path(tempfile.gettempdir(), f"trainledger-{secrets.token_hex(8)}")),
            # DuckDB cannot see how large a source is, so a join must keep its right side in memory, as
            # written. The filters that it derives from joins cost more in pyarrow than they save.
            "disabled_optimizers": "build_side_probe_side,join_filter_pushdown",
        },
    )
    _connections.add(connection)
    return connection


def create_source(
    connection: duckdb.DuckDBPyConnection, snapshot: Snapshot, name: str, failures: list[LedgerError]
) -> None:
    """Create the view of a kind of event or of the streams, or a Python function. Others are passed over."""
    if name == "streams":
        source = ResultSource(STREAMS, failures, partial(streams_table, snapshot))
        connection.from_arrow(source).create_view(name)
    elif name in functions():
        create_function(connection, name)
    elif name in BUILT_IN_TAGS and BUILT_IN_TAGS[name] not in snapshot.tags:
        connection.execute(
            f"create or replace view {name} as {_no_rows(snapshot.schema(BUILT_IN_TAGS[name]))}"
        )
    elif name in BUILT_IN_TAGS:
        scan_of(connection, EventSource(snapshot, BUILT_IN_TAGS[name], failures)).create_view(name)
    elif "." in name:
        scan_of(connection, EventSource(snapshot, name, failures)).create_view(
            hidden := name.replace(".", "-")
        )
        connection.execute(
            f"create or replace view {own_view_name(connection, name)} as from {quoted(hidden)}"
        )


def _no_rows(schema: pa.Schema) -> str:
    """Most kinds have no events in any one ledger. Told so, DuckDB drops the joins and sums that rest on them."""
    columns = (f"null::{_sql_type(field.type)} as {quoted(field.name)}" for field in schema)
    return f"select {', '.join(columns)} where false"


def _sql_type(column_type: pa.DataType) -> str:
    return (
        f"{_SQL_TYPES[column_type.value_type]}[]"
        if pa.types.is_list(column_type)
        else _SQL_TYPES[column_type]
    )


def create_function(connection: duckdb.DuckDBPyConnection, name: str) -> None:
    """DuckDB takes the types from the function's annotations."""
    connection.create_function(name, getattr(module_at(functions()[name]), name))


def scan_of(connection: duckdb.DuckDBPyConnection, source: Source) -> duckdb.DuckDBPyRelation:
    """Multiplying by one keeps conditions on floats in DuckDB, since pyarrow compares NaN differently."""
    columns = []
    for field in source.schema:
        column = duckdb.SQLExpression(quoted(field.name))
        columns.append((column * 1.0 if pa.types.is_floating(field.type) else column).alias(field.name))
    return connection.from_arrow(source).project(*columns)


def own_view_name(connection: duckdb.DuckDBPyConnection, tag: str) -> str:
    """`team.upload` goes in the schema `team`. Where DuckDB owns the namespace, the whole tag is its name."""
    namespace, name = tag.split(".")
    if namespace in _DUCKDB_NAMESPACES:
        return quoted(tag)
    connection.execute(f"create schema if not exists {quoted(namespace)}")
    return f"{quoted(namespace)}.{quoted(name)}"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """The SQL for a piece of text."""
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
