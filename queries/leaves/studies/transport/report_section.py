"""What the report says of the transport board, and its figures."""

from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.report.figures import (
    CaptionedFigure,
    Row,
    captioned_plots,
    captioned_table,
    grouped,
    sql_of,
)
from trainledger.queries.leaves.studies.report.plots import grid_of, heat_map, panels
from trainledger.queries.presentation import drawing
from trainledger.queries.presentation.drawing import label

_TESTS = "equivalent", "separating", "donor_following", "reset", "shuffled_donor", "erasure"
_TABLES = {
    "board_gates": (
        "Reference gates",
        "The gates are void and authorise nothing. They are exact counts over all seeds.",
    ),
    "board_checks": (
        "Checks on the board",
        "Forking changes no expected gradient, and no finite horizon identifies the law.",
    ),
}


def report_section(session: Session) -> tuple[list[str], list[CaptionedFigure]]:
    scores, tests, resources = _sql("board_scores"), _sql("board_tests"), _sql("board_resources")
    if not (scored := session.rows(scores)):
        return [], []
    by_length = (
        "The share of words with all m queries right, over all seeds. Training used only the shaded lengths, and only m = 5 "
        "and 8. Lengths from 16 on are the confirmation partition."
    )
    causal = "The share of trials passed on confirmation words, or on development words while confirmation is unscored."
    figures = captioned_plots("Transport by length", by_length, scores, [_by_length(scored)])
    figures += captioned_plots(
        "The six causal tests", causal, tests, map(_tests, filter(None, [session.rows(tests)]))
    )
    rebuilt = "Rebuilt from raw events, and never added together. Each name gives its unit."
    figures += captioned_table(
        "The board's resources", rebuilt, resources, _by_resource(session.rows(resources))
    )
    for name, (title, caption) in _TABLES.items():
        figures += captioned_table(title, caption, _sql(name), session.rows(_sql(name)))
    return list(_sentences(scored)), figures


def _by_resource(arms: list[Row]) -> list[Row]:
    """Fourteen columns, or whole counts of FLOPs, are wider than the page."""
    return [
        {"resource": name.replace("_", " ").replace("flops", "GFLOPs")}
        | {
            str(row["arm"]): float(row[name]) / 1e9 if "flops" in name and row[name] else row[name]
            for row in arms
        }
        for name in (arms[0] if arms else ())
        if name != "arm"
    ]


def _by_length(rows: list[Row]) -> Figure:
    by_scale, arms = grouped(rows, "m"), sorted(grouped(rows, "arm"), key=str)
    figure, axes = panels(len(by_scale), 3, 2.9, "", sharey=True)
    for each, (m, same) in zip(axes, by_scale.items(), strict=True):
        if fit := [row["length"] for row in same if row["partition"] == "fit"]:
            each.axvspan(0.5, max(fit) + 0.5, color="#eeeeee")
        for arm, own in grouped(same, "arm").items():
            shares = [row["words_right"] / row["words"] for row in own]
            style = drawing.series_style(arms.index(arm))
            each.plot(
                [row["length"] for row in own], shares, markersize=3.5, linewidth=1, gid=label(arm), **style
            )
        each.set(title=f"m = {m}", xlabel="word length (swaps)", ylim=(-0.03, 1.03))
        each.locator_params("x", integer=True)
    axes[0].set_ylabel("words with all queries right (share)")
    drawing.legend_below(figure, axes, 4)
    return figure


def _tests(rows: list[Row]) -> Figure:
    arms = list(grouped(rows, "arm"))
    shares = grid_of(
        [row | {"share": row["passes"] / row["trials"]} for row in rows],
        "arm",
        "test",
        "share",
        (arms, _TESTS),
    )
    figure, (axes,) = panels(1, 1, 0.3 * len(arms), "")
    texts = [[f"{share:.1%}" for share in own] for own in shares]
    heat_map(axes, shares, texts, arms, [test.replace("_", " ") for test in _TESTS], (0, 1), "Blues")
    return figure


def _sentences(rows: list[Row]) -> Iterator[str]:
    unseen = [row for row in rows if row["m"] == 12]
    rows = [row for row in rows if row["m"] != 12]
    shares = {
        key: sum(row["words_right"] for row in own) / sum(row["words"] for row in own)
        for key, own in grouped(rows, "arm", "partition").items()
    }
    held_out = (
        "confirmation" if any(partition == "confirmation" for _, partition in shares) else "development"
    )
    arms = sorted({arm for arm, _ in shares}, key=lambda arm: (arm != "forked", arm != "oracle", arm))
    for arm in arms[:2]:
        yield (
            f"On the transport board, {arm} answered every query of {shares.get((arm, 'fit'), 0):.1%} of words like "
            f"those it was fitted on, and of {shares.get((arm, held_out), 0):.1%} of the longer {held_out} words."
        )
    if unseen := [row for row in unseen if row["arm"] != "oracle"]:
        share = sum(row["words_right"] for row in unseen) / sum(row["words"] for row in unseen)
        yield (
            "Those figures leave out m = 12, whose swaps and queries training never shows. There the arms other "
            f"than oracle answered {share:.1%} of words."
        )
    if arms:
        yield "The board calibrates transplants and matched budgets. It is no evidence that forking helps."


def _sql(name: str) -> str:
    return sql_of(name, Path(__file__).parent)
