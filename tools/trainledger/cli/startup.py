"""Shortening the start of the commands that only read a ledger, and so run none of the user's code."""

import atexit
import gc
import sys
from importlib.machinery import ModuleSpec

from trainledger._leaves import is_own_process

_ONLY_READING = {"list", "sql", "views", "compare", "check", "analyze", "table", "seeds", "verify"}
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def speed_up_reading() -> None:
    """Both changes last as long as the process, so they are not made when another program calls the command line."""
    if not (is_own_process() and _ONLY_READING.intersection(sys.argv[1:2])):
        return
    # Loading libraries and opening streams make many objects and no garbage, and Python looks again as it exits.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # pyarrow and DuckDB import pandas if they can, only to recognise its types. That would double a query's time.
    sys.meta_path.insert(0, _WithoutPandas())


class _WithoutPandas:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
        return None
