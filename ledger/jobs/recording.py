"""What a run offers to the hooks that watch its training. It is the only way in for them."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from time import time_ns
from typing import Any

from trainledger.ledger.events.event import Event, tag_of
from trainledger.ledger.events.runs import Numerics, Rewind, Status
from trainledger.ledger.events.state import StateMark
from trainledger.ledger.events.work import Evaluation, Scalars
from trainledger.ledger.jobs.committer import Buffer, committer_for
from trainledger.ledger.jobs.deferred import Deferred
from trainledger.ledger.jobs.replaying import KeptState, Request
from trainledger.ledger.jobs.rewinding import RewindDetector
from trainledger.ledger.jobs.scalars import flattened
from trainledger.ledger.store.packed import PackedScalars
from trainledger.ledger.store.rows import Row, to_row
from trainledger.ledger.store.schema import schema_of

MAX_PENDING_EVENTS = 32_768

_AFTER_THEIR_WORK = frozenset([Scalars, Evaluation, StateMark, Deferred.kind])


class Recording:
    """One attempt's way into its ledger, and how far its training has come.

    `request` is what an audit asks of it. While there is a `state_to_restore`, nothing is recorded. `ending` is the
    status with which it will end. It `is_reopened` if it adds to an earlier attempt without resuming from a step,
    and has been `rewound_to` one if it was then seen to train that step again.

    A value pays for the work before it, and a kept state divides the work. So each function in `settlers` is called with
    such a row before it is recorded, and records any work that it has held back.
    """

    def __init__(
        self, folder: Path, run_id: str, request: Request, state: KeptState | None, is_reopened: bool
    ) -> None:
        self.folder, self.request, self.state_to_restore = folder, request, state
        self.keeps_states = False
        self.ending: Status = "completed"
        self.trained_step: int | None = None
        self.settlers: list[Callable[[Any], None]] = []
        self.buffer = Buffer(run_id)
        self.rewinds = RewindDetector(folder, run_id, self.buffer.attempt) if is_reopened else None
        self.rewound_to: int | None = None
        self.kinds: set[type[Event]] = set()
        self.committer = committer_for(folder)
        self.committer.open(self.buffer)

    def declare(self, kind: type[Event]) -> None:
        """Make a kind known to the stream before its first row."""
        self.committer.writer.declare(tag_of(kind), schema_of(kind))
        self.kinds.add(kind)

    def append(self, row: Row | PackedScalars | Deferred) -> None:
        """Record a validated row. This waits if the disk is far behind, and raises if the run has ended."""
        buffer = self.buffer
        if buffer.refusal:
            self.raise_if_closed()
        if self.settlers and row.kind in _AFTER_THEIR_WORK:
            for settle in self.settlers:
                settle(row)
        if self.state_to_restore is None:
            buffer.rows.append(row)
        if buffer.refusal or len(buffer.rows) >= MAX_PENDING_EVENTS:
            self.commit()

    def emit(self, event: Event) -> None:
        """Record an event, also of a kind that a script may not emit."""
        self.append(to_row(event, time_ns()))

    def commit(self) -> None:
        self.raise_if_closed()
        self.committer.commit()

    def raise_if_closed(self) -> None:
        if refusal := self.buffer.refusal:
            raise type(refusal)(*refusal.args)

    def record_numerics(self, device: Any = None, made_of: Iterable[object] = ()) -> None:
        """Record the attempt's arithmetic, once. A job that has not loaded torch never calls this."""
        if Numerics not in self.kinds:
            from trainledger.ledger.numerics.jobs import numerics_of
            from trainledger.ledger.numerics.stock import not_counted

            with not_counted():
                self.emit(numerics_of(device, made_of))
            self.kinds.add(Numerics)

    def note_update(self, step: int) -> None:
        self.trained_step = step
        if detector := self.rewinds:
            detector.note_update(step)
            self._record_rewind(detector)

    def note_values(self, step: int, values: Mapping[str, Any]) -> None:
        if detector := self.rewinds:
            detector.note_values(step, flattened(values))
            self._record_rewind(detector)

    def _record_rewind(self, detector: RewindDetector) -> None:
        if detector.is_decided:
            self.rewinds, self.rewound_to = None, detector.step
        if detector.step is not None:
            self.emit(Rewind(detector.step))
            warnings.warn(
                f"run {self.buffer.run_id} was in the ledger already, and is now repeating the steps from "
                f"{detector.step:,} on. Its earlier work from there on counts as lost. To name the step "
                "yourself, give resume_from",
                stacklevel=4,
            )
