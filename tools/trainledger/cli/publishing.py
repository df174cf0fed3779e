"""The commands that write a claim as one file, and that check such a file."""

import shutil
import sys
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from trainledger.cli.declaring import Argument, Option, subcommand
from trainledger.cli.integrity import signing
from trainledger.cli.options import (
    AtOption,
    BudgetOption,
    ByOption,
    Format,
    FormatOption,
    InputsOption,
    LearnerOption,
    LedgerArgument,
    LowerOption,
    MaxDiskOption,
    MaxMemoryOption,
    NoSandboxOption,
    PublicKeyOption,
    RunCodeOption,
    SelectByOption,
    SelectLowerOption,
    SigningKeyOption,
    TuneOption,
    WhereOption,
)
from trainledger.cli.output import (
    CHECK_FAILED,
    INCONCLUSIVE,
    counted,
    note,
    print_line,
    print_structs,
    progress_bar,
)
from trainledger.cli.reviewing import consent, script_log

if TYPE_CHECKING:
    from trainledger.replay.leaves.review.reviewing import Review


@subcommand
def publish(
    ledger: LedgerArgument,
    file: Annotated[Path, Argument(metavar="FILE", help="The zip file to write.")],
    study: Annotated[
        str | None,
        Option(metavar="NAME", help="The study to publish. Needed only if the ledger has several."),
    ] = None,
    key: SigningKeyOption = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="For runs with no study file: the metric to compare on.")
    ] = None,
    better: Annotated[
        str | None,
        Option(metavar="METHOD", help="For runs with no study file: the method that you claim is better."),
    ] = None,
    margin: Annotated[
        float, Option(help="For runs with no study file: claim a lead of more than this.")
    ] = 0.0,
    by: ByOption = "method",
    at: AtOption = "examples",
    lower: LowerOption = None,
    budget: BudgetOption = None,
    where: WhereOption = None,
    tune: TuneOption = None,
    select_by: SelectByOption = None,
    select_lower: SelectLowerOption = None,
) -> None:
    """Write a claim, its runs and their code to one file, which anyone can review.

    It prints a sentence to put in your paper, with a hash that identifies the file (its seal). It also lists
    the data files that a reviewer must get from you. For runs with no study file, state the claim with --metric
    and --better, and the options of `compare`.

    Example: trainledger publish runs paper.zip

    Example: trainledger publish runs paper.zip --metric test/loss --better muon --at flops
    """
    from trainledger.replay.leaves.review import publishing

    with signing("Publishing", key) as passphrase:
        done = publishing.publish(
            ledger,
            file,
            study=study,
            key=key,
            passphrase=passphrase,
            metric=metric,
            better=better,
            margin=margin,
            by=by,
            at=at,
            lower=lower,
            budget=budget,
            where=where,
            tune=tune or (),
            select_by=select_by,
            select_lower=select_lower,
        )
    note(f"{file} has {done.size_bytes / 1e6:,.1f} MB, and holds:")
    note(f"  {done.claim}")
    note(
        f"  {counted(done.runs, 'run')}, of which {done.failed_runs:,} failed, and "
        f"{counted(done.states, 'checkpoint')}."
    )
    if done.related_runs:
        note(
            f"  The claim does not use {done.related_runs:,} of those runs. They show a reviewer what else you tried."
        )
    for heading, names in {
        "  Your code and configs": done.files,
        "A reviewer needs these data files, which are not included": done.inputs,
    }.items():
        if names:
            note(f"{heading}: {', '.join(names)}")
    if done.other_runs_left_out:
        note(
            f"It leaves out {counted(done.other_runs_left_out, 'run')} from outside this study, and records that count."
        )
    for leak in done.leaks:
        note(f"warning: the file is not anonymous, since {leak}")
    for fault in done.faults:
        note(f"warning: a review will object that {fault}")
    print_line(done.citation)


@subcommand
def review(
    file: Annotated[Path, Argument(metavar="FILE", help="The zip file that `trainledger publish` wrote.")],
    run_code: RunCodeOption = False,
    seal: Annotated[
        str | None, Option(metavar="HASH", help="Check the file against this hash, which the paper gives.")
    ] = None,
    key: PublicKeyOption = None,
    plan: Annotated[
        str | None,
        Option(
            metavar="HASH", help="Check the plan against this hash, which the author posted before the runs."
        ),
    ] = None,
    data: InputsOption = None,
    minutes: Annotated[float, Option(help="The time limit, in minutes.")] = 10,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the review as an HTML page.")
    ] = None,
    no_sandbox: NoSandboxOption = False,
    max_memory: MaxMemoryOption = None,
    max_disk: MaxDiskOption = None,
    learner: LearnerOption = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Check a published claim: that the comparison was fair, and that its results reproduce.

    With --run-code, it runs the author's training again in a sandbox. It exits with 0 if the claim is supported,
    1 if it is refuted, and 3 if the review is inconclusive.

    Example: trainledger review paper.zip --run-code --data ~/corpora -o review.html
    """
    began_s = time.monotonic()
    from trainledger.replay.leaves.recipes.limits import Limits
    from trainledger.replay.leaves.review import reviewing
    from trainledger.replay.leaves.review.rows import Row

    limits: dict[str, Any] = {"memory_gib": max_memory, "disk_gib": max_disk}
    with script_log() as log, ExitStack() as bar:
        found = reviewing.review(
            file,
            run_code=consent(run_code, bar),
            seal=seal,
            key=key,
            plan=plan,
            data=data or (),
            minutes=minutes,
            output=output,
            sandbox=not no_sandbox,
            limits=Limits(**{name: value for name, value in limits.items() if value is not None}),
            learners=learner or (),
            log=log,
            progress=bar.enter_context(progress_bar("Replayed")),
            began_s=began_s,
        )
    if format is Format.TABLE:
        _print_review(found)
    else:
        print_structs(Row, found.rows, format)
    if found.verdict != "supported":
        sys.exit(CHECK_FAILED if found.verdict == "refuted" else INCONCLUSIVE)


def _print_review(found: "Review") -> None:
    def paragraph(opening: str, text: str) -> None:
        width = max(shutil.get_terminal_size((120, 0)).columns, len(opening) + 40)
        wrapper = textwrap.TextWrapper(
            width, opening, " " * len(opening), break_long_words=False, break_on_hyphens=False
        )
        for line in wrapper.wrap(text):
            print_line(line)

    paragraph("Claim: ", found.claim)
    print()
    for row in found.rows[:-1]:
        paragraph(f"{row.check:<14}{row.status:<11}", row.detail)
    print()
    paragraph("", found.limits)
    print()
    print_line(f"{found.verdict}: {found.sentence}")
