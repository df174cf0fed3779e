"""The audit of a job that tries for the bits, and falls back on a tolerance where other arithmetic stands in the way."""

from collections.abc import Sequence
from pathlib import Path

from trainledger.ledger.numerics.jobs import is_exact, may_vary
from trainledger.replay.audits.coverage import Coverage, SpanResult
from trainledger.replay.audits.jobs import JobAudit, Scripts
from trainledger.replay.audits.stages import Stage
from trainledger.replay.audits.trial import Trial
from trainledger.replay.findings import Finding, one_line
from trainledger.replay.judge.wording import listed
from trainledger.replay.leaves.tolerance.approximate import Approximation
from trainledger.replay.leaves.tolerance.bounds import what_could_be_seen, why_not_consistent
from trainledger.replay.leaves.tolerance.observations import Observations
from trainledger.replay.leaves.tolerance.stand_ins import arithmetic
from trainledger.replay.records.history import History, Span
from trainledger.replay.scripts.script import Script

_GPU_DRIVER = Path("/dev/nvidiactl")


class _TolerantCoverage(Coverage):
    def _doubt(self, results: list[SpanResult]) -> str | None:
        return why_not_consistent(_observations(results), self._history, self.examples.overlaps)

    def _bounds(self, results: list[SpanResult]) -> list[str]:
        return what_could_be_seen(_observations(results))


def _observations(results: list[SpanResult]) -> list[Observations]:
    return [each.within_tolerance for each in results if isinstance(each.within_tolerance, Observations)]


class TolerantAudit(JobAudit):
    _coverage_kind = _TolerantCoverage

    def __init__(
        self, history: History, stages: list[Stage], scripts: Scripts, ignore: Sequence[str] = ()
    ) -> None:
        super().__init__(history, stages, scripts, ignore)
        # With no GPU here, or with kernels that never repeat, it is no use to try for the bits.
        there = [each for each in history.numerics.values() if each.device != "cpu" and not is_exact(each)]
        self._needs_tolerance = bool(there) and (any(map(may_vary, there)) or not _GPU_DRIVER.exists())

    def _judge(self, script: Script, stage: Stage, span: Span) -> SpanResult:
        history = stage.history
        has_samples = {"weight_sample", "update"} <= history.events.get(0, {}).keys() and history.boundaries
        if self._needs_tolerance and not has_samples:
            devices = listed(each.device for each in history.numerics.values())
            detail = one_line(
                f"It ran on {devices}, and has no samples of its weights. Recording those needs watch with "
                "keep_every."
            )
            return SpanResult(stage, span, Finding(self.history.run_id, "inconclusive", detail), {})
        if not self._needs_tolerance:
            # Exact arithmetic gives a GPU's bits on the CPU, so such a job only needs stand-ins for CUDA.
            is_mapped = history.had_gpu and all(map(is_exact, history.numerics.values()))
            variables = arithmetic(None, None, had_gpu=True) if is_mapped else {}
            finding, evidence = Trial(script, stage, span, self._ignore, self._lessons, variables).conclude()
            is_excused = finding.verdict == "inconclusive" and (evidence.arithmetic or evidence.code)
            trains_otherwise = any(each.series.is_training for each in evidence.differences)
            if not (has_samples and is_excused and trains_otherwise):
                return SpanResult(stage, span, finding, evidence.reproduced)
            self._needs_tolerance = True
        approximation = Approximation(script, stage, span, self._ignore, self._lessons)
        finding, evidence = approximation.conclude()
        return SpanResult(stage, span, finding, evidence.reproduced, approximation.seen)
