"""The audit of one span of a job whose arithmetic is not ours. It can earn `consistent`, and never `exact`.

Counts and integer batches must be equal. The first steps after kept states must move the sampled weights as our
replay does, and each final score must follow from the kept weights.
"""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from trainledger.replay.audits.excuses import Excuses
from trainledger.replay.audits.labels import Labels, varying_keys
from trainledger.replay.audits.matching import Matching
from trainledger.replay.audits.stages import Stage
from trainledger.replay.audits.trial import Lessons
from trainledger.replay.findings import Finding, NotReplayable, one_line
from trainledger.replay.judge.verdicts import Evidence, judge
from trainledger.replay.leaves.tolerance.first_steps import FirstSteps
from trainledger.replay.leaves.tolerance.observations import Observations
from trainledger.replay.leaves.tolerance.replays import Replays
from trainledger.replay.leaves.tolerance.rescoring import Rescoring
from trainledger.replay.records.history import History, Span
from trainledger.replay.scripts.script import SCRIPTED_CLOCK, Script

DRAWN_STATES = 2
"""Besides its first and last states and its resumptions, so many others of a long span are checked."""

# What a stand-in for the GPU changes in a trainer's config.
_OF_THE_DEVICE = [
    f"arguments.{name}" for name in ("use_cpu", "fp16", "tf32", "torch_compile*", "dataloader_pin_memory")
]


class Approximation:
    def __init__(
        self, script: Script, stage: Stage, span: Span, ignore: Sequence[str], lessons: Lessons
    ) -> None:
        self._replays, self._stage, self._span, self._lessons = Replays(script, stage), stage, span, lessons
        self._history, self._ignore = stage.history, [*ignore, *_OF_THE_DEVICE * stage.history.had_gpu]
        self.seen = Observations()

    def conclude(self) -> tuple[Finding, Evidence]:
        first_steps = FirstSteps(self._stage, self._replays, self.seen, self._lessons.examples)
        for start in self._starts():
            first_steps.check(start)
        self._check_resumptions()
        Rescoring(
            self._stage, self._span, self._replays.run, self.seen, self._lessons.examples, self._ignore
        ).check()
        labels, replayed = self._labels()
        excuses = Excuses(self._history, replayed, self.seen.match, labels, None, self._stage.change)
        objection = labels.objection(self._stage.attempt_at(self._span.first))
        evidence = Evidence(
            self._history.run_id,
            self.seen.match,
            excuse=lambda each: excuses(each) or self.seen.excuse_for(each),
            code=excuses.other_code(),
            not_confirmed=[*self.seen.not_confirmed, *labels.not_confirmed],
            is_approximate=True,
        )
        finding = judge(evidence)
        if finding.verdict == "consistent" and objection:
            finding = replace(
                objection, detail=one_line(str(objection.detail)), not_confirmed=finding.not_confirmed
            )
        elif (
            finding.verdict == "consistent"
            and self._span.last is None
            and self._history.status(0) != "completed"
        ):
            finding = replace(
                finding,
                verdict="inconclusive",
                detail="It is consistent as far as it got, but never finished.",
            )
        return finding, evidence

    def _labels(self) -> tuple[Labels, History]:
        """A config may hold a date. If it is not the job's, a replay under another clock shows which keys vary."""
        first, last = self._span
        replay = partial(self._replays.run, first, stop_after=self._replays.mark(first) + 1)
        replayed = self._replays.first or replay()
        recorded = self._history.within(Span(first, last or self._history.steps))
        labels = partial(
            Labels, recorded, self._stage.attempts, replayed, self._ignore, self._lessons.varying_keys
        )
        if any(labels().changes.values()):
            with suppress(NotReplayable):
                self._lessons.varying_keys.update(varying_keys(replayed, replay(variables=SCRIPTED_CLOCK)))
        return labels(), replayed

    def _starts(self) -> list[int | None]:
        (first, last), history = self._span, self._history
        end = history.steps if last is None else last
        inside = [step for step in history.boundaries if self._replays.mark(first) < step < end]
        resumed = {each.resumed for each in history.resume_points if each.is_restored}.intersection(inside)
        others = [step for step in inside[:-1] if step not in resumed]
        drawn = secrets.SystemRandom().sample(others, min(DRAWN_STATES, len(others)))
        return [first] * (self._replays.mark(first) < end) + sorted(
            {*drawn, *inside[-1:], *(each or 0 for each in resumed)}
        )

    def _check_resumptions(self) -> None:
        """The weights that a job restored must be those that it had. That needs no replay."""
        for point in self._history.within(self._span).resume_points:
            if point.is_restored and point.rank == 0:
                there = Span(point.resumed, point.resumed)
                after, before = (each.within(there) for each in (self._history, self._history.before(point)))
                matching = Matching(after, before, keeps=lambda series, field: series.kind == "checkpoint")
                for each in [each for each in matching.differences if each.is_paired][:1]:
                    says = f"At step {point.resumed:,} the job was resumed from another {each.series.subject} than it had."
                    self.seen.differ(each._replace(recorded=each.event | {"_says": says}))
