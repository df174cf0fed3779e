"""Where a file lies: in the software's installation, in a cache, or in the project."""

import os
import re
import site
import sys
import sysconfig
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from trainledger.ledger.store.folder import cache_folder

_SYSTEM = (
    *("/proc/", "/sys/", "/etc/", "/bin/", "/lib/", "/lib64/", "/var/cache/", "/var/lib/sss/", "/System/"),
    *("/usr/bin/", "/usr/include/", "/usr/lib/", "/usr/lib64/", "/usr/share/", "/usr/local/lib/"),
    *("/usr/local/cuda", "/opt/rocm", "/dev/shm/torch_", "/dev/shm/sem.", "/dev/shm/nccl", "/dev/shm/__KMP"),
)
_BY_PRODUCT_FOLDER = re.compile(
    r"/(?:(?:site|dist)-packages/|__pycache__/|\.git/|\.triton/|\.nv/|\.ipython/|\.pytest_cache/|torchinductor_"
    r"|torch_extensions/|\.config/matplotlib/)|\.(?:egg|dist)-info/"
)
_BY_PRODUCT_ENDINGS = (".pyc", ".lock", "/sitecustomize.py", "/usercustomize.py")
_HUB_FILE = re.compile(r"/(models|datasets)--([^/]+)/(?:snapshots/([0-9a-f]{40})|(refs))/")
_PREPARED_DATA_SET = re.compile(r"/datasets/([^/]+)/[^/]+/\d+\.\d+\.\d+/([0-9a-f]{16,64})/")

_REPOSITORY_MARKS = (".git", ".hg")
_PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", ".project-root", "requirements.txt")
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/home", "/mnt", "/media", "/opt", "/srv", "/usr", "/data", "/scratch")


def is_installed(path: str) -> bool:
    """Whether a file belongs to the system, to Python or to a package, or is a by-product of running them."""
    return (
        path.startswith(_installation())
        or path.endswith(_BY_PRODUCT_ENDINGS)
        or _holds_by_products(path.rpartition("/")[0])
    )


@lru_cache(maxsize=4096)
def _holds_by_products(folder: str) -> bool:
    return bool(_BY_PRODUCT_FOLDER.search(f"{folder}/"))


@cache
def _installation() -> tuple[str, ...]:
    """A prefix such as /usr holds projects too, so only the folders that Python uses below it count."""
    prefixes = {sys.prefix, sys.base_prefix, site.getuserbase()}
    folders = [Path(prefix, name) for prefix in prefixes for name in ("bin", "lib", "lib64", "include")]
    folders += [Path(prefix, "share") for prefix in (sys.prefix, sys.base_prefix)]
    folders += [Path(sysconfig.get_path("stdlib")), cache_folder()]
    own = find_spec("trainledger")
    for package in map(Path, (own and own.submodule_search_locations) or ()):
        folders += [package, *(each for each in package.iterdir() if each.is_symlink())]
    spellings = {f"{spelled}/" for folder in folders for spelled in (folder, folder.resolve())}
    return (*_SYSTEM, *spellings, f"{sys.prefix}/pyvenv.cfg", os.path.realpath(sys.executable or "/bin"))


def is_download(path: str) -> bool:
    """Whether a file is a hub's. It is an input even if this job fetched it, since a replay has no network."""
    return "/hub/checkpoints/" in path or bool(_HUB_FILE.search(path))


def repository_of(path: str, content: bytes | None) -> tuple[str | None, str | None]:
    """Return the name and revision of the Hugging Face model or data set that a cached file is part of."""
    if found := _HUB_FILE.search(path):
        name = ("datasets/" if found[1] == "datasets" else "") + found[2].replace("--", "/")
        is_reference = found[4] and re.fullmatch(b"[0-9a-f]{40}", content or b"")
        return name, (content or b"").decode() if is_reference else found[3]
    if found := _PREPARED_DATA_SET.search(path):
        return "datasets/" + found[1].replace("___", "/"), found[2]
    return None, None


class Project:
    """The folder whose code may be stored.

    It is the repository that holds the script, or else the nearest folder above the script with a file such as
    `pyproject.toml`, or else the working folder if the script lies below that, or else the script's own folder.
    The search stops short of `~`, `/` and other folders that hold unrelated things. A script that lies directly in one
    of those `is_loose`, and its project is just the files beside it and the modules that it imports from there.
    """

    def __init__(self, script_folder: Path, working_folder: Path) -> None:
        self.home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises for a user with no home)
        home = self.home.resolve()
        shared = {home, *home.parents, *(home / name for name in ("Desktop", "Documents", "Downloads"))}
        shared |= {Path(each).resolve() for each in (*_SHARED_FOLDERS, os.environ.get("TMPDIR") or "/")}
        above = []
        for folder in (script_folder, *script_folder.parents):
            if folder in shared or folder == folder.parent:
                break
            above.append(folder)
        marked = (
            folder
            for marks in (_REPOSITORY_MARKS, _PROJECT_MARKS)
            for folder in above
            if any(os.path.lexists(folder / mark) for mark in marks)
        )
        self.root = next(marked, working_folder if working_folder in above else script_folder)
        self.is_loose = not above
        self._root = f"{str(self.root).rstrip('/')}/"
        self._homes = [f"{each}/" for each in (self.home, home) if each != each.parent]
        self._caches = (f"{cache_folder().parent}/", f"{self.home}/.cache/", f"{self.home}/Library/Caches/")

    def location(self, path: str) -> str:
        """Spell an absolute path relative to the project, or else from `~`, or else as it is."""
        if f"{path}/".startswith(self._root):
            inner = path[len(self._root) :] or "."
            if not (f"{inner}/".startswith("~/") or (self.is_loose and "/" in inner)):
                return inner
        for home in self._homes:
            if f"{path}/".startswith(home):
                return f"~{path[len(home) - 1 :]}"
        return path

    def own_location(self, path: str) -> str | None:
        """Return a file's path within the project, or None if it lies outside, as the target of a link may."""
        real = os.path.realpath(path)
        if not real.startswith(self._root):
            return None
        inner = (path if path.startswith(self._root) else real)[len(self._root) :]
        if self.is_loose:
            module = inner.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            is_beside = "/" not in inner and not inner.startswith(".")
            return inner if is_beside or (inner.endswith(".py") and module in sys.modules) else None
        return None if inner.startswith("~/") else inner

    def is_cached(self, path: str) -> bool:
        return path.startswith(self._caches) and not self._root.startswith(self._caches)
