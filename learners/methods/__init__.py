"""The bundled methods, one to a file, and how a study names and configures one."""

import importlib
import math
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from learners.engine.learner import Learner
from learners.methods.detached import Detached
from learners.methods.ewc import Ewc
from learners.methods.joint import Joint
from learners.methods.learned_moe import LearnedMoe
from learners.methods.map_elites import MapElites
from learners.methods.modular.learner import Modular
from learners.methods.ogd import Ogd
from learners.methods.optimized_curriculum import OptimizedCurriculum
from learners.methods.pbt import Pbt
from learners.methods.random_curriculum import RandomCurriculum
from learners.methods.replay import Replay
from learners.methods.scheduler import Scheduler
from learners.methods.sequential import Sequential
from learners.methods.static_moe import StaticMoe
from learners.transport.arms import ARMS
from ledger.errors import BadInput
from ledger.plan import Study, Training
from ledger.suggest import choose_from, explain

ORDER_METHODS: dict[str, type[Learner]] = {
    "modular": Modular,
    "sequential": Sequential,
    "joint": Joint,
    "static_moe": StaticMoe,
    "learned_moe": LearnedMoe,
    "replay": Replay,
    "ewc": Ewc,
    "ogd": Ogd,
    "random_curriculum": RandomCurriculum,
    "optimized_curriculum": OptimizedCurriculum,
    "pbt": Pbt,
    "map_elites": MapElites,
    "scheduler": Scheduler,
    "detached": Detached,
}

METHODS: dict[str, type[Learner]] = {**ORDER_METHODS, **ARMS}

MAX_GRID_POINTS = 1_000_000

# Not `batch` or `epochs`: every method gets the same examples and the same number of updates.
_TRAINING_KEYS = ("hidden", "optimizer", "lr")


def method_class(name: str, trusted: Collection[str]) -> type[Learner]:
    """A bundled method, or a `package.module:Class` that the user has named in person."""
    if name in METHODS:
        return METHODS[name]
    if ":" not in name or name not in trusted:
        raise BadInput(f"unknown method {name!r}; {choose_from(name, METHODS)}, or package.module:Class")
    module, _, attribute = name.partition(":")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise BadInput(f"cannot import the learner {name!r}: {type(error).__name__}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise BadInput(f"{name!r} is not a subclass of trainledger.Learner")
    return found


def method_settings(
    study: Study, name: str, kind: type[Learner], overrides: Mapping[str, Any]
) -> tuple[Training, Any]:
    """The method's training settings and its own options, from `[methods.NAME]` and any overrides."""
    given = {**study.methods.get(name, {}), **overrides}
    given.pop("tune", None)
    training_keys = _TRAINING_KEYS if kind.uses_study_network else ()
    training = {key: given.pop(key) for key in training_keys if key in given}
    place = f"methods.{name}"
    try:
        merged = msgspec.convert(msgspec.structs.asdict(study.training) | training, Training)
    except msgspec.ValidationError as error:
        raise BadInput(explain(error, place, Training)) from None
    try:
        return merged, msgspec.convert(given, kind.Options)
    except msgspec.ValidationError as error:
        raise BadInput(explain(error, place, kind.Options, [*training_keys, "tune"])) from None


def tuning_grid(study: Study, name: str) -> dict[str, list[Any]]:
    """The values to try for each setting, from `[methods.NAME.tune]`."""
    grid = study.methods.get(name, {}).get("tune", {})
    if not isinstance(grid, dict) or not all(isinstance(values, list) and values for values in grid.values()):
        raise BadInput(f"methods.{name}.tune: expected lists of values, as in {{ lr = [0.01, 0.1] }}")
    if math.prod(map(len, grid.values())) > MAX_GRID_POINTS:
        raise BadInput(f"methods.{name}.tune: has more than {MAX_GRID_POINTS:,} combinations")
    return grid
