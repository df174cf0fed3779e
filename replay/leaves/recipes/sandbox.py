"""The sandbox: a scratch folder as the root of a file system that has the system's programs, Python and little else."""

import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from trainledger.replay.scripts.scratch import temporary_folder

OWN = Path("/.trainledger")
"""Where a replay finds what the audit gives it, other than the job's own files."""

PACKAGE = Path(__file__).parents[3]

_PROGRAMS = "bin", "sbin", "lib", "lib32", "lib64", "libexec", "include"
# Not all of /usr, since containers keep projects in /usr/src: the author's, and the reviewer's too.
_SYSTEM = (
    *(f"{prefix}/{name}" for prefix in ("", "/usr", "/usr/local") for name in _PROGRAMS),
    *("/usr/share", "/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts"),
    *("/sys/devices/system/cpu", "/sys/devices/system/node"),
)
_FOR_A_GPU = "/sys/bus/pci", "/sys/devices", "/sys/module", "/usr/local/cuda"
_OF_THE_SYSTEM = OWN, *map(Path, ("/dev", "/proc", "/sys", "/etc", *_SYSTEM, *_FOR_A_GPU))
_SHARED_MEMORY = Path("/dev/shm")


class Mount(NamedTuple):
    """The reviewer's file or folder `source`, as a replay sees it at `target`."""

    source: Path
    target: Path
    is_writable: bool = False


def package_folders() -> list[str]:
    """Where the reviewer's packages are installed. Any other entry of the path is their own code."""
    return [each for each in sys.path if Path(each).name in ("site-packages", "dist-packages")]


@cache
def shared_paths() -> tuple[Path, ...]:
    """All that a replay may read of the reviewer's machine. Of a Python under their home, that is just its folders."""
    paths = [Path(each) for each in (*_SYSTEM, *package_folders(), f"{sys.prefix}/pyvenv.cfg")]
    for prefix in map(Path, {sys.prefix, sys.base_prefix}):
        paths += [each / name for each in (prefix, prefix.resolve()) for name in _PROGRAMS]
    paths += [
        PACKAGE,
        PACKAGE.resolve(),
        *(each.resolve() for each in PACKAGE.iterdir() if each.is_symlink()),
    ]
    paths.append(link := Path(sys.executable))
    while link.is_symlink():
        paths.append(link := Path(os.path.normpath(link.parent / link.readlink())))
    present = {each for each in paths if each.exists()}
    return tuple(sorted(each for each in present if present.isdisjoint(each.parents)))


@cache
def _reserved() -> tuple[tuple[str, ...], frozenset[Path]]:
    paths = (*_OF_THE_SYSTEM, *shared_paths())
    return tuple(f"{each}/" for each in paths), frozenset(above for each in paths for above in each.parents)


def is_reserved(path: Path, as_folder: bool = False) -> bool:
    """Whether a recipe's file here would cover, shadow or lie among the sandbox's own."""
    folders, above = _reserved()
    if str(path).startswith(f"{_SHARED_MEMORY}/"):
        return False
    return f"{path}/".startswith(folders) or (not as_folder and path in above)


def library_path() -> dict[str, str]:
    """A Python or a GPU driver may be found only through this variable, so the part that a replay can see is kept."""
    folders = [Path(each) for each in os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    seen = [str(each) for each in folders if any(map(each.is_relative_to, shared_paths()))]
    return {"LD_LIBRARY_PATH": ":".join(seen)} if seen else {}


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Give a temporary folder with a `root` in it."""
    with temporary_folder() as folder:
        for each in ("tmp", "var/tmp", "dev/shm", "etc", OWN.name):
            (folder / "root" / each).mkdir(parents=True)
        yield folder


def under(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def sandboxed(
    root: Path, mounts: Iterable[Mount], hidden: Iterable[Path] = (), gpu: bool = False
) -> list[str]:
    """Return the words to put before a command. `hidden` folders are kept out even if they lie in a shared one."""
    (root / "etc/hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost\n")
    (root / "etc/passwd").write_text(f"replay:x:{os.getuid()}:{os.getgid()}::/tmp:/bin/sh\n")
    words: list[str | Path] = [shutil.which("bwrap") or "bwrap", "--unshare-all", *_no_nesting()]
    words += ["--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL", "--bind", root, "/"]
    words += ["--proc", "/proc", "--dev", "/dev", "--bind", under(root, _SHARED_MEMORY), _SHARED_MEMORY]
    for path in shared_paths():
        is_merged = path.parent == path.parent.parent and path.resolve() == Path("/usr", path.name)
        words += ["--symlink", f"usr/{path.name}", path] if is_merged else ["--ro-bind", path, path]
        for folder in hidden:
            if folder.is_relative_to(path.resolve()) and not is_merged:
                inside = path / folder.relative_to(path.resolve())
                words += ["--tmpfs", inside, "--remount-ro", inside]
    if gpu:
        words += [word for each in _FOR_A_GPU for word in ("--ro-bind-try", each, each)]
        words += [word for each in Path("/dev").glob("nvidia*") for word in ("--dev-bind", each, each)]
    for source, target, is_writable in mounts:
        words += ["--bind" if is_writable else "--ro-bind", source, target]
    # A reviewer who is root would otherwise lend the script the kernel's settings, which go by the user's number.
    words += ["--remount-ro", "/proc", "--remount-ro", "/dev", "--chdir", "/", "--"]
    return list(map(str, words))


@cache
def _no_nesting() -> list[str]:
    """Since version 0.8, bubblewrap can keep a script from making namespaces of its own."""
    usage = subprocess.run(["bwrap", "--help"], capture_output=True, text=True).stdout
    return ["--unshare-user", "--disable-userns"] if "--disable-userns" in usage else []


@cache
def why_no_sandbox() -> str | None:
    """Start Python in a sandbox, and return what went wrong, if anything did."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed (on Debian and Ubuntu: apt install bubblewrap)"
    with scratch_folder() as scratch:
        command = [*sandboxed(scratch / "root", ()), sys.executable, "-I", "-S", "-c", ""]
        done = subprocess.run(command, env=library_path(), capture_output=True, text=True, errors="replace")
    return f"bubblewrap cannot start Python here ({done.stderr.strip()[-300:]})" if done.returncode else None
