"""A table of runs, with a column for each config key that differs among them and for each metric."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import choose_from
from trainledger.ledger.store.cache import open_cached
from trainledger.ledger.store.reader import Folder
from trainledger.queries.engine.session import Session
from trainledger.queries.engine.snapshot import ONE_QUERY_BYTES, Snapshot
from trainledger.queries.tracking.run_table import RunTable

MAX_CELLS = 100_000_000

_ALWAYS = ("run_id", "name", "status", "started")
_IF_THEY_DIFFER = ("study", "family", "stage", "cuts", "task_order")
_IF_ANY = ("method", "seed", "tags", "note", "hidden", "changed")


class Listing(NamedTuple):
    """The table, the config keys and metrics in it that nobody asked for, and how many runs are hidden."""

    table: pa.Table
    params: list[str]
    metrics: list[str]
    n_hidden: int


def list_runs(
    ledger: Folder,
    *,
    where: str | None = None,
    sort: str | Sequence[str] = (),
    columns: Sequence[str] = (),
    hidden: bool = False,
    limit: int | None = None,
) -> pa.Table:
    """Return a row for each run, oldest first, with the config keys that differ and each metric's last value.

    `where` is an SQL condition on the columns of the view `runs`, the config keys and the metrics. `sort` names such
    columns, with `-` before one to descend. `columns` are names or patterns such as `val/*` to show instead.
    """
    return listing(ledger, where, sort, columns, hidden, limit).table


def listing(
    ledger: Folder,
    where: str | None,
    sort: str | Sequence[str],
    patterns: Sequence[str],
    hidden: bool,
    limit: int | None,
) -> Listing:
    if limit is not None and limit < 0:
        raise BadInput(f"limit: expected a number of runs, found {limit}")
    with Session(Snapshot(open_cached(ledger), ONE_QUERY_BYTES)) as session:
        table = RunTable(session)
        runs, names = table.matching(where), table.names  # The metrics are read while the session is open.
    n_hidden = 0 if hidden else pc.sum(runs["hidden"]).as_py() or 0
    runs = runs if hidden else runs.filter(pc.invert(runs["hidden"]))
    order = [_sort_key(key, names) for key in ([sort] if isinstance(sort, str) else sort)]
    if order:
        keys = pa.table({name: table.column(name, runs) for name, _ in order})
        runs = runs.take(pc.sort_indices(keys, order))
    runs = runs.slice(0, limit)
    patterns = [patterns] if isinstance(patterns, str) else patterns
    chosen = [name for pattern in patterns for name in _named_by(pattern, names)]
    if len(chosen or names) * len(runs) > MAX_CELLS:
        raise BadInput(f"the list would have over {MAX_CELLS:,} cells; choose columns, or fewer runs")
    asked = {*_ALWAYS, *chosen, *dict(order), *table.named_in(where)}
    # A config key shows its first value, which would mislead without the mark of a later change.
    marks = ["changed"] if any(name in table.params or name == "config" for name in chosen) else []
    shown = {}
    for name in (*_ALWAYS, *(chosen or [*_IF_THEY_DIFFER, *_IF_ANY, *table.params, *table.metrics]), *marks):
        if name not in asked and table.is_constant(name):
            continue
        cells = table.column(name, runs)
        if name == "tags" and not chosen:  # MLflow gives every run several long ones of its own.
            tags = [[tag for tag in own if not tag.startswith("mlflow.")] for own in cells.to_pylist()]
            cells = pa.array(tags, cells.type)
        if name in asked or _is_telling(name, cells, name in table.params or name in _IF_THEY_DIFFER):
            shown[name] = cells
    unasked = [name for name in shown if name not in asked]
    return Listing(
        pa.table(shown),
        [name for name in unasked if name in table.params],
        [name for name in unasked if name in table.metrics],
        n_hidden,
    )


def _sort_key(key: str, known: list[str]) -> tuple[str, str]:
    if key in known:
        return key, "ascending"
    name = re.sub(r"^-|\s+(asc|desc)$", "", key, flags=re.IGNORECASE).strip('"')
    if name not in known or name in ("tags", "order", "changed"):
        raise BadInput(
            f"cannot sort by {name!r}; {choose_from(name, (each for each in known if each != name))}"
        )
    return name, "descending" if key.startswith("-") or key.lower().endswith(" desc") else "ascending"


def _named_by(pattern: str, known: list[str]) -> list[str]:
    names = [pattern] if pattern in known else [name for name in known if fnmatchcase(name, pattern)]
    if not names:
        raise BadInput(f"there is no column {pattern!r}; {choose_from(pattern, known)}")
    return names


def _is_telling(name: str, cells: pa.Array, must_differ: bool) -> bool:
    if must_differ:
        return len(cells.unique()) > 1
    if name in ("tags", "changed", "hidden"):
        return any(cells.to_pylist())
    return bool(cells.null_count < len(cells))
