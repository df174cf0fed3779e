"""DuckDB connections that hold a ledger's views."""

import atexit
import secrets
import tempfile
from pathlib import Path
from weakref import WeakSet

import duckdb
import pyarrow as pa

from ledger.errors import LedgerError
from ledger.events import VIEWS
from ledger.events.event import tag_of
from ledger.store.reader import Folder, Ledger
from queries.definitions import creation_order, definitions
from queries.order_permutations import order_permutation_p
from queries.sources import EventSource, streams_table

_BUILT_IN_TAGS = {view: tag_of(kind) for kind, view in VIEWS.items()}
_DUCKDB_NAMESPACES = {"main", "temp", "memory", "system", "information_schema", "pg_catalog"}

_connections: WeakSet[duckdb.DuckDBPyConnection] = WeakSet()


@atexit.register
def _close_connections() -> None:
    """A result left half read keeps DuckDB's threads calling Python, which aborts a closing interpreter."""
    for connection in list(_connections):
        connection.close()


def connect(folder: Folder, *others: Folder) -> duckdb.DuckDBPyConnection:
    """A DuckDB connection with every view, over what was committed to these ledgers before the call."""
    ledger = Ledger(folder, *others)
    connection = open_database()
    create_all(connection, ledger, [])
    return connection


def every_name(ledger: Ledger) -> list[str]:
    return ["streams", *_BUILT_IN_TAGS, *definitions(), *(tag for tag in ledger.tags if "." in tag)]


def open_database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(Path(tempfile.gettempdir(), f"trainledger-{secrets.token_hex(8)}")),
            # DuckDB cannot see how large a source is, so a join must keep its right side in memory, as
            # written. The filters that it derives from joins cost more in pyarrow than they save.
            "disabled_optimizers": "build_side_probe_side,join_filter_pushdown",
        }
    )
    _connections.add(connection)
    return connection


def create_all(connection: duckdb.DuckDBPyConnection, ledger: Ledger, failures: list[LedgerError]) -> None:
    order = creation_order(every_name(ledger))
    for name in order:
        create_source(connection, ledger, name, failures)
    _create_defined(connection, [name for name in order if name in definitions()])


def create_source(
    connection: duckdb.DuckDBPyConnection, ledger: Ledger, name: str, failures: list[LedgerError]
) -> None:
    """Create the view of a kind of event or of the streams, or a Python function. Others are passed over."""
    if name == "streams":
        connection.from_arrow(streams_table(ledger)).create(name)
    elif name == "order_permutation_p":
        double, count = connection.dtype("double"), connection.dtype("bigint")
        connection.create_function(name, order_permutation_p, [connection.list_type(double), count], double)
    elif name in _BUILT_IN_TAGS:
        _events(connection, EventSource(ledger, _BUILT_IN_TAGS[name], failures)).create_view(name)
    elif "." in name:
        _create_own_view(connection, name, EventSource(ledger, name, failures))


def _create_defined(connection: duckdb.DuckDBPyConnection, order: list[str]) -> None:
    """DuckDB expands every view beneath a new one, so empty tables stand in for those until the end."""
    built_upon = {other for name in order for other in definitions()[name].references - {name}}
    set_aside = []
    for name in order:
        connection.execute(definitions()[name].sql)
        if name in built_upon and definitions()[name].is_view:
            connection.execute(f"alter view {name} rename to _{name}")
            connection.table(f"_{name}").limit(0).create(name)
            set_aside.append(name)
    for name in set_aside:
        connection.execute(f"drop table {name}; alter view _{name} rename to {name}")


def _events(connection: duckdb.DuckDBPyConnection, source: EventSource) -> duckdb.DuckDBPyRelation:
    """Multiplying by one keeps conditions on floats in DuckDB, since pyarrow compares NaN differently."""
    columns = []
    for field in source.schema:
        column = duckdb.SQLExpression(_quoted(field.name))
        columns.append((column * 1.0 if pa.types.is_floating(field.type) else column).alias(field.name))
    return connection.from_arrow(source).project(*columns)


def _create_own_view(connection: duckdb.DuckDBPyConnection, tag: str, source: EventSource) -> None:
    """`team.upload` goes in the schema `team`. Where DuckDB owns the namespace, the whole tag is its name."""
    namespace, name = tag.split(".")
    if namespace in _DUCKDB_NAMESPACES:
        _events(connection, source).create_view(tag)
        return
    connection.execute(f"create schema if not exists {_quoted(namespace)}; use {_quoted(namespace)}")
    _events(connection, source).create_view(name)
    connection.execute("use main")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
