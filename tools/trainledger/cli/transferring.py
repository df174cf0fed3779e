"""Commands that copy a ledger, or some of it."""

from pathlib import Path
from typing import Annotated

from trainledger.cli.declaring import Argument, Option, subcommand
from trainledger.cli.options import LedgerArgument
from trainledger.cli.output import counted, note, progress_bar

UrlArgument = Annotated[str, Argument(metavar="URL", help="A folder, or s3://bucket/prefix.")]
BlobsOption = Annotated[bool, Option(help="Also copy the checkpoints, artifacts and code.")]


@subcommand
def push(
    ledger: LedgerArgument,
    url: UrlArgument,
    blobs: BlobsOption = True,
    follow: Annotated[bool, Option("--follow", help="Keep copying while jobs write, until Ctrl-C.")] = False,
) -> None:
    """Copy a ledger to a folder or S3. It sends only what is new, and never overwrites.

    Example: trainledger push runs s3://my-bucket/runs --follow
    """
    from trainledger.ledger.leaves.transfer import remote

    with progress_bar("Copying"):
        gained = remote.push(ledger, url, blobs=blobs, follow=follow)
    _print_copied(gained)


@subcommand
def pull(url: UrlArgument, ledger: LedgerArgument, blobs: BlobsOption = True) -> None:
    """Copy a ledger from a folder or S3, checking every hash.

    Example: trainledger pull s3://my-bucket/runs runs
    """
    from trainledger.ledger.leaves.transfer import remote

    with progress_bar("Copying"):
        gained = remote.pull(url, ledger, blobs=blobs)
    _print_copied(gained)


@subcommand
def export(
    ledger: LedgerArgument,
    new: Annotated[Path, Argument(metavar="NEW", help="A new or empty folder.")],
    where: Annotated[
        str | None, Option(metavar="SQL", help="Only the runs that meet this condition, such as 'lr < 0.1'.")
    ] = None,
    blobs: BlobsOption = True,
) -> None:
    """Write the chosen runs to a new, compact ledger, and print its seal.

    Example: trainledger export runs paper --where "method = 'sgd'"
    """
    from trainledger.queries.leaves.export import export as exporting

    with progress_bar("Exporting"):
        done = exporting.export(ledger, new, where=where, blobs=blobs)
    print(done.seal)
    note(
        f"Exported {counted(done.runs, 'run')}, and left out {done.left_out:,}. The source's seal is {done.source_seal}."
    )


def _print_copied(n_commits: int) -> None:
    print(
        f"Copied {counted(n_commits, 'commit')} of new events."
        if n_commits
        else "There were no new events to copy."
    )
