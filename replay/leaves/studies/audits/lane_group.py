"""Re-executing one lane group in a worker, and judging each of its runs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from trainledger.learners.execution.attempts import Attempt
from trainledger.learners.execution.canonical import CONTROL_TAGS
from trainledger.learners.execution.execute import Abandon, StoredState, execute
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.execution.transplant import execute_transplant
from trainledger.learners.registry import kind_of
from trainledger.ledger.events.controls import Transplant
from trainledger.ledger.events.runs import Environment, RunStart
from trainledger.ledger.leaves.studies.recorder import Recorder
from trainledger.ledger.store.writer import Batches
from trainledger.replay.findings import Finding, worst
from trainledger.replay.leaves.studies.audits.columns import Events, histories, suspects
from trainledger.replay.leaves.studies.audits.evidence import judge_attempt
from trainledger.replay.leaves.studies.records.limits import other_version
from trainledger.replay.records.catalogue import Extent, Recorded, read_events

NOWHERE = Environment("", "", "")

_OVERSHOOT_EVENTS = 10_000


@dataclass(frozen=True)
class Rerun:
    """The first `roots` of the `recorded` attempts are executed; the rest are their pilots and members.

    `others` are further attempts of the same runs, which are judged elsewhere. A transplant has its `graft`.
    """

    recorded: list[Recorded]
    roots: int
    others: list[int]
    extents: list[Extent]
    graft: tuple[Transplant, StoredState] | None = None
    revealed_seed: int | None = None

    @property
    def attempts(self) -> list[Attempt]:
        return [each.attempt for each in self.recorded]


class Collector:
    """A sink that keeps events in memory."""

    def __init__(self) -> None:
        self._batches: dict[str, list[pa.RecordBatch]] = defaultdict(list)

    def __call__(self, batches: Batches, blobs: Mapping[str, bytes]) -> None:
        for tag, batch in batches:
            self._batches[tag].append(batch)

    def events(self) -> dict[str, pa.Table]:
        return {tag: pa.Table.from_batches(batches) for tag, batches in self._batches.items()}

    def environment(self) -> Environment:
        return Environment(
            **self._batches["environment"][0].select(Environment.__struct_fields__)[:1].to_pylist()[0]
        )


class _Leash(Collector):
    """Stops the replay once it has passed the record, so that a plan cannot make it run for ever."""

    def __init__(self, job: Rerun, recorded: Events) -> None:
        super().__init__()
        self.stopped = False
        self._attempts = pa.array([each.id for each in job.attempts], pa.int64())
        self._ended = np.array([each.end is not None for each in job.recorded])
        self._excess = -sum(map(self._counts, recorded.values()), np.zeros(len(self._ended)))
        self._allowed = _OVERSHOOT_EVENTS - self._excess

    def _counts(self, events: pa.Table | pa.RecordBatch) -> np.typing.NDArray[np.int64]:
        places = pc.index_in(events["attempt"], self._attempts).drop_null().to_numpy()
        return np.bincount(places, minlength=len(self._attempts))

    def __call__(self, batches: Batches, blobs: Mapping[str, bytes]) -> None:
        batches = list(batches)
        super().__call__(batches, blobs)
        self._excess += sum(self._counts(batch) for _, batch in batches)
        passed = (self._excess >= 0).all() and not self._ended.all() and "environment" in self._batches
        if passed or (self._excess > self._allowed)[self._ended].any():
            self.stopped = True
            raise Abandon


def reexecute(experiment: Experiment, job: Rerun) -> list[Finding]:
    """A finding for each recorded attempt. A run answers for its pilots and members too."""
    return replay_and_judge(experiment, job, with_control=False)[0]


def replay_and_judge(experiment: Experiment, job: Rerun, with_control: bool) -> tuple[list[Finding], Events]:
    """Also returns the replayed events, which include the canonical control's if it is asked for or recorded.

    The inputs fed to the learner are derived again from the plan, and compared with the recorded ones like
    any other event. So up to the first difference they are the recorded events, and a swapped one is caught.
    """
    attempts, planned_control = job.attempts, experiment.plan.study.canonical
    recorded = read_events(job.extents, attempts, job.others)
    controlled = {
        each
        for tag in CONTROL_TAGS & recorded.keys()
        for each in recorded[tag]["attempt"].unique().to_pylist()
    }
    leash = _Leash(job, recorded)
    if job.graft:
        execute_transplant(experiment, attempts[0], NOWHERE, Recorder(leash), *job.graft)
    else:
        family = experiment.plan.study.families[str(attempts[0].start.family)]
        seed = job.revealed_seed if kind_of(family).confirmed_runs(recorded) else None
        canonical = with_control or planned_control or bool(controlled)
        execute(experiment, attempts[: job.roots], NOWHERE, Recorder(leash), canonical, seed)
    everything = leash.events()
    replayed = dict(everything)
    for tag in () if planned_control else CONTROL_TAGS & replayed.keys():
        replayed[tag] = replayed[tag].filter(
            pc.is_in(replayed[tag]["attempt"], pa.array(controlled, pa.int64()))
        )
    known = {each.id for each in attempts}
    absent = [
        Attempt(row["run_id"], row["attempt"], RunStart(parent_id=row["parent_id"]))
        for row in replayed["run_start"].select(["run_id", "attempt", "parent_id"]).to_pylist()
        if row["attempt"] not in known
    ]
    findings = _judged(job, [*attempts, *absent], recorded, replayed, leash, bool(experiment.trusted))
    _blame_parents(findings, job, absent)
    return [findings[each.run_id] for each in attempts], everything


def _judged(
    job: Rerun, attempts: list[Attempt], recorded: Events, replayed: Events, leash: _Leash, own_code: bool
) -> dict[str, Finding]:
    findings = {each.run_id: Finding(each.run_id, "exact") for each in job.attempts}
    places = {place for place in suspects(recorded, replayed, attempts) if place < len(job.recorded)}
    ours = leash.environment()
    places |= {
        place
        for place, each in enumerate(job.recorded)
        if other_version(each.environment, ours.method_version)
    }
    ended = {each.attempt.id: each.attempt.run_id for each in job.recorded if each.end}
    ended_runs = set(ended.values())
    pairs = zip(histories(recorded, attempts, places), histories(replayed, attempts, places), strict=True)
    for place, (theirs, own) in zip(sorted(places), pairs, strict=True):
        record = job.recorded[place]
        run_id, attempt, start = record.attempt
        if leash.stopped and len(own) < len(theirs):
            theirs = theirs[: len(own)]
            cut_short = Finding(run_id, "inconclusive", "another run in its group outran its own record")
            findings[run_id] = worst([findings[run_id], cut_short])
        # A pilot or member ends before its parent does, so it cannot plead that it was interrupted.
        elif attempt not in ended and not (place >= job.roots and start.parent_id in ended_runs):
            own = own[: len(theirs)]  # What it did record must still be true.
        environment = record.environment or job.recorded[0].environment
        finding = judge_attempt(run_id, attempt, theirs, own, environment, ours, own_code)
        findings[run_id] = worst([finding, findings[run_id]])
    return findings


def _blame_parents(findings: dict[str, Finding], job: Rerun, absent: list[Attempt]) -> None:
    parents = {each.run_id: each.start.parent_id for each in (*job.attempts[job.roots :], *absent)}
    ended = {each.attempt.run_id for each in job.recorded if each.end}
    for each in absent:
        if each.start.parent_id in ended:
            findings[each.run_id] = Finding(
                each.run_id, "mismatch", "is missing from the ledger", 0, "run_start"
            )
    for finding in [each for each in findings.values() if each.verdict != "exact"]:
        parent = parents.get(finding.run_id)
        while parent in findings:
            blamed = replace(finding, run_id=parent, detail=f"its run {finding.run_id}: {finding.detail}")
            findings[parent], parent = worst([findings[parent], blamed]), parents.get(parent)
