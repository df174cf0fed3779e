"""What a Lightning trainer keeps besides the model, and how it passes over the batches before a kept state."""

import sys
from contextlib import ExitStack
from typing import Any

import torch

from trainledger.ledger.hooks.work_counter import WorkCounter
from trainledger.ledger.leaves.states.checkpointer import Checkpointer
from trainledger.ledger.leaves.trainers.lightning_checkpoints import LightningExtras
from trainledger.ledger.leaves.trainers.trainers import Stateful, nothing, replaced

PACKAGES = "lightning.pytorch", "pytorch_lightning"
"""Lightning is published under both names, and each has classes of its own."""


def imported_packages() -> list[Any]:
    return [sys.modules[name] for name in PACKAGES if name in sys.modules]


def checkpointer_for(trainer: Any, counter: WorkCounter, every: int) -> Checkpointer:
    """To reach a kept state the trainer goes through its own loop with the work taken out, so its counts are right."""
    module, loop = trainer.lightning_module, trainer.fit_loop.epoch_loop
    classes = next(each.callbacks for each in imported_packages() if isinstance(trainer, each.Trainer))
    by_hand = loop.manual_optimization.optim_step_progress
    # Checkpoint callbacks hold paths, and are kept apart. A timer holds the time, which no replay could repeat.
    holders = [
        by_hand,
        *(config.scheduler for config in trainer.lr_scheduler_configs),
        *(
            each
            for each in trainer.callbacks
            if not isinstance(each, classes.Checkpoint | classes.Timer) and each.state_dict()
        ),
    ]

    def load(states: list[Any]) -> None:
        for holder, state in zip(holders, states, strict=True):
            holder.load_state_dict(state)

    checkpointer = Checkpointer(
        counter, every, {"trainer": Stateful(lambda: [each.state_dict() for each in holders], load)}
    )
    schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
    checkpointer.schedulers = {f"trainer/{place}": each for place, each in enumerate(schedulers, 1)}
    checkpointer.framework = LightningExtras(
        trainer, classes, checkpointer, holders, counter.run.fork is not None
    )
    counter.before_closing.insert(0, checkpointer.framework.wrappers.close)
    if checkpointer.skipping:
        judges = classes.Checkpoint | classes.EarlyStopping
        stand_ins = [
            (trainer, "callbacks", [each for each in trainer.callbacks if not isinstance(each, judges)]),
            (trainer.strategy, "training_step", lambda *_: torch.zeros(())),
            (trainer.strategy, "optimizer_step", lambda optimizer, closure, *_, **__: closure()),
            (trainer.strategy, "backward", nothing),
            (loop.val_loop, "run", nothing),
            (loop, "update_lr_schedulers", nothing),
            *((module, hook, nothing) for hook in ("on_train_batch_end", "on_train_epoch_end")),
        ]
        idle = ExitStack()
        for stand_in in stand_ins:
            idle.enter_context(replaced(*stand_in))
        checkpointer.on_arrival = idle.close
        counter.before_closing.append(idle.close)
    return checkpointer
