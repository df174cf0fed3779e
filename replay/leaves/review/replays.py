"""Spending a reviewer's minutes where a lie would matter most."""

import glob
import re
import secrets
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

import msgspec
import numpy as np

from trainledger.ledger.jobs.environment import available_cores
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.progress import Progress
from trainledger.queries.leaves.export.anonymity import STAND_IN
from trainledger.queries.leaves.studies.scripts.judging import RunValue
from trainledger.replay.audits.coverage import SpanResult
from trainledger.replay.audits.jobs import JobAudit, job_history
from trainledger.replay.audits.labels import configs_of
from trainledger.replay.audits.overlap import Overlap
from trainledger.replay.audits.spans import needed_spans, span_numbers, unusable_state
from trainledger.replay.audits.stages import Stage
from trainledger.replay.findings import Finding, one_line
from trainledger.replay.judge.series import series_of
from trainledger.replay.leaves.recipes.reviewer import Reviewer
from trainledger.replay.leaves.review.cases import Case
from trainledger.replay.records.catalogue import Catalogue
from trainledger.replay.records.history import SEQ_BITS, Span

CHEAP_FLOPS = 10**11
"""A job that records less work than this is replayed whole, since starting its script takes longer than its steps."""


class Task(NamedTuple):
    run_id: str
    stage: Stage
    span: Span


@dataclass
class Replayed:
    """`findings` has the verdict on each run that was tried. Of the `n_scores` values that carry the conclusion,
    `confirmed` are the runs whose own were reproduced, with those of the screen.
    `n_waiting` counts the spans that had to be replayed and were not. `let_off` names the logged values and
    artifacts that did not repeat, and that are no part of the claim.
    """

    findings: dict[str, Finding] = field(default_factory=dict)
    confirmed: set[str] = field(default_factory=set)
    n_scores: int = 0
    n_waiting: int = 0
    n_steps: int = 0
    n_replayed_steps: int = 0
    overlaps: dict[str, Overlap] = field(default_factory=dict)
    n_examined_for_overlap: int = 0
    let_off: set[str] = field(default_factory=set)


class Replays:
    """The replays of a claim about jobs. First come the scores that carry it, with each resumption and each span whose
    counts look wrong. Then come the scores that chose the settings, each run's start, and spans drawn at random.
    """

    def __init__(self, case: Case, catalogue: Catalogue, reviewer: Reviewer, progress: Progress) -> None:
        assert case.judgement is not None
        self._case, self._reviewer, self._progress = case, reviewer, progress
        self._metric = case.judgement.metric
        self._values = _in_turns([each for each in case.judgement.runs if each.run_id in catalogue.runs])
        # A rival's screen comes first, since a false one would have it lose at poor settings.
        better = case.judgement.better
        self._screened = sorted(_in_turns(case.screened), key=lambda each: each.side == better)
        self._audits: dict[str, JobAudit] = {}
        self._ignored: dict[str, list[str]] = {}
        self._needed = {str(each).lower() for each in (self._metric, case.select_by, case.by, "flops")}
        self._is_cheap: dict[Stage, bool] = {}
        self._done: set[Task] = set()
        self._set_aside: list[SpanResult] = []
        self._has_mismatch = False
        self.result = Replayed(n_scores=sum(each.attempt is not None for each in self._values))
        for run_id in (each.run_id for each in (*self._values, *self._screened)):
            if time.monotonic() > reviewer.deadline_s:
                break
            try:
                self._ignored[run_id] = self._keys_to_ignore(catalogue, run_id)
                audit = reviewer.job_audit(catalogue, run_id, self._ignored[run_id])
            except BadInput as reason:
                self.result.findings[run_id] = Finding(run_id, "not_replayable", one_line(str(reason)))
                continue
            if finding := audit.check_without_replay():
                self.result.findings[run_id] = finding
            else:
                audit.share_lessons(next(iter(self._audits.values()), audit))
                self._audits[run_id] = audit

    def _keys_to_ignore(self, catalogue: Catalogue, run_id: str) -> list[str]:
        """A config often holds a host, a user or a job's number, which no replay gives again.

        A study's runs are told apart by their commands, so no key matters. Otherwise only a name that `publish`
        replaced is let off. A pattern would also leave out a logged value of its name.
        """
        return [
            glob.escape(key)
            for config in configs_of(job_history(catalogue, run_id))
            for key, value in config.items()
            if key.lower() not in self._needed and (self._case.plan or re.search(STAND_IN, value))
        ]

    def run(self) -> Replayed:
        carrying = [each for each in self._values if each.run_id in self._audits]
        needed = [*map(self._supplying, carrying)]
        needed += (
            task
            for each in carrying
            for task in self._tasks(each.run_id, lambda stage: needed_spans(stage) - {stage.spans[0]})
        )
        others = [self._supplying(each) for each in self._screened if each.run_id in self._audits]
        rest = [self._tasks(each.run_id, lambda stage: stage.spans) for each in carrying]
        drawn = [task for own in rest for task in own[1:]]
        secrets.SystemRandom().shuffle(drawn)
        tasks = list(dict.fromkeys([*needed, *others, *(own[0] for own in rest), *drawn]))
        self._progress(0, len(tasks))
        with ThreadPoolExecutor(self._workers()) as pool:
            for number, _ in enumerate(pool.map(self._replay, tasks), 1):
                self._progress(number, len(tasks))
        self.result.n_waiting = len(set(needed) - self._done)
        self._gather()
        return self.result

    def _workers(self) -> int:
        """A replay has as many threads as its job had."""
        settings = (
            each.settings for audit in self._audits.values() for each in audit.history.numerics.values()
        )
        threads = max(
            (msgspec.json.decode(each, type=_Threads).threads for each in settings if _has_threads(each)),
            default=1,
        )
        return max(1, min(4, available_cores() // max(1, threads)))

    def _tasks(self, run_id: str, choose: Callable[[Stage], Collection[Span]]) -> list[Task]:
        return [
            self._task(run_id, stage, span)
            for stage in self._audits[run_id].stages
            for span in sorted(choose(stage), key=lambda span: span.first or -1)
        ]

    def _task(self, run_id: str, stage: Stage, span: Span) -> Task:
        """A span whose first state is not in the file begins from an earlier one."""
        if stage not in self._is_cheap:
            history = stage.history
            self._is_cheap[stage] = 0 < (history.flops(history.first_step, history.steps) or 0) <= CHEAP_FLOPS
        if self._is_cheap[stage]:
            return Task(run_id, stage, stage.extent)
        spans = stage.spans
        starts = [each.first for each in spans[: spans.index(span) + 1]]
        usable = (
            each
            for each in reversed(starts)
            if each is None or not unusable_state(stage.source_of(each), each)
        )
        return Task(run_id, stage, Span(next(usable, span.first), span.last))

    def _supplying(self, value: RunValue) -> Task:
        """The span that holds the very event behind a run's value. For a run that failed, it is the last."""
        audit = self._audits[value.run_id]
        for stage in reversed(audit.stages):
            for rank in stage.history.events:
                for number, share in enumerate(stage.history.of_rank(rank)):
                    if share.recorded.attempt.id == value.attempt:
                        [at] = span_numbers(stage, rank, np.array([number << SEQ_BITS | (value.seq or 0)]))
                        if 0 <= at < len(stage.spans):
                            return self._task(value.run_id, stage, stage.spans[at])
        return self._task(value.run_id, audit.stages[-1], audit.stages[-1].spans[-1])

    def _replay(self, task: Task) -> None:
        if self._has_mismatch or time.monotonic() > self._reviewer.deadline_s:
            return
        audit = self._audits[task.run_id]
        result = audit.replay(task.stage, task.span)
        if names := self._beside_the_claim(result):
            self.result.let_off.update(names)
            for ignored in self._ignored.values():  # Each audit reads its own list.
                ignored.extend(map(glob.escape, names))
            self._set_aside.append(result)
            result = audit.replay(task.stage, task.span)
        if result.finding.verdict == "not_replayable" and time.monotonic() >= self._reviewer.deadline_s:
            self._set_aside.append(result)
            return
        self._done.add(task)
        if result.finding.verdict == "mismatch":
            self._has_mismatch = True

    def _beside_the_claim(self, result: SpanResult) -> set[str]:
        """A script may log facts of its machine, such as memory in use. Name such values, if only they stand in the way."""
        if result.finding.verdict != "inconclusive" or result.finding.event not in ("scalars", "artifact"):
            return set()
        recorded = series_of(result.stage.history.within(result.span), ("scalars", "artifact"))
        names = {
            str(series.subject)
            for series, table in recorded.items()
            if len(result.reproduced.get(series, ())) < len(table)
        }
        return names if self._needed.isdisjoint(map(str.lower, names)) else set()

    def _gather(self) -> None:
        result, set_aside = self.result, set(map(id, self._set_aside))
        values = {each.run_id: each for each in (*self._values, *self._screened)}
        screened = {each.run_id for each in self._screened}
        for run_id, audit in self._audits.items():
            coverage, value = audit.coverage, values[run_id]
            coverage.results = [each for each in coverage.results if id(each) not in set_aside]
            if coverage.results:
                result.findings[run_id] = coverage.finding()
            metric = str(self._case.select_by) if run_id in screened else self._metric
            if value.attempt is not None and coverage.confirms(value.attempt, value.seq or 0, metric):
                result.confirmed.add(run_id)
            if run_id in screened:
                continue
            replayed, recorded = coverage.updates
            result.n_replayed_steps += replayed
            result.n_steps += recorded
            result.n_examined_for_overlap += coverage.examples.has_evaluated(self._metric)
            for overlap in coverage.examples.overlaps:
                if overlap.metric == self._metric:
                    result.overlaps[run_id] = overlap


class _Threads(msgspec.Struct):
    threads: int = 1


def _has_threads(settings: str) -> bool:
    try:
        msgspec.json.decode(settings, type=_Threads)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _in_turns(values: list[RunValue]) -> list[RunValue]:
    """Take the sides in turn, each in an order that its author cannot know."""
    sides: dict[str, list[RunValue]] = {}
    for each in secrets.SystemRandom().sample(values, len(values)):
        sides.setdefault(each.side, []).append(each)
    return [each for turn in zip_longest(*sides.values()) for each in turn if each is not None]


def replay_order_study(
    case: Case, audit: Callable[[list[str]], list[Finding]], deadline_s: float, progress: Progress
) -> Replayed:
    """Audit runs in a random order, in groups that grow to fill the time that is left."""
    waiting = secrets.SystemRandom().sample(case.run_ids, len(case.run_ids))
    result, size = Replayed(), 2
    while waiting and size:
        began_s, (group, waiting) = time.monotonic(), (waiting[:size], waiting[size:])
        result.findings |= {each.run_id: each for each in audit(group)}
        progress(len(result.findings), len(case.run_ids))
        if any(each.verdict == "mismatch" for each in result.findings.values()):
            break
        now_s = time.monotonic()
        size = min(8 * size, max(0, int(0.8 * len(group) * (deadline_s - now_s) / (now_s - began_s))))
        size *= deadline_s - now_s > (now_s - began_s) / 2
    return result
