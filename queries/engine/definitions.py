"""The .sql files under the `views/` of the core and of each leaf, and the order in which they can be created.

A file holds one view or macro, and has its name. Its first line describes it. A header line such as
`-- Units: post, final = score; n_star = examples` gives the units that a column's suffix does not. The
header line `-- Kept.` marks a small view that many others use, which a session works out only once.
`-- Cached.` marks one whose rows are also stored between sessions. `-- Cached by run.` adds that a run's rows rest
only on that run's events and the registered plans, so that a commit leaves those of other runs as they were.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from graphlib import TopologicalSorter
from pathlib import Path

from trainledger.queries.engine.extensions import QUERIES, files_of_leaves

# A name after FROM or JOIN, a call, or a view that is handed to a table macro.
_REFERENCE = re.compile(r"\b(?:from|join)\s+(\w+)|(\w+)\(|:= '(\w+)'")


@dataclass(frozen=True)
class Definition:
    sql: str

    @property
    def is_view(self) -> bool:
        return "\ncreate view " in self.sql

    @property
    def is_kept(self) -> bool:
        return "\n-- Kept.\n" in self.sql

    @property
    def is_cached(self) -> bool:
        return "\n-- Cached.\n" in self.sql or self.is_cached_by_run

    @property
    def is_cached_by_run(self) -> bool:
        return "\n-- Cached by run.\n" in self.sql

    @property
    def is_shared(self) -> bool:
        """Whether its rows are worked out once, for all the views that use it."""
        return self.is_kept or self.is_cached

    @property
    def query(self) -> str:
        """A view's SELECT."""
        return re.split(r"\ncreate view \w+ as\b", self.sql, maxsplit=1)[1]

    @property
    def description(self) -> str:
        return self.sql.partition("\n")[0].removeprefix("-- ")

    @property
    def units(self) -> dict[str, str]:
        lines = re.findall(r"^-- Units: (.*)", self.sql, flags=re.MULTILINE)
        clauses = [clause.split(" = ") for line in lines for clause in line.split("; ")]
        return {column: unit for columns, unit in clauses for column in columns.split(", ")}

    @cached_property
    def references(self) -> set[str]:
        """Every name that may be another view or macro."""
        return {"".join(groups) for groups in _REFERENCE.findall(re.sub(r"--.*", "", self.sql))}


@cache
def definitions() -> dict[str, Definition]:
    paths = [*sorted(QUERIES.glob("views/*/*.sql")), *files_of_leaves("views/**/*.sql")]
    return {path.stem: Definition(path.read_text(encoding="utf-8")) for path in paths}


@cache
def functions() -> dict[str, Path]:
    """The Python functions that views call. Each is in a file of its name, in a leaf's `functions/`."""
    return {path.stem: path for path in files_of_leaves("functions/[!_]*.py")}


def creation_order(wanted: Iterable[str]) -> list[str]:
    """These names and all that they refer to, each after those that it needs."""
    needs: dict[str, list[str]] = {}
    pending = sorted(wanted)
    while pending:
        name = pending.pop()
        if name not in needs:
            needs[name] = sorted(definitions()[name].references - {name}) if name in definitions() else []
            pending += needs[name]
    return list(TopologicalSorter(needs).static_order())
