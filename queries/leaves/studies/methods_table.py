"""The table that a paper prints: a row for each method and a column for each family, with standard errors."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from trainledger.ledger.leaves.studies.scripts import CONFIRM
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import choose_from
from trainledger.ledger.store.reader import Folder
from trainledger.queries.comparison.leads import export_cautions
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.scripts.study import StudyState, script_studies
from trainledger.queries.leaves.studies.scripts.tables import method_rows

_MEANS = "from method_means where list_contains(?, endpoint) order by study, stage, family, method, cuts"
_CELLS = "select distinct study, stage, family, method, cuts from eligible_runs order by all"
_ENDPOINTS = "select distinct endpoint from seed_outcomes order by all"

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"±": r"$\pm$", "†": r"$\dagger$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "−": "$-$", "–": "--"},
}
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NOTHING = "–"


class _Table(NamedTuple):
    caption: str
    header: list[str]
    rows: list[list[str]]


def table(
    ledger: Folder,
    endpoints: Sequence[str] = ("mean_final",),
    *,
    style: str = "markdown",
    study: str | None = None,
    stage: str | None = None,
    digits: int = 3,
) -> str:
    """Return a table of methods by family for each study and stage, as `markdown` or `latex`.

    A cell is the mean over seeds of each seed's mean over orders, with its standard error.
    """
    endpoints = [endpoints] if isinstance(endpoints, str) else list(endpoints)
    renderers = {"markdown": _markdown, "latex": _latex}
    if style not in renderers:
        raise BadInput(f"unknown style {style!r}; {choose_from(style, renderers)}")
    if not 0 <= digits <= 17:
        raise BadInput(f"expected 0 to 17 digits, found {digits}")
    with Session(ledger) as session:
        cells, means = session.rows(_CELLS), session.rows(_MEANS, [endpoints])
        cautions = {name: export_cautions(session, [name]) for name in {cell["study"] for cell in cells}}
        claims = [
            _claim_table(each, digits)
            for each in script_studies(session)
            if study in (None, each.name, each.plan.study.name) and stage in (None, CONFIRM)
        ]
        if claims and (study is not None or not cells):
            return "\n".join(map(renderers[style], claims))
        if not cells:
            if names := [each.name for each in script_studies(session)]:
                raise BadInput(
                    f"the table of a claim is of the stage {CONFIRM}, in one of {', '.join(names)}"
                )
            raise BadInput(
                f"{ledger} has no study to tabulate, and no runs with a task order. To compare ordinary "
                "runs, use `trainledger compare`"
            )
        for endpoint in set(endpoints) - {row["endpoint"] for row in means}:
            known = [row["endpoint"] for row in session.rows(_ENDPOINTS)]
            hint = ". A study records it with `initial = true` in [scoring]" * (
                endpoint == "forward_transfer"
            )
            raise BadInput(
                f"no completed run has the endpoint {endpoint!r}; {choose_from(endpoint, known)}{hint}"
            )
    for key, wanted in (("study", study), ("stage", stage)):
        known = [str(cell[key]) for cell in cells]
        if wanted is not None and wanted not in known:
            raise BadInput(f"there is no {key} {wanted!r}; {choose_from(wanted, dict.fromkeys(known))}")
        cells = [cell for cell in cells if wanted in (None, cell[key])]
    stages = defaultdict(list)
    for cell in cells:
        stages[cell["study"], cell["stage"]].append(cell)
    tables = (
        _tabulated(
            own,
            [row for row in means if (row["study"], row["stage"]) == key],
            endpoints,
            digits,
            cautions[key[0]],
        )
        for key, own in stages.items()
    )
    return "\n".join(map(renderers[style], [*tables, *claims]))


def _claim_table(state: StudyState, digits: int) -> _Table:
    claim, found = state.plan.study.claim, method_rows(state)
    header = [
        "Method",
        "Best setting",
        f"{claim.metric} {'↓' if claim.lower else '↑'}",
        "Seeds",
        "Settings tried",
        f"Tuning cost ({claim.at})",
    ]
    rows = [
        [
            row["method"],
            row["settings"] or _NOTHING,
            _cell([row | {"n_missing": row["failed"]}] if row["mean"] is not None else [], digits),
            str(row["seeds"]),
            str(row["trials"]),
            f"{row['search_cost']:,.{3 if row['search_cost'] >= 1e6 else 6}g}",
        ]
        for row in found
    ]
    caption = f"{state.name}: mean ± standard error over the confirmation's seeds. {state.sentence}"
    if any(row["failed"] for row in found):
        caption += " † Some runs failed. They are left out of the mean, and count as losses in the verdict."
    return _Table(caption, header, rows)


def _tabulated(
    cells: list[dict[str, Any]],
    means: list[dict[str, Any]],
    endpoints: list[str],
    digits: int,
    cautions: list[str],
) -> _Table:
    found = defaultdict(list)
    for row in means:
        found[row["method"], row["cuts"], row["family"], row["endpoint"]].append(row)
    columns = [
        (family, endpoint)
        for family in dict.fromkeys(cell["family"] for cell in cells)
        for endpoint in endpoints
    ]
    directions = {(row["family"], row["endpoint"]): row["direction"] for row in means}
    header = ["Method"]
    for family, endpoint in columns:
        name = ", ".join(filter(None, [family, endpoint if len(endpoints) > 1 or not family else None]))
        header.append(name + {"higher": " ↑", "lower": " ↓"}.get(str(directions.get((family, endpoint))), ""))
    rows = [
        [
            f"{method or 'runs'}{'' if cuts == 'none' else f' [{cuts}]'}",
            *(_cell(found[method, cuts, *column], digits) for column in columns),
        ]
        for method, cuts in dict.fromkeys((cell["method"], cell["cuts"]) for cell in cells)
    ]
    seeds = sorted({row["n_seeds"] for row in means} or {0})
    span = f"{seeds[0]} to {seeds[-1]} seeds" if seeds[1:] else f"{seeds[0]} seed{'s' * (seeds[0] != 1)}"
    place = ", ".join(filter(None, [cells[0]["study"], cells[0]["stage"]]))
    caption = (
        f"{', '.join(endpoints)}{f' in {place}' if place else ''}: mean ± standard error over {span}, "
        "each averaged over its orders."
    )
    if any(row["n_missing"] for row in means):
        caption += " † Some runs failed or are unfinished, and are left out."
    return _Table(" ".join([caption, *cautions]), header, rows)


def _cell(rows: list[dict[str, Any]], digits: int) -> str:
    if len(rows) != 1:
        return "mixed units" if rows else _NOTHING
    mean, se = round(rows[0]["mean"], digits) + 0.0, rows[0]["se"]
    text = f"{mean:.{digits}f}".replace("-", "−") + ("" if se is None else f" ± {se:.{digits}f}")
    return text + " †" * bool(rows[0]["n_missing"])


def _markdown(table: _Table) -> str:
    def escaped(text: str) -> str:
        # An underscore within a word is no emphasis.
        return re.sub(r"[\\`*|<>\[\]&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _UNPRINTABLE.sub(" ", text))

    header, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in (table.header, *table.rows))
    return "\n".join(
        [header, "|---|" + "--:|" * (len(table.header) - 1), *rows, "", escaped(table.caption), ""]
    )


def _latex(table: _Table) -> str:
    def escaped(text: str) -> str:
        return _UNPRINTABLE.sub(" ", text).translate(str.maketrans(_LATEX))

    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in (table.header, *table.rows))
    opening = [r"\begin{table}", r"\centering", rf"\caption{{{escaped(table.caption)}}}"]
    columns = rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}"
    body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*opening, columns, *body, r"\end{tabular}", r"\end{table}", ""])
