"""A study of scripts in the report: its table, its curves against cost, and its search."""

from matplotlib.figure import Figure

from trainledger.ledger.leaves.studies.scripts import CONFIRM
from trainledger.queries.comparison.figure import figure_of, mean_curve
from trainledger.queries.comparison.sides import cut_sides
from trainledger.queries.engine.database import literal
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.report.figures import (
    ALPHA,
    CaptionedFigure,
    Row,
    captioned_plots,
    captioned_table,
)
from trainledger.queries.leaves.studies.report.plots import WIDTH_IN, panels
from trainledger.queries.leaves.studies.scripts.study import StudyState
from trainledger.queries.leaves.studies.scripts.tables import headed_method_rows, rival_rows, trial_rows
from trainledger.queries.presentation import drawing


def claim_figures(session: Session, state: StudyState, is_only: bool) -> list[CaptionedFigure]:
    claim, of = state.plan.study.claim, "" if is_only else f" of {state.name}"
    confirmation, screen = (
        _points(state, claim.metric, CONFIRM),
        _points(state, claim.select_by or "", "screen"),
    )
    return [
        *captioned_plots(
            f"Curves against cost{of}",
            f"The confirmation's {claim.metric}, at each method's best setting. The cost of tuning is not "
            "included.",
            confirmation,
            *_curves(session, state),
        ),
        *captioned_plots(
            f"Tuning{of}",
            f"Each method's best {claim.select_by} so far, against the total spent on tuning it. The faint "
            "marks are the trials, in the order of the plan.",
            screen,
            _search(state),
            trial_rows(state),
        ),
        *captioned_table(
            f"Methods{of}",
            f"The mean {claim.metric} at the budget, with its standard error, over the seeds that did not fail.",
            confirmation,
            headed_method_rows(state),
        ),
        *captioned_table(
            f"Leads{of}",
            f"By how much {claim.better} is better than each other method. The verdict is on the claim against that "
            "rival. Each of low and high is a one-sided 95% bound. A failed run counts as a loss.",
            confirmation,
            [
                {"rival" if name == "side" else name: cell for name, cell in row.items()}
                for row in rival_rows(state)
            ],
        ),
        *captioned_table(
            f"Trials{of}", f"Each setting's {claim.select_by}, and its cost.", screen, trial_rows(state)
        ),
    ]


def _points(state: StudyState, metric: str, stage: str) -> str:
    at = state.plan.study.claim.at
    return (
        f"-- The points behind: trainledger analyze LEDGER\n"
        f"select method, seed, run_id, {'step' if at == 'steps' else at}, value\n"
        f"from curves_of([{literal(metric)}], null)\njoin runs using (run_id)\n"
        f"where plan = {literal(state.digest)} and stage = {literal(stage)}\norder by all"
    )


def _curves(session: Session, state: StudyState) -> tuple[list[Figure], list[Row]]:
    """Return the figure, and the means that it draws."""
    if state.judgement is None:
        return [], []
    claim, sides = state.plan.study.claim, {method: list[str]() for method in state.plan.study.trials}
    for run in state.judgement.runs:
        sides[run.side].append(run.run_id)
    cuts = cut_sides(session, sides, claim.metric, claim.at, claim.budget, [], planned=True)
    figure = figure_of(list(cuts.values()), claim.metric, claim.at, None, ALPHA)
    figure.set_figwidth(WIDTH_IN)
    means = {method: mean_curve(cut, ALPHA) for method, cut in cuts.items() if cut.used}
    return [figure], [
        {"method": method, claim.at: x, "mean": y, "low": low, "high": high, "seeds": mean.seeds}
        for method, mean in means.items()
        for x, y, low, high in zip(
            *(each.tolist() for each in (mean.xs, mean.ys, mean.low, mean.high)), strict=True
        )
    ]


def _search(state: StudyState) -> list[Figure]:
    if not any(search.best for search in state.searches.values()):
        return []
    claim = state.plan.study.claim
    figure, [axes] = panels(1, 1, 3.0, "")
    for number, (method, search) in enumerate(state.searches.items()):
        style = drawing.series_style(number)
        leading = [(trial.spent, trial.best) for trial in search.trials if trial.best is not None]
        # A trial in which a run failed has a stand-in for its score, which is no measurement.
        tried = [
            (each.spent, each.score) for each in search.trials if each.score is not None and not each.failed
        ]
        if leading:
            axes.plot(*zip(*leading, strict=True), drawstyle="steps-post", gid=drawing.label(method), **style)
        if tried:
            axes.scatter(
                [x for x, _ in tried], [y for _, y in tried], color=style["color"], marker="x", alpha=0.45
            )
    axes.set(xlabel=f"{claim.at} spent on tuning", ylabel=drawing.label(f"best {claim.select_by}", 60))
    axes.set_xlim(left=0)
    axes.grid()
    drawing.legend_below(figure, [axes])
    return [figure]
