"""An order study from its file to its seal."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

import torch

from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.own_modules import OWN_MODULES
from trainledger.learners.study.cluster import Cluster
from trainledger.learners.study.estimate import Estimate, estimate
from trainledger.learners.study.file import BUNDLED, find_study, read_study
from trainledger.learners.study.groups import Runs
from trainledger.learners.study.planning import code_named_in, prepare
from trainledger.learners.study.registration import RunCounts
from trainledger.learners.study.rehearsal import rehearse
from trainledger.learners.study.runner import endings, register_plan, run_missing
from trainledger.learners.study.runs import planned_runs
from trainledger.learners.study.workers import Workers, visible_gpus
from trainledger.ledger.leaves.studies.plan import Study, register, registered_plans
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.progress import Progress
from trainledger.ledger.messages.suggest import choose_from
from trainledger.ledger.numerics.profiles import PROFILES, portable_exists
from trainledger.ledger.store.folder import MARKER
from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.ledger.store.verify import seal
from trainledger.replay.leaves.studies.interventions.confirmation import (
    AlreadyScored,
    NotFrozen,
    refuse_revealed,
    score_confirmation,
)


def register_orders(study: Folder, ledger: Folder) -> str:
    return _register(_prepared(*_read(study), ledger), Path(ledger))[0]


def run_orders(
    study: Folder,
    ledger: Folder,
    stage: str | None,
    lanes: int | None,
    workers: int | None,
    scheduler: str | None,
    numerics: str | None,
    device: str,
    confirm: bool,
    progress: Progress,
) -> tuple[str, str, RunCounts]:
    """Do the runs that the ledger lacks. Returns the study's name and its plan's digest with the counts."""
    (parsed, anchor), folder = _read(study, stage), Path(ledger)
    profile = _profile(numerics, device, here=scheduler is None)
    experiment = _prepared(parsed, anchor, ledger, device)
    to_reveal = _confirmation_seeds(parsed) if confirm else {}
    if to_reveal and (folder / MARKER).exists():
        refuse_revealed(Ledger(folder), register(experiment.plan).digest, to_reveal.values())
    with _pool(workers, profile, device) if scheduler is None else Cluster(scheduler, profile) as pool:
        digest, runs = _register(experiment, folder)
        counts = run_missing(
            experiment, _of_stage(experiment.plan.study, runs, stage), folder, pool, lanes, progress
        )
    if to_reveal:
        with suppress(NotFrozen, AlreadyScored):
            score_confirmation(experiment, digest, to_reveal, folder, workers)
    return parsed.name, digest, counts


def estimate_study(
    study: Folder,
    ledger: Folder,
    stage: str | None,
    lanes: int | None,
    workers: int | None,
    numerics: str | None,
    device: str,
) -> list[Estimate]:
    """What `run_study` would still have to do. It writes nothing."""
    experiment = _prepared(*_read(study, stage), ledger, device)
    runs = _of_stage(
        experiment.plan.study, planned_runs(experiment.plan, register(experiment.plan).digest), stage
    )
    ended = endings(Ledger(ledger)) if Path(ledger, MARKER).exists() else {}
    with _pool(workers, _profile(numerics, device, here=True), device) as pool:
        return estimate(
            experiment, {key: start for key, start in runs.items() if key not in ended}, pool, lanes
        )


def confirm_study(study: Folder, ledger: Folder, workers: int | None = None) -> str:
    """Score a transport board's confirmation, which is refused before the freeze or a second time. Returns the seal."""
    parsed, anchor = _read(study)
    if not _confirmation_seeds(parsed):
        raise BadInput(f"{study} has no transport board, and so no confirmation partition")
    experiment = _prepared(parsed, anchor, ledger)
    score_confirmation(
        experiment, register(experiment.plan).digest, _confirmation_seeds(parsed), Path(ledger), workers
    )
    return seal(ledger)


def _read(study: Folder, stage: str | None = None) -> tuple[Study, Path]:
    """The study, and the folder that its paths are relative to: for a bundled one, the current folder."""
    path = find_study(Path(study))
    parsed = read_study(path)
    if code_named_in(parsed):
        OWN_MODULES.look_in(str(path.resolve().parent))
    if stage is not None and stage not in parsed.stages:
        raise BadInput(f"{path} has no stage {stage!r}; {choose_from(stage, parsed.stages)}")
    return parsed, Path() if path in BUNDLED.values() else path.parent


def _prepared(study: Study, anchor: Path, ledger: Folder, device: str = "cpu") -> Experiment:
    begun = registered_plans(Ledger(ledger)) if Path(ledger, MARKER).exists() else {}
    experiment = prepare(study, anchor, device, begun)
    if register(experiment.plan).digest not in begun:
        rehearse(experiment)
    return experiment


def _register(experiment: Experiment, folder: Path) -> tuple[str, Runs]:
    """Commit the plan. If it is new and would confirm an unfair comparison, say so before anything is spent."""
    known = registered_plans(Ledger(folder)) if (folder / MARKER).exists() else {}
    digest, runs = register_plan(experiment, folder)
    stages = experiment.plan.study.stages.values()
    if digest not in known and any(stage.role != "screen" and len(stage.methods) > 1 for stage in stages):
        # Most studies can start without DuckDB.
        from trainledger.queries.engine.session import Session
        from trainledger.queries.leaves.studies.fairness import fairness_notices

        with Session(folder) as session:
            for notice in fairness_notices(session, digest):
                warnings.warn(notice, stacklevel=3)
    return digest, runs


def _of_stage(study: Study, runs: Runs, stage: str | None) -> Runs:
    stages = [stage] if stage else [name for name, each in study.stages.items() if not each.elsewhere]
    wanted = {run_id: start for run_id, start in runs.items() if start.stage in stages}
    return wanted | {start.search_id: runs[start.search_id] for start in wanted.values() if start.search_id}


def _confirmation_seeds(study: Study) -> dict[str, int]:
    return {
        name: each.confirmation_seed
        for name, each in study.families.items()
        if each.confirmation_seed is not None
    }


def _pool(workers: int | None, profile: str, device: str) -> Workers:
    """Return the workers of a study. By default there is one for each core, or for each GPU."""
    if device == "cuda":
        return Workers(workers, profile, gpus=visible_gpus(torch.cuda.device_count()))
    return Workers(workers or (None if device == "cpu" else 1), profile)


def _profile(asked: str | None, device: str, here: bool) -> str:
    if asked is not None and asked not in PROFILES:
        raise BadInput(f"unknown numerics {asked!r}; {choose_from(asked, PROFILES)}")
    if not (gpu := re.fullmatch(r"cpu|cuda(?::(\d+))?", device)):
        raise BadInput(f"unknown device {device!r}; the choices are cpu, cuda and cuda:N")
    if device != "cpu":
        if asked == "portable":
            raise BadInput("the portable profile runs on the CPU; a GPU has exact or native numerics")
        if here and torch.cuda.device_count() <= int(gpu[1] or 0):
            raise BadInput(
                f"there is no device {device}: torch {torch.__version__} sees {torch.cuda.device_count()} GPUs"
            )
        return asked or "exact"
    if asked in (None, "portable") and here and not portable_exists():
        if asked:
            warnings.warn(
                "the portable profile needs x86-64 Linux with AVX2; using exact numerics", stacklevel=3
            )
        return "exact"
    return asked or "portable"
