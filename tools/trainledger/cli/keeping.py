"""Commands for what lies outside the chain: artifacts, and jobs' code and kept states."""

from pathlib import Path
from typing import Annotated

import msgspec

from trainledger.cli.declaring import Argument, Option, subcommand
from trainledger.cli.options import Format, FormatOption, LedgerArgument
from trainledger.cli.output import counted, json_text, note, print_line, print_structs, progress_bar
from trainledger.ledger.events.recipes import Source

_MAX_INPUTS_SHOWN = 30
_NO_DIGEST = {
    "secret": "left out, since it holds a secret",
    "changed": "changed before it was hashed",
    "hashing": "not hashed before the job ended",
}


@subcommand
def artifacts(
    ledger: LedgerArgument,
    run: Annotated[str, Argument(metavar="RUN", help="A run's id, the start of it, or its name.")],
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Only this artifact.")] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="PATH", help="Write it to this file or new folder.")
    ] = None,
    version: Annotated[int | None, Option(min=1, help="Which version. Default: the last.")] = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """List the files that a run logged, or fetch one.

    Example: trainledger artifacts runs 3f9c model.safetensors -o model.safetensors
    """
    from trainledger.ledger.leaves.files import fetching as files
    from trainledger.queries.engine.session import Session
    from trainledger.queries.tracking.annotating import id_of

    with Session(ledger) as session:
        run = id_of(session, run)
    print_structs(files.ArtifactVersion, files.artifacts(ledger, run, name, out=out, version=version), format)


@subcommand
def checkout(
    ledger: LedgerArgument,
    run: Annotated[str, Argument(metavar="RUN", help="A run's id, the start of it, or its name.")],
    folder: Annotated[Path, Argument(metavar="FOLDER", help="A new or empty folder.")],
    attempt: Annotated[
        int | None,
        Option(min=1, help="For a job that was restarted, the code of its Nth start. Default: the last."),
    ] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print the details as JSON, with every data file.")
    ] = False,
) -> None:
    """Write a run's code and requirements to a folder, and print its command and data files.

    Example: trainledger checkout runs 3f9c code
    """
    from trainledger.ledger.leaves.recipes import checkout as checking_out
    from trainledger.queries.engine.session import Session
    from trainledger.queries.tracking.annotating import id_of

    with Session(ledger) as session:
        run = id_of(session, run)
    done = checking_out.checkout(ledger, run, folder, attempt=attempt)
    if as_json:
        print(json_text(msgspec.to_builtins(done)))
        return
    print_line(
        f"Wrote {counted(len(done.files), 'file')} to {folder}, "
        f"and the versions of {counted(len(done.packages), 'package')} to its {checking_out.REQUIREMENTS}."
    )
    print_line(f"It ran under Python {done.python}" + (" as:" if done.command else ", and has no command."))
    if done.command:
        print_line(f"  {done.command}")
    if done.inputs:
        print_line(f"It read {counted(len(done.inputs), 'file')} that the ledger does not hold:")
    for source in sorted(done.inputs, key=lambda each: each.digest is not None)[:_MAX_INPUTS_SHOWN]:
        print_line(f"  {source.path}: {_described(source)}")
    if len(done.inputs) > _MAX_INPUTS_SHOWN:
        print_line(f"  and {len(done.inputs) - _MAX_INPUTS_SHOWN:,} more, which --json lists")
    for gap in done.gaps:
        note(f"The record of its code and data is incomplete: {gap}.")
    if done.attempts > 1:
        note(f"This is attempt {done.attempt} of {done.attempts}. Choose another with --attempt.")


def _described(source: Source) -> str:
    if source.holds == "credential":
        return "a credential"
    facts = [
        f"{counted(source.size_bytes or 0, 'byte')}, SHA-256 {source.digest}"
        if source.digest
        else _NO_DIGEST.get(source.note or "", "no hash")
    ]
    if source.repository:
        facts.append(f"from {source.repository}" + (f" at {source.revision}" if source.revision else ""))
    return ", ".join(facts if source.certain else [*facts, "perhaps not needed"])


@subcommand
def prune(
    ledger: LedgerArgument,
    keep_last: Annotated[
        int | None, Option(min=0, metavar="N", help="Delete all but the last N checkpoints of each job.")
    ] = None,
    artifact: Annotated[
        list[str] | None,
        Option(
            metavar="PATTERN", help="Delete the artifacts whose names match, or all with '*'. Repeatable."
        ),
    ] = None,
    run: Annotated[list[str] | None, Option(metavar="ID", help="Only from this run. Repeatable.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be deleted.")] = False,
    format: FormatOption = Format.TABLE,
) -> None:
    """Free disk space by deleting old checkpoints and artifacts. Logged values are never deleted.

    Example: trainledger prune runs --keep-last 2 --artifact 'samples-*'
    """
    from trainledger.ledger.leaves.files import pruning

    with progress_bar("Pruning"):
        pruned = pruning.prune(
            ledger, keep_last=keep_last, artifacts=artifact or (), runs=run or (), dry_run=dry_run
        )
    print_structs(pruning.Pruned, pruned, format)
    note(f"{'Would free' if dry_run else 'Freed'} {sum(each.freed_bytes for each in pruned):,} bytes.")
    if keep_last is None and not artifact:
        note("Without --keep-last or --artifact, only leftover files are deleted.")
