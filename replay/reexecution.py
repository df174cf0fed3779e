"""Re-executing one lane group in a worker, and judging each of its runs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from learners.engine.execute import Abandon, execute
from learners.engine.experiment import Experiment
from learners.engine.fold import Attempt
from ledger.events.runs import Environment
from ledger.store.writer import Batches
from replay.catalogue import Extent, Recorded, read_events
from replay.compare import Events, histories, suspects
from replay.verdicts import Finding, judge

_OVERSHOOT_EVENTS = 100_000


@dataclass(frozen=True)
class Rerun:
    """`expected` is what the plan makes of each recorded attempt. `others` are the runs' other attempts."""

    recorded: list[Recorded]
    expected: list[Attempt]
    others: list[int]
    extents: list[Extent]


class _Collector:
    """A sink that stops the replay once it has passed the record, so a plan cannot make it run for ever."""

    def __init__(self, job: Rerun, recorded: Events) -> None:
        self.batches: dict[str, list[pa.RecordBatch]] = defaultdict(list)
        self._attempts = pa.array([each.id for each in job.expected], pa.int64())
        self._ended = np.array([each.end is not None for each in job.recorded])
        self._recorded = sum((self._counts(table) for table in recorded.values()), np.zeros(len(self._ended)))
        self._replayed = np.zeros(len(self._ended))
        self.stopped = False

    def _counts(self, events: pa.Table | pa.RecordBatch) -> np.typing.NDArray[np.int64]:
        places = pc.index_in(events["attempt"], self._attempts).drop_null().to_numpy()
        return np.bincount(places, minlength=len(self._attempts))

    def __call__(self, batches: Batches, blobs: Mapping[str, bytes]) -> None:
        ended = False
        for tag, batch in batches:
            self.batches[tag].append(batch)
            self._replayed += self._counts(batch)
            ended |= tag == "run_end"
        excess = self._replayed - self._recorded
        if not ended and ((excess > 0).all() or (excess[self._ended] > _OVERSHOOT_EVENTS).any()):
            self.stopped = True
            raise Abandon


def reexecute(experiment: Experiment, job: Rerun) -> list[Finding]:
    """A finding for each attempt.

    The inputs fed to the learner are derived again from the plan, and compared with the recorded ones like
    any other event. So up to the first difference they are the recorded events, and a swapped one is caught.
    """
    recorded = read_events(job.extents, job.expected, job.others)
    collector = _Collector(job, recorded)
    execute(experiment, job.expected, Environment("", "", ""), collector)
    replayed = {tag: pa.Table.from_batches(batches) for tag, batches in collector.batches.items()}
    row = replayed["environment"].slice(0, 1).select(Environment.__struct_fields__).to_pylist()[0]
    ours = Environment(**row)
    findings = [Finding(each.run_id, "exact") for each in job.expected]
    places = suspects(recorded, replayed, job.expected)
    pairs = zip(
        histories(recorded, job.expected, places), histories(replayed, job.expected, places), strict=True
    )
    for place, (theirs, own) in zip(sorted(places), pairs, strict=True):
        record = job.recorded[place]
        run_id, attempt = record.attempt.run_id, record.attempt.id
        cut_short = collector.stopped and len(own) < len(theirs)
        if record.end is None:
            own = own[: len(theirs)]  # Interrupted: what it did record must still be true.
        if cut_short:
            findings[place] = Finding(run_id, "inconclusive", "a run in its group outran its own record")
        else:
            findings[place] = judge(run_id, attempt, theirs, own, record.environment, ours)
    return findings
