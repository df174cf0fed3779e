"""Commands that re-execute what a ledger records."""

import shlex
from collections import Counter
from typing import Annotated

import typer

from trainledger.cli.options import (
    DataOption,
    Format,
    FormatOption,
    LearnerOption,
    LedgerArgument,
    WorkersOption,
)
from trainledger.cli.output import CHECK_FAILED, INCONCLUSIVE, note, print_structs, progress_bar

app = typer.Typer()


@app.command()
def audit(
    ledger: LedgerArgument,
    run: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Audit only this run. Repeatable.")
    ] = None,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Audit N runs drawn at random.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Your own seed for that draw.")] = 0,
    workers: WorkersOption = None,
    data: DataOption = None,
    learner: LearnerOption = None,
    launcher: Annotated[
        str, typer.Option(help="A command to start workers under, such as an emulator.")
    ] = "",
    format: FormatOption = Format.TABLE,
) -> None:
    """Re-execute runs, and compare every event and state digest.

    Example: trainledger audit demo --sample 12 --seed 7
    """
    from replay import audit as auditing
    from replay.verdicts import Finding

    with progress_bar("Audited") as progress:
        findings = auditing.audit(
            ledger,
            runs=run or (),
            sample=sample,
            seed=seed,
            workers=workers,
            data=data or (),
            learners=learner or (),
            launcher=shlex.split(launcher),
            progress=progress,
        )
    print_structs(Finding, findings, format)
    counts = Counter(finding.verdict for finding in findings)
    note(", ".join(f"{number:,} {verdict}" for verdict, number in counts.items()) + ".")
    note("Replay cannot confirm seconds, joules, or work that was never logged.")
    if set(counts) != {"exact"}:
        raise typer.Exit(CHECK_FAILED if "mismatch" in counts else INCONCLUSIVE)
