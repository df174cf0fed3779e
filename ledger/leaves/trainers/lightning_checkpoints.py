"""What a Lightning checkpoint would hold besides the weights, the optimizers and the loop, and the epoch's means."""

import re
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from trainledger.ledger.leaves.states.checkpointer import Checkpointer
from trainledger.ledger.leaves.states.holders import refilled
from trainledger.ledger.leaves.states.state_files import to_tree
from trainledger.ledger.leaves.trainers.trainers import replaced
from trainledger.ledger.messages.errors import BadInput

# The state holds these in another way, or they come from the script.
_NOT_KEPT = re.compile(
    r"epoch|global_step|pytorch-lightning_version|loops|callbacks|optimizer_states|lr_schedulers|\w*Precision"
    r"|(datamodule_)?(hyper_parameters|hparams_name|hparams_type)"
)
_PATHS = "best_model_path", "kth_best_model_path", "last_model_path"
_SUMS = "value", "cumulated_batch_size"


class LightningExtras:
    """Each entry's name begins with its kind. `stateful` are the callbacks that the state holds elsewhere.

    A fork has checkpoint files of its own, so it does not take over its parent's best ones.
    """

    def __init__(
        self, trainer: Any, classes: Any, checkpointer: Checkpointer, stateful: list[Any], is_fork: bool
    ) -> None:
        self._trainer, self._module, self._checkpointer = trainer, trainer.lightning_module, checkpointer
        self._results, self._is_fork = trainer.fit_loop.epoch_loop._results, is_fork
        self._savers = [each for each in trainer.callbacks if isinstance(each, classes.ModelCheckpoint)]
        self._others = [
            each
            for each in trainer.callbacks
            if each not in stateful and not isinstance(each, classes.Checkpoint | classes.Timer)
        ]
        hooks = (each.on_save_checkpoint for each in (self._module, *trainer.callbacks))
        self._has_hooks = trainer.datamodule is not None or any(
            hook.__qualname__.partition(".")[0] not in ("Callback", "CheckpointHooks") for hook in hooks
        )
        self._sums: dict[
            str, Any
        ] = {}  # Those that were kept, of values that have not been logged again yet.
        self._sums_epoch = -1
        self.wrappers = ExitStack()

    def state_dict(self) -> dict[str, Any]:
        entries = {f"checkpoint {key}": value for key, value in self._checkpoint().items()}
        entries |= {
            f"callback {each.state_key}": state for each in self._others if (state := each.state_dict())
        }
        entries |= {f"best {place}": _without_folders(each) for place, each in enumerate(self._savers)}
        entries |= {
            f"metric {name}": [each.metric_state, each.update_count] for name, each in self._metrics()
        }
        sums = dict(self._sums) if self._sums_epoch == self._trainer.current_epoch else {}
        for key, each in self._results.items():
            if each.is_tensor and each.meta.on_epoch and not each.has_reset:
                sums[key] = {name: getattr(each, name) for name in _SUMS if hasattr(each, name)}
        entries |= {f"mean {key}": value for key, value in sums.items()}
        return {name: entries[name] for name in sorted(entries) if self._can_keep(name, entries[name])}

    def load_state_dict(self, entries: dict[str, Any]) -> None:
        def of_kind(kind: str) -> dict[str, Any]:
            return {
                name.partition(" ")[2]: value
                for name, value in entries.items()
                if name.startswith(f"{kind} ")
            }

        if self._has_hooks:
            self._load_checkpoint(of_kind("checkpoint"))
        callbacks, best, metrics = of_kind("callback"), of_kind("best"), of_kind("metric")
        for each in self._others:
            if each.state_key in callbacks:
                each.load_state_dict(callbacks[each.state_key])
        for place, each in enumerate(() if self._is_fork else self._savers):
            if str(place) in best:
                each.load_state_dict(_with_folder(best[str(place)], each.dirpath))
        for name, each in self._metrics():
            states, each._update_count = metrics.get(name, ({}, each.update_count))
            for key, value in states.items():
                setattr(each, key, refilled(getattr(each, key), value, each.device))
        self._load_sums(of_kind("mean"))

    def stand_in_for_absent_best(self, folder: Path) -> None:
        """The replay of a span lacks a best checkpoint from before that span, and must still be able to finish."""
        for each in self._savers:
            if each.best_model_path and not Path(each.best_model_path).exists():
                each.best_model_path = str(folder / "stand-in.ckpt")
                self._trainer.save_checkpoint(each.best_model_path)

    def _checkpoint(self) -> dict[str, Any]:
        """Return what the hooks of the module, its data and its callbacks add to a checkpoint, or change in it."""
        if not self._has_hooks:
            return {}
        checkpoint = self._trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        own = {name: _address(value) for name, value in self._module.state_dict().items()}
        if all(own.get(name) == _address(value) for name, value in checkpoint.get("state_dict", {}).items()):
            checkpoint.pop("state_dict", None)
        return {key: value for key, value in checkpoint.items() if not _NOT_KEPT.fullmatch(key)}

    def _load_checkpoint(self, kept: dict[str, Any]) -> None:
        trainer = self._trainer
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False) | kept
        if (data := trainer.datamodule) is not None and type(data).__qualname__ in kept:
            data.load_state_dict(kept[type(data).__qualname__])
        self._module.on_load_checkpoint(checkpoint)
        for each in trainer.callbacks:
            each.on_load_checkpoint(trainer, self._module, checkpoint)

    def _metrics(self) -> list[tuple[str, Any]]:
        return [
            (name, each) for name, each in self._module.named_modules() if hasattr(type(each), "metric_state")
        ]

    def _load_sums(self, sums: dict[str, Any]) -> None:
        """Only `self.log` can make a value's accumulator, so each kept sum is put back when its value is next logged."""
        results, update = self._results, self._results.update_metrics
        self._sums, self._sums_epoch = sums, self._trainer.current_epoch

        def update_metrics(key: str, *args: Any) -> None:
            if self._sums_epoch == self._trainer.current_epoch:
                for name, value in self._sums.pop(key, {}).items():
                    setattr(results[key], name, value.to(results[key].device))
            update(key, *args)

        for key in sums.keys() & results.keys():
            results[key].reset()
        self.wrappers.enter_context(replaced(results, "update_metrics", update_metrics))

    def _can_keep(self, name: str, value: Any) -> bool:
        try:
            to_tree(value, name, lambda *_: [])
        except BadInput as error:
            if self._checkpointer.unkept is None:
                warnings.warn(f"{error}. A resumed job will be without it", stacklevel=2)
            self._checkpointer.unkept = f"Lightning's {name}"
            return False
        return True


def _address(value: Any) -> int:
    return value.data_ptr() if hasattr(value, "data_ptr") else id(value)


def _without_folders(saver: Any) -> dict[str, Any]:
    """A replay saves in another folder, and Lightning adds a version to the name of a file that exists already."""

    def name(path: str) -> str:
        return re.sub(r"-v\d+(?=\.\w+$)", "", Path(path).name)

    state: dict[str, Any] = saver.state_dict()
    best = [[name(path), score] for path, score in state["best_k_models"].items()]
    return (
        state
        | {key: name(state[key]) for key in _PATHS}
        | {"best_k_models": best, "dirpath": None, "current_score": None}
    )


def _with_folder(state: dict[str, Any], folder: str) -> dict[str, Any]:
    def path(name: str) -> str:
        """Of a file's versions, the job wrote the last."""
        plain = Path(folder, Path(name).name)
        version = 0
        while plain.with_stem(f"{plain.stem}-v{version + 1}").exists():
            version += 1
        return f"{folder}/{plain.stem}{f'-v{version}' * bool(version)}{plain.suffix}"

    paths = {key: state[key] and path(state[key]) for key in _PATHS}
    best = {path(name): score for name, score in state["best_k_models"]}
    return state | paths | {"best_k_models": best, "dirpath": folder}
