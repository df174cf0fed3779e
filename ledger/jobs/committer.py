"""A process's stream in one ledger, and the thread that commits to it.

Every commit happens on that thread. So Ctrl-C or a signal, which Python delivers to the main thread,
can never cut one short, and emitting needs no lock.
"""

import os
import queue
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from time import time_ns
from typing import Any, Protocol

from trainledger.ledger.events.event import Event
from trainledger.ledger.events.runs import RunEnd
from trainledger.ledger.jobs.deferred import finished
from trainledger.ledger.jobs.departures import ResumptionCheck
from trainledger.ledger.messages.errors import LedgerError, WriteFailed
from trainledger.ledger.store.rows import SameKind, by_kind, to_row
from trainledger.ledger.store.writer import StreamWriter, new_attempt

COMMIT_INTERVAL_S = 0.4


class Meters(Protocol):
    """Instruments of the host, which are read at each commit. Their events belong to no run."""

    def read(self, attempts: Iterable[int]) -> Iterable[Event]: ...


meter_sources: list[Callable[[], Meters]] = []
"""The package adds its meters here, so that recording does not depend on them."""


class Observer(Protocol):
    """Watches one attempt from the side, as the recorder of its console does. It is asked for events at each commit."""

    def poll(self, is_last: bool) -> Iterable[Event]: ...


@dataclass(eq=False)
class Buffer:
    """One attempt's validated rows that are not yet committed. Once `refusal` is set it takes no more.

    A resumed attempt has a `check`, which sees each row before it is committed.
    """

    run_id: str
    attempt: int = field(default_factory=new_attempt)
    rows: list[Any] = field(default_factory=list)
    next_seq: int = 0
    refusal: LedgerError | None = None
    check: ResumptionCheck | None = None
    observers: list[Observer] = field(default_factory=list)


class Committer:
    def __init__(self, folder: Path) -> None:
        self.writer = StreamWriter(folder)
        self.failure: WriteFailed | None = None
        self.begun = False
        self._buffers: list[Buffer] = []
        self._meters: list[Meters] | None = None
        self._requests: queue.SimpleQueue[tuple[Buffer | None, threading.Lock]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting = threading.RLock()

    def open(self, buffer: Buffer) -> None:
        """Take on an attempt. The meters are read first, so that their intervals cover its start."""
        self.commit(joining=buffer)

    def commit(self, timeout_s: float = -1, joining: Buffer | None = None) -> None:
        """Wait until every row that was buffered before the call is on disk."""
        done = threading.Lock()
        done.acquire()
        with self._starting:
            self._requests.put((joining, done))
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="trainledger", daemon=True)
                self._thread.start()
        if not done.acquire(timeout=timeout_s):
            raise WriteFailed(f"{self.writer.folder}: a commit did not finish within {timeout_s} s")
        if self.failure:
            raise WriteFailed(*self.failure.args)

    def _serve(self) -> None:
        while self._buffers or not self._retire():
            try:
                requests = [self._requests.get(timeout=COMMIT_INTERVAL_S)]
            except queue.Empty:
                requests = []
            while not self._requests.empty():
                requests.append(self._requests.get())
            self._buffers += [joining for joining, _ in requests if joining]
            try:
                self._write()
            except Exception as error:
                self._fail(error)
            for _, done in requests:
                done.release()

    def _retire(self) -> bool:
        """With no run open the thread ends, and the next run starts another."""
        with self._starting:
            if self._requests.empty():
                self._thread = self._meters = None
            return self._thread is None

    def _write(self) -> None:
        if self.failure:
            raise self.failure
        attempts = [buffer.attempt for buffer in self._buffers]
        kinds = [same for buffer in list(self._buffers) for same in self._drain(buffer)]
        if self._meters is None:
            self._meters = [source() for source in meter_sources]
        if readings := [
            to_row(event, time_ns()) for meters in self._meters for event in meters.read(attempts)
        ]:
            kinds += by_kind(readings, None, new_attempt())
        if kinds:
            self.writer.commit_rows(kinds)
            self.begun = True
        elif self.begun:
            self.writer.heartbeat()

    def _drain(self, buffer: Buffer) -> list[SameKind]:
        rows = buffer.rows.copy()
        del buffer.rows[: len(rows)]  # Other threads only ever append.
        rows = finished(rows)
        if buffer.check:
            rows = buffer.check.review(rows)
        ends = (index for index, row in enumerate(rows) if row.kind is RunEnd)
        end = next(ends, None) if buffer.refusal else None
        if end is not None:
            del rows[end + 1 :]  # Those raced with `close`, and their callers were told so.
            self._buffers.remove(buffer)
        seen = (event for each in buffer.observers for event in each.poll(end is not None))
        place = len(rows) if end is None else end
        rows[place:place] = [to_row(event, time_ns()) for event in seen]
        if end is not None:
            buffer.observers.clear()
        first_seq, buffer.next_seq = buffer.next_seq, buffer.next_seq + len(rows)
        return by_kind(rows, buffer.run_id, buffer.attempt, first_seq)

    def _fail(self, error: Exception) -> None:
        known = isinstance(error, WriteFailed)
        self.failure = WriteFailed(str(error) if known else f"{self.writer.folder}: cannot commit: {error!r}")
        while self._buffers:
            self._buffers.pop().refusal = self.failure


_committers: dict[Path, Committer] = {}
os.register_at_fork(after_in_child=_committers.clear)


def committer_for(folder: Path) -> Committer:
    """This process's committer there, so that many runs make one stream. One that broke is replaced."""
    committer = _committers.get(folder)
    if committer is None:
        return _committers.setdefault(folder, Committer(folder))
    if committer.failure or committer.writer.lost_file():
        committer = _committers[folder] = Committer(folder)
    return committer
