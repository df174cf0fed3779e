"""Registering and running a study of either kind. Only one of task orders loads torch."""

from typing import TYPE_CHECKING

import msgspec

from trainledger.learners.study.file import is_script_study
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.progress import Progress
from trainledger.ledger.store.reader import Folder
from trainledger.ledger.store.verify import seal

if TYPE_CHECKING:
    from trainledger.queries.leaves.studies.scripts.study import StudyState


class StudyResult(msgspec.Struct, frozen=True):
    """`resumed` runs were in the ledger already. `plan` and `seal` are digests. A study of scripts has a `claim`."""

    study: str
    plan: str
    seal: str
    planned: int
    resumed: int
    completed: int
    failed: int
    claim: "StudyState | None" = None


def register_study(study: Folder, ledger: Folder) -> str:
    """Record a study's plan without running it, and return the hash to post before any run.

    For a study of a script that is the plan's hash, which `review` takes as `plan`. For an order study it is the
    ledger's seal, which `verify` takes.
    """
    plan, sealed = registered_plan(study, ledger), seal(ledger)
    return plan if is_script_study(study) else sealed


def registered_plan(study: Folder, ledger: Folder) -> str:
    if is_script_study(study):
        from trainledger._script_studies import register_scripts

        return register_scripts(study, ledger)
    from trainledger._order_studies import register_orders

    return register_orders(study, ledger)


def run_study(
    study: Folder,
    ledger: Folder,
    *,
    stage: str | None = None,
    lanes: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    numerics: str | None = None,
    device: str = "cpu",
    confirm: bool = True,
    progress: Progress = lambda done, total: None,
) -> StudyResult:
    """Register a study (a TOML file or a bundled name), do the runs that the ledger lacks, and seal it.

    `scheduler` is the address of a Dask cluster to run on. Once every run of a transport board has ended,
    its confirmation is scored, unless `confirm` is false.
    """
    if not is_script_study(study):
        from trainledger._order_studies import run_orders

        name, plan, counts = run_orders(
            study, ledger, stage, lanes, workers, scheduler, numerics, device, confirm, progress
        )
        return StudyResult(name, plan, seal(ledger), *counts)
    if lanes or numerics or device != "cpu":
        raise BadInput("lanes, numerics and device are for order studies; a script chooses its own")
    from trainledger._script_studies import run_scripts

    state, counts = run_scripts(study, ledger, stage, workers, scheduler, progress)
    return StudyResult(state.name, state.digest, seal(ledger), *counts, state)
