"""Estimating a family of contrasts, and testing them together."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from trainledger.ledger.events.analysis import ContrastResult
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.inference import resampling
from trainledger.queries.leaves.studies.inference.contrasts import Contrast
from trainledger.queries.leaves.studies.inference.design import StageDesign
from trainledger.queries.statistics.differences import paired
from trainledger.queries.statistics.intervals import WANTED_SEEDS, Floats

_TEXT = "source", "study", "stage", "family", "method", "cuts", "task_order", "endpoint"
_TERMS = pa.schema(
    [
        ("contrast", pa.int64()),
        ("term", pa.int64()),
        ("weight", pa.float64()),
        ("seeds", pa.list_(pa.uint64())),
        *((name, pa.string()) for name in _TEXT),
    ]
)


def _sql(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def gather_values(session: Session) -> None:
    session.table(_sql("values.sql"))


def estimates(session: Session, design: StageDesign, contrasts: list[Contrast]) -> list[dict[str, Any]]:
    """Return a row of contrasts.sql for each contrast, with its estimate. Call `gather_values` first."""
    rows = []
    for number, contrast in enumerate(contrasts):
        seeds = list(
            {seed for term in contrast.terms for seed in design.cells[term.cell].get(term.order, ())}
        )
        for place, (weight, cell, order, source) in enumerate(contrast.terms):
            rows.append(
                (
                    number,
                    place,
                    weight,
                    seeds,
                    source,
                    design.study,
                    design.stage,
                    *cell,
                    order,
                    contrast.endpoint,
                )
            )
    if not rows:
        return []
    session.connection.register("terms", pa.table(list(map(list, zip(*rows, strict=True))), schema=_TERMS))
    return [row | estimated(row["differences"], row["scale"]) for row in session.rows(_sql("contrasts.sql"))]


def estimated(differences: Sequence[float | None], scale: float) -> dict[str, float | None]:
    """Return the `estimate` and `se` of these seeds' differences. Neither is known if a seed has no difference."""
    if None in differences:
        return {"estimate": None, "se": None}
    found = paired([each for each in differences if each is not None], scale)
    return {"estimate": found.difference, "se": None if math.isnan(found.se) else found.se}


def tested(
    session: Session,
    design: StageDesign,
    contrasts: list[Contrast],
    label: Literal["confirmatory", "exploratory"],
    delta: float | None,
) -> list[ContrastResult]:
    """A result for each contrast, evaluable or not. `delta` stands in where the plan gives no margin."""
    rows = estimates(session, design, contrasts)
    results = [
        ContrastResult(
            contrast.name,
            contrast.kind,
            contrast.endpoint,
            design.study,
            contrast.cell.family,
            design.stage,
            contrast.cell.method,
            contrast.cell.cuts,
            contrast.order_a,
            contrast.order_b,
            contrast.method_b,
            contrast.factor,
            label,
            "not_evaluable"
            if row["se"] is None
            else "no_variance"
            if not row["se"] and row["estimate"]
            else "ok",
            row["n_seeds"],
            *contrast.reading,
            design.delta(contrast.endpoint) or (None if contrast.reading.is_count else delta),
            row["estimate"],
            row["se"],
        )
        for contrast, row in zip(contrasts, rows, strict=True)
    ]
    varying = [index for index, row in enumerate(rows) if row["se"]]
    inferred = dict(
        zip(varying, zip(*infer([rows[index] for index in varying], design), strict=True), strict=True)
    )
    # Where every difference is zero, p is 1 and the interval is a point.
    return [
        _with_interval(result, *inferred.get(index, (1, 1, 0, 0))) if result.status == "ok" else result
        for index, result in enumerate(results)
    ]


def infer(rows: list[dict[str, Any]], design: StageDesign) -> tuple[Floats, ...]:
    """Test rows like those of contrasts.sql as one family, with the correction that the plan registered."""
    if not rows:
        return ()
    analysis, counts = design.analysis, np.array([row["n_seeds"] for row in rows])
    place = ", ".join(filter(None, [design.study, design.stage])) or "these runs"
    if counts.min() < WANTED_SEEDS:
        warnings.warn(
            f"{place}: {counts.min()} seeds; a confirmation wants {WANTED_SEEDS} or more", stacklevel=2
        )
    if analysis.correction == "holm":
        return resampling.holm(
            np.array([row["estimate"] / row["se"] for row in rows]), counts, analysis.alpha
        )
    columns = {
        seed: column for column, seed in enumerate(sorted({seed for row in rows for seed in row["seeds"]}))
    }
    differences = np.full((len(rows), len(columns)), np.nan)
    for own, row in zip(differences, rows, strict=True):
        own[[columns[seed] for seed in row["seeds"]]] = row["differences"]
    inference = resampling.max_t(differences, analysis.alpha, design.plan.study.seed if design.plan else 0)
    if math.isinf(inference.critical[0]):
        warnings.warn(
            f"{place}: the intervals are infinite. With few seeds or coarse scores, more than a share α of the "
            "sign patterns make some contrast's differences all equal, and its T infinite. Add seeds",
            stacklevel=2,
        )
    return inference


def _with_interval(
    result: ContrastResult, p: float, p_adjusted: float, critical: float, own: float
) -> ContrastResult:
    estimate, se, delta = result.estimate or 0.0, result.se or 0.0, result.delta
    low, high = estimate - float(critical) * se, estimate + float(critical) * se
    relevance = None
    if delta is not None:
        beyond, inside = low > delta or high < -delta, -delta < low and high < delta
        relevance = "beyond" if beyond else "inside" if inside else "undecided"
    return replace(
        result,
        p=float(p),
        p_adjusted=float(p_adjusted),
        low=low,
        high=high,
        low_unadjusted=estimate - float(own) * se,
        high_unadjusted=estimate + float(own) * se,
        relevance=relevance,
    )
