"""The options that `watch` and the two trainers' hooks share."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trainledger.ledger.events.work import Forward
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.rows import to_row

CHECKPOINT_EVERY_STEPS = 1000


@dataclass(frozen=True)
class Options:
    """The options that every way of watching shares. `watch` describes each of them."""

    checkpoint_every: int | None = CHECKPOINT_EVERY_STEPS
    batch_size: Callable[..., int] | None = None
    digest_batches: bool = True
    count_flops: bool = True
    keep_every: int | None = None
    also: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name in ("checkpoint_every", "keep_every"):
            if (steps := getattr(self, name)) is not None and not (isinstance(steps, int) and steps > 0):
                raise BadInput(f"watch: {name} must be a number of steps or None, found {steps!r}")
        if self.batch_size is not None and not callable(self.batch_size):
            raise BadInput(
                f"watch: batch_size must be a function of the model's arguments, found {self.batch_size!r}"
            )
        expect("also", self.also or {}, Mapping, "a dict of names and the things to save")
        if self.also and not self.keep_every:
            raise BadInput("watch: `also` adds to the checkpoints, so it needs keep_every")
        for name, kept in (self.also or {}).items():
            loads = hasattr(kept, "state_dict") and hasattr(kept, "load_state_dict")
            if not (loads or is_generator(kept) or isinstance(kept, dict)):
                raise BadInput(
                    f"watch: also[{name!r}] must have state_dict and load_state_dict, or be a dict or a random "
                    f"generator, found {type(kept).__name__}"
                )

    def examples(self, *args: Any, **kwargs: Any) -> int | None:
        """Return the user's own count of a batch, if they gave a function for it."""
        return self.batch_size and int(to_row(Forward(examples=self.batch_size(*args, **kwargs)), 0).examples)


def is_generator(value: object) -> bool:
    return isinstance(value, torch.Generator | random.Random | np.random.Generator | np.random.RandomState)


def expect(name: str, value: object, kind: type, wanted: str) -> None:
    if not isinstance(value, kind):
        raise BadInput(f"watch: {name} must be {wanted}, found {type(value).__name__}")
