"""Working out the claim of a published file again, from its events alone."""

import warnings

from trainledger.ledger.events.files import Publication
from trainledger.ledger.leaves.studies.scripts import CONFIRM, SCREEN
from trainledger.ledger.messages.errors import BadInput, CorruptLedger
from trainledger.queries.comparison.curves import count_of
from trainledger.queries.comparison.sides import cut_sides
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.checks.contract import run_checks
from trainledger.queries.leaves.studies.report.conclusion import TOO_FEW_SEEDS
from trainledger.queries.leaves.studies.report.page import contents
from trainledger.queries.leaves.studies.scripts.figures import claim_figures
from trainledger.queries.leaves.studies.scripts.judging import RunValue, run_values, statement_of
from trainledger.queries.leaves.studies.scripts.study import StudyState, script_studies
from trainledger.replay.leaves.review.cases import Case, Remark, Topic, same_values, staged_failures
from trainledger.replay.leaves.review.unplanned import unplanned_case

# The question of a review that each check of a study answers. Any other is about equal terms.
_TOPICS: dict[str, Topic] = {
    **dict.fromkeys(("plan", "registration"), "registration"),
    **dict.fromkeys(("planned_runs", "unlisted_runs", "attempts", "completeness", "membership"), "runs"),
    **dict.fromkeys(("choice", "tuning_range"), "selection"),
    "metrics": "conclusion",
}


def case_of(session: Session, claim: Publication) -> Case:
    """Work the claim out again from the events. Nothing that its author recorded of the result is taken on trust."""
    if claim.plan is None:
        return unplanned_case(session, claim)
    if not session.rows("from studies where plan = $plan", {"plan": claim.plan}):
        raise CorruptLedger(f"the claim cites the plan {claim.plan[:64]}, which the file does not hold")
    scripts = session.rows(
        "from planned_runs where plan = $plan and role = 'job' limit 1", {"plan": claim.plan}
    )
    is_script = scripts or any(each.digest == claim.plan for each in script_studies(session))
    return _of_scripts(session, claim.plan) if is_script else _of_orders(session, claim.plan)


def _of_scripts(session: Session, plan: str) -> Case:
    state = next((each for each in script_studies(session) if each.digest == plan), None)
    if state is None:
        raise CorruptLedger("the claim cites a plan that a later one replaced before its confirmation began")
    study, claim = state.plan.study, state.plan.study.claim
    remarks = [
        Remark(_TOPICS.get(each.check, "equal_terms"), each.fault, each.sentence, each.caveat)
        for each in state.findings
    ]
    screened = [run.run_id for run in state.runs if run.stage == SCREEN]
    remarks += same_values(session, claim.metric, claim.select_by, screened)
    n_failed, trials = (
        sum(run.state == "failed" for run in state.runs),
        {len(each) for each in study.trials.values()},
    )
    tried = " or ".join(count_of(each, "setting") for each in sorted(trials))
    passes: dict[Topic, str] = {
        "registration": f"By the author's clock, the plan {plan} fixed the claim and the code before any run.",
        "runs": f"All {len(state.runs):,} planned runs are here, of which {n_failed:,} failed.",
        "equal_terms": f"The methods had the same code, data and budget, and tried {tried} each.",
        "selection": f"Settings were chosen by {claim.select_by}, on separate tuning seeds."
        if screened
        else "There were no settings to choose.",
    }
    if not any(run.state != "planned" for run in state.runs if run.stage == CONFIRM):
        remarks.append(Remark("runs", True, "none of the confirmation's planned runs is here"))
    if any(each.caveat and each.topic == "equal_terms" for each in remarks):
        passes["equal_terms"] = "Only in part."
    rivals = " and ".join(method for method in study.trials if method != claim.better)
    run_ids = [run.run_id for run in state.runs]
    failed = {run.run_id for run in state.runs if run.state == "failed"}
    return Case(
        state.judgement.statement
        if state.judgement
        else statement_of(claim.better, rivals, claim.metric, bool(claim.lower), claim.margin),
        state.sentence,
        state.verdict,
        passes,
        remarks,
        lambda: claim_figures(session, state, True),
        run_ids,
        state.judgement,
        screened=_screened(session, state),
        select_by=claim.select_by,
        failed=failed,
        staged=staged_failures(session, run_ids, failed),
        plan=plan,
    )


def _screened(session: Session, state: StudyState) -> list[RunValue]:
    claim, sides = state.plan.study.claim, dict[str, list[str]]()
    for run in (run for run in state.runs if run.stage == SCREEN and run.state != "planned"):
        sides.setdefault(run.method, []).append(run.run_id)
    if not (claim.select_by and state.searches):  # If those could not be worked out, a check names the cause.
        return []
    budget = state.searches[claim.better].budget
    cuts = cut_sides(session, sides, claim.select_by, claim.at, budget, [], planned=True)
    return [value for cut in cuts.values() for value in run_values(cut, claim.at)]


def _of_orders(session: Session, plan: str) -> Case:
    with warnings.catch_warnings(action="ignore"):
        sentences, figures = contents(session, jobs=False)
    remarks = [
        Remark(
            _TOPICS.get(each.check, "equal_terms"),
            each.status == "fail",
            f"{each.check}, run {each.run_id}: {each.detail}",
        )
        for each in run_checks(session)
        if each.status in ("fail", "notice")
    ]
    runs = session.rows("select run_id, status, stage from runs where plan = $plan", {"plan": plan})
    if not (begun := {row["stage"] for row in runs if row["status"] != "planned"}):
        raise BadInput("the study has no runs yet")
    for stage in sorted({row["stage"] for row in runs if row["status"] == "planned"}, key=str):
        missing = f"planned runs of the stage {stage} are missing"
        remarks.append(Remark("runs", stage in begun, missing, "a planned stage was never run"))
    # The conclusion is drawn from the whole file, so any run of it may be replayed, and each must be one that can be.
    everyone = session.rows("select run_id, role from runs where status != 'planned' order by run_id")
    if script_studies(session) or any(row["role"] in ("job", "imported") for row in everyone):
        remarks.append(Remark("runs", True, "the file holds jobs too, which the study's plan does not list"))
    passes: dict[Topic, str] = {
        "registration": f"By the author's clock, the plan {plan} came before any run.",
        "runs": f"All {len(runs):,} planned runs are here.",
        "equal_terms": "The compared runs had the same examples, budget and capacity.",
        "selection": "The plan fixed how each setting is chosen, and a replay repeats those choices.",
    }
    run_ids = [row["run_id"] for row in everyone]
    return Case(
        sentences[0].removesuffix("."),
        TOO_FEW_SEEDS if TOO_FEW_SEEDS in sentences else sentences[0],
        "inconclusive" if TOO_FEW_SEEDS in sentences else "supported",
        passes,
        remarks,
        lambda: figures,
        run_ids,
        plan=plan,
        is_of_orders=True,
    )
