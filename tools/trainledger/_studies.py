"""A study from its file to its seal."""

import warnings
from pathlib import Path

import msgspec

from learners.numerics import PROFILES, portable_exists
from learners.study.file import find_study, read_study
from learners.study.planning import prepare
from learners.study.registration import register_plan
from learners.study.runner import Progress, run_missing
from learners.workers import Workers
from ledger.errors import BadInput
from ledger.store.reader import Folder
from ledger.store.verify import seal
from ledger.suggest import choose_from
from replay.canonical import canonical_control


class StudyResult(msgspec.Struct, frozen=True):
    """`resumed` runs were in the ledger already. `plan` and `seal` are digests."""

    study: str
    plan: str
    seal: str
    planned: int
    resumed: int
    completed: int
    failed: int


def run_study(
    study: Folder,
    ledger: Folder,
    *,
    stage: str | None = None,
    lanes: int | None = None,
    workers: int | None = None,
    numerics: str | None = None,
    progress: Progress = lambda done, total: None,
) -> StudyResult:
    """Register a study (a TOML file or a bundled name), do the runs that the ledger lacks, and seal it."""
    path, folder = find_study(Path(study)), Path(ledger)
    parsed = read_study(path)
    if stage is not None and stage not in parsed.stages:
        raise BadInput(f"{path} has no stage {stage!r}; {choose_from(stage, parsed.stages)}")
    if lanes is not None and lanes < 1:
        raise BadInput(f"expected at least one lane, found {lanes}")
    with Workers(workers, _profile(numerics)) as pool:
        experiment = prepare(parsed, path.parent)
        digest, runs = register_plan(experiment, folder)
        wanted = {run_id: start for run_id, start in runs.items() if stage in (None, start.stage)}
        wanted |= {start.search_id: runs[start.search_id] for start in wanted.values() if start.search_id}
        control = canonical_control if parsed.canonical else None
        tally = run_missing(experiment, wanted, folder, pool, lanes, control, progress)
    return StudyResult(parsed.name, digest, seal(folder), **msgspec.structs.asdict(tally))


def _profile(asked: str | None) -> str:
    if asked is not None and asked not in PROFILES:
        raise BadInput(f"unknown numerics {asked!r}; {choose_from(asked, PROFILES)}")
    if asked != "native" and not portable_exists():
        warnings.warn(
            "the portable profile needs x86-64 Linux with AVX2; using native numerics", stacklevel=3
        )
        return "native"
    return asked or "portable"
