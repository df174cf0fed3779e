"""Plugging leaves into the places that the core has for them. Each is loaded when it is first used."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trainledger.ledger.hooks.keepers import state_keepers
from trainledger.ledger.jobs.committer import meter_sources
from trainledger.ledger.jobs.environment import is_turned_off
from trainledger.ledger.jobs.run import observer_sources, recipe_sources


def has_leaves() -> bool:
    """The core runs without them."""
    return find_spec("trainledger.ledger.leaves") is not None


def is_own_process() -> bool:
    """Return whether this process is one of trainledger's commands or workers, which are not jobs."""
    words = sys.orig_argv[1:3]
    return any(Path(word).name == "trainledger" or word.startswith("trainledger.") for word in words)


def plug_in() -> None:
    if not has_leaves():
        return
    # Imported now, since a thread is the first to use it.
    from trainledger.ledger.leaves.meters.host import HostMeters

    meter_sources.append(HostMeters)
    observer_sources["console"] = _on_first_use("console.recorder", "ConsoleRecorder")
    observer_sources["system_metrics"] = _on_first_use("meters.system", "SystemSampler")
    recipe_sources.append(_on_first_use("recipes.recorder", "RecipeRecorder"))
    state_keepers.append(_on_first_use("states.handle", "ResumableWatch"))
    if not (is_own_process() or is_turned_off("code")):
        from trainledger.ledger.leaves.recipes.processes import processes

        with suppress(OSError):  # The working folder may be gone.
            processes.observe()  # A script reads its config and its data before it starts a run.


def _on_first_use(module: str, name: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(f"trainledger.ledger.leaves.{module}"), name)(*arguments)
