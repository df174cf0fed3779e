"""Commands for jobs in other languages, and for watching any job."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from trainledger.cli.declaring import Option, subcommand
from trainledger.cli.options import Format, FormatOption, LedgerArgument
from trainledger.cli.output import counted, json_text, note, print_csv_row, printable
from trainledger.ledger.store.reader import Ledger

Row = dict[str, Any]

_POLL_INTERVAL_S = 0.2
_HEADER = ("time_ns", "run_id", "attempt", "seq", "kind")


@subcommand
def ingest(
    ledger: LedgerArgument,
    run_id: Annotated[
        str | None, Option(help="The run for lines that have no run_id. Default: a new run.")
    ] = None,
    method: Annotated[str | None, Option(help="The run's method.")] = None,
    seed: Annotated[int | None, Option(help="The run's seed.")] = None,
    name: Annotated[str | None, Option(help="The run's name.")] = None,
) -> None:
    """Log from any language: record JSON Lines from standard input, and print their runs' ids.

    Example: echo '{"kind": "log", "step": 0, "values": {"loss": 0.3}}' | trainledger ingest runs
    """
    from trainledger.ledger.leaves.streaming import ingest as ingesting
    from trainledger.ledger.leaves.streaming.lines import Start

    counts = ingesting.ingest(sys.stdin.buffer, ledger, run_id, Start(method=method, seed=seed, name=name))
    for each in counts:
        print(printable(each))
    note(f"Recorded {counted(sum(counts.values()), 'event')} in {counted(len(counts), 'run')}.")


@subcommand
def schema() -> None:
    """Print the JSON Schema of the lines that `ingest` takes.

    Example: trainledger schema > lines.schema.json
    """
    from trainledger.ledger.leaves.streaming.lines import line_schema

    print(json.dumps(line_schema(), indent=2))


@subcommand
def tail(
    ledger: LedgerArgument,
    last: Annotated[int, Option("--last", "-n", min=0, help="First print this many earlier events.")] = 10,
    follow: Annotated[bool, Option(help="Wait for new events, until Ctrl-C.")] = True,
    kind: Annotated[
        list[str] | None, Option(help="Only this kind of event, such as scalars. Repeatable.")
    ] = None,
    run: Annotated[str, Option(metavar="ID", help="Only this run.")] = "",
    format: FormatOption = Format.TABLE,
) -> None:
    """Print logged values and other events as jobs write them.

    Example: trainledger tail runs --kind scalars --kind evaluation
    """
    from trainledger.ledger.leaves.streaming.following import Follower

    follower = Follower(Ledger(ledger), kind or (), run)

    def events() -> Iterator[Row]:
        yield from follower.latest(last)
        while follow and not Path(ledger).is_file():  # A published file never grows.
            sys.stdout.flush()
            time.sleep(_POLL_INTERVAL_S)
            yield from follower.news()

    with suppress(KeyboardInterrupt):
        {Format.TABLE: _print_lines, Format.CSV: _print_csv, Format.JSON: _print_array}[format](events())


def _fields(row: Row) -> Row:
    if row["kind"] == "scalars":
        return {"step": row["step"], **dict(zip(row["names"] or (), row["values"] or (), strict=False))}
    return {name: value for name, value in row.items() if name not in _HEADER and value not in (None, [])}


def _print_lines(events: Iterator[Row]) -> None:
    for row in events:
        when = datetime.fromtimestamp((row["time_ns"] or 0) / 1e9).time().isoformat("milliseconds")
        fields = " ".join(f"{name}={json_text(value)[:100]}" for name, value in _fields(row).items())
        print(printable(f"{when}  {row['run_id'] or '-'}  {row['kind']}  {fields}").replace("\n", "\\n"))


def _print_csv(events: Iterator[Row]) -> None:
    print_csv_row([*_HEADER, "fields"])
    for row in events:
        print_csv_row([*(row[name] for name in _HEADER), _fields(row)])


def _print_array(events: Iterator[Row]) -> None:
    """An event to a line. The array is closed however the command ends."""
    print("[")
    try:
        for index, row in enumerate(events):
            print("," if index else " ", json_text(row), sep="")
    finally:
        print("]")
