"""The style, labels and legend that all figures share."""

import re
from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

MAX_LABEL_CHARS = 32
MUTED = "#7a7a7a"

STYLE: Any = {
    "svg.fonttype": "none",  # Text stays text, and the SVG writer escapes it.
    "svg.hashsalt": "trainledger",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.hspace": 0.06,
    "figure.constrained_layout.wspace": 0.04,
}
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_MARKERS = "osD^vPX"


def label(text: object, most: int = MAX_LABEL_CHARS) -> str:
    """A name as a figure can hold it."""
    clean = _CONTROLS.sub("?", "unnamed" if text is None else str(text))
    return clean if len(clean) <= most else f"{clean[: most - 1]}…"


def series_style(number: int) -> dict[str, Any]:
    """Shapes as well as colours tell series apart."""
    return {"color": colormaps["tab10"](number % 10), "marker": _MARKERS[number % len(_MARKERS)]}


def legend_below(figure: Figure, axes: Sequence[Axes], columns: int = 5) -> None:
    """Labels are set by hand, since Matplotlib hides any that begins with an underscore."""
    lines = {str(line.get_gid()): line for each in axes for line in each.lines if line.get_gid()}
    figure.legend(
        [lines[name] for name in sorted(lines)], sorted(lines), loc="outside lower center", ncols=columns
    )
    for line in (line for each in axes for line in each.lines):
        line.set_gid(None)
