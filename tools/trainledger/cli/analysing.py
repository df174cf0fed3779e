"""Commands that turn a ledger into conclusions."""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec

from trainledger.cli.declaring import Option, subcommand
from trainledger.cli.options import Format, FormatOption, IntoOption, LedgerArgument
from trainledger.cli.output import (
    CHECK_FAILED,
    note,
    print_line,
    print_rows,
    print_structs,
    printable,
    progress_bar,
)
from trainledger.ledger.events.analysis import ContrastResult, KillVerdict, PredictionVerdict
from trainledger.ledger.messages.errors import BadInput

if TYPE_CHECKING:
    from trainledger.queries.leaves.studies.scripts.study import StudyState


DeltaOption = Annotated[
    float | None, Option(help="The smallest difference that matters, in the metric's own unit.")
]

_ROWS_IN_A_TABLE = 40
_BRIEF = "contrast", "estimate", "se", "low", "high", "p_adjusted", "delta", "relevance", "status"


@subcommand
def analyze(
    ledger: LedgerArgument,
    endpoint: Annotated[
        str | None,
        Option(help="In an order study, compare all pairs of orders on this result, such as mean_final."),
    ] = None,
    delta: DeltaOption = None,
    verdicts: Annotated[
        bool,
        Option(
            "--verdicts",
            help="In an order study, print only the tests that could refute its claim (the kill rules).",
        ),
    ] = False,
    into: IntoOption = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Print a study's verdict, and the tests behind it.

    For a study of your script, it prints each method's result and whether the claim is supported. For an order
    study, it tests the differences between orders and methods, and records the results in the ledger.

    Example: trainledger analyze runs

    Example: trainledger analyze demo --endpoint mean_final --delta 0.02
    """
    from trainledger.queries.leaves.studies.inference import analysis

    if verdicts and endpoint:
        raise BadInput(
            "the kill rules use only the tests in the study's plan, so --verdicts takes no --endpoint"
        )
    with progress_bar("Analysing"):
        result = analysis.analyze(ledger, endpoint=endpoint, delta=delta, into=into)
    if result.claims and not (result.contrasts or result.verdicts):
        print_claims(result.claims, format)
        sys.exit(CHECK_FAILED if result.failed_checks else 0)
    for claim in result.claims:
        note(claim.sentence)
    if verdicts:
        print_structs(KillVerdict, result.verdicts, format)
    elif format is Format.TABLE:
        _print_strongest(result.contrasts)
        if result.verdicts:
            print()
            print_structs(KillVerdict, result.verdicts, format)
        if result.predictions:
            print()
            print_structs(PredictionVerdict, result.predictions, format)
    else:
        names = [name.removeprefix("contrast_") for name in ContrastResult.__struct_fields__]
        print_rows(names, list(map(msgspec.structs.astuple, result.contrasts)), format)
        for each in result.verdicts:
            note(f"{each.rule}: {each.verdict}: {each.evidence}")
        for tested in result.predictions:
            note(f"{tested.prediction}: {tested.verdict}: {tested.evidence}")
    for label, number in Counter(each.label for each in result.contrasts).items():
        note(f"{number:,} {label} contrasts, under seal {result.seal}.")
    note(
        "The confidence intervals hold for all contrasts at once, and they decide the verdicts. The test "
        "assumes that noise is symmetric."
    )
    if result.failed_checks:
        note(f"These checks failed, so confirmatory results are withheld: {', '.join(result.failed_checks)}.")
    if result.failed_checks or any(claim.faults for claim in result.claims):
        sys.exit(CHECK_FAILED)


def print_claims(states: "Sequence[StudyState]", format: Format) -> None:
    """Print a row for each method of each study, then what the checks found, and last the verdict."""
    from trainledger.queries.leaves.studies.scripts.tables import finding_lines, full_rows, headed_method_rows

    if format is not Format.TABLE:
        rows = [row for state in states for row in full_rows(state)]
        print_rows(list(rows[0]), [list(row.values()) for row in rows], format)
    for number, state in enumerate(states):
        if format is Format.TABLE:
            rows, names = headed_method_rows(state), {"mean": state.plan.study.claim.metric}
            if len(states) > 1:
                print_line(f"{state.name}:")
            print_rows(
                [names.get(name, name) for name in rows[0]], [list(row.values()) for row in rows], format
            )
            print()
        sys.stdout.flush()
        for line in finding_lines(state):
            note(line)
        (print_line if format is Format.TABLE else note)(state.sentence)
        if format is Format.TABLE and number + 1 < len(states):
            print()


def _print_strongest(contrasts: list[ContrastResult]) -> None:
    ranked = sorted(contrasts, key=lambda each: -abs((each.estimate or 0) / each.se) if each.se else 0)
    shown = contrasts if len(contrasts) <= _ROWS_IN_A_TABLE else ranked[:_ROWS_IN_A_TABLE]
    several = len({(each.study, each.stage) for each in contrasts}) > 1
    names = ("study", "stage", *_BRIEF) if several else _BRIEF
    print_rows(names, [[getattr(each, name) for name in names] for each in shown], Format.TABLE)
    if len(shown) < len(contrasts):
        print(
            f"These are the {len(shown)} contrasts with the largest t statistics, of {len(contrasts):,}. "
            "--format csv prints them all."
        )


@subcommand
def seeds(
    ledger: LedgerArgument,
    delta: DeltaOption = None,
    power: Annotated[float, Option(help="The statistical power to plan for.")] = 0.8,
    format: FormatOption = Format.TABLE,
) -> None:
    """Estimate how many seeds a study needs, from the variance of its runs so far.

    For a study of your script, --delta is the true lead that you expect, and --power is the chance that you
    want of showing it.

    Example: trainledger seeds demo --delta 0.02
    """
    from trainledger.queries.leaves.studies.inference.seeds import SeedsNeeded, seeds_needed

    with progress_bar("Analysing"):
        needed = seeds_needed(ledger, delta=delta, power=power)
    print_structs(SeedsNeeded, needed, format)
    note(f"To settle every comparison, use {max(each.seeds for each in needed):,} seeds.")


@subcommand
def report(
    ledger: LedgerArgument,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.")] = Path("report.html"),
    figures: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also save each figure here as SVG.")
    ] = None,
) -> None:
    """Write a study's conclusion and figures as one self-contained HTML page.

    Example: trainledger report demo -o report.html
    """
    from trainledger.queries.leaves.studies.report import page

    with progress_bar("Writing the report"):
        page.report(ledger, output, figures=figures)
    print(printable(str(output)))
