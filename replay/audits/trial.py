"""The audit of one span: a replay, and then the experiments that a difference calls for before it can accuse.

No name tells a timer from a score. A value is let off only if our own replays show that none could confirm it: it
differs when the script runs again, under another clock, or from another starting point.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from trainledger.ledger.events.runs import RULES
from trainledger.replay.audits.advice import unkept_state, why_unrepeatable, why_unresumable
from trainledger.replay.audits.excuses import Excuses
from trainledger.replay.audits.labels import Labels, varying_keys
from trainledger.replay.audits.matching import Matching
from trainledger.replay.audits.overlap import SeenExamples
from trainledger.replay.audits.spans import unusable_state
from trainledger.replay.audits.stages import Stage
from trainledger.replay.findings import Finding, NotReplayable, one_line
from trainledger.replay.judge.differences import Difference, Series
from trainledger.replay.judge.rules import which_release
from trainledger.replay.judge.verdicts import Evidence, Excuse, judge
from trainledger.replay.judge.wording import listed, name_of
from trainledger.replay.records.history import History, Span
from trainledger.replay.scripts.script import SCRIPTED_CLOCK, Script

MAX_SPANS_BACK = 20
"""How far before a span a replay may begin, to learn whether a difference comes from state that is not kept."""


@dataclass
class Lessons:
    """What experiments have shown of a script. It holds in each of its spans, which need not show it again."""

    examples: SeenExamples
    unrepeatable: set[Series] = field(default_factory=set)
    varying_keys: set[str] = field(default_factory=set)


class Trial:
    """`variables` are added to the environment of each replay."""

    def __init__(
        self,
        script: Script,
        stage: Stage,
        span: Span,
        ignore: Sequence[str],
        lessons: Lessons,
        variables: Mapping[str, str] = {},
    ) -> None:
        self._script, self._stage, self._span = script, stage, span
        self._ignore, self._lessons = ignore, lessons
        self._recorded = stage.history.within(span)
        self._doubts: list[Callable[[Difference], Excuse | None]] = []
        self._again: History | None = None
        self._timers: set[Series] = set()
        self._variables = variables
        replay = script.run(span, stage.source_of(span.first), self._variables)
        if not replay.runs:
            raise NotReplayable(f"The command started no run, and {replay.failure or 'exited with 0'}")
        self._failure = replay.failure
        matchings = [Matching(self._recorded, each.within(span), ignore) for each in replay.runs]
        self._number = max(range(len(matchings)), key=lambda number: _agreement(matchings[number]))
        self._whole_replay, self._matching = replay.runs[self._number], matchings[self._number]
        self.replayed = self._whole_replay.within(span)
        self._check_start()
        lessons.examples.add(self._whole_replay)

    def conclude(self) -> tuple[Finding, Evidence]:
        experiments = (
            self._repeat,
            self._as_it_was_resumed,
            self._start_later,
            self._change_clock,
            self._start_earlier,
        )
        finding, evidence = self._judged()
        for experiment in experiments:
            is_settled = any(each.series.is_training for each in evidence.differences) or self._failure
            if finding.verdict == "exact" or (finding.verdict != "mismatch" and is_settled):
                break
            experiment()
            finding, evidence = self._judged()
        if (
            finding.verdict == "exact"
            and self._timers
            and not any(each.is_training for each in evidence.reproduced)
        ):
            finding = self._unless_noise(finding)
        return finding, evidence

    def _check_start(self) -> None:
        began = [
            side.shares[0].recorded.attempt.start.resume_from or 0 for side in (self._recorded, self.replayed)
        ]
        first = self._span.first
        if first is None and began[1] > began[0]:
            raise NotReplayable(
                f"The command resumed from step {began[1]:,}, as if it had found a checkpoint of its own. "
                "Run it where there is none."
            )
        if first is not None and not any(first in marks for marks in self.replayed.marks.values()):
            raise NotReplayable(
                f"The command never reached the checkpoint at step {first:,}, and "
                f"{self._failure or 'exited with 0'}"
            )

    def _judged(self) -> tuple[Finding, Evidence]:
        recorded, matching, stage = self._recorded, self._matching, self._stage
        labels = Labels(recorded, stage.attempts, self.replayed, self._ignore, self._lessons.varying_keys)
        excuses = Excuses(recorded, self.replayed, matching.match, labels, self._failure, stage.change)

        def excuse(difference: Difference) -> Excuse | None:
            return excuses(difference) or next(
                filter(None, (each(difference) for each in self._doubts)), None
            )

        evidence = Evidence(recorded.run_id, matching.match, set(self._lessons.unrepeatable), excuse)
        evidence.code = excuses.other_code()
        evidence.arithmetic = excuses.other_arithmetic(next(iter(evidence.differences), None))
        objection = labels.objection(stage.attempt_at(self._span.first))
        evidence.not_confirmed = [*matching.left_out, *labels.not_confirmed]
        finding = judge(evidence)
        if objection and finding.verdict == "exact":
            finding = replace(
                objection, detail=one_line(str(objection.detail)), not_confirmed=finding.not_confirmed
            )
        elif finding.verdict == "exact" and recorded.rules != RULES and not evidence.reproduced:
            finding = replace(finding, verdict="not_replayable", detail=which_release(recorded.rules))
        return finding, evidence

    def _run(
        self, span: Span, source: History | None, variables: Mapping[str, str] = {}, **options: Any
    ) -> History | None:
        runs = self._script.run(span, source, {**self._variables, **variables}, **options).runs
        return next(iter(runs[self._number :]), None)

    def _learn(self, other: History | None) -> set[Series]:
        """Take in a second replay of the same span, and return the series that differ in it."""
        if other is None:
            self._doubts.append(lambda _: Excuse("A second replay started no such run."))
            return set()
        own = Matching(self.replayed, other.within(self._span), self._ignore)
        self._lessons.varying_keys |= varying_keys(self.replayed, other)
        if first := own.first_in_training:
            # What differs from the record before the script's own replays part still stands, unless it is rounding.
            excuse, is_data = (
                Excuse(why_unrepeatable(first)),
                first.event["kind"] == "exposure" or not first.is_paired,
            )
            self._doubts.append(
                lambda each: (
                    excuse
                    if each.when[0] >= first.when[0] or not is_data or each.series in own.differing
                    else None
                )
            )
            return set()
        varying = {series for series in own.differing if series.kind != "run_end"}
        self._lessons.unrepeatable |= varying
        return varying

    def _repeat(self) -> None:
        first = self._span.first
        extra_from = None if first is None else first + 1
        self._again = again = self._run(self._span, self._stage.source_of(first), extra_state_from=extra_from)
        self._timers |= self._learn(again)

    def _change_clock(self) -> None:
        other = self._run(self._span, self._stage.source_of(self._span.first), variables=SCRIPTED_CLOCK)
        if other is None:
            return
        own = Matching(self.replayed, other.within(self._span), self._ignore)
        if (parted := own.first_in_training) is None:
            self._learn(other)
        elif self._matching.first_in_training:
            self._doubts.append(
                lambda _: Excuse("Its training depends on the clock, as with a limit on its time.")
            )
        else:  # Only the values from before the two parted say anything.
            timed = (each for each in own.differences if each.is_paired and each.when[0] < parted.when[0])
            self._lessons.unrepeatable |= {each.series for each in timed}

    def _unless_noise(self, finding: Finding) -> Finding:
        """With no digests of its training, nothing else shows that a value which varies is a timer and not noise."""
        one, other = (self._run(self._span, None, variables=SCRIPTED_CLOCK) for _ in range(2))
        noisy = Matching(one, other, self._ignore).differing if one and other else self._timers
        if not (names := [name_of(each) for each in sorted(noisy & self._timers, key=str)]):
            return finding
        detail = (
            f"Two runs of the command differ in {listed(names)}, and the clock is not the cause. Seed every "
            "random generator. If such a value measures the machine, leave it out with --ignore."
        )
        return replace(finding, verdict="inconclusive", detail=one_line(detail))

    def _start_later(self) -> None:
        first, again = self._span.first, self._again
        if first is None or again is None:
            return
        if unkept := unkept_state(self._whole_replay):
            self._doubts.append(lambda _: Excuse(unkept))
            return
        if (step := next((each for each in again.boundaries if first < each < again.steps), None)) is None:
            return
        rest = Span(step, self._span.last)
        if (later := self._run(rest, again)) is None or step not in later.boundaries:
            return
        own = Matching(again.within(rest), later.within(rest), self._ignore)
        if difference := own.first_in_training:
            self._doubts.append(lambda _: Excuse(why_unresumable(step, difference)))
        else:
            self._lessons.unrepeatable |= own.differing

    def _as_it_was_resumed(self) -> None:
        """Replay from each state that the job went on from. What only that gives rests on state that is not kept."""
        history, points = (
            self._stage.history,
            [each for each in self._recorded.resume_points if each.rank == 0],
        )
        restored = {each.resumed: each for each in points if each.is_restored and each.resumed is not None}
        if not restored or any(unusable_state(history.before(each), step) for step, each in restored.items()):
            return
        ends: list[int | None] = [self._span.first, *sorted(restored), self._span.last]
        differing: set[Series] = set()
        for first, last in pairwise(ends):
            part = Span(first, last)
            recorded = history.before(restored[last]) if last is not None and last in restored else history
            if first is None or first not in restored:
                replayed: History | None = self._whole_replay
                if last not in self._whole_replay.boundaries:
                    replayed = self._run(part, self._stage.source_of(first))
            else:
                replayed = self._run(part, history.before(restored[first]))
            if replayed is None:
                return
            differing |= Matching(recorded.within(part), replayed.within(part), self._ignore).differing
        difference = self._matching.first_in_training
        if difference is None:
            self._lessons.unrepeatable |= self._matching.differing - differing
        elif not any(each.is_training for each in differing):
            excuse = Excuse(
                f"The job did not continue exactly when it was resumed. {why_unresumable(min(restored))}"
            )
            self._doubts.append(lambda each: None if each.series in differing - self._timers else excuse)

    def _start_earlier(self) -> None:
        """State that changes rarely, such as a best score so far, shows only in a replay that has seen it change."""
        history, first, began = self._stage.history, self._span.first, self._stage.began(self._span.first)
        if first is None or first == began:
            return
        starts = [began, *(step for step in history.boundaries[1:] if (began or 0) < step < first)]
        usable = (
            each
            for each in starts[-MAX_SPANS_BACK:]
            if each is None or not unusable_state(self._stage.source_of(each, as_restored=True), each)
        )
        start = next(usable, first)
        source = self._stage.source_of(start, as_restored=True)
        longer = None if start == first else self._run(Span(start, self._span.last), source)
        if longer is not None and first in longer.boundaries:
            matching = Matching(self._recorded, longer.within(self._span), self._ignore)
            if not matching.first_in_training:
                self._matching, self.replayed = matching, longer.within(self._span)
        if start != began:
            reason = (
                "The value may depend on state that the checkpoints lack, such as a best score so far. An "
                "audit of the entire job would settle it."
            )
            self._doubts.append(lambda each: None if each.series.is_training else Excuse(reason))


def _agreement(matching: Matching) -> tuple[bool, int]:
    return not matching.differing, sum(len(outcome.reproduced) for outcome in matching.match.values())
