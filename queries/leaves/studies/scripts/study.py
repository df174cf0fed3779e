"""A study of scripts as it stands: its plan, its runs, what the checks find, and the verdict on its claim."""

import math
from collections.abc import Callable, Iterator

import msgspec

from trainledger.ledger.leaves.studies.plan import registered_script_plans
from trainledger.ledger.leaves.studies.scripts import CONFIRM, SCREEN, ScriptPlan, Settings, as_json
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import choose_from
from trainledger.queries.comparison.curves import count_of
from trainledger.queries.comparison.tuning import Search
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.scripts import attendance, equality, provenance
from trainledger.queries.leaves.studies.scripts.judging import Judgement, Outcome, seeds_for_claim
from trainledger.queries.leaves.studies.scripts.record import Finding, PlannedScript, Record

MAX_PLANS = 1000

# In the order in which a fault is named as the cause.
_FINDERS: tuple[Callable[[Record], Iterator[Finding]], ...] = (
    attendance.late_plan,
    equality.absent_metrics,
    attendance.missing_runs,
    attendance.late_failures,
    attendance.unlisted_runs,
    attendance.replaced_attempts,
    equality.unfounded_choices,
    provenance.other_commands,
    provenance.other_code,
    provenance.other_inputs,
    provenance.shared_files,
    equality.unequal_tuning,
    equality.settings_at_an_edge,
    equality.unequal_budgets,
)
_MISTAKE_FINDERS = (
    equality.absent_metrics,
    provenance.other_commands,
    provenance.other_code,
    provenance.shared_files,
)


class StudyState(msgspec.Struct, frozen=True):
    """`verdict` and `sentence` are the study's last word. Any fault among the `findings` makes them inconclusive.

    `judgement` has the same verdict and sentence, with the numbers. It is None until the confirmation has begun.
    `name` is `NAME@DIGEST` for a later plan of a name. `searches` name each setting by its JSON.
    """

    name: str
    digest: str
    plan: ScriptPlan
    verdict: Outcome
    sentence: str
    runs: list[PlannedScript]
    chosen: dict[str, Settings]
    searches: dict[str, Search]
    findings: list[Finding]
    judgement: Judgement | None

    @property
    def faults(self) -> list[Finding]:
        return [each for each in self.findings if each.fault]


def script_study(session: Session, name: str | None = None) -> StudyState:
    """Return the study of this name or plan digest, or with none the ledger's only one."""
    states = script_studies(session)
    names = [each.name for each in states]
    if not states:
        raise BadInput(f"{session.ledger.folder} has no study that runs a script")
    if name is None and len(states) > 1:
        raise BadInput(f"{session.ledger.folder} has several studies, so name one of {', '.join(names)}")
    for state in states:
        if name in (None, state.name, state.digest, state.plan.study.name):
            return state
    raise BadInput(f"there is no study {name!r}; {choose_from(str(name), names)}")


def script_studies(session: Session) -> list[StudyState]:
    """Return each study of scripts, but for one that a later plan of its name replaced before any confirmation."""
    key = "script_studies", *((stream.name, stream.commits) for stream in session.ledger.streams)
    states: list[StudyState] | None = session.remembered.get(key)
    if states is None:
        records = records_of(session)
        current = [each for each in records if not _is_replaced(each, records)]
        session.remembered[key] = states = [state_of(each, records) for each in current]
    return states


def records_of(session: Session) -> list[Record]:
    plans = registered_script_plans(session.ledger)
    if len(plans) > MAX_PLANS:
        raise BadInput(
            f"{session.ledger.folder} has {len(plans):,} studies of scripts; the limit is {MAX_PLANS:,}"
        )
    rows = (
        session.rows("select plan, study, registered_ns from studies order by registered_ns") if plans else []
    )
    return [
        Record(session, row["plan"], plans[row["plan"]], row["study"], row["registered_ns"] or 0)
        for row in rows
        if row["plan"] in plans
    ]


def record_of(session: Session, digest: str) -> Record:
    return next(each for each in records_of(session) if each.digest == digest)


def first_mistake(record: Record) -> Finding | None:
    """Return a fault that the runs so far show, and that no further run could mend."""
    return next((each for finder in _MISTAKE_FINDERS for each in finder(record) if each.fault), None)


def _is_replaced(record: Record, records: list[Record]) -> bool:
    last = [each for each in records if each.study.name == record.study.name][-1]
    if record is last:
        return False
    return all(
        run.stage != CONFIRM for run in attendance.results_before(record, record.claim.metric, math.inf)
    )


def state_of(record: Record, records: list[Record]) -> StudyState:
    findings = [
        *attendance.other_plans(record, records),
        *(each for find in _FINDERS for each in find(record)),
    ]
    judgement, faults = record.judgement, [each for each in findings if each.fault]
    verdict: Outcome = "inconclusive"
    claim = record.claim
    rivals = " and ".join(method for method in record.study.trials if method != claim.better)
    opening = (
        f"The claim that {claim.better} has a {'lower' if claim.lower else 'higher'} {claim.metric} than {rivals} "
        "is inconclusive"
    )
    if faults:
        others = f" (and {count_of(len(faults) - 1, 'more fault')})" * (len(faults) > 1)
        sentence = f"{opening}, since a check failed: {faults[0].sentence}{others}."
    elif judgement is None:
        sentence = f"{opening}: its confirmation has not begun."
    else:
        verdict, sentence = judgement.verdict, judgement.sentence
    if judgement:
        findings += [
            Finding("equal_cost", False, each) for each in judgement.notices if "--where" not in each
        ]
        judgement = msgspec.structs.replace(judgement, verdict=verdict, sentence=sentence)
    return StudyState(
        record.name,
        record.digest,
        record.plan,
        verdict,
        sentence,
        record.runs,
        record.chosen,
        record.searches,
        findings,
        judgement,
    )


def seeds_to_confirm(record: Record, lead: float | None, power: float) -> tuple[Judgement, int]:
    """Return a pilot, and the seeds that it calls for. It is the confirmation, or else the screen's best settings."""
    pilot = record.judgement or record.judge(
        run for run in record.of_stage(SCREEN) if as_json(run.settings or {}) == record.best_of(run.method)
    )
    return pilot, seeds_for_claim(pilot.rivals, margin=record.claim.margin, lead=lead, power=power)
