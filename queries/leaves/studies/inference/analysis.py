"""From a ledger to its recorded verdicts."""

import math
import warnings
from collections.abc import Mapping
from itertools import groupby
from typing import Literal

import msgspec

from trainledger.ledger.events.analysis import (
    Analysis,
    ContrastResult,
    KillVerdict,
    PredictionEstimate,
    PredictionVerdict,
)
from trainledger.ledger.leaves.studies.plan import BUDGET_UNITS
from trainledger.ledger.leaves.transfer.mirror import writable
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import choose_from
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.ledger.store.seals import seal_bytes, write_seal
from trainledger.ledger.store.writer import StreamWriter, events_as_batches
from trainledger.queries.comparison.leads import export_cautions
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.checks.contract import deciding_statuses, run_checks
from trainledger.queries.leaves.studies.inference.contrasts import all_pairs, primary_family
from trainledger.queries.leaves.studies.inference.design import StageDesign, stage_designs
from trainledger.queries.leaves.studies.inference.facts import gather_facts
from trainledger.queries.leaves.studies.inference.kill_rules import kill_verdicts
from trainledger.queries.leaves.studies.inference.predictions import tested_predictions
from trainledger.queries.leaves.studies.inference.testing import gather_values, tested
from trainledger.queries.leaves.studies.scripts.study import StudyState, script_studies

SHARED_VIEWS = ("seed_outcomes",)

_UNEQUAL = "select distinct study from allowance_findings where detail is not null and not notice"
_NUMBERS = (
    "estimate",
    "se",
    "p",
    "p_adjusted",
    "low",
    "high",
    "low_unadjusted",
    "high_unadjusted",
    "relevance",
)


class AnalysisResult(msgspec.Struct, frozen=True):
    """`seal` covers all that was read. With any `failed_checks`, confirmatory results are withheld.

    `claims` has each study of scripts.
    """

    seal: str
    contrasts: list[ContrastResult]
    verdicts: list[KillVerdict]
    failed_checks: list[str]
    predictions: list[PredictionVerdict] = []
    prediction_estimates: list[PredictionEstimate] = []
    claims: list[StudyState] = []


def analyze(
    ledger: Folder, *, endpoint: str | None = None, delta: float | None = None, into: Folder | None = None
) -> AnalysisResult:
    """Give each study's verdict. For an order study, test its registered contrasts, predictions and kill rules.

    `endpoint` explores every pair of orders on that result instead. `delta` is the smallest difference that matters,
    for endpoints that have none in the plan. An order study's analysis is recorded in the ledger, or `into` a copy of
    it. The verdict of a study of scripts is computed each time, and never recorded.
    """
    with Session(ledger) as session:
        claims = script_studies(session)
        if claims and not session.rows(
            "from runs where task_order is not null and coalesce(role, '') != 'job' limit 1"
        ):
            if endpoint or delta is not None:
                raise BadInput("a claim's metric and margin are fixed by its plan. To explore, use compare")
            failed = dict.fromkeys(fault.check for claim in claims for fault in claim.faults)
            return AnalysisResult(sha256(seal_bytes(session.ledger)), [], [], list(failed), claims=claims)
    target = writable(ledger, into)
    with Session(target, keep=SHARED_VIEWS) as session:
        statuses = deciding_statuses(run_checks(session))
        designs = stage_designs(session)
        result = analysis_of(session, designs, statuses, endpoint, delta)
        for caution in export_cautions(session, {design.study for design in designs}):
            warnings.warn(caution, stacklevel=2)
    write_seal(session.ledger)
    header = Analysis(result.seal, endpoint, bool(result.failed_checks))
    found = *result.contrasts, *result.verdicts, *result.predictions, *result.prediction_estimates
    StreamWriter(target).commit(events_as_batches([header, *found]))
    write_seal(Ledger(target))
    return msgspec.structs.replace(result, claims=claims)


def analysis_of(
    session: Session,
    designs: list[StageDesign],
    statuses: Mapping[str, str],
    endpoint: str | None = None,
    delta: float | None = None,
) -> AnalysisResult:
    """Works it out, given the contract checks' statuses, and records nothing."""
    if delta is not None and not 0 < delta < math.inf:
        raise BadInput(f"a margin δ must be finite and above 0, found {delta}")
    if not designs:
        raise BadInput(
            f"{session.ledger.folder} has no study to analyse, and no runs with a task order and a seed. To "
            "compare ordinary runs, use `trainledger compare`"
        )
    known = sorted({name for design in designs for names in design.endpoints.values() for name in names})
    if endpoint is not None and endpoint not in (*known, *BUDGET_UNITS):
        raise BadInput(
            f"no run has the endpoint {endpoint!r}; {choose_from(endpoint, [*known, *BUDGET_UNITS])}"
        )
    gather_values(session)
    failed = [check for check, status in statuses.items() if status == "fail"]
    result = AnalysisResult(sha256(seal_bytes(session.ledger)), [], [], failed)
    unequal = {row["study"] for row in session.rows(_UNEQUAL)} if "allowance" in failed else set()
    for study, stages in groupby(designs, lambda design: design.study):
        every = list(stages)
        own = every if endpoint else _decisive(every)
        # A fair plan, registered to put an unfair one right, is not withheld on its account.
        checked = {
            check: status
            for check, status in statuses.items()
            if check != "allowance" or status != "fail" or study in unequal
        }
        withheld = "fail" in checked.values()
        tests = [each for design in own for each in _stage_results(session, design, endpoint, delta)]
        if export_cautions(session, [study]):
            result.contrasts.extend(map(_withheld, tests))
            continue
        result.contrasts.extend(
            _withheld(each) if withheld and each.label == "confirmatory" else each for each in tests
        )
        if endpoint is None and own:
            facts = gather_facts(session, own, checked)
            result.verdicts.extend(kill_verdicts(study, tests, facts))
            predictions, estimates = tested_predictions(session, every, facts.costs, withheld)
            result.predictions.extend(predictions)
            result.prediction_estimates.extend(estimates)
    return result


def _decisive(stages: list[StageDesign]) -> list[StageDesign]:
    """Screens and strata are tested only in a study with no confirmation, and a replication once it has begun."""
    confirmed = any(design.role == "confirmation" for design in stages)
    return [
        design
        for design in stages
        if (design.begun if design.role == "replication" else design.role == "confirmation" or not confirmed)
    ]


def _stage_results(
    session: Session, design: StageDesign, endpoint: str | None, delta: float | None
) -> list[ContrastResult]:
    contrasts = all_pairs(design, endpoint) if endpoint else primary_family(design)
    registered = endpoint is None and all(design.delta(contrast.endpoint) for contrast in contrasts)
    label: Literal["confirmatory", "exploratory"] = "confirmatory" if registered else "exploratory"
    return tested(session, design, contrasts, label, delta)


def _withheld(result: ContrastResult) -> ContrastResult:
    return msgspec.structs.replace(result, status="withheld", **dict.fromkeys(_NUMBERS))
