"""The first steps after a kept state, in other arithmetic.

Their counts and integer batches must be the replay's, and they must move the sampled weights almost as it does.
"""

import base64
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow.compute as pc

from trainledger.ledger.events.runs import RULES
from trainledger.replay.audits.advice import unkept_state
from trainledger.replay.audits.matching import Matching
from trainledger.replay.audits.overlap import SeenExamples
from trainledger.replay.audits.stages import Stage
from trainledger.replay.findings import NotReplayable
from trainledger.replay.judge.differences import Difference, Series
from trainledger.replay.judge.verdicts import Excuse
from trainledger.replay.leaves.tolerance.observations import Observations
from trainledger.replay.leaves.tolerance.replays import Replays
from trainledger.replay.leaves.tolerance.stand_ins import arithmetic
from trainledger.replay.leaves.tolerance.tolerances import Floats, Movement, movement, standing_of
from trainledger.replay.records.catalogue import Row
from trainledger.replay.records.history import History, Span

STEPS, MOST_FLOPS = 4, 4 * 10**12
"""How many steps are replayed after a state. Fewer are, down to one, if they would take more FLOPs than this."""

_COUNTED = {"exposure", "update", "forward", "backward"}
_SAME_START, _SAME_FLOPS = 0.01, 0.02

Doubt = Callable[[], Excuse | None]
"""Says why a difference may be innocent. It may take more replays to tell."""


class FirstSteps:
    def __init__(self, stage: Stage, replays: Replays, seen: Observations, examples: SeenExamples) -> None:
        self._stage, self._history, self._replays = stage, stage.history, replays
        self.seen, self._examples = seen, examples

    def check(self, start: int | None) -> None:
        step, seen = self._replays.mark(start), self.seen
        recorded = _samples(self._history, step)
        if not (steps := self._steps_to_replay(step, recorded)):
            return
        replayed, rounded = (
            self._replays.run(start, precision, stop_after=steps[-1]) for precision in ("float32", "bfloat16")
        )
        self._examples.add(replayed)
        doubt = cache(lambda: self._doubt(replayed, step))
        sides = recorded, _samples(replayed, step), _samples(rounded, step)
        values = [[_values(side.get(each)) for each in (step, *steps)] for side in sides]
        if len({len(each) for side in values for each in side}) > 1 or not len(values[1][0]):
            says = (
                f"After step {step:,} the job trained other tensors than the replay does, or for other steps."
            )
            seen.differ(_sampled(recorded[step], says), doubt())
            return
        theirs, ours, again = (side[0] for side in values)
        if not np.isfinite(ours).all():
            seen.hidden.append(f"the weights were not finite at step {step:,}")
        elif start is None and not _is_near(again, ours):  # They are drawn on the GPU, or with no seed.
            seen.not_confirmed.append("the initial state")
            self.check(step)
        elif not _is_near(theirs, ours):
            says = f"At step {step:,} the job began from other weights than the replay."
            seen.differ(_sampled(recorded[step], says))
        else:
            moved = ([side[index] - side[0] for side in values] for index in range(1, len(steps) + 1))
            movements = [each for each in (movement(*each) for each in moved) if each]
            is_clear = self._judge_weights(step, recorded[steps[0]], movements, doubt)
            parts = [
                each.within(Span(step, None)).until(steps[-1]) for each in (self._history, replayed, rounded)
            ]
            self._check_counts(parts[0], parts[1], parts[2], is_clear, doubt)

    def _steps_to_replay(self, step: int, samples: dict[int, Row]) -> list[int]:
        """A step that a scaler skipped after an overflow would not be skipped in float32."""
        history = self._history
        if not {step, step + 1} <= samples.keys():
            says = (
                f"The ledger has no samples of the weights at the checkpoint of step {step:,} and one step "
                "later."
            )
            if history.rules == RULES:  # Or a ledger could choose which of its states are checked.
                self.seen.differ(
                    _sampled(history.marks[0][step], says), Excuse("So those steps cannot be checked.")
                )
            else:
                self.seen.hidden.append(f"an earlier release took no samples after step {step:,}")
            return []
        updates = history.events[0]["update"]
        skipped = updates.filter(pc.field("skipped") & (pc.field("_at") >= step))["_at"].to_pylist()
        limit = min([step + STEPS, *skipped, *(each for each in history.boundaries if each > step)])
        if not (steps := [each for each in sorted(samples) if step < each <= limit]):
            self.seen.hidden.append(f"step {step:,} was skipped after an overflow")
        return steps[:1] + [each for each in steps[1:] if (history.flops(step, each) or 0) <= MOST_FLOPS]

    def _judge_weights(self, step: int, row: Row, movements: list[Movement], doubt: Doubt) -> bool:
        standing, seen = standing_of(movements), self.seen
        if standing == "hidden":
            noise = min((each.noise for each in movements), default=None)
            cause = ", as with dropout that was drawn on a GPU" if self._history.had_gpu else ""
            seen.hidden.append(
                f"the weights did not move after step {step:,}"
                if noise is None
                else f"after step {step:,} the audit's two replays differ by {noise:.0%} of the weights' "
                f"movement{cause}"
            )
        elif standing == "within":
            seen.clear.append([each for each in movements if each.is_clear])
        else:
            least = min(movements, key=lambda each: each.excess)
            sentence = (
                f"After step {step:,} the job moved its weights {least.gain:.3f} times as far as the replay, and "
                f"{least.distance:.1%} of that movement away from it. Rounding accounts for {least.noise:.1%}."
            )
            near = Excuse("That is beyond the tolerance, but rounding can occasionally do as much.")
            seen.differ(_sampled(row, sentence), near if standing == "beyond" else doubt())
        return standing == "within"

    def _doubt(self, replayed: History, step: int) -> Excuse | None:
        """A replay from a state cannot know what the script holds outside it. Going on from one of its own shows that."""
        if unkept := unkept_state(replayed):
            return Excuse(unkept)
        if step in (self._history.boundaries[0], self._stage.began(step)):
            return None
        kept_draws = arithmetic("float32", None, self._history.had_gpu)
        with suppress(NotReplayable):
            one = self._replays.run(
                step, variables=kept_draws, stop_after=step + 3, extra_state_from=step + 1
            )
            later = next((each for each in one.boundaries if each > step), None)
            if later is None:
                return None
            other = self._replays.run(later, variables=kept_draws, source=one, stop_after=later + 1)
            first, second = (_values(_samples(each, later).get(later + 1)) for each in (one, other))
            if np.array_equal(first, second):
                return None
        return Excuse("But the script has state that it does not save. `trainledger rehearse` names it.")

    def _check_counts(
        self, recorded: History, replayed: History, rounded: History, is_clear: bool, doubt: Doubt
    ) -> None:
        batches = replayed.noted("replay.examples")
        repeats = not Matching(
            replayed, rounded, keeps=lambda series, field: series.kind == "exposure"
        ).differing
        is_integer = repeats and all(row["is_integer"] for row in batches if row["purpose"] == "train")

        def keeps(series: Series, field: str | None) -> bool:
            is_counted = series.kind in _COUNTED and series.is_training
            return is_counted and field != "flops" and (repeats or field not in ("data_digest", "tokens"))

        for series, outcome in Matching(recorded, replayed, keeps=keeps).match.items():
            floats = [
                each for each in outcome.differences if each.fields == ["data_digest"] and not is_integer
            ]
            self.seen.repeats_floats &= repeats and not floats
            self.seen.add(
                series, outcome, floats, is_clear, doubt() if len(outcome.differences) > len(floats) else None
            )
            if floats or not repeats:
                self.seen.not_confirmed.append("the hashes of its batches, which depend on the arithmetic")
        first, last = replayed.first_step, replayed.steps
        self.seen.steps.append((first, last))
        theirs, ours = (each.flops(first, last) for each in (recorded, replayed))
        if theirs is None or ours is None:
            self.seen.not_confirmed += ["FLOPs"] * (theirs is not None)
        elif abs(theirs - ours) > _SAME_FLOPS * ours:
            row = replayed.events[0]["update"].slice(0, 1).to_pylist()[0] | {"kind": "update"}
            says = f"For steps {first:,} to {last:,} the ledger has {theirs:,} FLOPs, but the replay took {ours:,}."
            other_way = Excuse("A GPU may use other kernels for the same result.")
            self.seen.differ(
                Difference(
                    row | {"_says": says, "flops": theirs}, row | {"flops": ours}, Series(0, "compute", None)
                ),
                other_way if self._history.had_gpu else doubt(),
            )


def _samples(history: History, step: int) -> dict[int, Row]:
    """The first rank's first sample of each of the steps that follow a state."""
    table = history.within(Span(step, None)).events.get(0, {}).get("weight_sample")
    return {row["_at"]: row for row in table.slice(0, 64).to_pylist()[::-1]} if table else {}


def _is_near(weights: Floats, ours: Floats) -> bool:
    return bool(np.abs(weights - ours).sum() <= _SAME_START * np.abs(ours).sum())


def _values(row: Row | None) -> Floats:
    try:
        return np.frombuffer(base64.b64decode(row["values"] if row else ""), "<f4").astype(np.float64)
    except (TypeError, ValueError):
        return np.empty(0)


def _sampled(row: Row, sentence: str) -> Difference:
    row = row | {"kind": "weight_sample", "_says": sentence}
    return Difference(row, row | {"values": None}, Series(0, "weight_sample", None))
