"""The command that asks whether one method is better than another at equal cost."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from trainledger.cli.declaring import Option, subcommand
from trainledger.cli.options import (
    AtOption,
    BudgetOption,
    ByOption,
    Format,
    FormatOption,
    LedgerArgument,
    LowerOption,
    SelectByOption,
    SelectLowerOption,
    TuneOption,
    WhereOption,
)
from trainledger.cli.output import note, print_line, print_rows, print_structs, progress_bar

if TYPE_CHECKING:
    from trainledger.queries.comparison.compare import Comparison


@subcommand
def compare(
    ledger: LedgerArgument,
    metric: Annotated[str, Option(metavar="NAME", help="The metric to compare on.")],
    by: ByOption = "method",
    at: AtOption = "examples",
    lower: LowerOption = None,
    budget: BudgetOption = None,
    target: Annotated[
        float | None,
        Option(metavar="VALUE", help="Also give each method's cost to reach this value."),
    ] = None,
    where: WhereOption = None,
    tune: TuneOption = None,
    select_by: SelectByOption = None,
    select_lower: SelectLowerOption = None,
    alpha: Annotated[float, Option(help="The significance level, for all pairs of methods together.")] = 0.05,
    figure: Annotated[
        Path | None,
        Option("--figure", "-o", metavar="FILE", help="Plot the curves to this file: .png, .svg or .pdf."),
    ] = None,
    sides: Annotated[
        bool,
        Option("--sides", help="Print only each method's mean, without the differences between methods."),
    ] = False,
    format: FormatOption = Format.TABLE,
) -> None:
    """Test which method is better at equal cost, with confidence intervals over seeds.

    It takes each run's score at the same budget. A verdict needs at least five seeds for each method.

    Example: trainledger compare runs --by method --metric val/loss --at flops --figure curves.png
    """
    from trainledger.queries.comparison import compare as comparing
    from trainledger.queries.comparison.pairs import Pair

    notices: list[str] = []
    with progress_bar("Comparing"):
        found = comparing.compare(
            ledger,
            metric=metric,
            by=by,
            at=at,
            lower=lower,
            budget=budget,
            target=target,
            where=where,
            alpha=alpha,
            tune=tune or (),
            select_by=select_by,
            select_lower=select_lower,
            figure=figure,
            notify=notices.append,
        )
    if format is not Format.TABLE:
        print_structs(comparing.Side if sides else Pair, found.sides if sides else found.pairs, format)
    elif sides:
        _print_sides(found, by, target is not None)
    else:
        print_line(f"{found.headline}:")
        for verdict in found.verdicts:
            print_line(f"  {verdict}.")
        print()
        _print_sides(found, by, target is not None)
        print()
        level = f"{100 * (1 - alpha):g}%"
        _print_columns(
            found.pairs,
            ["a", "b", "difference", "low", "high", "p_adjusted", "seeds", "paired", "verdict"],
            {"difference": "a_minus_b", "low": f"low_{level}", "high": f"high_{level}"},
        )
        if found.searches:
            print()
            rows = [
                (
                    search.side,
                    search.best,
                    len(search.trials),
                    sum(each.runs for each in search.trials),
                    search.cost,
                )
                for search in found.searches
            ]
            print_rows([by, "best_setting", "settings_tried", "runs", f"tuning_{at}"], rows, format)
    for message in notices:
        note(f"notice: {message}")


def _print_sides(found: "Comparison", by: str, has_target: bool) -> None:
    """A count of what was left out or tried has a column only if it says something of some side."""
    usual = {"failed": 0, "hidden": 0, "left_out": 0, "configurations": 1, "tried": 1}
    telling = [name for name in usual if any(getattr(side, name) > usual[name] for side in found.sides)]
    on_request = ["reached", "missed", "cost_to_target"] if has_target else []
    _print_columns(
        found.sides,
        ["side", "mean", "sd", "spent", "seeds", "runs", *telling, *on_request],
        {"side": by, "configurations": "configs", "tried": "configs_in_ledger"},
    )


def _print_columns(rows: Sequence[object], names: list[str], headings: dict[str, str]) -> None:
    cells = [[getattr(row, name) for name in names] for row in rows]
    print_rows([headings.get(name, name) for name in names], cells, Format.TABLE)
