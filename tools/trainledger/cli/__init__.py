"""The command line. A command parses, calls and prints, and imports torch or DuckDB only when it runs."""

import io
import signal
import sys
import warnings

import click

from trainledger.cli.output import BAD_INPUT, CHECK_FAILED, note
from trainledger.cli.survey import CommandsByJob
from trainledger.ledger.messages.errors import BadInput, LedgerError, WriteFailed

app = CommandsByJob(
    help="An experiment tracker whose results a stranger can check. A ledger is a folder of runs.\n\n"
    "Example: trainledger list runs",
    epilog="Exit status: 0 fine, 1 a check failed, 2 bad input or usage, 3 inconclusive.",
)
click.version_option(
    package_name="trainledger", message="trainledger %(version)s", help="Print the version."
)(app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"notice: {message}\n"
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="trainledger")
    except LedgerError as error:
        note(f"error: {error}")
        sys.exit(BAD_INPUT if isinstance(error, BadInput | WriteFailed) else CHECK_FAILED)
    except OSError as error:
        note(f"error: {error}")
        sys.exit(BAD_INPUT)
