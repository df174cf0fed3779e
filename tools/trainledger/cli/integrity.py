"""Commands that seal a ledger and check its hashes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from getpass import getpass
from pathlib import Path
from typing import Annotated

from trainledger.cli.declaring import Option, subcommand
from trainledger.cli.options import LedgerArgument, PublicKeyOption, SigningKeyOption
from trainledger.cli.output import CHECK_FAILED, counted, note, progress_bar
from trainledger.ledger.store import verify as hashes

_ABSENT_SHOWN = 20


@subcommand
def seal(ledger: LedgerArgument, key: SigningKeyOption = None) -> None:
    """Print one hash of everything in the ledger so far (a seal).

    Publish it, and anyone can check with `verify --seal` that nothing has been changed or removed since.

    Example: trainledger seal demo --key ~/.ssh/id_ed25519 > demo.seal
    """
    with signing("Sealing", key) as passphrase:
        digest = hashes.seal(ledger, key=key, passphrase=passphrase)
    print(digest)


@contextmanager
def signing(description: str, key: Path | None) -> Iterator[Callable[[], str]]:
    """Show a progress bar, and give a function that asks for the key's passphrase."""
    with ExitStack() as showing:

        def passphrase() -> str:
            showing.close()  # The bar would draw over the prompt.
            typed = getpass(f"Passphrase for {key}: ")
            showing.enter_context(progress_bar(description))
            return typed

        showing.enter_context(progress_bar(description))
        yield passphrase


@subcommand
def verify(
    ledger: LedgerArgument,
    seal: Annotated[
        str | None,
        Option(
            metavar="HASH",
            help="Also check the ledger against this hash, which `trainledger seal` printed for its author.",
        ),
    ] = None,
    key: PublicKeyOption = None,
    blobs: Annotated[bool, Option(help="Also check the checkpoints and artifacts.")] = True,
) -> None:
    """Check that the ledger is undamaged and, with --seal, that it is the one that was published.

    Example: trainledger verify demo --seal "$(cat demo.seal)"
    """
    with progress_bar("Verifying"):
        found = hashes.verify(ledger, seal=seal, key=key, blobs=blobs)
    counts = {
        "event": found.events,
        "byte": found.size_bytes,
        "commit": found.commits,
        "stream": found.streams,
    }
    if found.blobs:
        counts["large blob"] = found.blobs
    print(
        "the rest is sound:" if found.damaged else "ok:",
        ", ".join(counted(number, noun) for noun, number in counts.items()),
    )
    if found.signed_by is not None:
        print(f"ok: seal {found.seal} is signed by {found.signed_by}")
    if found.commits_after_seal is not None:
        print(
            f"ok: nothing that the seal covers has changed; {found.commits_after_seal:,} commits came after it"
        )
    for stream, size in found.uncommitted_bytes.items():
        note(f"stream {stream} has {size:,} uncommitted bytes: its job is still writing, or was killed")
    for holding in found.absent[:_ABSENT_SHOWN]:
        note(f"{holding} is absent: pruned, or left out of this copy")
    if len(found.absent) > _ABSENT_SHOWN:
        note(f"{len(found.absent) - _ABSENT_SHOWN:,} more checkpoints and artifacts are absent")
    if found.damaged:
        note(f"error: {counted(len(found.damaged), 'stream')} could not be verified")
        sys.exit(CHECK_FAILED)
