"""Forest plots of an analysis's simultaneous intervals."""

import math
from collections.abc import Sequence

import msgspec
from matplotlib.figure import Figure

from trainledger.ledger.events.analysis import ContrastResult
from trainledger.queries.leaves.studies.inference.design import StageDesign
from trainledger.queries.leaves.studies.report.figures import (
    MAX_FACETS,
    CaptionedFigure,
    caption_of,
    captioned_plots,
)
from trainledger.queries.leaves.studies.report.plots import ACCENT, WARM, panels
from trainledger.queries.presentation.drawing import MUTED, label
from trainledger.queries.statistics.intervals import WANTED_SEEDS

MAX_CONTRASTS = 30

_TITLES = {
    "order": "One order minus another",
    "method": "One method minus another",
    "order_mechanism": "An order effect with a cut, minus without",
}


def intervals(designs: Sequence[StageDesign], contrasts: Sequence[ContrastResult]) -> list[CaptionedFigure]:
    contrasts = [each for each in contrasts if each.label == "confirmatory"] or contrasts
    groups: dict[tuple[str, str | None], list[ContrastResult]] = {}
    for each in contrasts:
        if (
            each.kind in _TITLES
            and each.unit != "examples"
            and each.low is not None
            and math.isfinite(each.low)
        ):
            groups.setdefault((each.kind, each.unit), []).append(each)
    drawn = [each for own in groups.values() for each in own]
    if not drawn:
        return []
    level = 1 - max(design.analysis.alpha for design in designs)
    seeds = min(each.n_seeds for each in drawn)
    caption = caption_of(
        f"There are {len(contrasts):,} {drawn[0].label} contrasts. The intervals are wide enough for all those of "
        f"one stage to hold together, with {100 * level:g}% confidence.",
        (seeds < WANTED_SEEDS, f"With only {seeds} seeds they can be too wide to show even a clear effect."),
        (
            any(each.delta for each in drawn),
            "The band is ±δ, the registered margin. An orange interval lies wholly beyond it, and a grey one wholly inside.",
        ),
    )
    explore = " --endpoint mean_final" if drawn[0].label == "exploratory" else ""
    sql = f"-- After: trainledger analyze LEDGER{explore}\nselect contrast, estimate, low, high from contrast_results"
    figures = map(_forest, list(groups.values())[:MAX_FACETS])
    return captioned_plots(
        "Simultaneous intervals", caption, sql, figures, list(map(msgspec.structs.asdict, contrasts))
    )


def _forest(contrasts: list[ContrastResult]) -> Figure:
    shown = sorted(contrasts, key=lambda each: -abs(each.estimate or 0))[:MAX_CONTRASTS]
    shown.sort(key=lambda each: each.estimate or 0)
    shared, names = _names(shown)
    some = f"the {len(shown)} largest of {len(contrasts):,}" if len(shown) < len(contrasts) else ""
    title = " · ".join(filter(None, [_TITLES[shown[0].kind], *shared, some]))
    figure, (axes,) = panels(1, 1, 0.19 * len(shown) + 0.5, title)
    for place, each in enumerate(shown):
        colour = {"beyond": WARM, "inside": MUTED}.get(each.relevance or "", ACCENT)
        if each.delta:
            axes.barh(place, 2 * each.delta, 1, -each.delta, color="#e9e9e9")
        axes.plot([each.low or 0, each.high or 0], [place] * 2, color=colour, linewidth=1.5)
        axes.plot(each.estimate or 0, place, "o", color=colour, markersize=3.5)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(range(len(shown)), names, fontsize=8)
    axes.set(xlabel=f"difference in {label(shown[0].unit or 'score')}", ylim=(-0.6, len(shown) - 0.4))
    return figure


def _names(contrasts: list[ContrastResult]) -> tuple[list[str], list[str]]:
    """What all of them share, for the title, and what tells each from the others."""
    several_studies = len({each.study for each in contrasts}) > 1
    rows = [
        (
            each.study if several_studies else None,
            each.family,
            f"{each.method} − {each.method_b}" if each.method_b else each.method,
            each.factor or (None if each.cuts == "none" else each.cuts),
            each.endpoint,
            each.order_a and f"{each.order_a} − {each.order_b}",
        )
        for each in contrasts
    ]
    varies = [len(set(column)) > 1 for column in zip(*rows, strict=True)]
    varies[-1] = True
    shared = [label(part) for part, own in zip(rows[0], varies, strict=True) if part and not own]
    names = (", ".join(part for part, own in zip(row, varies, strict=True) if part and own) for row in rows)
    return shared, [label(name, 75) for name in names]
