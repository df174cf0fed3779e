"""The command that serves the dashboard."""

import os
import socket
from typing import Annotated

from trainledger.cli.declaring import Option, subcommand
from trainledger.cli.options import LedgerArgument
from trainledger.cli.output import note


@subcommand
def ui(
    ledger: LedgerArgument,
    port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="The port. Default: the first free port from 8642 on."),
    ] = None,
    browser: Annotated[bool, Option("--browser/--no-browser", help="Open it in a browser.")] = True,
) -> None:
    """Open a live dashboard in your browser.

    It only reads the ledger. Its address contains a secret, and anyone with that address can read the
    ledger too.

    Example: trainledger ui runs --port 8642 --no-browser
    """
    from trainledger.queries.leaves.dashboard import server

    with server.ui(ledger, port=port, browser=False) as dashboard:
        print(dashboard.url, flush=True)
        note(
            "The dashboard is at that address. Any user of this machine who has the address can read the "
            "ledger. Ctrl-C stops it."
        )
        if "SSH_CONNECTION" in os.environ:
            tunnel = f"{dashboard.port}:127.0.0.1:{dashboard.port}"
            note(
                f"To open it on your own machine, first run this on that machine: ssh -N -L {tunnel} "
                f"{socket.gethostname()}"
            )
        if browser:
            dashboard.open_browser()
        dashboard.wait()
