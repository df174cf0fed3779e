"""Recording a job in another language, from the lines that it prints."""

from contextlib import ExitStack
from functools import partial
from typing import BinaryIO

import msgspec

from trainledger.ledger.events.event import Event
from trainledger.ledger.events.runs import RunEnd
from trainledger.ledger.jobs.run import Run, start_run
from trainledger.ledger.leaves.streaming.lines import LineReader, Start
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.reader import Folder

MAX_LINE_BYTES = 1 << 24


class _Runs:
    """The open runs, by the `run_id` on their lines. A line with none goes to the last `run_start`."""

    def __init__(self, folder: Folder, run_id: str | None, start: Start, ends: ExitStack) -> None:
        self._folder, self._default_id, self._start, self._ends = folder, run_id, start, ends
        self._open: dict[str, Run] = {}
        self._current: str | None = None
        self.counts: dict[str, int] = {}

    def take(self, run_id: str | None, event: Event) -> None:
        if isinstance(event, Start):
            self._begin(run_id or self._default_id, event)
            return
        run_id = run_id or self._current or self._default_id
        if run_id in self.counts and run_id not in self._open:
            raise BadInput(f"run {run_id} has ended; begin another with a run_start line")
        run = self._open[run_id] if run_id in self._open else self._begin(run_id, self._start)
        if isinstance(event, RunEnd):
            self._open.pop(run.id).close(event.status, event.reason)
        else:
            run.emit(event)
            self.counts[run.id] += 1

    def _begin(self, run_id: str | None, start: Start) -> Run:
        if run_id in self._open:
            raise BadInput(f"run {run_id} has already begun")
        given = {name: value for name, value in msgspec.structs.asdict(start).items() if value is not None}
        fields = msgspec.structs.asdict(self._start) | given
        fields |= {"record_console": False, "record_system_metrics": False}  # This process is not the job.
        run = self._ends.enter_context(start_run(self._folder, run_id=run_id, **fields))
        self._open[run.id] = run
        if start is not self._start or run_id is None:
            self._current = run.id
        self.counts.setdefault(run.id, 0)
        return run


def ingest(source: BinaryIO, folder: Folder, run_id: str | None, start: Start) -> dict[str, int]:
    """Append JSON Lines as they arrive, and return each run's number of events.

    At a bad line the open runs end as failed, with all the lines before it kept.
    """
    reader = LineReader()
    with ExitStack() as ends:
        runs = _Runs(folder, run_id, start, ends)
        for number, line in enumerate(iter(partial(source.readline, MAX_LINE_BYTES + 1), b""), 1):
            try:
                if len(line) > MAX_LINE_BYTES:
                    raise BadInput(f"is longer than the limit of {MAX_LINE_BYTES:,} bytes")
                if line.strip():
                    named, event = reader.read(line)
                    if event is not None:
                        runs.take(named, event)
            except BadInput as error:
                raise BadInput(f"line {number}: {error} (the lines before it were kept)") from None
    return runs.counts
