"""The rows in which the command line, the report and a paper's table show a study of scripts."""

import math
from collections import Counter
from statistics import stdev

import msgspec

from trainledger.ledger.leaves.studies.scripts import Settings, described
from trainledger.queries.leaves.studies.scripts.record import Row
from trainledger.queries.leaves.studies.scripts.study import StudyState

_ALIKE_FINDINGS = 3


def method_rows(state: StudyState) -> list[Row]:
    """Return each method's settings, its mean over the seeds that did not fail, and what its search cost."""
    rows, judgement = [], state.judgement
    for method, trials in state.plan.study.trials.items():
        own = [run for run in judgement.runs if run.side == method] if judgement else []
        values = [run.value for run in own if run.use == "used" and run.value is not None]
        search = state.searches.get(method)
        rows.append(
            {
                "method": method,
                "settings": described(state.chosen[method]) if method in state.chosen else None,
                "mean": judgement.means[method] if judgement else None,
                "se": stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None,
                "seeds": len(values),
                "failed": sum(run.use == "failed" for run in own),
                "trials": len(trials),
                "search_cost": search.cost if search else 0,
            }
        )
    return rows


def headed_method_rows(state: StudyState) -> list[Row]:
    """Return the same rows, under headings that a person can read without the manual."""
    headings = {
        "settings": "best_setting",
        "trials": "settings_tried",
        "search_cost": f"tuning_{state.plan.study.claim.at}",
    }
    return [{headings.get(name, name): cell for name, cell in row.items()} for row in method_rows(state)]


def rival_rows(state: StudyState) -> list[Row]:
    """A fault takes away the verdict against each rival too."""
    withheld = {"verdict": "inconclusive", "reason": "failed_check"} if state.faults else {}
    rivals = state.judgement.rivals if state.judgement else []
    return [{"study": state.name} | msgspec.structs.asdict(rival) | withheld for rival in rivals]


def full_rows(state: StudyState) -> list[Row]:
    """Return a row for each method, with the lead over it and the study's verdict, for a program to read."""
    leads = {row["side"]: row for row in rival_rows(state)}
    return [
        {"study": state.name, "metric": state.plan.study.claim.metric}
        | row
        | {name: leads.get(row["method"], {}).get(name) for name in ("lead", "low", "high", "p")}
        | {"budget": state.judgement.budget if state.judgement else None, "verdict": state.verdict}
        for row in method_rows(state)
    ]


def trial_rows(state: StudyState) -> list[Row]:
    return [
        {
            "method": method,
            "settings": described(msgspec.json.decode(trial.setting, type=Settings)),
            "score": trial.score,
            "best": trial.setting == search.best,
            "runs": trial.runs,
            "failed": trial.failed,
            state.plan.study.claim.at: trial.cost,
        }
        for method, search in state.searches.items()
        for trial in search.trials
    ]


def finding_lines(state: StudyState) -> list[str]:
    """Return the faults and then the notices. Only the first few of a kind are spelled out."""
    lines, seen = [], Counter[tuple[str, bool]]()
    totals = Counter((each.check, each.fault) for each in state.findings)
    for each in sorted(state.findings, key=lambda each: not each.fault):
        seen[kind := (each.check, each.fault)] += 1
        if seen[kind] <= _ALIKE_FINDINGS:
            rest = totals[kind] - _ALIKE_FINDINGS if seen[kind] == _ALIKE_FINDINGS else 0
            more = f" `check --offenders` lists {rest:,} more." * (rest > 0)
            lines.append(f"{'Fault' if each.fault else 'Notice'}: {each.sentence.removesuffix('.')}.{more}")
    return lines
