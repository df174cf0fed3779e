"""Reading a table of metrics by step: Lightning's and Keras's CSV, and the exports of other trackers."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from trainledger.ledger.leaves.importers.delimited import (
    MISSING,
    Delimited,
    column_key,
    open_delimited,
    plain_name,
)
from trainledger.ledger.leaves.importers.histories import LATEST_NS, MAX_POINTS, Point
from trainledger.ledger.leaves.importers.table_runs import (
    Column,
    columns_of_labels,
    columns_that_part_runs,
    numbered_by_row,
    numbered_in_order,
    restarts_each_epoch,
)
from trainledger.ledger.leaves.importers.timestamps import SECOND_NS, Clock, times_ns

# In order of preference. Only the first that a table has numbers its values, and the others are left out.
_STEP_KEYS = ("trainer_global_step", "train_global_step", "global_step", "step", "steps", "iteration", "iter")
_EPOCH_KEYS = ("epoch", "epochs")
_BATCH_KEYS = ("batch", "batch_idx", "batch_index")
_RARER_STEP_KEYS = (
    *("iterations", "iters", "iter_num", "training_iteration", "num_updates", "update", "round", "episode"),
    *("time_total_timesteps", "total_timesteps", "timesteps", "timestep", "train_epoch", *_BATCH_KEYS),
)
_COUNTERS = (*_STEP_KEYS, *_EPOCH_KEYS, *_BATCH_KEYS)
_TIME_KEYS = ("timestamp", "wall_time", "datetime", "date", "time")
_RUN_KEYS = ("run", "run_id", "run_name")
_METRIC_KEYS = ("metric", "key", "tag", "name")
_SPLIT_KEYS = ("split", "phase", "mode")
_SPLIT = re.compile(r"train(ing)?|val(id|idation)?|dev|eval|test(ing)?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand )?totals?|average):?", re.IGNORECASE)
# How a number looks that was written without `.item()`.
_WRAPPED = re.compile(r"(?:tensor|array|np\.(?:float|int)\d+)\(\[?([^,()\[\]]+)\]?(?:, \w+=[^()]*)?\)")
# It takes in accountants' negatives, so that a column of those is refused and not left out.
_NUMERIC = re.compile(r"[-+−(]?([\d.,\s'’]*\d[.,]?(e[-+−]?\d+)?\s*%?|nan|inf(inity)?)[-)]?", re.IGNORECASE)
_DAY_COUNT = re.compile(r"4\d{4}([.,]\d+)?")  # How a spreadsheet numbers the days from 2009 to 2036.
_MOMENT = re.compile(
    r"\d{10}|\d([,.\s'’]\d{3}){3}|\d[.,]?\d*e\+?(0?9|1[258])$|.*\d.*[t_ ,]\d\d?:\d\d", re.IGNORECASE
)
_CHART_COLUMN = re.compile(r"(.+) - (.+?)(__MIN|__MAX)?")


class RunKey(NamedTuple):
    """What tells apart the runs of one table. `settings` are the names and cells of any further columns."""

    name: str | None = None
    method: str | None = None
    seed: int | None = None
    settings: tuple[tuple[str, str | None], ...] = ()


def read_table(
    path: Path,
    step_column: str | None,
    run_columns: Sequence[str] | None,
    clock: Clock,
    notify: Callable[[str], None],
) -> dict[RunKey, list[Point]]:
    wanted = [column_key(step_column)] if step_column else [*_STEP_KEYS, *_EPOCH_KEYS, *_RARER_STEP_KEYS]
    table = open_delimited(
        path,
        lambda keys: any(key in keys for key in wanted),
        f"a column {step_column} and one for each metric"
        if step_column
        else "a header that names the metrics",
        or_any_header=not step_column,
    )
    found = _Reader(table, notify).points(wanted, run_columns, clock)
    if not found:
        raise table.refusal(table.header_line, "expected values of metrics under this header, found none")
    return found


class _Reader:
    """Gives each column its part. `columns` holds the cells of those that have none yet."""

    def __init__(self, table: Delimited, notify: Callable[[str], None]) -> None:
        self.table, self.notify = table, notify
        self.lines, self.columns = _columns(table, notify)
        self.nothing = [None] * len(self.lines)

    def points(
        self, step_keys: Sequence[str], run_columns: Sequence[str] | None, clock: Clock
    ) -> dict[RunKey, list[Point]]:
        table = self.table
        named = [table.column(name) for name in run_columns or () if name]
        named = [place for place in named if table.header[place] not in (*_RUN_KEYS, "method", "seed")]
        set_aside = {place: self.columns.pop(place) for place in dict.fromkeys(named)}
        step = self._find(step_keys, all)
        step = self._find(step_keys) if step is None else step
        if step is None and len(step_keys) == 1:
            raise table.refusal(table.header_line, f"expected steps under {step_keys[0]}")
        times, seed, value = self._times(clock), self._find(["seed"]), self._find(["value"])
        names, methods = self._texts(self._find(_RUN_KEYS)), self._texts(self._find(["method"], _is_text))
        metrics = self._texts(None if value is None else self._find(_METRIC_KEYS, _is_text))
        split = self._find(_SPLIT_KEYS, _is_text)
        splits = self._texts(self._find(table.header, _names_splits) if split is None else split)

        numeric = [
            place for place, cells in self.columns.items() if place in (step, seed) or _is_numeric(cells)
        ]
        numeric += [place for place, cells in set_aside.items() if all(map(_NUMERIC.fullmatch, cells))]
        self.columns |= set_aside
        numerals = _numerals(table, self.lines, {place: self.columns.pop(place) for place in numeric})
        seeds = self.nothing if seed is None else self._whole(seed, numerals.pop(seed), range(2**64))
        if step is not None and table.header[step] in _EPOCH_KEYS and _has_fractions(numerals[step]):
            step = None
        steps = None if step is None else self._whole(step, numerals.pop(step), range(-(2**63), 2**63))
        if run_columns is None:
            known = list(zip(names, methods, seeds, splits, metrics, strict=True))
            named = self._settings(known, steps, numerals, value)
        settings = {
            place: numerals.pop(place) if place in numerals else self._texts(place)
            for place in dict.fromkeys(named)
        }
        if wordy := [table.names[place] for place, cells in self.columns.items() if any(cells)]:
            self._tell(f"left out the columns that hold no numbers: {', '.join(wordy)[:500]}")

        labels = [
            [(plain_name(table.names[place]), cell) for cell in cells] for place, cells in settings.items()
        ]
        runs = [
            RunKey(name, method, seed, tuple(own))
            for name, method, seed, *own in zip(names, methods, seeds, *labels, strict=True)
        ]
        steps = self._numbered(runs, list(zip(runs, splits, metrics, strict=True)), step, steps, numerals)
        elapsed = next((place for place in numerals if table.names[place].lower() == "_runtime"), None)
        if elapsed is not None:
            seconds = zip(self.lines, numerals.pop(elapsed), strict=True)
            times = times or [_elapsed_ns(table, line, cell) for line, cell in seconds]
        found: dict[RunKey, list[Point]] = defaultdict(list)
        owners = _owners(table, list(numerals), self._tell)
        for row, run in enumerate(runs):
            for place, (owner, name) in owners.items():
                if numeral := numerals[place][row]:
                    name = (metrics[row] if place == value else None) or name
                    name = f"{splits[row]}/{name}" if splits[row] else name
                    point = Point(times[row] if times else 0, steps[row], name, float(numeral))
                    found[run._replace(name=owner) if owner else run].append(point)
        return found

    def _tell(self, words: str) -> None:
        self.notify(f"{self.table.path}: {words}")

    def _find(self, keys: Collection[str], fits: Callable[[list[str]], bool] = any) -> int | None:
        """Return the first column that has one of these names and fits."""
        places = (place for key in keys for place in self._places[key] if place in self.columns)
        return next((place for place in places if fits(self.columns[place])), None)

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, key in enumerate(self.table.header):
            places[key].append(place)
        return places

    def _texts(self, place: int | None) -> Sequence[str | None]:
        if place is None:
            return self.nothing
        name = self.table.names[place]
        return _one_spelling(self.columns.pop(place), lambda words: self._tell(f"under {name}, {words}"))

    def _whole(self, place: int, numerals: list[str], span: range) -> list[int]:
        return _whole_numbers(self.table, self.lines, numerals, self.table.names[place], span)

    def _times(self, clock: Clock) -> list[int] | None:
        if (place := self._find(_TIME_KEYS, _has_moments)) is None:
            return None
        table, cells = self.table, self.columns.pop(place)
        if _DAY_COUNT.fullmatch(cells[0]):
            raise table.refusal(
                self.lines[0],
                f"{cells[0]!r} under {table.names[place]} could be a spreadsheet's date or a duration; "
                "save it as a date and time, or rename the column",
            )
        return times_ns(table, table.header[place], cells, self.lines, clock, self.notify)

    def _settings(
        self, known: Column, steps: list[int] | None, numerals: dict[int, list[str]], value: int | None
    ) -> list[int]:
        """Find the columns that tell runs apart. With no steps, an index that begins again shows them as well."""
        names = self.table.names
        has_index = _is_unnamed(names[0])
        has_steps = steps is not None
        if not has_steps and has_index and all(map(str.isdecimal, numerals.get(0, [""]))):
            steps = [int(cell[:19]) for cell in numerals[0]]
        counters = {place for place in numerals if self.table.header[place] in _COUNTERS}
        full = {place: cells for place, cells in numerals.items() if all(cells) and place not in counters}
        texts = {place: _one_spelling(cells, lambda _: None) for place, cells in self.columns.items()}
        candidates = {
            place: cells
            for place, cells in sorted((texts | full).items())
            if place != value and not _is_unnamed(names[place])
        }
        series = list(zip(known, *(numerals[place] for place in counters), strict=True))
        found = columns_that_part_runs(candidates, series, steps) if steps else []
        if not (found or has_steps):
            found = columns_of_labels(texts, int(has_index))
        if found:
            shown = ", ".join(names[place] for place in found)[:500]
            self._tell(f"told runs apart by {shown}; --run-column names other columns")
        return found

    def _numbered(
        self,
        runs: Column,
        series: Column,
        step: int | None,
        steps: list[int] | None,
        numerals: dict[int, list[str]],
    ) -> list[int]:
        """Return the steps, or numbers in their place if the table has none that count through a whole run."""
        if step is None or steps is None:
            self._tell("numbered the rows from 0, as no column holds integer steps; --step-column names one")
            return numbered_by_row(series)

        def full(keys: Collection[str]) -> int | None:
            places = (place for key in keys for place in self._places[key] if place in numerals)
            return next((place for place in places if all(map(str.isdecimal, numerals[place]))), None)

        is_by_epoch = self.table.header[step] in _EPOCH_KEYS
        if (other := full(_BATCH_KEYS if is_by_epoch else _EPOCH_KEYS)) is None:
            return steps
        counts = [int(cell[:19]) for cell in numerals[other]]
        epochs, within = (steps, counts) if is_by_epoch else (counts, steps)
        has_many = len(set(zip(series, epochs, within, strict=True))) > len(
            set(zip(series, epochs, strict=True))
        )
        if not (has_many and restarts_each_epoch(series, epochs, within)):
            return steps
        del numerals[other]
        self._tell("numbered the rows from 0, as the steps begin again in each epoch")
        return numbered_in_order(runs, list(zip(epochs, within, strict=True)))


def _columns(table: Delimited, notify: Callable[[str], None]) -> tuple[list[int], dict[int, list[str]]]:
    """Return each row's line, and each column's cells, where one that is missing is empty."""
    width = len(table.names)
    rows: list[tuple[int, list[str]]] = []
    for line, cells in table.rows():
        if any(cells[width:]):
            raise table.refusal(line, f"expected {width} cells, found {len(cells)}")
        if len(rows) * width > 5 * MAX_POINTS:
            raise table.refusal(line, f"expected at most {5 * MAX_POINTS:,} cells; split the file")
        if any(map(_content, cells)):
            rows.append((line, cells))
    if not rows:
        raise table.refusal(table.header_line, "expected values of metrics under this header, found none")
    if (
        len(rows[-1][1]) < width
        and table.lacks_last_newline()
        and all(len(row) >= width for _, row in rows[:-1])
    ):
        notify(f"{table.path}, line {rows.pop()[0]}: left out, because it is not fully written")
    *labels, last = [cells[0] for _, cells in rows] or [""]
    if labels and _TOTAL.fullmatch(last) and last not in labels and "value" not in table.header:
        raise table.refusal(rows[-1][0], f"{last!r} seems to sum up the rows above it; delete or rename it")
    columns = {
        place: [_content(cells[place]) if place < len(cells) else "" for _, cells in rows]
        for place in range(width)
    }
    return [line for line, _ in rows], columns


def _content(cell: str) -> str:
    if wrapped := _WRAPPED.fullmatch(cell):
        return wrapped[1]
    return "" if MISSING.fullmatch(cell) else cell


def _one_spelling(cells: list[str], notify: Callable[[str], None]) -> list[str | None]:
    """Names that differ only in letter case, width or a full stop are spelled as the first of them is."""
    first: dict[str, str] = {}
    spelled = {
        cell: first.setdefault(normalize("NFKC", plain_name(cell)).casefold().rstrip("."), plain_name(cell))
        for cell in dict.fromkeys(cells)
    }
    if merged := [f"{cell!r} as {name!r}" for cell, name in spelled.items() if name != plain_name(cell)]:
        notify(f"read {', '.join(merged)[:500]}; rename them if they are not the same")
    return [spelled[cell] or None for cell in cells]


def _is_numeric(cells: list[str]) -> bool:
    """Text among numbers is a mistake to name. A few numbers among text, as in a column of commits, are text."""
    numbers = sum(bool(_NUMERIC.fullmatch(cell)) for cell in cells)
    return numbers > 0 and 2 * numbers >= sum(map(bool, cells))


def _is_text(cells: list[str]) -> bool:
    return any(cells) and not _is_numeric(cells)


def _names_splits(cells: list[str]) -> bool:
    return all(map(_SPLIT.fullmatch, cells)) and len(set(cells)) > 1


def _has_fractions(numerals: list[str]) -> bool:
    return any(float(numeral) % 1 > 0 for numeral in numerals if numeral)


def _is_unnamed(name: str) -> bool:
    """pandas writes its index with no name, and calls that column `Unnamed: 0` on reading it back."""
    return not plain_name(name) or name.startswith("Unnamed: ")


def _has_moments(cells: list[str]) -> bool:
    """A column `time` may as well hold durations, which are a metric like any other."""
    first = next(filter(None, cells), "")
    return bool(_MOMENT.match(first) or _DAY_COUNT.fullmatch(first))


def _numerals(table: Delimited, lines: list[int], columns: dict[int, list[str]]) -> dict[int, list[str]]:
    """The whole table decides what a comma means, since a column of steps such as 1.000 cannot tell."""
    cells = [cell for column in columns.values() for cell in column]
    bare = [cell.removesuffix("%").rstrip() or cell for cell in cells]
    numerals = table.numerals(bare, lines * len(columns), "a number")
    for index, cell in enumerate(cells):
        if cell.endswith("%"):
            numerals[index] = str(Decimal(numerals[index]).scaleb(-2))
    return {
        place: numerals[start * len(lines) : (start + 1) * len(lines)] for start, place in enumerate(columns)
    }


def _whole_numbers(
    table: Delimited, lines: list[int], numerals: list[str], what: str, span: range
) -> list[int]:
    numbers = []
    for line, numeral in zip(lines, numerals, strict=True):
        number = Decimal(numeral or "nan")
        if not (number.is_finite() and span.start <= number < span.stop and number == int(number)):
            raise table.refusal(line, f"expected a whole number under {what}, found {numeral[:80]!r}")
        numbers.append(int(number))
    return numbers


def _elapsed_ns(table: Delimited, line: int, numeral: str) -> int:
    if not 0 <= (time_ns := float(numeral or 0) * SECOND_NS) <= LATEST_NS:
        raise table.refusal(line, f"expected seconds from 0 up under _runtime, found {numeral[:80]!r}")
    return round(time_ns)


def _owners(
    table: Delimited, places: list[int], notify: Callable[[str], None]
) -> dict[int, tuple[str | None, str]]:
    """Return the run and metric of each column of values. A chart exported from W&B names them as `run - metric`."""
    names: dict[int, str] = {}
    for place in places:
        name = plain_name(table.names[place])
        if _is_unnamed(name):
            if place:  # An index comes first.
                notify(f"left out column {place + 1}, which has no name")
        elif name in names.values():
            raise table.refusal(table.header_line, f"expected one column {name!r}, found two")
        elif table.header[place] not in (*_STEP_KEYS, *_EPOCH_KEYS):
            names[place] = name
    parts = {place: _CHART_COLUMN.fullmatch(name) for place, name in names.items()}
    is_chart = all(match or not place for place, match in parts.items())  # Its first column is the axis.
    if not (is_chart and any(match and match[3] for match in parts.values())):
        return {place: (None, name) for place, name in names.items()}
    return {
        place: (match[1], match[2])
        for place, match in parts.items()
        if match and not match[3] and match[2] != "_step"
    }
