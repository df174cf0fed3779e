"""Commands for everyday tracking: listing runs, and annotating them."""

from typing import Annotated

import pyarrow as pa

from trainledger.cli.declaring import Argument, Option, subcommand
from trainledger.cli.options import Format, FormatOption, LedgerArgument
from trainledger.cli.output import counted, note, print_structs, print_table, progress_bar
from trainledger.ledger.messages.errors import BadInput

MAX_SHOWN_OF_A_KIND = 8


@subcommand
def list_(
    ledger: LedgerArgument,
    where: Annotated[
        str | None, Option(metavar="SQL", help="A condition on labels, config keys and metrics.")
    ] = None,
    sort: Annotated[
        list[str] | None, Option(metavar="NAME", help="Sort by this; -NAME descends. Repeatable.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option("--column", metavar="NAME", help="Show this, or all that match 'val/*'. Repeatable."),
    ] = None,
    hidden: Annotated[bool, Option("--hidden", help="List hidden runs too.")] = False,
    limit: Annotated[int | None, Option(min=0, metavar="N", help="Only the first N.")] = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """List runs, with the config keys that differ and the last value of each metric.

    Example: trainledger list runs --where "lr < 0.1" --sort val/loss
    """
    from trainledger.queries.tracking.listing import listing

    with progress_bar("Reading"):
        table, params, metrics, n_hidden = listing(ledger, where, sort or (), columns or (), hidden, limit)
    spare = params[MAX_SHOWN_OF_A_KIND:] + metrics[MAX_SHOWN_OF_A_KIND:] if format is Format.TABLE else []
    dropped = set(spare)
    if format is Format.TABLE and not columns:
        dropped |= {"name"} if table["name"].null_count == len(table) else set()
        dropped |= {f"config.{name}" for name in ("seed", "method") if _repeats(table, name)}
    print_table(
        table.select([place for place, name in enumerate(table.column_names) if name not in dropped]), format
    )
    if spare:
        note(f"Not shown: {counted(len(spare), 'more column')}. Choose with --column, or use --format csv.")
    if n_hidden:
        note(f"Not shown: {counted(n_hidden, 'hidden run')}. Add --hidden.")


def _repeats(table: pa.Table, label: str) -> bool:
    """Return whether the config's key of this name only says again what the run's label does."""
    names = label, f"config.{label}"
    return (
        set(names) <= set(table.column_names) and table[names[0]].to_pylist() == table[names[1]].to_pylist()
    )


@subcommand
def annotate(
    ledger: LedgerArgument,
    run: Annotated[str, Argument(metavar="RUN", help="Its id, the start of its id, or its name.")],
    name: Annotated[str | None, Option(metavar="TEXT", help="Show the run under this name.")] = None,
    unname: Annotated[bool, Option("--unname", "--no-name", help="Go back to its own name.")] = False,
    tags: Annotated[
        list[str] | None, Option("--tag", metavar="TAG", help="A word, or key=value. Repeatable.")
    ] = None,
    untag: Annotated[list[str] | None, Option(metavar="TAG", help="Remove a tag. Repeatable.")] = None,
    text: Annotated[str | None, Option("--note", metavar="TEXT", help="Set its note.")] = None,
    unnote: Annotated[bool, Option("--unnote", "--no-note", help="Remove its note.")] = False,
    hide: Annotated[
        bool | None, Option("--hide/--unhide", help="Leave it out of list and compare, or put it back.")
    ] = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Name, tag, note or hide a run. Each change is a new event, and nothing is erased.

    Example: trainledger annotate runs 4f2a --name baseline --tag paper --note "the run in figure 2"
    """
    from trainledger.queries.tracking import annotating

    if (unname and name is not None) or (unnote and text is not None):
        raise BadInput("a name or note cannot be both given and removed")
    labels = annotating.annotate(
        ledger,
        run,
        name="" if unname else name,
        tags=tags or (),
        untag=untag or (),
        note="" if unnote else text,
        hide=hide,
    )
    print_structs(annotating.Labels, [labels], format)
