"""The figures and tables of ordinary jobs."""

import numpy as np
from matplotlib.figure import Figure

from trainledger.queries.comparison.direction import is_lower_better
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.report.figures import (
    CaptionedFigure,
    Row,
    caption_of,
    captioned_plots,
    captioned_table,
    grouped,
    sql_of,
)
from trainledger.queries.leaves.studies.report.plots import panels
from trainledger.queries.presentation import drawing
from trainledger.queries.presentation.drawing import label
from trainledger.queries.presentation.scale import scale_of

MAX_CURVES = 12


def job_figures(session: Session) -> list[CaptionedFigure]:
    curves, budgets = sql_of("curves"), sql_of("job_budgets")
    by_name = list(grouped(session.rows(curves), "name").items())
    caption = caption_of(
        "In the units logged, for up to ten runs: the latest of each method.",
        "A long curve is averaged down to 200 points.",
        "Steps that were done again, and values that are not finite, are left out.",
        (len(by_name) > MAX_CURVES, f"These are {MAX_CURVES} of the {len(by_name):,} logged quantities."),
    )
    unrecorded = "Lost work is included. A dash or a missing column means not recorded, or not measured."
    return [
        *captioned_plots("Curves", caption, curves, [_curves(dict(by_name[:MAX_CURVES]))] if by_name else []),
        *captioned_table("Budgets by run", unrecorded, budgets, session.rows(budgets)),
    ]


def _curves(by_name: dict[str, list[Row]]) -> Figure:
    runs = sorted({row["run"] for rows in by_name.values() for row in rows})
    figure, axes = panels(len(by_name), 2 if len(by_name) in (2, 4) else 3, 2.4, "")
    for each, (name, rows) in zip(axes, by_name.items(), strict=True):
        for run, own in grouped(rows, "run").items():
            points = [row["step"] for row in own], [row["value"] for row in own]
            style = drawing.series_style(runs.index(run))
            each.plot(
                *points,
                linewidth=1.1,
                markersize=3.5,
                markevery=max(1, len(own) // 6),
                gid=label(run),
                **style,
            )
        each.set(xlabel="step", ylabel=label(name))
        if scale := scale_of(
            [np.array([row["value"] for row in own]) for own in grouped(rows, "run").values()],
            False,
            is_lower_better(name),
        ):
            each.set_ylim(scale.low, scale.high)
            each.set_title(f"{scale.lines_cut} off the scale", loc="right", color=drawing.MUTED)
        each.grid()
    drawing.legend_below(figure, axes, 4)
    return figure
