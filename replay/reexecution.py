"""Re-executing one lane group in a worker, and judging each of its runs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from learners.engine.attempts import Attempt
from learners.engine.execute import Abandon, execute
from learners.engine.experiment import Experiment
from learners.engine.recorder import Recorder
from ledger.events.runs import Environment, RunStart
from ledger.store.writer import Batches
from replay.catalogue import Extent, Recorded, read_events
from replay.compare import Events, histories, suspects
from replay.verdicts import Finding, judge, worst

_OVERSHOOT_EVENTS = 100_000


@dataclass(frozen=True)
class Rerun:
    """`expected` is what the plan makes of the first of the `recorded` attempts; the rest are their pilots
    and members. `others` are further attempts of the same runs, which are judged elsewhere.
    """

    recorded: list[Recorded]
    expected: list[Attempt]
    others: list[int]
    extents: list[Extent]


class _Collector:
    """A sink that stops the replay once it has passed the record, so a plan cannot make it run for ever."""

    def __init__(self, job: Rerun, recorded: Events) -> None:
        self.batches: dict[str, list[pa.RecordBatch]] = defaultdict(list)
        self.stopped = False
        self._attempts = pa.array([each.attempt.id for each in job.recorded], pa.int64())
        self._ended = np.array([each.end is not None for each in job.recorded])
        self._excess = -sum(map(self._counts, recorded.values()), np.zeros(len(self._ended)))

    def _counts(self, events: pa.Table | pa.RecordBatch) -> np.typing.NDArray[np.int64]:
        places = pc.index_in(events["attempt"], self._attempts).drop_null().to_numpy()
        return np.bincount(places, minlength=len(self._attempts))

    def __call__(self, batches: Batches, blobs: Mapping[str, bytes]) -> None:
        for tag, batch in batches:
            self.batches[tag].append(batch)
            self._excess += self._counts(batch)
        passed = (self._excess >= 0).all() and not self._ended.all()
        if passed or (self._excess[self._ended] > _OVERSHOOT_EVENTS).any():
            self.stopped = True
            raise Abandon


def reexecute(experiment: Experiment, job: Rerun) -> list[Finding]:
    """A finding for each recorded attempt. A run answers for its pilots and members too.

    The inputs fed to the learner are derived again from the plan, and compared with the recorded ones like
    any other event. So up to the first difference they are the recorded events, and a swapped one is caught.
    """
    attempts = [each.attempt for each in job.recorded]
    recorded = read_events(job.extents, attempts, job.others)
    collector = _Collector(job, recorded)
    execute(experiment, job.expected, Environment("", "", ""), Recorder(collector))
    replayed = {tag: pa.Table.from_batches(batches) for tag, batches in collector.batches.items()}
    starts = replayed["run_start"].select(["run_id", "attempt", "parent_id"]).to_pylist()
    known = {each.id for each in attempts}
    absent = [
        Attempt(row["run_id"], row["attempt"], RunStart()) for row in starts if row["attempt"] not in known
    ]
    findings = _judged(job, [*attempts, *absent], recorded, replayed, collector.stopped)
    ended = {each.attempt.run_id for each in job.recorded if each.end}
    parents = {row["run_id"]: row["parent_id"] for row in starts if row["attempt"] not in known}
    parents |= {each.run_id: each.start.parent_id for each in attempts[len(job.expected) :]}
    for each in absent:
        if parents[each.run_id] in ended:
            findings[each.run_id] = Finding(
                each.run_id, "mismatch", "is missing from the ledger", 0, "run_start"
            )
    for finding in list(findings.values()):
        parent = parents.get(finding.run_id)
        while parent in findings and finding.verdict != "exact":
            blamed = msgspec.structs.replace(
                finding, run_id=parent, detail=f"its run {finding.run_id}: {finding.detail}"
            )
            findings[parent], parent = worst([findings[parent], blamed]), parents.get(parent)
    return [findings[each.run_id] for each in attempts]


def _judged(
    job: Rerun, attempts: list[Attempt], recorded: Events, replayed: Events, stopped: bool
) -> dict[str, Finding]:
    ours = Environment(
        **replayed["environment"].slice(0, 1).select(Environment.__struct_fields__).to_pylist()[0]
    )
    findings = {each.attempt.run_id: Finding(each.attempt.run_id, "exact") for each in job.recorded}
    places = {place for place in suspects(recorded, replayed, attempts) if place < len(job.recorded)}
    pairs = zip(histories(recorded, attempts, places), histories(replayed, attempts, places), strict=True)
    for place, (theirs, own) in zip(sorted(places), pairs, strict=True):
        record = job.recorded[place]
        run_id, attempt, _ = record.attempt
        if stopped and len(own) < len(theirs):
            findings[run_id] = Finding(
                run_id, "inconclusive", "another run in its group outran its own record"
            )
            continue
        if record.end is None:
            own = own[: len(theirs)]  # Interrupted: what it did record must still be true.
        environment = record.environment or job.recorded[0].environment
        findings[run_id] = judge(run_id, attempt, theirs, own, environment, ours)
    return findings
