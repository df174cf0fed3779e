"""The kinds of plot that several figures of a report share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from trainledger.queries.presentation.drawing import label

WIDTH_IN = 9.0
ACCENT, WARM = "#1f5fa8", "#c2571a"


def panels(
    count: int, columns: int, height_in: float, title: str, **options: Any
) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH_IN, rows * height_in + 0.7))
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    if title:
        figure.suptitle(title, x=0.005, ha="left", fontweight="bold", fontsize=10)
    return figure, axes[:count]


def heat_map(
    axes: Axes,
    colours: NDArray[np.float64],
    texts: Sequence[Sequence[str]] | None,
    rows: Sequence[object],
    columns: Sequence[object],
    limits: tuple[float, float],
    palette: str = "RdBu",
) -> Any:
    mesh = axes.pcolormesh(
        colours, cmap=palette, vmin=limits[0], vmax=limits[1], edgecolors="white", linewidth=0.5
    )
    axes.set_yticks(np.arange(len(rows)) + 0.5, list(map(label, rows)))
    axes.set_xticks(np.arange(len(columns)) + 0.5, list(map(label, columns)))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for (row, column), value in np.ndenumerate(colours) if texts else ():
        dark = np.isfinite(value) and sum(mesh.to_rgba(np.array(value))[:3]) < 1.5
        style = {"ha": "center", "va": "center", "fontsize": 8, "color": "white" if dark else "black"}
        axes.text(column + 0.5, row + 0.5, (texts or ())[row][column], style)
    return mesh


def colour_bar(figure: Figure, mesh: Any, axes: Sequence[Axes], text: str) -> None:
    bar = figure.colorbar(mesh, ax=list(axes), label=text, fraction=0.03, aspect=30)
    bar.solids.set_rasterized(False)  # type: ignore[union-attr]


def symmetric(values: NDArray[np.float64]) -> tuple[float, float]:
    reach = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1.0
    return -reach, reach


def grid_of(
    rows: Sequence[dict[str, Any]], down: str, across: str, value: str, keys: Sequence[Sequence[Any]]
) -> NDArray[np.float64]:
    found = {(row[down], row[across]): row[value] for row in rows}
    return np.array([[found.get((one, other)) for other in keys[1]] for one in keys[0]], float)
