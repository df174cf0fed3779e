"""The command that asks whether runs can fairly be compared."""

import sys
from typing import TYPE_CHECKING, Annotated

from trainledger.cli.declaring import Option, subcommand
from trainledger.cli.options import Format, FormatOption, LedgerArgument
from trainledger.cli.output import CHECK_FAILED, note, print_line, print_rows, print_structs, progress_bar

if TYPE_CHECKING:
    from trainledger.queries.leaves.checks.contract import CheckResult


@subcommand
def check(
    ledger: LedgerArgument,
    runs: Annotated[
        list[str] | None,
        Option(
            "--run",
            metavar="ID",
            help="Check only these runs, against each other. The start of an id is enough. Repeatable.",
        ),
    ] = None,
    offenders: Annotated[bool, Option("--offenders", help="List every event that fails a check.")] = False,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 on a notice too, and not only on a failed check.")
    ] = False,
    format: FormatOption = Format.TABLE,
) -> None:
    """Check that a study was fair: its runs had the same data, budget and tuning, as planned.

    In any job, it also looks for three common bugs: repeated batches, ranks that train on the same data, and
    NaN losses.

    Example: trainledger check runs

    Example: trainledger check runs --run 4f2a --run 91c0
    """
    from trainledger.queries.engine.session import Session
    from trainledger.queries.leaves.checks import contract

    with Session(ledger) as session:
        chosen = contract.choose_runs(session, runs or ())
        if offenders:
            found = contract.offenders(session)
            print_structs(contract.Offender, found, format)
            failed = any(strict or not each.notice for each in found)
            sys.exit(CHECK_FAILED if failed else 0)
        with progress_bar("Checking"):
            results = contract.run_checks(session)
        if format is Format.TABLE:
            _print_results(results)
        else:
            print_structs(contract.CheckResult, results, format)
        if len(chosen) > 1 and format is Format.TABLE:
            rows = session.rows("select entry, run_id, amount from budget_entries")
            _print_side_by_side({(row["entry"], row["run_id"]): row["amount"] for row in rows}, chosen)
    if all(result.status == "not_applicable" for result in results):
        note("Nothing was checked. To compare jobs, name them: --run ID --run ID")
    if any(result.status == "fail" or (strict and result.status == "notice") for result in results):
        sys.exit(CHECK_FAILED)


def _print_results(results: "list[CheckResult]") -> None:
    for each in results:
        if each.status == "pass":
            print(f"{each.check}: pass, {each.n_examined:,} examined.")
        elif each.status != "not_applicable":
            place = f"run {each.run_id}" + ("" if each.seq is None else f", seq {each.seq}")
            share = f"{each.n_offending:,} of {each.n_examined:,} examined"
            names_its_place = each.run_id is None or each.run_id in str(each.detail)
            first = "First" if names_its_place else f"The first is {place}"
            print_line(f"{each.check}: {each.status}, {share}. {first}: {each.detail}.")


def _print_side_by_side(amounts: dict[tuple[str, str], int], runs: list[str]) -> None:
    rows = []
    for entry in sorted({entry for entry, _ in amounts}):
        each = [amounts.get((entry, run_id)) for run_id in runs]
        rows.append([entry, *each, None if None in each else len(set(each)) == 1])
    if rows:
        print()
        print_rows(["entry", *runs, "equal"], rows, Format.TABLE)
