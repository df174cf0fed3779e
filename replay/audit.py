"""Auditing a ledger: which runs to re-execute, in which groups, under which profile."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from learners.engine.attempts import compatibility
from learners.engine.experiment import Experiment
from learners.numerics import portable_exists
from learners.study.runner import Progress
from learners.workers import WorkerLost, Workers
from ledger import keyed
from ledger.errors import BadInput
from ledger.store.reader import Folder, Ledger
from ledger.store.verify import verify
from replay.catalogue import Catalogue, Recorded
from replay.expectations import Expectations
from replay.reexecution import Rerun, reexecute
from replay.supplies import NotReplayable, Supplies
from replay.verdicts import Finding, worst


def audit(
    ledger: Folder,
    *,
    runs: Sequence[str] = (),
    sample: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    data: Sequence[Folder] = (),
    learners: Sequence[str] = (),
    launcher: Sequence[str] = (),
    progress: Progress = lambda done, total: None,
) -> list[Finding]:
    """Re-execute runs, and compare every event and state digest. The ledger is only read.

    `data` are files that the ledger lacks, checked by digest. `learners` are the `package.module:Class`
    names that may be imported. `launcher` is a command, such as an emulator, to start the workers under.
    """
    verify(ledger)
    catalogue = Catalogue(Ledger(ledger))
    expectations = Expectations(catalogue)
    chosen = choose_runs(catalogue, runs, sample, seed)
    supplies = Supplies(catalogue, [Path(path) for path in data], learners)
    findings = Audit(supplies, expectations, chosen).run(workers, launcher, progress)
    unfinished = expectations.unfinished()
    if unfinished:
        warnings.warn(
            f"{len(unfinished):,} planned runs have not ended, in stages that have begun", stacklevel=2
        )
    if not runs and sample is None:
        for run_id in unfinished:
            findings.setdefault(run_id, Finding(run_id, "inconclusive", "it was planned, but never began"))
    for omission in () if runs else expectations.omissions():
        findings[omission.run_id] = omission
    return list(findings.values())


def choose_runs(catalogue: Catalogue, named: Sequence[str], sample: int | None, seed: int) -> list[str]:
    """The runs named, or all; or `sample` of them, drawn from the reviewer's seed."""
    run_ids = sorted({catalogue.find(prefix) for prefix in named} or catalogue.runs)
    if not run_ids:
        raise BadInput(f"{catalogue.ledger.folder}: holds no runs to audit")
    if sample is None:
        return run_ids
    if sample < 1 or not 0 <= seed < 2**64:
        raise BadInput(
            f"expected a sample of at least 1 and a seed from 0 to 2^64 - 1, found {sample} and {seed}"
        )
    return sorted(
        run_ids[index] for index in keyed.permutation("audit", seed, "sample", len(run_ids))[:sample]
    )


def profile_for(recorded: Recorded) -> str:
    native = recorded.environment is not None and recorded.environment.numerics == "native"
    return "native" if native or not portable_exists() else "portable"


class Audit:
    """Every attempt of each chosen run is re-executed, and the run gets the worst of their verdicts."""

    def __init__(self, supplies: Supplies, expectations: Expectations, run_ids: Sequence[str]) -> None:
        self._supplies = supplies
        self._catalogue = supplies.catalogue
        self._expectations = expectations
        self._findings: dict[str, list[Finding]] = {run_id: [] for run_id in run_ids}

    def run(self, workers: int | None, launcher: Sequence[str], progress: Progress) -> dict[str, Finding]:
        jobs: dict[str, dict[int, tuple[Experiment, list[Rerun]]]] = defaultdict(dict)
        for experiment, group in self._groups():
            by_experiment = jobs[profile_for(group[0])]
            by_experiment.setdefault(id(experiment), (experiment, []))[1].append(self._rerun(group))
        done = sum(map(bool, self._findings.values()))
        progress(done, len(self._findings))
        for profile, by_experiment in jobs.items():
            with Workers(workers, profile, launcher) as pool:
                for experiment, reruns in by_experiment.values():
                    for _, result in pool.map(reexecute, experiment, reruns):
                        if isinstance(result, WorkerLost):
                            raise result
                        done += sum(map(self._note, result))
                        progress(done, len(self._findings))
        return {run_id: self._summary(run_id, found) for run_id, found in self._findings.items()}

    def _note(self, finding: Finding) -> bool:
        """Whether it is the first finding for a chosen run."""
        found = self._findings.get(finding.run_id, [finding])
        found.append(finding)
        return len(found) == 1

    def _summary(self, run_id: str, found: list[Finding]) -> Finding:
        if worst(found).verdict == "exact" and not any(each.end for each in self._catalogue.runs[run_id]):
            return Finding(run_id, "inconclusive", "it is exact as far as it got, but no attempt has ended")
        return worst(found)

    def _groups(self) -> Iterator[tuple[Experiment, list[Recorded]]]:
        groups: dict[object, tuple[Experiment, dict[int, Recorded]]] = {}
        for run_id in self._findings:
            for recorded in map(self._catalogue.root, self._catalogue.runs[run_id]):
                start = recorded.attempt.start
                if objection := self._expectations.objection(recorded):
                    self._note(
                        Finding(run_id, "mismatch", f"event 0 (run_start): {objection}", 0, "run_start")
                    )
                    continue
                try:
                    experiment = self._supplies.experiment(recorded)
                except NotReplayable as reason:
                    self._note(Finding(run_id, "not_replayable", str(reason)))
                    continue
                key = start.lane_group, profile_for(recorded), compatibility(start)
                groups.setdefault(key, (experiment, {}))[1][recorded.attempt.id] = recorded
        for experiment, chosen in groups.values():
            yield experiment, self._in_recorded_order(chosen)

    def _in_recorded_order(self, chosen: dict[int, Recorded]) -> list[Recorded]:
        """With the rest of a native group: only `portable` promises that lanes do not matter."""
        some = next(iter(chosen.values()))
        whole, key = profile_for(some) == "native", compatibility(some.attempt.start)
        return [
            each
            for each in self._catalogue.lane_groups[some.attempt.start.lane_group]
            if each.attempt.id in chosen
            or (whole and compatibility(each.attempt.start) == key and not self._expectations.objection(each))
        ]

    def _rerun(self, group: list[Recorded]) -> Rerun:
        recorded = group + [each for root in group for each in self._catalogue.dependents(root)]
        attempts = [each.attempt for each in recorded]
        own = {each.id for each in attempts}
        runs = self._catalogue.runs
        others = [
            other.attempt.id
            for each in attempts
            for other in runs[each.run_id]
            if other.attempt.id not in own
        ]
        return Rerun(recorded, attempts[: len(group)], others, self._catalogue.extents(attempts))
