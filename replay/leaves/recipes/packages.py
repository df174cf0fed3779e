"""Installing those of a recipe's versions that the reviewer lacks. Nothing that is installed runs outside the sandbox."""

import ast
import math
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from trainledger.ledger.events.recipes import Package
from trainledger.ledger.store.folder import cache_folder
from trainledger.replay.findings import NotReplayable
from trainledger.replay.leaves.recipes.sandbox import package_folders

_BUILT_WITH_TORCH = "torch", "torchvision", "torchaudio"
# These come with a build of torch, so the reviewer's build decides whether there are any, and which.
_CUDA_LIBRARY = re.compile(
    r"nvidia-(cu|nccl|nv).*|cuda-(bindings|pathfinder|toolkit)|(pytorch-)?triton(-rocm)?"
)
_PIP_SETTINGS = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
}
_MAX_INSTALL_S = 3600.0


@cache
def installed_versions() -> dict[str, str]:
    """What a replay can import of the reviewer's. An editable install lies among their own files, which it cannot see."""
    found = reversed(list(metadata.distributions(path=package_folders())))
    return {
        canonicalize_name(each.name): each.version
        for each in found
        if each.name and not re.search(r'"editable": *true', each.read_text("direct_url.json") or "")
    }


def pins_to_install(packages: Iterable[Package], installed: dict[str, str]) -> dict[str, str]:
    """Return the version to install of each package of which the reviewer has another, or none."""
    pins, build = {}, installed.get("torch", "").partition("+")[2]
    for each in packages:
        name, version = str(canonicalize_name(each.name)), each.version
        own = installed.get(name, "")
        if name in _BUILT_WITH_TORCH:
            version, own = version.partition("+")[0], own.partition("+")[0]
        if name == "trainledger" or _CUDA_LIBRARY.fullmatch(name) or _is_same(version, own):
            continue
        if not each.from_index:  # A package of that name on an index could be anyone's.
            raise NotReplayable(
                f"It ran with {name} {version}, which was installed from a folder or a URL. Install that version yourself."
            )
        pins[name] = f"{version}+{build}" if name in _BUILT_WITH_TORCH and build else version
    return pins


def _is_same(one: str, other: str) -> bool:
    with suppress(InvalidVersion):
        return Version(one) == Version(other)
    return one == other


def install(name: str, version: str, deadline_s: float = math.inf) -> Path:
    """Return the cache's folder that holds this one package, after installing it from a wheel if it is not there."""
    python = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
    folder = cache_folder() / "packages" / python / f"{name}=={version}"
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder.parent) as draft:
            target = Path(draft, "packages")
            _run_uv(target, ["--no-deps", f"{name}=={version}"], deadline_s)
            if name == "torch" and (libraries := _cuda_libraries(target)):
                _run_uv(target, libraries, deadline_s)
            with suppress(OSError):  # Another audit was quicker.
                target.rename(folder)
    except subprocess.CalledProcessError as error:
        said = " ".join(error.stderr.split())[:400]
        raise NotReplayable(
            f"It ran with {name} {version}, of which your index has no wheel for this Python. uv said: {said}"
        ) from None
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else "it took too long"
        raise NotReplayable(f"It ran with {name} {version}, which could not be installed: {cause}.") from None
    return folder


def _cuda_libraries(target: Path) -> list[str]:
    """A build of torch for CUDA loads these from beside itself. One for the CPU requires none."""
    required = (line for each in metadata.distributions(path=[str(target)]) for line in each.requires or ())
    return [line for line in required if _CUDA_LIBRARY.fullmatch(re.split(r"[^\w.-]", line)[0])]


def _run_uv(target: Path, arguments: list[str], deadline_s: float) -> None:
    """It runs in an empty folder, since the current one may be a stranger's and hold settings for uv."""
    options = ["--quiet", "--only-binary", ":all:", "--python", sys.executable, "--target", str(target)]
    variables, flags = _index_of_pip()
    subprocess.run(
        [find_uv_bin(), "pip", "install", *options, *flags, *arguments],
        cwd=target.parent,
        env=variables | dict(os.environ),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=min(_MAX_INSTALL_S, max(0, deadline_s - time.monotonic())),
        check=True,
    )


def _index_of_pip() -> tuple[dict[str, str], list[str]]:
    """uv reads its own settings and not pip's, which is where most people have named their index."""
    if any(re.match("UV_.*(INDEX|INDEX_URL|LINKS|CONFIG_FILE)$", name) for name in os.environ):
        return {}, []
    listed = subprocess.run(
        [sys.executable, "-I", "-m", "pip", "config", "list"], capture_output=True, text=True
    )
    settings = {
        name: ast.literal_eval(value)
        for section in ("global", "install", ":env:")
        for name, value in re.findall(rf"^{section}\.([\w-]+)=('.*')$", listed.stdout, re.MULTILINE)
    }
    variables = {
        theirs: ("," if name == "find-links" else " ").join(settings[name].split())
        for name, theirs in _PIP_SETTINGS.items()
        if name in settings
    }
    if "extra-index-url" in settings:
        variables["UV_INDEX_STRATEGY"] = "unsafe-first-match"  # As pip does, look for the version in each.
    return variables, ["--no-index"] * (settings.get("no-index", "").lower() in ("1", "true", "yes", "on"))
