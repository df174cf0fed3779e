"""The plan's ceilings, held against what the lanes' own events say."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from trainledger.ledger.events.event import Event
from trainledger.ledger.events.state import Capacity
from trainledger.ledger.events.work import Acceptance, Backward, Forward, Traffic
from trainledger.ledger.leaves.studies.columns import Index
from trainledger.ledger.leaves.studies.plan import Limits

_SUMMED: dict[type[Event], dict[str, str]] = {
    Acceptance: {"n_accepted": "examples"},
    Forward: {"n_forward": "examples"},
    Backward: {"n_backward": "examples"},
    Traffic: {"bytes_read": "read_bytes", "bytes_written": "written_bytes"},
}


class Ceilings:
    def __init__(self, limits: Limits, lanes: int) -> None:
        given = {name: getattr(limits, name) for name in limits.__struct_fields__}
        self._limits: dict[str, int] = {name: limit for name, limit in given.items() if limit is not None}
        self._used = {name: np.zeros(lanes, np.int64) for name in given}
        self._holdings: list[dict[str, tuple[int, int]]] = [defaultdict(lambda: (0, 0)) for _ in range(lanes)]

    def observe(self, kind: type[Event], lanes: Index, fields: dict[str, Any]) -> Iterator[tuple[int, str]]:
        """Each lane that this event takes over a ceiling, with the reason."""
        for name, field in _SUMMED.get(kind, {}).items():
            self._used[name][lanes] += fields.get(field, 0)
        if kind is Traffic:
            self._used["bytes_peak"][lanes] = fields.get("peak_bytes", 0)
        if kind is Capacity:
            self._hold(lanes, fields)
        for name, limit in self._limits.items():
            for lane in lanes[self._used[name][lanes] > limit].tolist():
                yield (
                    lane,
                    f"over a ceiling: {name} reached {self._used[name][lane]}, and the limit is {limit}",
                )

    def _hold(self, lanes: Index, fields: dict[str, Any]) -> None:
        names = "module", "allocated_parameters", "active_parameters"
        columns = (np.broadcast_to(fields[name], lanes.shape).tolist() for name in names)
        for lane, module, allocated, active in zip(lanes.tolist(), *columns, strict=True):
            before = self._holdings[lane][module]
            self._holdings[lane][module] = allocated, active
            self._used["total_parameters"][lane] += allocated - before[0]
            self._used["active_parameters"][lane] += active - before[1]
