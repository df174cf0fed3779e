"""Prepare a process for the experiments that an audit asks for, and then run any `sitecustomize` that this one hides."""

import json
import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any


def prepare(replace: Any, enter: Any) -> None:
    """`replace` sets an attribute, and `enter` enters a context for the rest of the process."""
    if os.environ.get("TRAINLEDGER_SCRIPTED_CLOCK"):
        import_module("trainledger_clock").install(replace)
    if asked := os.environ.get(
        "TRAINLEDGER_WITH_TORCH"
    ):  # A file to `install` when torch is imported, and its settings.
        file, settings = json.loads(asked)
        replace(sys, "path", [*sys.path, str(Path(file).parent)])
        import_module("trainledger_imports").when_imported(
            "torch", lambda _: enter(import_module(Path(file).stem).install(replace, **settings)), replace
        )


if __name__ == "sitecustomize":
    prepare(setattr, lambda context: context.__enter__())
    _here, _ours = str(Path(__file__).parent), sys.modules.pop(__name__)
    sys.path.remove(_here)
    with suppress(ModuleNotFoundError):
        import_module(__name__)
    sys.path.append(_here)
    sys.modules.setdefault(__name__, _ours)
