"""What the command line does before it loads any library. Another program that imports trainledger is left as it is."""

import atexit
import gc
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec

_ONLY_READING = {"list", "sql", "views", "compare", "check", "analyze", "table", "seeds", "verify"}
_WITHOUT_NUMPY = {"list", "sql", "views"}
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000

# pyarrow and DuckDB load each of these if they can, for types and file formats that no ledger holds.
_UNUSED = {
    "pandas",
    "cloudpickle",
    "pyarrow.substrait",
    "pyarrow._dataset_orc",
    "pyarrow._dataset_parquet",
    "pyarrow._dataset_parquet_encryption",
}

# While Python looks for the module after -m, that option stands in `argv` for its name.
_is_module = sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "trainledger"
_is_command = _is_module or any(word.rpartition("/")[2] == "trainledger" for word in sys.argv[:1])

is_only_reading = _is_command and not _ONLY_READING.isdisjoint(sys.argv[1:2])
"""Whether this process is a command that starts no run, and runs none of the user's code."""


class _Absent:
    """Makes some modules look as if they were not installed."""

    def __init__(self, names: set[str]) -> None:
        self._names = names

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in self._names:
            raise ModuleNotFoundError(name=name)
        return None


def skip_unused_libraries() -> None:
    """Call this once a command will run no more of the user's code, which might need them."""
    if _is_command:
        sys.meta_path.insert(0, _Absent(_UNUSED))


if _is_module and not sys.flags.safe_path:
    # That is the current folder. It may be a stranger's ledger, with a file in it that is named like a library.
    del sys.path[0]

if _is_command:
    # Loading libraries and opening streams make many objects and no garbage, and Python looks again as it exits.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)

if is_only_reading:
    skip_unused_libraries()
    # pyarrow looks for NumPy only once. Whatever else needs it can still load it.
    if sys.argv[1] in _WITHOUT_NUMPY:
        sys.meta_path.insert(0, _Absent({"numpy"}))
        import_module("pyarrow.dataset")
        del sys.meta_path[0]
