"""What a ledger holds of one study of scripts, set beside what its plan calls for."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

import msgspec

from trainledger.ledger.leaves.studies.scripts import (
    CONFIRM,
    SCREEN,
    ScriptPlan,
    ScriptRun,
    Settings,
    as_json,
    command_of,
    script_runs,
)
from trainledger.ledger.messages.errors import BadInput
from trainledger.queries.comparison.tuning import Search, choose_settings
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.scripts.judging import Judgement, judge_claim

Row = dict[str, Any]
State = Literal["planned", "unfinished", "completed", "failed"]

ALPHA = 0.05

_OWN = "run_id in (select unnest($run_ids))"
_ATTEMPTS = f"from attempts where {_OWN} order by number, rank"
_STATUSES = f"select run_id, status, reason from runs where n_attempts > 0 and {_OWN}"
_LOGGED_THE_METRIC = """
    select attempt from metrics where name = $metric and run_id in (select unnest($run_ids))
    union
    select attempt from evaluations
    where concat_ws('/', split, metric, nullif(task, 'main')) = $metric and run_id in (select unnest($run_ids))
"""


class Finding(msgspec.Struct, frozen=True):
    """What a check found, as a sentence without its full stop. A `fault` takes the verdict away, and a notice does not.

    A notice that qualifies the claim has a `caveat`, which is a short clause for a review's verdict.
    """

    check: str
    fault: bool
    sentence: str
    run_id: str | None = None
    caveat: str | None = None


class PlannedScript(msgspec.Struct, frozen=True):
    """A planned run and how it stands. One of the confirmation has no `settings` or `command` until they are chosen.

    It is `unfinished` from its first event until the study has recorded its script's exit.
    """

    run_id: str
    stage: str
    method: str
    seed: int
    settings: Settings | None
    command: list[str] | None
    state: State
    reason: str | None


class Record:
    """`name` is that of the view `studies`."""

    def __init__(
        self, session: Session, digest: str, plan: ScriptPlan, name: str, registered_ns: int
    ) -> None:
        self.session, self.digest, self.plan, self.name = session, digest, plan, name
        self.study, self.claim, self.registered_ns = plan.study, plan.study.claim, registered_ns
        self.planned = script_runs(plan.study, digest)
        self._problems: list[str] = []

    def rows(self, sql: str, **parameters: object) -> list[Row]:
        """Run a query in which `$run_ids` are the planned runs."""
        return self.session.rows(sql, {"run_ids": [run.run_id for run in self.planned], **parameters})

    @cached_property
    def attempts(self) -> dict[str, list[Row]]:
        return grouped(self.rows(_ATTEMPTS), "run_id")

    @cached_property
    def exits(self) -> dict[str, list[Row]]:
        sql = "from script_exits where plan = ? order by time_ns"
        return grouped(self.session.rows(sql, [self.digest]), "planned_run")

    @cached_property
    def choices(self) -> dict[str, list[Row]]:
        return grouped(
            self.session.rows("from choices where plan = ? order by time_ns", [self.digest]), "method"
        )

    @cached_property
    def chosen(self) -> dict[str, Settings]:
        """The settings on record for each method, if they are among its trials. One with a single trial needs no choice."""
        chosen = {}
        for method, trials in self.study.trials.items():
            recorded = [row["settings"] for row in self.choices.get(method, [])[:1]]
            if found := [each for each in trials if len(trials) == 1 or as_json(each) in recorded]:
                chosen[method] = found[0]
        return chosen

    @cached_property
    def runs(self) -> list[PlannedScript]:
        statuses = {row["run_id"]: row for row in self.rows(_STATUSES)}
        return [self._as_it_stands(run, statuses.get(run.run_id)) for run in self.planned]

    def _as_it_stands(self, run: ScriptRun, row: Row | None) -> PlannedScript:
        settings = (
            self.chosen.get(run.method) if run.trial is None else self.study.trials[run.method][run.trial]
        )
        state: State = "unfinished" if row else "planned"
        if row and run.run_id in self.exits and row["status"] in ("completed", "failed"):
            state = row["status"]
        command = None if settings is None else command_of(self.study, run, settings)
        reason = row["reason"] if row and state == "failed" else None
        return PlannedScript(run.run_id, run.stage, run.method, run.seed, settings, command, state, reason)

    def attempts_with(self, metric: str) -> set[int]:
        """Return the attempts that logged a metric, also if their work was then lost."""
        return {row["attempt"] for row in self.rows(_LOGGED_THE_METRIC, metric=metric)}

    def of_stage(self, stage: str) -> list[PlannedScript]:
        return [run for run in self.runs if run.stage == stage]

    def has_begun(self, stage: str) -> bool:
        return any(run.state != "planned" for run in self.of_stage(stage))

    def has_ended(self, stage: str) -> bool:
        return all(run.state in ("completed", "failed") for run in self.of_stage(stage))

    @cached_property
    def searches(self) -> dict[str, Search]:
        """Each method's screen so far, scored by `select_by` alone. A setting is named by its JSON."""
        if not (self.claim.select_by and self.has_begun(SCREEN)):
            return {}
        sides: dict[str, dict[str, list[str]]] = {method: {} for method in self.study.trials}
        for run in self.of_stage(SCREEN):
            sides[run.method].setdefault(as_json(run.settings or {}), []).append(run.run_id)
        try:
            return choose_settings(
                self.session,
                sides,
                select_by=self.claim.select_by,
                tested_on=self.claim.metric,
                lower=self.claim.select_lower,
                at=self.claim.at,
                budget=self.claim.budget,
                planned=True,
            )
        except BadInput as error:
            self._problems.append(str(error))
            return {}

    def best_of(self, method: str) -> str:
        """Return the JSON of the settings that the screen chooses, which are the first if none has a score."""
        search = self.searches.get(method)
        return (search and search.best) or as_json(self.study.trials[method][0])

    @cached_property
    def judgement(self) -> Judgement | None:
        """The claim as its numbers have it, before any check."""
        try:
            return self.judge(self.of_stage(CONFIRM)) if self.has_begun(CONFIRM) else None
        except BadInput as error:
            self._problems.append(str(error))
            return None

    def problems(self) -> list[str]:
        """Return what kept the screen or the claim from being worked out."""
        _ = self.searches, self.judgement
        return list(dict.fromkeys(self._problems))

    def sides(self, runs: Iterable[PlannedScript]) -> dict[str, list[str]]:
        sides: dict[str, list[str]] = {method: [] for method in self.study.trials}
        for run in runs:
            sides[run.method].append(run.run_id)
        return sides

    def judge(self, runs: Iterable[PlannedScript]) -> Judgement:
        claim = self.claim
        return judge_claim(
            self.session,
            self.sides(runs),
            better=claim.better,
            metric=claim.metric,
            lower=claim.lower,
            at=claim.at,
            budget=claim.budget,
            margin=claim.margin,
            alpha=ALPHA,
            planned=True,
        )


def grouped(rows: Iterable[Row], key: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return dict(groups)


def named(run: PlannedScript) -> str:
    return f"run {run.run_id} ({run.method}, {run.stage}, seed {run.seed})"
