"""What a run records about the process that it ran in. Never environment variables: they hold secrets."""

import os
import platform
import re
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec

from trainledger.ledger.events.runs import RULES, Environment
from trainledger.ledger.jobs.masking import masked_command
from trainledger.ledger.jobs.replaying import REDIRECT_VARIABLE

NO_COMMAND_VARIABLE = "TRAINLEDGER_NO_COMMAND"
_OWN_FILTER = re.compile(r"^(local|worktree)\s(filter|lfs\.extension)\.", re.MULTILINE)
_PACKAGES = (
    "trainledger",
    "torch",
    "numpy",
    "pyarrow",
    "lightning",
    "transformers",
    "peft",
    "timm",
    "torchvision",
)


def is_turned_off(name: str) -> bool:
    """Return whether the `code`, the `console` or the `system_metrics` are not to be recorded. A replay records none."""
    is_refused = os.environ.get(f"TRAINLEDGER_NO_{name.upper()}", "") not in ("", "0")
    return is_refused or REDIRECT_VARIABLE in os.environ


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def this_environment(record_command: bool = True, mask_secrets: bool = True) -> Environment:
    commit, dirty = _git_state(Path.cwd())
    command = tuple(sys.orig_argv) if record_command and not os.environ.get(NO_COMMAND_VARIABLE) else ()
    return Environment(
        socket.gethostname(),
        processor(),
        versions(),
        commit,
        dirty,
        masked_command(command) if mask_secrets else command,
        rules=RULES,
    )


@cache
def versions() -> str:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return msgspec.json.encode(found).decode()


@cache
def processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return f"{platform.machine()} {line.partition(':')[2].strip()}"
    return platform.machine()


@cache
def _git_state(folder: Path) -> tuple[str | None, bool | None]:
    """The checkout's commit, and whether any tracked file differs from it.

    The folder may be a stranger's, and its config can name commands. So git may start no monitor, hook or fetch and
    enters no submodule, and no file is compared if the checkout itself defines a filter.
    """
    commit = _git(folder, "rev-parse", "--verify", "HEAD")
    settings = _git(folder, "config", "--list", "--name-only", "--show-scope") if commit else None
    if settings is None or _OWN_FILTER.search(settings):
        return commit, None
    changes = _git(folder, "status", "--porcelain", "--untracked-files=no", "--ignore-submodules=dirty")
    return commit, None if changes is None else bool(changes)


def _git(folder: Path, *words: str) -> str | None:
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=", *words]
    offline = os.environ | {"GIT_ALLOW_PROTOCOL": ""}
    try:
        done = subprocess.run(command, cwd=folder, env=offline, capture_output=True, check=True, timeout=5)
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).strip()
