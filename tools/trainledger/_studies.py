"""A study from its file to its seal."""

import warnings
from contextlib import suppress
from pathlib import Path

import msgspec

from learners.numerics import PROFILES, portable_exists
from learners.study.file import find_study, read_study
from learners.study.planning import prepare
from learners.study.registration import register_plan
from learners.study.runner import Progress, run_missing
from learners.workers import Workers
from ledger.errors import BadInput
from ledger.plan import Study, register
from ledger.store.reader import Folder
from ledger.store.verify import seal
from ledger.suggest import choose_from
from replay.board.confirmation import AlreadyScored, NotFrozen, score_confirmation
from replay.controls import Controls


class StudyResult(msgspec.Struct, frozen=True):
    """`resumed` runs were in the ledger already. `plan` and `seal` are digests."""

    study: str
    plan: str
    seal: str
    planned: int
    resumed: int
    completed: int
    failed: int


def register_study(study: Folder, ledger: Folder) -> str:
    """Only commit a study's plan, and return the seal to publish before any run."""
    path = find_study(Path(study))
    register_plan(prepare(read_study(path), path.parent), Path(ledger))
    return seal(ledger)


def run_study(
    study: Folder,
    ledger: Folder,
    *,
    stage: str | None = None,
    lanes: int | None = None,
    workers: int | None = None,
    numerics: str | None = None,
    confirm: bool = True,
    progress: Progress = lambda done, total: None,
) -> StudyResult:
    """Register a study (a TOML file or a bundled name), do the runs that the ledger lacks, and seal it.

    Once every run of a transport board has ended, its confirmation is scored, unless `confirm` is false.
    """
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
        tally = run_missing(experiment, wanted, folder, pool, lanes, Controls(parsed.canonical), progress)
    if confirm and _confirmation_seeds(parsed):
        with suppress(NotFrozen, AlreadyScored):
            score_confirmation(experiment, digest, _confirmation_seeds(parsed), folder, workers)
    return StudyResult(parsed.name, digest, seal(folder), **msgspec.structs.asdict(tally))


def confirm_study(study: Folder, ledger: Folder, workers: int | None = None) -> str:
    """Score a transport board's confirmation, which is refused before the freeze or a second time. Returns the seal."""
    path = find_study(Path(study))
    parsed = read_study(path)
    if not _confirmation_seeds(parsed):
        raise BadInput(f"{path} has no transport board, and so no confirmation partition")
    experiment = prepare(parsed, path.parent)
    score_confirmation(
        experiment, register(experiment.plan).digest, _confirmation_seeds(parsed), Path(ledger), workers
    )
    return seal(ledger)


def _confirmation_seeds(study: Study) -> dict[str, int]:
    return {
        name: each.confirmation_seed
        for name, each in study.families.items()
        if each.confirmation_seed is not None
    }


def _profile(asked: str | None) -> str:
    if asked is not None and asked not in PROFILES:
        raise BadInput(f"unknown numerics {asked!r}; {choose_from(asked, PROFILES)}")
    if asked != "native" and not portable_exists():
        warnings.warn(
            "the portable profile needs x86-64 Linux with AVX2; using native numerics", stacklevel=3
        )
        return "native"
    return asked or "portable"
