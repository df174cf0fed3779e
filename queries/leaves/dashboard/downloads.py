"""Rows as CSV, with the cells that the command line writes."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from trainledger.queries.presentation.spreadsheets import inert
from trainledger.queries.statistics.intervals import Floats


def csv_of_rows(rows: Sequence[Mapping[str, Any]]) -> str:
    return lines_of(map(_cell, row) for row in ([rows[0], *(row.values() for row in rows)] if rows else ()))


def csv_of_curves(header: list[str], blocks: Iterable[tuple[list[str], list[Floats]]]) -> Iterator[str]:
    """Each block has the cells that its rows begin with, and a column for each of the others."""
    yield lines_of([map(inert, header)])
    for names, columns in blocks:
        start = list(map(inert, names))
        xs = [int(x) if x.is_integer() else x for x in columns[0].tolist()]
        yield lines_of(
            [*start, *row] for row in zip(xs, *(each.tolist() for each in columns[1:]), strict=True)
        )


def lines_of(rows: Iterable[Iterable[Any]]) -> str:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return inert(value)
    is_spelled = isinstance(value, bool | list | tuple | dict) or (
        isinstance(value, float) and not math.isfinite(value)
    )
    return json.dumps(value, ensure_ascii=False, default=str) if is_spelled else value
