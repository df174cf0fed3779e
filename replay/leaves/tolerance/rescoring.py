"""Computing a job's final scores again from its kept weights, by its own code and in our arithmetic."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from math import isfinite
from typing import Any, NamedTuple

from trainledger.ledger.jobs import replaying
from trainledger.replay.audits.labels import is_ignored
from trainledger.replay.audits.matching import Matching
from trainledger.replay.audits.overlap import SeenExamples
from trainledger.replay.audits.spans import final_places, unusable_state
from trainledger.replay.audits.stages import Stage
from trainledger.replay.findings import NotReplayable
from trainledger.replay.judge.differences import Difference, Series
from trainledger.replay.judge.series import series_of
from trainledger.replay.judge.verdicts import Excuse
from trainledger.replay.judge.wording import name_of
from trainledger.replay.leaves.tolerance.observations import Observations
from trainledger.replay.leaves.tolerance.tolerances import standing_of_score
from trainledger.replay.records.catalogue import Row
from trainledger.replay.records.history import History, Span
from trainledger.replay.scripts.script import SCRIPTED_CLOCK, kept_state

CHEAP_FLOPS = 2 * 10**11
"""Steps that take more than this on the way to the kept weights are passed through without their work."""
MAX_STEPS_SCORED = 3

_KINDS = "scalars", "evaluation"
_WHEN_LOGGED = Excuse("When it is logged may depend on state that is not saved.")


class Variant(NamedTuple):
    """A way to replay one evaluation. One that `begins_earlier` passes through the evaluation before it too."""

    precision: str = "float32"
    is_spoiled: bool = False
    spoils_the_way: bool = False
    begins_earlier: bool = False


PLAIN, ROUNDED, DETOUR = Variant(), Variant("bfloat16"), Variant(spoils_the_way=True)
SPOILED, ALL_SPOILED = Variant(is_spoiled=True), Variant(is_spoiled=True, spoils_the_way=True)
SPOILED_AT_LAST = Variant(is_spoiled=True, begins_earlier=True)

Replayer = Callable[..., History]
Variants = Callable[[Variant], History]


class Rescoring:
    def __init__(
        self,
        stage: Stage,
        span: Span,
        replay: Replayer,
        seen: Observations,
        examples: SeenExamples,
        ignore: Sequence[str],
    ) -> None:
        self._history, self._span, self._replay = stage.history, span, replay
        self._seen, self._examples, self._ignore = seen, examples, ignore
        self._series = series_of(self._history.within(span), _KINDS)
        self._first = stage.extent.first

    def check(self) -> None:
        history, by_step = self._history, defaultdict[int, list[tuple[Series, Row]]](list)
        for series, places in final_places(history).items():
            is_checked = series in self._series and series.rank == 0 and not self._is_ignored(series)
            rows = self._series[series].to_pylist() if is_checked else []
            for row in (each for each in rows if each["_place"] in places):
                if _passes(history, row) or row["_done"] + 1 == history.steps:
                    by_step[row["_done"] + 1].append((series, row | {"kind": series.kind}))
        is_whole = self._span.last is None and history.status(0) == "completed"
        if is_whole:
            by_step.setdefault(history.steps, [])
        for step in sorted(by_step.keys() & history.kept_steps(0))[-MAX_STEPS_SCORED:]:
            if reason := unusable_state(history, step):
                raise NotReplayable(reason)
            variants = self._variants(step, [row for _, row in by_step[step]])
            self._examples.add(variants(PLAIN))
            for series, row in by_step[step]:
                self._check_value(series, row, variants)
            if is_whole and step == history.steps:
                self._check_omissions(variants)

    def _is_ignored(self, series: Series) -> bool:
        return series.kind == "scalars" and is_ignored(name_of(series), self._ignore)

    def _check_omissions(self, variants: Variants) -> None:
        """Leaving out its last score would make an earlier and better one the job's result."""
        plain = variants(PLAIN)
        for series, table in series_of(plain, _KINDS).items():
            own = table.slice(len(table) - 1).to_pylist()[0] | {"kind": series.kind}
            is_final = series.rank == 0 and own["_done"] + 1 == self._history.steps
            if (
                not is_final
                or self._is_ignored(series)
                or not (_passes(plain, own) or series.kind == "evaluation")
            ):
                continue
            if series in self._series and own["_done"] in self._series[series]["_done"].to_pylist():
                continue
            with suppress(NotReplayable):  # A best score is logged only if it is one.
                if _counterpart(variants(SPOILED_AT_LAST), series, own):
                    self._seen.differ(Difference(None, own, series), _WHEN_LOGGED)

    def _variants(self, step: int, rows: list[Row]) -> Variants:
        history = self._history
        last_update = history.events[0]["update"]["_place"][-1].as_py()
        scored = [each[0]["_place"] for row in rows if (each := _passes(history, row))]
        before = min(scored or [max((row["_place"] for row in rows), default=last_update)])
        earlier = [
            each["_place"] for each in history.evaluation_passes(-1, before) if each["_done"] + 1 < step
        ]

        def replay(start: int | None, variant: Variant, may_skip: bool = True) -> History:
            flops = history.flops(start or 0, step)
            is_long = step - (start or 0) > 50 if flops is None else flops > CHEAP_FLOPS
            request = replaying.Rescoring(
                kept_state(history, 0, step), may_skip and is_long, variant.is_spoiled, variant.spoils_the_way
            )
            return self._replay(
                start,
                variant.precision,
                SCRIPTED_CLOCK if variant == DETOUR else {},
                stop_after=step + 1 if step < history.steps else None,
                rescoring=request,
            )

        # The script may look at its gradients, or load a checkpoint that it saved before that state.
        last = self._state_before(before)
        ways = [(last, True), (last, False), *[(self._first, True)] * (last != self._first)]
        for way in ways:
            try:
                plain = replay(way[0], PLAIN, way[1])
                break
            except NotReplayable:
                if way == ways[-1]:
                    raise
        start, may_skip = way

        @cache
        def variants(variant: Variant) -> History:
            is_earlier = variant.begins_earlier and earlier and start != self._first
            first = self._state_before(earlier[-1]) if is_earlier else start
            return plain if variant == PLAIN else replay(first, variant, may_skip)

        return variants

    def _state_before(self, place: int) -> int | None:
        history = self._history
        marks = (each for each in history.boundaries if history.marks[0][each]["_place"] < place)
        return max((each for each in marks if each >= (self._first or 0)), default=self._first)

    def _check_value(self, series: Series, row: Row, variants: Variants) -> None:
        seen, name, plain = self._seen, name_of(series), variants(PLAIN)
        field = "score" if series.kind == "evaluation" else "value"

        def value(variant: Variant) -> float | None:
            try:
                own = _counterpart(variants(variant), series, row)
            except NotReplayable:
                return None
            return own[field] if own else None

        if (own := _counterpart(plain, series, row)) is None:
            if _passes(self._history, row) or series.kind == "evaluation":
                seen.differ(Difference(row, None, series), _WHEN_LOGGED)
            return
        is_score = (
            _passes(plain, own)
            or _passes(self._history, row)
            or series.kind == "evaluation"
            or plain.has_computed(own)
        )
        if not is_score or self._is_stale(row, own, plain) or row[field] is None or own[field] is None:
            return
        if value(SPOILED) == own[field]:  # It is a count, or the state holds it, as it may hold a best score.
            return
        difference, examples = (
            Difference(row, own, series),
            sum(each["examples"] for each in _passes(plain, own)),
        )
        standing = standing_of_score(row[field], own[field], None, examples)
        if standing != "within":
            # No name tells a score from a timer, a mean of the training losses or a best score so far. A score
            # changes with nothing that came before the kept weights. Both spoiled values may be NaN.
            if value(DETOUR) != own[field] or str(value(SPOILED_AT_LAST)) != str(value(ALL_SPOILED)):
                seen.not_confirmed.append(name)
                return
            standing = standing_of_score(row[field], own[field], value(ROUNDED), examples)
        if not self._has_same_inputs(row, own, series, variants):
            return
        if standing == "within":
            seen.reproduce(series, [row["_place"]])
            seen.scores.append(name)
        else:
            reasons = {
                "hidden": "The audit's two replays differ too much in this value to tell.",
                "beyond": "Rounding can occasionally do as much.",
            }
            says = f"The ledger has {name} = {row[field]:.6g}, but the saved weights give {own[field]:.6g}."
            excuse = Excuse(reasons[standing]) if standing in reasons else self._unless_same_batches(plain)
            if not isfinite(row[field]):
                excuse = Excuse("A narrower type may have overflowed.")
            seen.differ(difference._replace(recorded=row | {"_says": says}), excuse)

    def _has_same_inputs(self, row: Row, own: Row, series: Series, variants: Variants) -> bool:
        plain, seen = variants(PLAIN), self._seen
        theirs, ours = _inputs(self._history, row), _inputs(plain, own)
        if theirs == ours:
            return True
        first = plain.start_of_evaluation(own["_place"])
        batches = (each for each in plain.noted("replay.examples") if first < each["_place"] < own["_place"])
        is_integer = all(each["is_integer"] for each in batches)
        same_counts = [count for count, _ in theirs] == [count for count, _ in ours]
        # What a model generates, or a device draws, is no fixed input.
        others = map(variants, (SPOILED, ROUNDED))
        is_fixed = (_inputs(each, _counterpart(each, series, row)) == ours for each in others)
        if (same_counts and not is_integer and not seen.repeats_floats) or not all(is_fixed):
            seen.not_confirmed.append(f"the inputs behind {name_of(series)}")
            return True
        says = f"The job measured {name_of(series)} on other examples than the replay does."
        if any(digest in self._examples.trained_batches for _, digest in theirs):
            says += " It had trained on some of those batches."
        doubt = (
            None if is_integer or not same_counts else Excuse("They hold floats, which rounding can change.")
        )
        seen.differ(
            Difference(row | {"_says": says}, own | {"inputs": 0}, series),
            doubt or self._unless_same_batches(plain),
        )
        return False

    def _unless_same_batches(self, plain: History) -> Excuse | None:
        """If the way to the weights gave other batches, a generator may have chosen other examples to evaluate too."""
        start, end = plain.boundaries[0], plain.steps
        ours, theirs = (each.within(Span(start, None)).until(end) for each in (self._history, plain))
        matching = Matching(ours, theirs, keeps=lambda series, field: series.kind == "exposure")
        is_integer = all(each["is_integer"] for each in plain.noted("replay.examples"))
        if start < end and matching.differing and (is_integer or self._seen.repeats_floats):
            return Excuse(
                "But on its way there the replay drew other batches than the job, so it may have evaluated others too."
            )
        return None

    def _is_stale(self, row: Row, own: Row, plain: History) -> bool:
        """Whether the script put other weights in its model between this value and the keeping of the state."""
        mark = self._history.marks[0].get(row["_done"] + 1)
        is_after_state = mark is not None and mark["_place"] < row["_place"]
        return any(
            (each["_place"] < own["_place"]) == is_after_state for each in plain.noted("replay.reload")
        )


def _counterpart(replayed: History, series: Series, row: Row) -> Row | None:
    table = series_of(replayed, _KINDS).get(series)
    rows = (
        [each for each in table.to_pylist() if (each["_at"], each["_done"]) == (row["_at"], row["_done"])]
        if table
        else []
    )
    return rows[-1] | {"kind": series.kind} if rows else None


def _passes(history: History, row: Row) -> list[Row]:
    return history.evaluation_passes(history.start_of_evaluation(row["_place"]), row["_place"])


def _inputs(history: History, row: Row | None) -> list[tuple[int, Any]]:
    return [(each["examples"], each["data_digest"]) for each in _passes(history, row)] if row else []
