"""Jobs of different methods, compared at equal cost as `trainledger compare` does."""

import shlex

import msgspec

from trainledger.ledger.messages.errors import BadInput
from trainledger.queries.comparison.compare import Question, compare_in
from trainledger.queries.comparison.direction import is_lower_better
from trainledger.queries.comparison.figure import figure_of
from trainledger.queries.comparison.pairs import MEANINGS
from trainledger.queries.engine.database import literal
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.report.figures import (
    ALPHA,
    CaptionedFigure,
    captioned_plots,
    captioned_table,
    sql_of,
)
from trainledger.queries.leaves.studies.report.plots import WIDTH_IN

_NAMED_PAIRS = 3
_JOBS = "role in ('job', 'imported') and task_order is null"


def job_comparison(session: Session) -> tuple[list[str], list[CaptionedFigure]]:
    """Return sentences and figures. There are none unless several methods logged a metric with a known direction."""
    chosen = [
        row for row in session.rows(sql_of("job_metrics")) if is_lower_better(row["metric"]) is not None
    ]
    if not chosen:
        return [], []
    metric, counts_examples = chosen[0].values()
    at, notices = "examples" if counts_examples else "steps", list[str]()
    try:
        found, cuts = compare_in(
            session, Question(metric=metric, at=at, where=_JOBS, alpha=ALPHA), notices.append
        )
    except BadInput:  # There are too many methods.
        return [], []
    options = ["--metric", metric, "--at", at, "--where", _JOBS]
    command = f"trainledger compare LEDGER {shlex.join(options)}".replace("\n", " ").replace("\r", " ")
    sql = (
        f"-- The points behind: {command}\nselect method, run_id, step, examples, value\n"
        f"from curves_of([{literal(metric)}], null)\njoin runs using (run_id)\nwhere {_JOBS}\norder by all"
    )
    setting = f"{found.budget:,.10g} {at}"
    caption = " ".join(
        [f"Every job is compared at {setting}. The intervals hold for all pairs at once."]
        + [f"Notice: {notice}." for notice in notices]
    )
    shown = "a", "b", "difference", "low", "high", "p_adjusted", "seeds"
    rows = [
        {name: msgspec.structs.asdict(pair)[name] for name in shown}
        | {"verdict": pair.verdict.replace("_", " ")}
        for pair in found.pairs
    ]
    (figure,) = captioned_table("Jobs at equal cost", caption, sql, rows)
    plot = figure_of(cuts, metric, at, None, ALPHA)
    plot.set_figwidth(WIDTH_IN)  # The page stretches every figure to one width, and its text with it.
    figure.svgs = captioned_plots("", "", "", [plot])[0].svgs
    decided = [pair for pair in found.pairs if pair.verdict.endswith("_better")]
    sentences = []
    for pair in sorted(decided, key=lambda pair: -abs(pair.difference or 0))[:_NAMED_PAIRS]:
        if pair.difference is None:
            sentences.append(
                f"{MEANINGS[pair.verdict].format(a=pair.a, b=pair.b)}, all of whose jobs failed."
            )
            continue
        low, high = sorted((abs(pair.low or 0), abs(pair.high or 0)))
        sentences.append(
            f"At {setting}, {MEANINGS[pair.verdict].format(a=pair.a, b=pair.b)} in {metric}, by "
            f"{abs(pair.difference or 0):.3g} (interval {low:.2g} to {high:.2g})."
        )
    if not decided:
        return [f"At {setting}, the jobs do not show that any method is better than another in {metric}."], [
            figure
        ]
    if any(side.failed for side in found.sides):
        sentences.append("Each job that failed or diverged counts as a loss for its method.")
    return sentences, [figure]
