"""The figures of a task-order study."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from trainledger.ledger.leaves.studies.plan import BUDGET_UNITS
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.report.figures import (
    CaptionedFigure,
    Row,
    caption_of,
    captioned_plots,
    facets,
    grouped,
    sql_of,
)
from trainledger.queries.leaves.studies.report.plots import (
    ACCENT,
    WARM,
    colour_bar,
    grid_of,
    heat_map,
    panels,
    symmetric,
)
from trainledger.queries.presentation import drawing
from trainledger.queries.presentation.drawing import label

MAX_ORDERS = 24
MAX_METHODS = 16
MAX_TASKS = 20

_DOT_PLOT_METHODS = 4
_COSTS = {
    "n_forward": "forward passes",
    "n_backward": "backward passes",
    "n_eval": "evaluation",
    "bytes_read": "read",
    "bytes_peak": "peak memory",
    "worker_s": "worker time",
    "energy_j": "energy",
}


def scores_by_order(session: Session) -> list[CaptionedFigure]:
    found = facets(session.rows(sql := sql_of("scores_by_order")))
    crowded = {len(grouped(rows, "method")) > _DOT_PLOT_METHODS for _, rows in found}
    caption = caption_of(
        "The final score, averaged over tasks and seeds. An order reads from its first task to its last.",
        (False in crowded, "Bars are one standard error."),
        (True in crowded, "The colour is the distance from the method's own mean."),
        (
            any(len(grouped(rows, "task_order")) > MAX_ORDERS for _, rows in found),
            f"Past {MAX_ORDERS} orders, only the best and worst are shown.",
        ),
    )
    return captioned_plots("Scores by order", caption, sql, (_scores(*facet) for facet in found))


def _scores(title: str, rows: list[Row]) -> Figure:
    by_method = dict(list(grouped(rows, "method").items())[:MAX_METHODS])
    centres = {method: np.mean([row["mean"] for row in own]) for method, own in by_method.items()}
    by_order = grouped((row for own in by_method.values() for row in own), "task_order")
    orders = sorted(
        by_order, key=lambda order: -sum(row["mean"] - centres[row["method"]] for row in by_order[order])
    )
    orders = orders if len(orders) <= MAX_ORDERS else orders[: MAX_ORDERS // 2] + orders[-MAX_ORDERS // 2 :]
    means, errors = (
        grid_of(rows, "task_order", "method", name, (orders, list(by_method))) for name in ("mean", "se")
    )
    unit, crowded = label(rows[0]["unit"] or "score"), len(by_method) > _DOT_PLOT_METHODS
    figure, (axes,) = panels(1, 1, 0.21 * len(orders) + 1, title)
    if crowded:
        offsets = means - np.array(list(centres.values()))
        texts = [["" if math.isnan(value) else f"{value:.3f}" for value in own] for own in means]
        mesh = heat_map(axes, offsets, texts, orders, list(by_method), symmetric(offsets))
        axes.set_xticks(axes.get_xticks(), list(map(label, by_method)), rotation=35, ha="right")
        colour_bar(figure, mesh, [axes], f"{unit}, less the method's mean")
        return figure
    for number, method in enumerate(by_method):
        style = drawing.series_style(number)
        axes.errorbar(
            means[:, number],
            range(len(orders)),
            xerr=errors[:, number],
            fmt="none",
            color=style["color"],
            lw=1,
        )
        axes.plot(
            means[:, number], range(len(orders)), linestyle="", markersize=4.5, gid=label(method), **style
        )
    axes.set_yticks(range(len(orders)), list(map(label, orders)))
    axes.set(xlabel=f"mean final {unit}", ylabel="task order", ylim=(len(orders) - 0.4, -0.6))
    axes.grid()
    drawing.legend_below(figure, [axes])
    return figure


def positions(session: Session) -> list[CaptionedFigure]:
    sql = sql_of("positions")
    rows = _of_varied_orders(session.rows(sql))
    found = facets(rows)
    caption = caption_of(
        "How much higher or lower a task ends when it comes at each position, against its own mean over positions.",
        (
            not all(row["centered_complete"] for _, own in found for row in own),
            "An asterisk marks a method that did not run every order.",
        ),
    )
    return captioned_plots("Task by position", caption, sql, (_positions(*facet) for facet in found))


def positions_and_capacity(session: Session) -> list[CaptionedFigure]:
    sql = sql_of("positions_and_capacity")
    rows = _of_varied_orders(session.rows(sql))
    panels_of = {"centered": "no cuts", "centered_cut": "capacity cut", "interaction": "the change"}
    stacked = [
        row
        | {
            "method": f"{label(row['method'], 18)}, {name}",
            "centered": row[column],
            "centered_complete": row["complete"],
        }
        for row in rows
        for column, name in panels_of.items()
    ]
    caption = caption_of(
        "The same effects when no task has first claim on capacity (the cut cap). What shrinks under the cut was due to "
        "that claim. These are means, with no test.",
        (
            not all(row["complete"] for row in rows),
            "An asterisk marks a method that did not run every order.",
        ),
    )
    figures = (_positions(*facet, columns=len(panels_of)) for facet in facets(stacked))
    return captioned_plots("Position with and without the capacity cut", caption, sql, figures)


def _of_varied_orders(rows: list[Row]) -> list[Row]:
    """Leave out the methods that had each task at only one position."""
    by_method = grouped(rows, "study", "family", "stage", "method").values()
    return [row for own in by_method if len(own) > len(grouped(own, "task")) for row in own]


def _positions(title: str, rows: list[Row], columns: int | None = None) -> Figure:
    by_method = dict(list(grouped(rows, "method").items())[:MAX_METHODS])
    tasks, places = (sorted({row[name] for row in rows})[:MAX_TASKS] for name in ("task", "position"))
    grids = np.array(
        [grid_of(own, "task", "position", "centered", (tasks, places)) for own in by_method.values()]
    )
    columns = columns or (4 if len(places) < 6 else 2)
    figure, axes = panels(len(by_method), columns, 0.3 * len(tasks) + 0.6, title)
    for each, grid, (method, own) in zip(axes, grids, by_method.items(), strict=True):
        texts = [
            ["" if math.isnan(value) else f"{round(value, 2) + 0:+.2f}" for value in line] for line in grid
        ]
        mesh = heat_map(each, grid, texts if len(places) <= 8 else None, tasks, places, symmetric(grids))
        each.set_title(label(method) + ("" if all(row["centered_complete"] for row in own) else " *"))
        each.tick_params(labelleft=each.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    figure.supxlabel("position", fontsize=9)
    figure.supylabel("task", fontsize=9)
    colour_bar(figure, mesh, axes, f"centred {label(rows[0]['unit'] or 'score')}")
    return figure


def cuts(session: Session) -> list[CaptionedFigure]:
    caption = (
        "The gap between the best and worst order's mean final score, with no cuts, with each cut alone, and with all six. "
        "Seed noise inflates a gap. The cuts' effects do not add up, so none is a share of the whole. "
        "Each cut removes one way for order to matter: the modules' ages (age), who learns from an example (exp), first "
        "claim on capacity (cap), shared state (state), help from earlier modules (fac), or final commitments (lock)."
    )
    sql = sql_of("cuts")
    return captioned_plots("Order sensitivity under each cut", caption, sql, _cuts(facets(session.rows(sql))))


def _cuts(found: list[tuple[str, list[Row]]]) -> Iterator[Figure]:
    if found:
        figure, axes = panels(
            len(found), 2, 0.6 + 0.25 * max(len(rows) for _, rows in found), "", sharex=True
        )
        for each, (title, rows) in zip(axes, found, strict=True):
            names = ["all six" if row["cuts"].count("+") == 5 else label(row["cuts"]) for row in rows]
            colours = [WARM if row["cuts"] == "none" else ACCENT for row in rows]
            each.bar_label(
                each.barh(names, [row["order_range"] for row in rows], color=colours), fmt="%.3f", padding=3
            )
            each.set(
                title=title,
                xlabel=f"range over {rows[0]['n_orders']} orders ({label(rows[0]['unit'] or 'score')})",
            )
            each.invert_yaxis()
            each.margins(x=0.15)
        yield figure


def costs(session: Session) -> list[CaptionedFigure]:
    caption = (
        "Each method's mean final score against what one run costs, its search included. The line joins the frontier: no "
        "other method scores as well for less. Runs that trained together share their worker time."
    )
    sql = sql_of("costs")
    drawn = (
        _costs(title, rows) for title, rows in facets(session.rows(sql)) if len(grouped(rows, "method")) > 1
    )
    return captioned_plots("Quality against each cost", caption, sql, drawn)


def _costs(title: str, rows: list[Row]) -> Figure:
    by_cost, methods = grouped(rows, "cost"), sorted(grouped(rows, "method"), key=str)[:MAX_METHODS]
    names = [name for name in _COSTS if name in by_cost]
    figure, axes = panels(len(names), 3, 2.5, title, sharey=True)
    for each, name in zip(axes, names, strict=True):
        frontier = [(row["amount"], row["mean_final"]) for row in by_cost[name] if row["on_frontier"]]
        each.step(*zip(*frontier, strict=True), where="post", color="#b5b5b5", linewidth=1)
        for row in (row for row in by_cost[name] if row["method"] in methods):
            style = drawing.series_style(methods.index(row["method"]))
            each.plot(
                row["amount"],
                row["mean_final"],
                linestyle="",
                markersize=5.5,
                gid=label(row["method"]),
                **style,
            )
        amounts = [row["amount"] for row in by_cost[name]]
        logarithmic = 0 < 20 * min(amounts) < max(amounts)
        each.set_xscale("log") if logarithmic else each.set_xlim(0, 1.1 * max(amounts) or 1)
        each.xaxis.set_major_formatter("{x:g}" if name == "worker_s" else EngFormatter(sep=""))
        each.xaxis.set_minor_formatter(NullFormatter())
        each.set_xlabel(f"{_COSTS[name]} ({BUDGET_UNITS[name]}{', log scale' if logarithmic else ''})")
        each.grid()
    figure.supylabel(f"mean final {label(rows[0]['unit'] or 'score')}", fontsize=9)
    drawing.legend_below(figure, axes)
    return figure
