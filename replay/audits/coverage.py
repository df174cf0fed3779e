"""The recorded events that a job's audit has reproduced so far, and the verdict and report that follow from them."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from msgspec.structs import replace

from trainledger.replay.audits.advice import unkept_state
from trainledger.replay.audits.overlap import SeenExamples, sentences_of
from trainledger.replay.audits.spans import final_places
from trainledger.replay.audits.stages import Stage
from trainledger.replay.findings import Finding, one_line, worst
from trainledger.replay.judge.differences import Index, Series
from trainledger.replay.judge.series import series_of
from trainledger.replay.judge.wording import listed, name_of
from trainledger.replay.records.history import SEQ_BITS, WHOLE, History, Span

_PASSES = "exact", "consistent"


class SpanResult(NamedTuple):
    """If the span was held to a tolerance, and not compared bit for bit, `within_tolerance` has what that showed."""

    stage: Stage
    span: Span
    finding: Finding
    reproduced: dict[Series, Index]
    within_tolerance: object = None


class Coverage:
    """`seed` is the one that drew a sample. `taken_on_trust` names what the replays were told, and so cannot confirm."""

    def __init__(self, history: History, stages: list[Stage]) -> None:
        self._history, self._stages = history, stages
        self.results: list[SpanResult] = []
        self.seed: int | None = None
        self.taken_on_trust: list[str] = []
        self.examples = SeenExamples(history)
        self._unrepeatable: set[Series] = set()

    def add(self, result: SpanResult, unrepeatable: set[Series]) -> None:
        self.results.append(result)
        self._unrepeatable |= unrepeatable

    def reproduced(self, series: Series, run_id: str | None = None) -> Index:
        """The places of a series' events that were reproduced. `run_id` may name the run that a fork began from."""
        own = (each for each in self.results if each.stage.history.run_id == (run_id or self._history.run_id))
        found = [each.reproduced[series] for each in own if series in each.reproduced]
        return (
            np.unique(np.concatenate(found))
            if found and series not in self._unrepeatable
            else np.empty(0, np.int64)
        )

    def confirms(self, attempt: int, seq: int, metric: str) -> bool:
        """Whether the very event that supplies a metric's value was reproduced."""
        for rank in self._history.events:
            for number, share in enumerate(self._history.of_rank(rank)):
                if share.recorded.attempt.id == attempt:
                    own = (self.reproduced(Series(rank, kind, metric)) for kind in ("scalars", "evaluation"))
                    return any((number << SEQ_BITS | seq) in places for places in own)
        return False

    @property
    def updates(self) -> tuple[int, int]:
        """How many of the job's updates were reproduced, and how many it has. Ranks share theirs."""
        n_recorded = sum(
            len(stage.history.within(stage.extent).events.get(0, {}).get("update", ()))
            for stage in self._stages
        )
        run_ids = {stage.history.run_id for stage in self._stages}
        return sum(len(self.reproduced(Series(0, "update", None), each)) for each in run_ids), n_recorded

    def finding(self) -> Finding:
        results = sorted(
            self.results, key=lambda each: (self._stages.index(each.stage), each.span.first or -1)
        )
        decisive = worst([each.finding for each in results])
        doubt = self._doubt(results) if decisive.verdict == "consistent" else None
        decisive = replace(decisive, verdict="inconclusive") if doubt else decisive
        names = [name for each in results for name in each.finding.not_confirmed]
        not_confirmed = tuple(map(one_line, dict.fromkeys([*names, *self._never_replayed(decisive)])))
        lines = [f"Not confirmed: {listed(not_confirmed, 40)}."] if not_confirmed else []
        if [each.span for each in results] == [WHOLE]:
            lines += [
                *filter(None, [doubt, decisive.detail]),
                *(self._summary() if results[0].within_tolerance else ()),
            ]
        else:
            lines += [*filter(None, [doubt]), *map(self._line, results), *self._summary()]
        lines += self._bounds(results) if decisive.verdict == "consistent" or doubt else ()
        lines = list(map(one_line, [*lines, *sentences_of(self.examples.overlaps)[:10]]))
        return replace(
            decisive,
            run_id=self._history.run_id,
            detail="\n".join(lines) or None,
            not_confirmed=not_confirmed,
        )

    def _doubt(self, results: list[SpanResult]) -> str | None:
        """Say why a job whose spans are all `consistent` does not earn that verdict as a whole."""
        return None

    def _bounds(self, results: list[SpanResult]) -> list[str]:
        """Say what a verdict of `consistent` could have seen."""
        return []

    def _never_replayed(self, decisive: Finding) -> list[str]:
        """Name what the views show of the job, other than its unchecked steps, and no replay was held against."""
        history, names = self._history, [*self.taken_on_trust]
        for series, places in final_places(history).items() if decisive.verdict in _PASSES else ():
            is_named = series in self._unrepeatable or any(
                one_line(name_of(series)) in each.finding.not_confirmed for each in self.results
            )
            if not is_named and not np.isin(list(places), self.reproduced(series)).all():
                names.append(f"the last value of {name_of(series)}")
        for series, table in series_of(history, ["media"]).items() if decisive.verdict in _PASSES else ():
            if not np.isin(table["_place"].to_numpy(), self.reproduced(series)).all():
                names.append(name_of(series))
        if n_misplaced := sum(map(_misplaced, self.results)):
            names.append(f"{n_misplaced:,} values that have these steps but were logged in another segment")
        if not any(each.span.first is None for each in self.results):
            names.append("the initial state")
        if unkept := unkept_state(history):
            names.append(f"that {unkept[0].lower()}{unkept[1:-1]}")
        if history.lost_events:
            names.append(f"{history.lost_events:,} events of lost work")
        n_attempts = max(len(history.of_rank(rank)) for rank in history.events)
        if n_attempts > 1 or (history.shares[0].recorded.attempt.start.resume_from and not history.forks):
            names.append(f"how its work was divided among {n_attempts:,} attempts")
        return names

    def _line(self, result: SpanResult) -> str:
        (first, last), history = result.span, result.stage.history
        ends = f"{history.first_step if first is None else first:,} to {history.steps if last is None else last:,}"
        owner = "" if history.run_id == self._history.run_id else f" of run {history.run_id}"
        return one_line(
            f"steps {ends}{owner}: {result.finding.verdict}. {result.finding.detail or ''}".strip()
        )

    def _summary(self) -> list[str]:
        replayed, recorded = self.updates
        drawn = "" if self.seed is None else f", in a sample drawn with --seed {self.seed}"
        lines = [f"Replayed {replayed:,} of {recorded:,} steps ({replayed / max(recorded, 1):.1%}){drawn}."]
        if replayed < recorded and all(each.finding.verdict in _PASSES for each in self.results):
            lines.append(
                f"The other {recorded - replayed:,} steps were not checked, nor the values logged in them."
            )
        return lines


def _misplaced(result: SpanResult) -> int:
    """A job chooses the steps of what it logs, so a value may bear a step of this span and lie in another."""
    (first, last), history = result.span, result.stage.history
    if result.span == result.stage.extent:
        return 0
    bears = (pc.field("_at") > (first or history.first_step)) & (
        pc.field("_at") < (last or history.steps) - 1
    )
    whole, inside = (
        sum(
            len(own[kind].filter(bears))
            for own in side.events.values()
            for kind in {"scalars", "evaluation"} & own.keys()
        )
        for side in (history, history.within(result.span))
    )
    return whole - inside
