"""Checks that the runs which count are the planned ones: all of them, no others, each once, and after the plan."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise, takewhile

from trainledger.ledger.leaves.studies.scripts import CONFIRM, SCREEN, STAGES
from trainledger.queries.comparison.curves import count_of
from trainledger.queries.comparison.sides import cut_sides
from trainledger.queries.leaves.studies.scripts.judging import verdicts_against
from trainledger.queries.leaves.studies.scripts.provenance import files_used
from trainledger.queries.leaves.studies.scripts.record import (
    ALPHA,
    Finding,
    PlannedScript,
    Record,
    Row,
    named,
)

_KEYS = {"trials": "methods", "screen_seeds": "stages.screen.seeds", "confirm_seeds": "stages.confirm.seeds"}
_UNLISTED = """
    select distinct run_id from run_starts
    where (plan = $plan or (study = $study and plan is null) or parent_id in (select unnest($run_ids)))
        and run_id not in (select unnest($run_ids))
    order by run_id
"""
_LAST_VALUES = """
    select attempt, arg_max(value, seq) as value
    from (
        select run_id, attempt, seq, value from metrics where name = $metric
        union all
        select run_id, attempt, seq, score from evaluations
        where concat_ws('/', split, metric, nullif(task, 'main')) = $metric
    )
    where run_id in (select unnest($run_ids))
    group by attempt
"""
_FORKS = (
    "select distinct run_id, parent_run_id from forks where run_id in (select unnest($run_ids)) order by all"
)
_OTHER_COMMANDS = """
    select run_id, command from environments
    where run_id in (select run_id from run_starts where plan is null and role = 'job')
    order by run_id
"""


def missing_runs(record: Record) -> Iterator[Finding]:
    """A stage that has not begun is only waiting, unless a later one has."""
    due = STAGES if record.has_begun(CONFIRM) else (SCREEN,) if record.has_begun(SCREEN) else ()
    for run in record.runs:
        if run.stage in due and run.state in ("planned", "unfinished"):
            how = "is missing from the ledger" if run.state == "planned" else "began, and has not ended"
            yield Finding("planned_runs", True, f"the planned {named(run)} {how}", run.run_id)
        elif run.state == "failed":
            sentence = f"{named(run)} failed, which counts against {run.method}: {run.reason}"
            yield Finding("planned_runs", False, sentence, run.run_id)


def late_failures(record: Record) -> Iterator[Finding]:
    """A run that failed only after its result was in still counts as a loss, which a reader must know if it decides."""
    claim, judgement = record.claim, record.judgement
    if judgement is None or not judgement.failed or judgement.verdict == "inconclusive":
        return
    cuts = cut_sides(
        record.session, record.sides(record.of_stage(CONFIRM)), claim.metric, claim.at, judgement.budget, []
    )
    ours = cuts.pop(claim.better)
    verdicts = verdicts_against(ours, list(cuts.values()), judgement.lower, claim.margin, ALPHA, {})
    if [verdict for verdict, _ in verdicts] != [rival.verdict for rival in judgement.rivals]:
        sentence = f"the verdict rests on runs that failed only after they had logged their {claim.metric}"
        caveat = "it rests on runs that failed only after their results were in"
        yield Finding("planned_runs", False, sentence, caveat=caveat)


def unlisted_runs(record: Record) -> Iterator[Finding]:
    for row in record.rows(_UNLISTED, plan=record.digest, study=record.study.name):
        sentence = f"run {row['run_id']} claims to belong to this study, but the plan does not list it"
        yield Finding("unlisted_runs", True, sentence, row["run_id"])
    planned = {tuple(run.command[1:]): run for run in record.of_stage(CONFIRM) if run.command}
    for row in record.session.rows(_OTHER_COMMANDS):
        if run := planned.get(tuple((row["command"] or [])[1:])):
            sentence = (
                f"run {row['run_id']}, outside the study, has the same command as {named(run)}, so that result "
                "may have been known beforehand"
            )
            caveat = "some results may have been known beforehand"
            yield Finding("unlisted_runs", False, sentence, row["run_id"], caveat)


def replaced_attempts(record: Record) -> Iterator[Finding]:
    """A script may open its run several times, as to evaluate. How often it does is known from the other runs."""
    scored = record.attempts_with(record.claim.metric)
    started = [run for run in record.runs if run.run_id in record.attempts]
    usual = {method: _usual_openings(record, method) for method in record.study.trials}
    parents = {row["run_id"]: row["parent_run_id"] for row in record.rows(_FORKS)}
    for run in started:
        attempts = record.attempts[run.run_id]
        may_matter = partial(_may_matter, record, run)
        if fault := _replacement(
            attempts, record.exits.get(run.run_id, []), scored, usual[run.method], may_matter
        ):
            yield Finding("attempts", True, f"{named(run)} {fault}", run.run_id)
        elif run.run_id in parents:
            sentence = (
                f"{named(run)} began from a state of run {parents[run.run_id]}, which the plan does not say"
            )
            yield Finding("attempts", True, sentence, run.run_id)
        elif tries := sum(row["resume_from"] is not None and row["rank"] == 0 for row in attempts[1:]):
            sentence = f"{named(run)} was interrupted, and tried again {count_of(tries, 'time')}"
            yield Finding("attempts", False, sentence, run.run_id)


def ended_unseen(record: Record) -> set[str]:
    """Return the runs whose scripts had done all their work, or had failed, when the study was killed."""
    scored = record.attempts_with(record.claim.metric)
    usual = {method: _usual_openings(record, method) for method in record.study.trials}
    ended = set()
    for run in (run for run in record.runs if run.state == "unfinished" and run.run_id not in record.exits):
        attempts = record.attempts[run.run_id]
        statuses, last_try = (
            set({row["rank"]: row["status"] for row in attempts}.values()),
            _last_try(attempts),
        )
        is_whole = len(last_try) >= usual[run.method] and any(row["attempt"] in scored for row in attempts)
        if "failed" in statuses or (statuses == {"completed"} and is_whole):
            ended.add(run.run_id)
    return ended


def _last_try(attempts: Sequence[Row]) -> list[Row]:
    """Return the first rank's attempts since the last that resumed or began again."""
    own = [row for row in attempts if row["rank"] == 0]
    return own[max((at for at, row in enumerate(own) if row["resume_from"] is not None), default=0) :]


def _usual_openings(record: Record, method: str) -> int:
    """The method's own screen tells, or else the other methods' runs do."""
    ended = [run for run in record.runs if run.state == "completed"]
    screened = [run for run in ended if (run.method, run.stage) == (method, SCREEN)]
    others = screened or [run for run in ended if run.method != method] or ended
    return max((_completed_at_the_end(record.attempts[run.run_id]) for run in others), default=1)


def _completed_at_the_end(attempts: Sequence[Row]) -> int:
    own = [row for row in reversed(attempts) if row["rank"] == 0]
    return len(list(takewhile(lambda row: row["status"] == "completed", own)))


def _may_matter(record: Record, run: PlannedScript, attempt: int) -> bool:
    """Whether the result that replaced this attempt's helps the claim by as much as the claim has to spare.

    A script can be killed after it has closed its run, as while it saves a model, and is then tried again.
    """
    claim, judgement = record.claim, record.judgement
    metric, lower = (
        (claim.select_by, claim.select_lower) if run.stage == SCREEN else (claim.metric, claim.lower)
    )
    values = {row["attempt"]: row["value"] for row in record.rows(_LAST_VALUES, metric=metric)}
    own = [values[row["attempt"]] for row in record.attempts[run.run_id] if row["attempt"] in values]
    if attempt not in values:
        return False
    gain = (own[-1] - values[attempt]) * (-1 if lower else 1) * (1 if run.method == claim.better else -1)
    leads = [rival.low or 0 for rival in judgement.rivals] if judgement else []
    spare = max(0, min(leads, default=0) - claim.margin)
    return repr(own[-1]) != repr(values[attempt]) and not gain <= spare


def _replacement(
    attempts: list[Row], exits: list[Row], scored: set[int], openings: int, may_matter: Callable[[int], bool]
) -> str | None:
    """Say how another attempt took the place of the one that should count, if one did."""
    own = [row for row in attempts if row["rank"] == 0]
    if not own:
        return "has no attempt of its first rank"
    if any(row["rank"] >= own[0]["world_size"] for row in attempts):
        return "has an attempt of a rank that its script did not have"
    if own[0]["resume_from"]:
        return f"began at step {own[0]['resume_from']:,}, from work that is not in the study"
    if len(exits) > 1:
        return f"was run to its end {len(exits)} times"
    if exits and any(row["start_ns"] > exits[0]["time_ns"] for row in attempts):
        return "has an attempt that began after the study had recorded its end"
    completed = 0
    for row, following in pairwise(own):
        completed = completed * (row["resume_from"] is None) + (row["status"] == "completed")
        if row["status"] == "failed" and own[-1]["status"] != "failed":
            return f"failed ({row['reason']}) and was run again, where a failure counts against its method"
        is_redone = following["resume_from"] is not None and row["status"] == "completed"
        if is_redone and completed >= openings and row["attempt"] in scored and may_matter(row["attempt"]):
            return "had completed, and another attempt replaced its result"
    if own[-1]["status"] == "completed":
        if exits and exits[0]["status"]:
            return f"is shown as completed, though its script exited with status {exits[0]['status']}"
        if any(row["attempt"] in scored for row in _last_try(own)[openings:]):
            return (
                "was opened more often than the script opens its run, and the extra attempt logged the metric"
            )
    return None


def late_plan(record: Record) -> Iterator[Finding]:
    for run in record.runs:
        if any(row["start_ns"] < record.registered_ns for row in record.attempts.get(run.run_id, [])):
            yield Finding("plan", True, f"{named(run)} began before the plan was registered", run.run_id)


def other_plans(record: Record, others: Sequence[Record]) -> Iterator[Finding]:
    """A plan made after another's results were in could pick its budget or metric to suit them."""
    for other in others:
        is_same_script = (other.study.command, other.study.trials.keys()) == (
            record.study.command,
            record.study.trials.keys(),
        )
        is_namesake = other.study.name == record.study.name
        if other.digest == record.digest or not (is_namesake or is_same_script):
            continue
        seen = results_before(other, record.claim.metric, record.registered_ns)
        changes = _changes(other, record)
        reused = sorted({run.seed for run in seen} & set(record.study.confirm_seeds))
        if reused and (is_namesake or "code" not in changes):
            sentence = (
                f"this plan was registered after {other.name} had run the confirmation seed {reused[0]}"
            )
            yield Finding("plan", True, f"{sentence}, so {_picked(changes)} afterwards")
        elif is_namesake and any(run.stage == CONFIRM for run in seen):
            sentence = (
                f"{other.name} had begun its confirmation before this plan of the same name was registered"
            )
            yield Finding("plan", True, f"{sentence}, so {_picked(changes)} afterwards")
        else:
            begun = sum(run.state != "planned" for run in other.runs)
            sentence = (
                f"the ledger has another plan of the same {'name' if is_namesake else 'command'}, {other.name}, "
                f"of which {count_of(begun, 'run')} began"
            )
            sentence += f"; they differ in {', '.join(changes)}" * bool(changes)
            is_second_try = any(run.stage == CONFIRM for run in seen)
            caveat = "its author had seen the results of another plan like it" if is_second_try else None
            yield Finding("plan", False, sentence, caveat=caveat)


def results_before(record: Record, metric: str, time_ns: float) -> list[PlannedScript]:
    """Return the runs that had begun by this time, and logged the metric."""
    scored = record.attempts_with(metric)
    return [
        run
        for run in record.runs
        if any(
            row["start_ns"] < time_ns and row["attempt"] in scored
            for row in record.attempts.get(run.run_id, [])
        )
    ]


def _changes(earlier: Record, later: Record) -> list[str]:
    """Only a file that a run used counts as code. Another study file in the project, for one, changes no result."""
    parts = [("claim.", earlier.claim, later.claim), ("", earlier.study, later.study)]
    changes = [
        _KEYS.get(name, prefix + name)
        for prefix, ours, theirs in parts
        for name in ours.__struct_fields__
        if name not in ("claim", "name") and getattr(ours, name) != getattr(theirs, name)
    ]
    before, now = earlier.plan.code or {}, later.plan.code or {}
    is_edited = any(before.get(path) != now.get(path) for path in files_used(earlier))
    return changes + ["code"] * is_edited


def _picked(changes: list[str]) -> str:
    return f"its {' and '.join(changes)} could be picked" if changes else "it was tried again"
