"""Where the package plugs in what keeps a job's states. It does so before torch is loaded."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainledger.ledger.hooks.handle import Watch
    from trainledger.ledger.hooks.work_counter import WorkCounter

state_keepers: "list[Callable[[WorkCounter, int], Watch]]" = []
"""`watch` calls the last with `keep_every`, for a handle that keeps and restores states."""
