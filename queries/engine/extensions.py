"""How a leaf adds views, SQL functions and checks, though the core names no leaf.

A leaf puts them in files with agreed names, and the core finds whichever leaves are installed.
"""

from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

QUERIES = Path(__file__).parents[1]


def files_of_leaves(pattern: str) -> list[Path]:
    """Return the files that match the pattern in any leaf. A leaf's own come before those of the leaves inside it."""
    found = (path for folder in _folders_of_leaves() for path in folder.glob(pattern))
    return sorted(found, key=lambda path: (len(path.parts), path))


@cache
def _folders_of_leaves() -> list[Path]:
    """A leaf is a package in `leaves/`, or in another leaf."""
    return [path.parent for depth in ("*", "*/*") for path in QUERIES.glob(f"leaves/{depth}/__init__.py")]


def module_at(path: Path) -> ModuleType:
    return import_module(".".join(["trainledger.queries", *path.relative_to(QUERIES).with_suffix("").parts]))
