"""Printing. Results go to standard output; progress and errors go to standard error."""

import csv
import io
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa

from trainledger.cli.options import Format
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.progress import listener
from trainledger.queries.presentation.spreadsheets import inert

CHECK_FAILED = 1
BAD_INPUT = 2
INCONCLUSIVE = 3

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Control characters are spelled out, so that a name in a ledger cannot drive the terminal."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def print_line(text: str) -> None:
    """Print one line, whatever the names in it hold."""
    print(printable(text).replace("\n", "\\n"))


def print_structs(kind: type[msgspec.Struct], rows: Sequence[msgspec.Struct], format: Format) -> None:
    print_rows(kind.__struct_fields__, [msgspec.structs.astuple(row) for row in rows], format)


def print_table(table: pa.Table, format: Format) -> None:
    try:
        columns = [_with_all_digits(column).to_pylist() for column in table.columns]
    except (ValueError, OverflowError) as error:
        raise BadInput(
            f"cannot print this result; cast its dates, times or unnamed tuples to text: {error}"
        ) from None
    print_rows(table.column_names, list(zip(*columns, strict=True)), format)


def _with_all_digits(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Python's dates and times cannot hold nanoseconds."""
    return column.cast(pa.string()) if getattr(column.type, "unit", None) == "ns" else column


def print_rows(names: Sequence[str], rows: Sequence[Sequence[Any]], format: Format) -> None:
    if format is Format.JSON:
        keys = [
            name if name not in names[:index] else f"{name}_{index + 1}" for index, name in enumerate(names)
        ]
        lines = (json_text(dict(zip(keys, row, strict=True))) for row in rows)
        print("[" + ",\n ".join(lines) + "]")
    elif format is Format.CSV:
        for row in (names, *rows):
            print_csv_row(row)
    elif names:
        _print_aligned(names, rows)


def print_csv_row(row: Iterable[Any]) -> None:
    """The csv module quotes a cell for the characters of its own line ending only, so it is told of both."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\r\n").writerow(map(csv_cell, row))
    print(line.getvalue()[:-2])


def json_text(value: Any) -> str:
    text = json.dumps(_plain(value), ensure_ascii=False, default=str)
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _plain(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return printable(inert(value)) if sys.stdout.isatty() else inert(value)
    return json_text(value) if isinstance(value, bool | list | tuple | dict) else _plain(value)


def _table_cell(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, float) and math.isfinite(value):
        return repr(float(f"{value:.6g}")) if abs(value) < 1000 else repr(round(value, 3))
    text = json_text(value) if isinstance(value, bool | list | tuple | dict) else str(_plain(value))
    return printable(text).replace("\n", "\\n")


def _width(cell: str) -> int:
    """Return how many columns of a terminal the text takes."""
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)


def _print_aligned(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Nothing is cut short or wrapped, so a digest can be copied whole."""
    columns = []
    for index, name in enumerate(names):
        values = [row[index] for row in rows]
        cells = [_table_cell(value) for value in (name, *values)]
        width = min(max(map(_width, cells)), 200)
        cells.insert(1, "-" * (width if index < len(names) - 1 else min(width, 40)))
        numeric = all(type(value) in (int, float, Decimal, type(None)) for value in values)
        numeric &= any(value is not None for value in values)
        gaps = (" " * (width - _width(cell)) for cell in cells)
        columns.append([gap + cell if numeric else cell + gap for cell, gap in zip(cells, gaps, strict=True)])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Show a bar on a terminal while the block runs. It pulses until a `tracked` loop, or the caller, gives a count.

    The caller's counts also go to a log, as a line at each quarter.
    """
    quarters = {0}

    def log_quarters(done: int, total: int) -> None:
        if (quarter := 4 * done // max(total, 1)) not in quarters:
            quarters.add(quarter)
            note(f"{description}: {done:,} of {total:,}")

    if not sys.stderr.isatty():
        yield log_quarters
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=None)
        token = listener.set(
            lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)
        )
        try:
            yield lambda done, total: bar.update(task, completed=done, total=total)
        finally:
            listener.reset(token)
