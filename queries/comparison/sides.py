"""Sorting a ledger's runs into the sides of a comparison."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import choose_from
from trainledger.queries.comparison.curves import Curve, Run, count_of, read_curves
from trainledger.queries.comparison.cutting import Cut, common_budget, cut_at
from trainledger.queries.engine.session import Session
from trainledger.queries.tracking.run_table import RunTable

MAX_SIDES = 50

_LABELS = ("method", "name", "study", "family", "stage", "cuts", "task_order", "world_size")
SEED_KEY = re.compile(r"(^|\.)(seed|random_seed|random_state)$", re.IGNORECASE)
# Keys that tell apart the runs of one configuration.
BOOKKEEPING_KEY = re.compile(
    r"(^|[._])(seed|random_state|run_?(name|id)|resume_from_checkpoint"
    r"|(out|output|log|logging|save|checkpoint|ckpt|work|root|run)_?(dir|path|folder))$",
    re.IGNORECASE,
)


@dataclass
class Group:
    """The chosen runs, hidden ones too, with one value of the key that is compared.

    `passed_over` are the runs with that value which the condition did not choose.
    """

    label: str
    runs: list[Run] = field(default_factory=list)
    passed_over: list[Run] = field(default_factory=list)


def describe(table: RunTable, chosen: pa.Table, own_keys: Sequence[str] = ()) -> dict[str, Run]:
    """Describe every run, in the table's order. Config keys in `own_keys` do not tell configurations apart."""
    rows = table.runs.select(["run_id", "status", "role", "hidden", "search_id", "n_attempts"]).to_pylist()
    return {
        row["run_id"]: Run(
            row["run_id"],
            row["run_id"] if seed is None else seed,
            row["status"],
            configuration,
            is_hidden=row["hidden"],
            is_reopened=row["role"] == "job" and row["n_attempts"] > 1,
            has_search=bool(row["search_id"]),
        )
        for row, seed, configuration in zip(
            rows, _seeds(table, chosen), _configurations(table, own_keys), strict=True
        )
    }


def gather(
    table: RunTable, by: str, where: str | None, at: str, notify: Callable[[str], None]
) -> list[Group]:
    """Return the sides in order."""
    matching = table.matching(where)
    chosen = set(matching["run_id"].to_pylist())
    labels, own_keys = labels_of(table, by)
    details = table.runs.select(["role", "changed", "world_size"]).to_pylist()
    groups: dict[Any, Group] = {}
    compared, unlabelled = {}, 0
    for run, label, row in zip(describe(table, matching, own_keys).values(), labels, details, strict=True):
        if row["role"] not in ("job", "imported", "planned") or run.status == "planned":
            continue
        is_shown = run.run_id in chosen and not run.is_hidden
        if label is None:
            unlabelled += is_shown
            continue
        # A run that was trained under two values of the key is evidence for neither.
        changes = (each.removeprefix(f"{by}: ") for each in row["changed"] if each.startswith(f"{by}: "))
        label = next(changes, label)
        group = groups.setdefault(label, Group(spelled(label)))
        (group.runs if run.run_id in chosen else group.passed_over).append(run)
        if is_shown:
            compared[run.run_id] = row
    sides = []
    for label in sorted(groups, key=lambda label: (isinstance(label, str), label)):
        if not all(run.is_hidden for run in groups[label].runs):
            sides.append(groups[label])
        elif groups[label].runs:
            notify(f"{groups[label].label}: left out, since every run of it is hidden")
    require_sides([side.label for side in sides], f"values of {by!r} among the runs")
    if unlabelled:
        notify(f"left out, for having no {by}: {count_of(unlabelled, 'run')}")
    if changed := [run_id for run_id, row in compared.items() if row["changed"]]:
        notify(
            f"the config of {count_of(len(changed), 'run')} changed on resuming. "
            f"In {changed[0]}: {compared[changed[0]]['changed'][0]}"
        )
    if at == "seconds" and len({row["world_size"] for row in compared.values()}) > 1:
        notify("these runs have different numbers of ranks, so equal seconds are not equal work")
    return sides


def require_sides(labels: Sequence[str], what: str) -> None:
    if not 2 <= len(labels) <= MAX_SIDES:
        found = f"only {labels[0]!r}" if len(labels) == 1 else len(labels) or "none"
        raise BadInput(
            f"a comparison needs 2 to {MAX_SIDES} {what}, and found {found}. Use --by to name the config key "
            "that tells your methods apart, as in --by optimizer, and --where to choose the runs"
        )


def spelled(label: object) -> str:
    """Return a config value as JSON and YAML spell it."""
    return "null" if label is None else str(label).lower() if type(label) is bool else str(label)


def labels_of(table: RunTable, by: str) -> tuple[list[Any], list[str]]:
    """Return each run's value of a label, or else of a config key, or else of a tag, and the columns that hold it.

    A config key that is set to None, as a baseline's often is, has the value `null`.
    """
    names = [by] * (by in _LABELS) + [name for name, each in table.params.items() if by in (name, each.key)]
    tagged = [
        next((tag[len(by) + 1 :] for tag in tags if tag.startswith(f"{by}=")), None)
        for tags in table.runs["tags"].to_pylist()
    ]
    if not names and not any(tagged):
        raise BadInput(
            f"there is no label, config key or tag {by!r}; {choose_from(by, [*_LABELS, *table.params])}"
        )
    given = {run for name in names if name in table.params for run in table.params[name].run_ids.to_pylist()}
    nulls = ["null" if run_id in given else None for run_id in table.runs["run_id"].to_pylist()]
    columns = [*(table.column(name, table.runs).to_pylist() for name in names), tagged, nulls]
    labels = [
        next((cell for cell in cells if cell is not None), None) for cells in zip(*columns, strict=True)
    ]
    return ["NaN" if label != label else label for label in labels], names


def _seeds(table: RunTable, chosen: pa.Table) -> list[Any]:
    """Return each run's own seed, or else that of its config. Of several there, one that varies comes first."""
    names = sorted(
        (name for name, each in table.params.items() if SEED_KEY.search(each.key)),
        key=lambda name: (len(table.column(name, chosen).drop_null().unique()) < 2, len(name)),
    )
    columns = [table.column(name, table.runs).cast(pa.string()).to_pylist() for name in ("seed", *names)]
    return [
        next((cell for cell in cells if cell not in (None, "None")), None)
        for cells in zip(*columns, strict=True)
    ]


def _configurations(table: RunTable, own_keys: Sequence[str]) -> list[int]:
    """Number the runs so that those which differ only in seed and bookkeeping share a number."""
    keys = [
        name
        for name, each in table.params.items()
        if not (table.is_constant(name) or BOOKKEEPING_KEY.search(each.key))
    ]
    numbers = [0] * len(table.runs)
    for name in ("method", "study", "family", "cuts", "task_order", *keys):
        cells = table.column(name, table.runs).dictionary_encode(null_encoding="encode")
        if name not in own_keys and len(cells.dictionary) > 1:
            seen: dict[tuple[int, int], int] = {}
            pairs = zip(numbers, cells.indices.to_pylist(), strict=True)
            numbers = [seen.setdefault(pair, len(seen)) for pair in pairs]
    return numbers


def cut_sides(
    session: Session,
    sides: Mapping[str, Sequence[str]],
    metric: str,
    at: str,
    budget: float | None,
    notices: list[str],
    planned: bool = False,
) -> dict[str, Cut]:
    """Read the listed runs, and cut them at the budget or else at their common one.

    A `planned` run that failed has no values, since its plan called for the whole of it.
    """
    listed = [run_id for run_ids in sides.values() for run_id in run_ids]
    if len(set(listed)) < len(listed):
        raise BadInput(f"run {max(listed, key=listed.count)} is listed more than once")
    table = RunTable(session)
    known = describe(table, table.among(listed))
    runs = [known.get(run_id) or Run(run_id, run_id, "planned") for run_id in listed]
    curves = read_curves(session, runs, metric, at, notices.append, with_events=True)
    if planned:
        curves |= {run.run_id: Curve(run) for run in runs if run.status == "failed"}
    by_side = {label: [curves[run_id] for run_id in run_ids] for label, run_ids in sides.items()}
    budget = common_budget(by_side.values(), at, notices.append) if budget is None else float(budget)
    return {label: cut_at(label, own, budget) for label, own in by_side.items()}


def check_numbers(at: str, budget: float | None, alpha: float) -> None:
    if budget is not None and not 0 <= budget < math.inf:
        raise BadInput(f"budget: expected a finite number of {at} from 0 up, found {budget}")
    if not 0 < alpha < 1:
        raise BadInput(f"alpha: expected a number between 0 and 1, found {alpha}")
