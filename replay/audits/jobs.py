"""Auditing an ordinary job, whole or by spans."""

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

from trainledger.ledger.messages.errors import BadInput, CorruptLedger
from trainledger.ledger.messages.progress import Progress
from trainledger.ledger.store.holdings import blobs_of
from trainledger.ledger.store.large_blobs import BlobAbsent, read_blob
from trainledger.replay.audits.coverage import Coverage, SpanResult
from trainledger.replay.audits.spans import sample_of, spans_between, unusable_state
from trainledger.replay.audits.stages import Stage, one_stage
from trainledger.replay.audits.trial import Lessons, Trial
from trainledger.replay.findings import Finding, NotReplayable, one_line
from trainledger.replay.records.catalogue import Catalogue
from trainledger.replay.records.history import History, Span
from trainledger.replay.scripts.script import Script

Scripts = Callable[[Stage], Script]
"""Gives the command that replays a stage."""


def job_history(catalogue: Catalogue, run: str) -> History:
    run_id = catalogue.find(run)
    if (role := catalogue.lineage(run_id).attempt.start.role) != "job":
        raise BadInput(f"run {run_id} has the role {role!r}; a command can only replay an ordinary job")
    return History(catalogue, run_id)


class JobAudit:
    """The audit of one job, bit for bit. Its `coverage` grows with each span that is replayed, and gives the verdict."""

    _coverage_kind = Coverage

    def __init__(
        self, history: History, stages: list[Stage], scripts: Scripts, ignore: Sequence[str] = ()
    ) -> None:
        self.history, self.stages, self.coverage = history, stages, self._coverage_kind(history, stages)
        self._scripts, self._ignore, self._lessons = scripts, ignore, Lessons(self.coverage.examples)

    @classmethod
    def by_command(
        cls,
        history: History,
        command: Sequence[str],
        launcher: Sequence[str],
        ignore: Sequence[str],
        log: Path | None,
        change: str | None,
    ) -> Self:
        """Audit a job with the reviewer's own command. `change` is one of its code between its attempts."""
        stages = [one_stage(history, change)]
        audit = cls(history, stages, lambda stage: Script(command, launcher, stage.history, log), ignore)
        if history.shares[0].recorded.attempt.start.plan is not None:
            audit.coverage.taken_on_trust.append(
                "its method and seed, which the ledger's own plan gave the command"
            )
        return audit

    def run(
        self,
        steps: tuple[int, int] | None = None,
        sample: int | None = None,
        seed: int | None = None,
        workers: int | None = None,
        progress: Progress = lambda done, total: None,
    ) -> Finding:
        if (workers is not None and workers < 1) or (steps is not None and sample is not None):
            raise BadInput("expected at least one worker, and either steps or a sample")
        if finding := self.check_without_replay():
            return finding
        if (steps, sample, workers or 1) != (None, None, 1) and not self.history.boundaries:
            detail = (
                "The job saved no checkpoints, so it can only be replayed in full. Leave out --steps, "
                "--sample and --workers."
            )
            return Finding(self.history.run_id, "not_replayable", detail)
        if sample is not None:
            self.coverage.seed = seed = secrets.randbelow(10**9) if seed is None else seed
        chosen = [
            (stage, span)
            for stage in self.stages
            for span in self._spans(stage, steps, sample, seed, workers)
        ]
        with ThreadPoolExecutor(workers or 1) as pool:
            for done, _ in enumerate(pool.map(lambda each: self.replay(*each), chosen), 1):
                progress(done, len(chosen))
        return self.coverage.finding()

    def _spans(
        self,
        stage: Stage,
        steps: tuple[int, int] | None,
        sample: int | None,
        seed: int | None,
        workers: int | None,
    ) -> list[Span]:
        if sample is not None:
            return sample_of(stage, sample, seed or 0)
        history = self.history
        if steps is not None and not history.first_step <= steps[0] < steps[1] <= history.steps:
            own = f"{history.first_step}:{history.steps}"
            raise BadInput(
                f"run {history.run_id} has the steps {own}, so it has no segment {steps[0]}:{steps[1]}"
            )
        spans = stage.spans if steps is None else spans_between(stage, steps)
        return spans if (workers or 1) > 1 or not spans else [Span(spans[0].first, spans[-1].last)]

    def share_lessons(self, other: "JobAudit") -> None:
        """Take it from the audit of another run of the same script which of its values never repeat."""
        self._lessons.unrepeatable = other._lessons.unrepeatable

    def check_without_replay(self) -> Finding | None:
        """Check, over the whole run, that each event fits an attempt and each stored file has its digest."""
        for history in {id(stage.history): stage.history for stage in self.stages}.values():
            if history.stray:
                return Finding(self.history.run_id, "mismatch", f"The run is malformed: {history.stray}.")
            if damage := _damaged_file(history):
                return damage
        return None

    def replay(self, stage: Stage, span: Span) -> SpanResult:
        try:
            if span.first is not None and (reason := unusable_state(stage.source_of(span.first), span.first)):
                raise NotReplayable(reason)
            with self._scripts(stage) as script:
                result = self._judge(script, stage, span)
        except NotReplayable as reason:
            result = SpanResult(
                stage, span, Finding(self.history.run_id, "not_replayable", one_line(str(reason))), {}
            )
        self.coverage.add(result, self._lessons.unrepeatable)
        return result

    def _judge(self, script: Script, stage: Stage, span: Span) -> SpanResult:
        finding, evidence = Trial(script, stage, span, self._ignore, self._lessons).conclude()
        return SpanResult(stage, span, finding, evidence.reproduced)


def _damaged_file(history: History) -> Finding | None:
    seen: set[tuple[str, int]] = set()
    for tables in history.events.values():
        for kind in {"checkpoint", "artifact", "media"} & tables.keys():
            for row in tables[kind].to_pylist():
                sizes = blobs_of(row) if kind != "checkpoint" or row["kept"] else {}
                try:
                    for digest, size_bytes in sizes.items() - seen:
                        with suppress(BlobAbsent):
                            for _ in read_blob(history.folder, digest, size_bytes):
                                pass
                except CorruptLedger as error:
                    what = (
                        f"{kind} {row['name']}"
                        if kind != "checkpoint"
                        else f"checkpoint at step {row['step']}"
                    )
                    detail = one_line(f"The {what} is not the one that was recorded: {error}")
                    return Finding(history.run_id, "mismatch", detail, row["seq"], kind, row.get("part"))
                seen |= sizes.items()
    return None
