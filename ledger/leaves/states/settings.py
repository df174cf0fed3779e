"""The hyperparameters that a script gives its optimizers and schedulers, told apart from their progress.

A kept state holds both, mixed. So it also holds what its script began with. Wherever the script that restores the
state begins with something else, its author changed a setting, and the new one takes effect.
"""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from trainledger.ledger.hooks.scaler import innermost
from trainledger.ledger.leaves.states.generators import same_state
from trainledger.ledger.leaves.states.state_files import StateFiles

_NOT_SETTINGS = "params", "param_names"
_DERIVED = {"initial_lr", "base_lrs", "_last_lr"}


class Settings:
    """What the optimizers and schedulers among these named objects hold before the first batch."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        inner = {name: getattr(each, "scheduler", each) for name, each in objects.items()}
        self._optimizers = {
            name: innermost(each) for name, each in inner.items() if isinstance(each, Optimizer)
        }
        self.schedulers = {
            name: each
            for name, each in inner.items()
            if name not in self._optimizers and isinstance(getattr(each, "optimizer", None), Optimizer)
        }
        self.initial: dict[str, Any] = deepcopy(
            {name: _groups(each.param_groups) for name, each in self._optimizers.items()}
            | {name: _values(each.state_dict()) for name, each in self.schedulers.items()}
        )

    def shown_by(self, first: StateFiles) -> dict[str, Any]:
        """Return the initial settings of a job whose states do not hold them, from the first state that it kept."""
        shown = {}
        for name in self.initial:
            section, _, place = name.rpartition("/")
            if name in first.sections:
                state = first.read(name, lazily=name in self._optimizers)
                shown[name] = _groups(state["param_groups"]) if name in self._optimizers else state
            elif section in first.sections:
                shown[name] = first.read(section)[int(place)]
        return shown

    def changed_since(self, earlier: Mapping[str, Any]) -> tuple[str, ...]:
        """Return the names of the settings that differ, such as `lr` and `T_max`."""
        pairs = [(earlier.get(name, {}), self.initial[name]) for name in self.schedulers]
        for name in self._optimizers:
            pairs += zip(earlier.get(name, ()), self.initial[name], strict=False)
        return tuple(sorted({key for pair in pairs for key in _changed(*pair)} - _DERIVED))

    def update_kept(self, name: str, state: Any, earlier: Mapping[str, Any]) -> None:
        """Write the changed settings into an optimizer's state. Some of them decide how it is loaded."""
        if name not in self._optimizers or name not in earlier:
            return
        for group, old, new in zip(state["param_groups"], earlier[name], self.initial[name], strict=False):
            for key, value in _changed(old, new).items():
                has_decayed = key == "lr" and old[key] and group[key] != old[key]
                group[key] = value * (group[key] / old[key]) if has_decayed else value

    def update_schedules(self, earlier: Mapping[str, Any]) -> None:
        """Once a state is loaded, put each schedule that was changed where the new one is after as many steps."""
        for name, optimizer in self._optimizers.items():
            own = {
                key: each for key, each in self.schedulers.items() if innermost(each.optimizer) is optimizer
            }
            changes = {key: _changed(earlier.get(key, {}), self.initial[key]) for key in own}
            groups = zip(earlier.get(name, ()), self.initial[name], strict=False)
            if not any(changes.values()) and not any("lr" in _changed(*pair) for pair in groups):
                for scheduler in own.values():
                    _follow_formula(scheduler)
            elif own and all(map(_depends_on_steps_alone, own.values())):
                self._step_again(name, own)
            else:
                for key, scheduler in own.items():
                    scheduler.load_state_dict(scheduler.state_dict() | changes[key])

    def _step_again(self, name: str, schedulers: dict[str, Any]) -> None:
        groups = self._optimizers[name].param_groups
        for group, initial in zip(groups, self.initial[name], strict=True):
            group["lr"] = deepcopy(initial["lr"])
        for key, scheduler in schedulers.items():
            steps = _steps_taken(scheduler.state_dict()) - _steps_taken(self.initial[key])
            scheduler.load_state_dict(deepcopy(self.initial[key]))
            with warnings.catch_warnings(action="ignore"):  # Torch expects an optimizer to step first.
                for _ in range(steps):
                    scheduler.step()


def _groups(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    plain = ({key: value for key, value in group.items() if key not in _NOT_SETTINGS} for group in groups)
    return [{key: value() if callable(value) else value for key, value in group.items()} for group in plain]


def _values(state: Mapping[str, Any]) -> dict[str, Any]:
    """While a trainer passes over batches, a scheduler holds a stand-in for its `step`."""
    return {key: value for key, value in state.items() if not callable(value)}


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: deepcopy(value) for key, value in new.items() if key in old and not same_state(old[key], value)
    }


def _depends_on_steps_alone(scheduler: Any) -> bool:
    return isinstance(scheduler, LRScheduler) and not isinstance(scheduler, ReduceLROnPlateau)


def _steps_taken(state: Mapping[str, Any]) -> int:
    return int(state["last_epoch"]) if "last_epoch" in state else _steps_taken(state["_schedulers"][0])


def _follow_formula(scheduler: Any) -> None:
    """The schedules of Transformers keep their lengths in a `partial`, where no state shows that they changed."""
    if type(scheduler) is not LambdaLR or not all(isinstance(each, partial) for each in scheduler.lr_lambdas):
        return
    with warnings.catch_warnings(action="ignore"):
        rates = scheduler.get_lr()
    if not same_state(rates, scheduler.get_last_lr()):
        scheduler._last_lr = rates
        for group, rate in zip(scheduler.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
