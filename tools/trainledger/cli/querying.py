"""Commands that read a ledger through its views."""

import textwrap
from typing import Annotated

from trainledger.cli.declaring import Argument, subcommand
from trainledger.cli.options import Format, FormatOption, LedgerArgument
from trainledger.cli.output import print_rows, print_table, printable, progress_bar
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import choose_from


@subcommand
def sql(
    ledger: LedgerArgument,
    query: Annotated[str, Argument(help="DuckDB SQL over the views.")],
    format: FormatOption = Format.TABLE,
) -> None:
    """Query the ledger in SQL, also while jobs write to it.

    Example: trainledger sql demo "select method, count(*) from runs group by all"
    """
    from trainledger.queries.engine import connection

    with progress_bar("Querying"):
        rows = connection.query(ledger, query)
    print_table(rows, format)


@subcommand
def views(
    ledger: LedgerArgument,
    name: Annotated[str | None, Argument(help="Show only this view.")] = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """List the SQL views, with their columns and units.

    Example: trainledger views demo budget
    """
    from trainledger.queries.engine.catalog import describe_views

    columns = describe_views(ledger).to_pylist()
    by_view: dict[str, list[dict[str, str]]] = {}
    for column in columns:
        by_view.setdefault(column["view"], []).append(column)
    if name is not None:
        if name not in by_view:
            raise BadInput(f"there is no view {name!r}; {choose_from(name, by_view)}")
        by_view = {name: by_view[name]}
    if format is not Format.TABLE:
        print_rows(
            list(columns[0]), [list(each.values()) for same in by_view.values() for each in same], format
        )
        return
    for view, same in by_view.items():
        listed = ", ".join(each["column"] + (f" [{each['unit']}]" if each["unit"] else "") for each in same)
        for text, indent in ((f"{view}: {same[0]['description']}", ""), (listed, "    ")):
            print(
                textwrap.fill(printable(text), 110, initial_indent=indent, subsequent_indent=indent or "  ")
            )
