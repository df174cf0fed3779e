"""Auditing a ledger: which runs to re-execute, in which groups, under which profile."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import msgspec

from learners import keyed
from learners.engine.experiment import Experiment
from learners.engine.fold import Attempt, compatibility
from learners.numerics import portable_exists
from learners.study.planning import planned_runs
from learners.study.runner import Progress
from learners.workers import WorkerLost, Workers
from ledger.errors import BadInput
from ledger.events.runs import RunStart
from ledger.store.reader import Folder, Ledger
from ledger.store.verify import verify
from replay.catalogue import Catalogue, Recorded
from replay.reexecution import Rerun, reexecute
from replay.supplies import NotReplayable, Supplies
from replay.verdicts import SEVERITY, Finding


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

    def __init__(self, supplies: Supplies, run_ids: Sequence[str]) -> None:
        self._supplies = supplies
        self._catalogue = supplies.catalogue
        self._findings: dict[str, list[Finding]] = {run_id: [] for run_id in run_ids}
        self._planned = cache(lambda digest: planned_runs(self._catalogue.plans[digest], digest))

    def run(self, workers: int | None, launcher: Sequence[str], progress: Progress) -> list[Finding]:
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
        return [self._summary(run_id, found) for run_id, found in self._findings.items()]

    def _note(self, finding: Finding) -> bool:
        """Whether it is the first finding for a chosen run."""
        found = self._findings.get(finding.run_id, [finding])
        found.append(finding)
        return len(found) == 1

    def _summary(self, run_id: str, found: list[Finding]) -> Finding:
        worst = max(found, key=lambda finding: SEVERITY.index(finding.verdict))
        if worst.verdict == "exact" and not any(each.end for each in self._catalogue.runs[run_id]):
            return Finding(run_id, "exact", "as far as it got: no attempt has ended")
        return worst

    def _groups(self) -> Iterator[tuple[Experiment, list[Recorded]]]:
        groups: dict[object, tuple[Experiment, list[Recorded]]] = {}
        for run_id in self._findings:
            for recorded in self._catalogue.runs[run_id]:
                try:
                    if (expected := self._expected(recorded)) is None:
                        self._note(
                            Finding(run_id, "mismatch", "its plan calls for no such run", 0, "run_start")
                        )
                        continue
                    experiment = self._supplies.experiment(recorded)
                except NotReplayable as reason:
                    self._note(Finding(run_id, "not_replayable", str(reason)))
                    continue
                key = recorded.attempt.start.lane_group, profile_for(recorded), compatibility(expected)
                groups.setdefault(key, (experiment, []))[1].append(recorded)
        for experiment, group in groups.values():
            yield experiment, self._with_companions(group) if profile_for(group[0]) == "native" else group

    def _with_companions(self, group: list[Recorded]) -> list[Recorded]:
        """Only the portable profile promises that a lane's bits do not depend on the others."""
        key = compatibility(self._expected(group[0]) or group[0].attempt.start)
        companions = self._catalogue.lane_groups[group[0].attempt.start.lane_group]
        return [
            each for each in companions if (start := self._expected(each)) and compatibility(start) == key
        ]

    def _expected(self, recorded: Recorded) -> RunStart | None:
        """How the plan says this run starts. Taking the run's word would let it pick its own settings."""
        run_id, _, start = recorded.attempt
        for digest in self._catalogue.plans:
            if run_id in self._planned(digest):
                together = {"lane_group": start.lane_group, "lanes": start.lanes}
                return msgspec.structs.replace(self._planned(digest)[run_id], **together)
        return None if start.plan in self._catalogue.plans else start

    def _rerun(self, group: list[Recorded]) -> Rerun:
        expected = [
            Attempt(each.attempt.run_id, each.attempt.id, self._expected(each) or each.attempt.start)
            for each in group
        ]
        own = {each.id for each in expected}
        others = [
            other.attempt.id
            for each in expected
            for other in self._catalogue.runs[each.run_id]
            if other.attempt.id not in own
        ]
        return Rerun(group, expected, others, self._catalogue.extents(expected))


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
    supplies = Supplies(catalogue, [Path(path) for path in data], learners)
    return Audit(supplies, choose_runs(catalogue, runs, sample, seed)).run(workers, launcher, progress)
