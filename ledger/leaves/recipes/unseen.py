"""Finding the reads that no audit hook reports: those made before it was installed, and those made from C or Rust."""

import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, wraps
from importlib.util import cache_from_source
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from trainledger.ledger.jobs.credentials import CONFIG_SUFFIXES
from trainledger.ledger.leaves.recipes.places import is_installed
from trainledger.ledger.leaves.recipes.reads import Use, absolute, reads

# Each of these hands a path to compiled code: its module, its name, the place of the path, and what it does there.
_native_calls = [
    ("torch.storage", "UntypedStorage.from_file", 0, reads.read),  # safetensors maps its files through this.
    ("torch.serialization", "_open_zipfile_writer", 0, reads.write),
    ("safetensors.torch", "serialize_file", 1, reads.write),
    ("safetensors.numpy", "serialize_file", 1, reads.write),
    ("safetensors.numpy", "safe_open", 0, reads.read),
    ("pyarrow", "memory_map", 0, reads.read),
    ("pyarrow.parquet", "read_table", 0, reads.read),
    ("cv2", "imread", 0, reads.read),
]
_MAPPED = re.compile(rb" (\d+) +(/.*)")
_LIBRARY = re.compile(r"\.so(\.[\d.]+)?$")
_CLOCK_TICKS_NS = 20_000_000


@cache
def process_start_ns() -> int:
    """Return a time just after this process began. Only Linux says, and elsewhere it is that of the first call."""
    with suppress(OSError, AttributeError):
        ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
        age_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - ticks * 10**9 // os.sysconf("SC_CLK_TCK")
        return time.time_ns() - max(0, age_ns - _CLOCK_TICKS_NS)
    return time.time_ns()


def file_of(module: object) -> str | None:
    """A lazy module loads itself when it is asked for an attribute, so this does not ask."""
    if not issubclass(type(module), ModuleType):
        return None
    name = object.__getattribute__(module, "__dict__").get("__file__")
    return name if isinstance(name, str) else None


def note_modules(names: Iterable[str]) -> None:
    """Note the modules that the hook did not see being imported, as those that came before it."""
    for name in names:
        with suppress(OSError, ValueError, SyntaxError):
            file = file_of(sys.modules.get(name))
            path = None if file is None or is_installed(file) else absolute(file)
            known = reads.latest.get(path or "")
            if path and not (known and known.use is Use.EXECUTED):
                if Path(path).stat().st_mtime_ns <= process_start_ns() or _is_as_imported(path):
                    reads.read(path, Use.EXECUTED)
                else:
                    reads.add(path, None, Use.EXECUTED)


def _is_as_imported(path: str) -> bool:
    """Whether a file that was saved after the process began is what the process compiled."""
    if not path.endswith(".py"):
        return True
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "<module>" and absolute(frame.f_code.co_filename) == path:
            source = Path(path).read_bytes()
            with suppress(SyntaxError):
                return frame.f_code == compile(source, frame.f_code.co_filename, "exec", dont_inherit=True)
            return False
        frame = frame.f_back
    compiled = Path(cache_from_source(path))
    return compiled.exists() and compiled.stat().st_mtime_ns >= Path(path).stat().st_mtime_ns


def note_configs_in_command() -> None:
    """A framework may have read its config before that config made it import trainledger."""
    for word in sys.orig_argv[1:]:
        if word.endswith(CONFIG_SUFFIXES):
            with suppress(OSError, ValueError):
                reads.read(word.rpartition("=")[2].removeprefix("@"), Use.GUESSED)


def note_open_files(process: int) -> bool:
    """Note what a process has mapped, or holds open for reading. Return False if it is gone, or this is not Linux."""
    try:
        mapped = set(_MAPPED.findall(Path(f"/proc/{process}/maps").read_bytes()))
        descriptors = list(Path(f"/proc/{process}/fd").iterdir())
    except OSError:
        return False
    paths = {os.fsdecode(path) for inode, path in mapped if int(inode) not in reads.inodes}
    for link in descriptors:
        with suppress(OSError):
            if not link.lstat().st_mode & stat.S_IWUSR:
                paths.add(str(link.readlink()))
    for path in paths:
        with suppress(OSError):
            is_candidate = path.startswith("/") and not (_LIBRARY.search(path) or is_installed(path))
            if is_candidate and Path(path).stat().st_ino not in reads.inodes:
                reads.read(path)
    return True


def observe_native_calls() -> None:
    """Wrap each of the known calls whose library has been loaded by now."""
    for call in [call for call in _native_calls if call[0] in sys.modules]:
        module, name, place, note = call
        owner: Any = sys.modules[module]
        class_name, _, attribute = name.rpartition(".")
        if class_name:
            owner = getattr(owner, class_name, None)
        if function := getattr(owner, attribute, None):
            with suppress(ValueError):  # Another thread has just done it.
                _native_calls.remove(call)
                observed = _observed(function, place, note)
                observed.__module__, observed.__qualname__ = module, name  # So that it can be pickled.
                setattr(owner, attribute, staticmethod(observed) if class_name else observed)


def _observed(function: Callable[..., Any], place: int, note: Callable[[Any], None]) -> Callable[..., Any]:
    @wraps(function)
    def observed(*arguments: Any, **options: Any) -> Any:
        path = arguments[place] if len(arguments) > place else options.get("filename", options.get("source"))
        reads.guarded(note, path)
        return function(*arguments, **options)

    return observed
