"""Commands that seal a ledger and check its hashes."""

from typing import Annotated

import typer

from ledger.store import verify as hashes
from trainledger.cli.options import LedgerArgument
from trainledger.cli.output import note

app = typer.Typer()


@app.command()
def seal(ledger: LedgerArgument) -> None:
    """Seal all that is committed, and print the digest to publish.

    Example: trainledger seal demo > demo.seal
    """
    print(hashes.seal(ledger))


@app.command()
def verify(
    ledger: LedgerArgument,
    seal: Annotated[
        str | None,
        typer.Option(metavar="DIGEST", help="Also check that nothing under this seal has changed."),
    ] = None,
) -> None:
    """Check every hash.

    Example: trainledger verify demo --seal "$(cat demo.seal)"
    """
    found = hashes.verify(ledger, seal=seal)
    print(
        f"ok: {found.events:,} events, {found.size_bytes:,} bytes, {found.commits:,} commits, "
        f"{found.streams:,} streams"
    )
    if found.commits_after_seal is not None:
        print(f"ok: all under the seal is intact; {found.commits_after_seal:,} commits came after it")
    for stream, size in found.uncommitted_bytes.items():
        note(f"stream {stream} has {size:,} uncommitted bytes: a torn tail, or a write in progress")
