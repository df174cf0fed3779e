"""Commands that plan and run studies."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from trainledger._startup import skip_unused_libraries
from trainledger.cli.analysing import print_claims
from trainledger.cli.declaring import Argument, Option, subcommand
from trainledger.cli.options import Format, FormatOption, LedgerArgument, WorkersOption
from trainledger.cli.output import CHECK_FAILED, note, print_rows, print_structs, print_table, progress_bar

if TYPE_CHECKING:
    from trainledger._studies import StudyResult
    from trainledger.learners.study.estimate import Estimate
    from trainledger.queries.engine.session import Session


_BUNDLED = "fashion, quickstart, succession, transport"

StudyArgument = Annotated[
    Path, Argument(metavar="STUDY", help=f"A study file (TOML), or a bundled study: {_BUNDLED}.")
]


@subcommand
def run(
    study: StudyArgument,
    ledger: LedgerArgument,
    stage: Annotated[str | None, Option(help="Run only this stage.")] = None,
    lanes: Annotated[
        int | None,
        Option(
            min=1,
            help="For an order study: how many runs each process trains at once. Default: chosen from the "
            "model's size.",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            min=1,
            help="The number of worker processes. Default: one at a time (or one for each GPU) for your own script, "
            "and a process for each core for an order study.",
        ),
    ] = None,
    numerics: Annotated[
        str | None,
        Option(
            help="For an order study: portable gives the same bits on any x86-64 Linux machine, and is the "
            "default there. exact gives the same bits on any processor or GPU, and is the default "
            "elsewhere. native is the fastest."
        ),
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    device: Annotated[
        str, Option(help="For an order study: cpu, cuda (a worker on each GPU) or cuda:N.")
    ] = "cpu",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only count the runs, and estimate time and disk.")
    ] = False,
    confirm: Annotated[
        bool, Option(help="For the transport board: score the held-out set when all runs have ended.")
    ] = True,
    format: FormatOption = Format.TABLE,
) -> None:
    """Run or resume a study, and print its result.

    A study file describes an experiment. A study of your own script tunes each method, tests the best settings
    on fresh seeds, and says whether your claim is supported. An order study trains continual-learning methods
    on tasks in different orders.

    Example: trainledger run study.toml runs --workers 2

    Example: trainledger run quickstart demo
    """
    from trainledger._studies import run_study
    from trainledger.learners.study.file import is_script_study

    if dry_run and is_script_study(study):
        from trainledger._script_studies import runs_to_do

        counts = runs_to_do(study, ledger, stage)
        print_rows(["stage", "method", "runs"], [(*key, runs) for key, runs in counts.items()], format)
        note(f"{counts.total():,} runs to do. A script's time is not known until it has run.")
        return
    if dry_run:
        from trainledger._order_studies import estimate_study

        _print_estimates(
            estimate_study(study, ledger, stage, lanes, workers, numerics, device), workers, format
        )
        return
    with progress_bar("Runs") as progress, _resumable():
        result = run_study(
            study,
            ledger,
            stage=stage,
            lanes=lanes,
            workers=workers,
            scheduler=scheduler,
            numerics=numerics,
            device=device,
            confirm=confirm,
            progress=progress,
        )
    resumed = f" ({result.resumed:,} were in the ledger already)" if result.resumed else ""
    note(f"{result.study}: {result.completed:,} of {result.planned:,} runs completed{resumed}.")
    if result.claim is None:
        skip_unused_libraries()
        from trainledger.queries.engine.session import Session

        with Session(ledger) as session:
            _print_order_summary(session, result, format)
        note(f"\nSeal: {result.seal}")
        return
    note(
        f"The ledger's seal (a hash of all its contents) is {result.seal}. A published file gets its own "
        "seal.\n"
    )
    print_claims([result.claim], format)
    if result.claim.faults:
        sys.exit(CHECK_FAILED)


def _print_order_summary(session: "Session", result: "StudyResult", format: Format) -> None:
    from trainledger.queries.leaves.studies.fairness import fairness_notices
    from trainledger.queries.leaves.studies.summary import failure_reasons, study_summary
    from trainledger.queries.leaves.studies.transport.summary import board_summary

    failures = failure_reasons(session, result.plan) if result.failed else []
    for method, runs, reason in failures:
        note(f"{runs:,} runs of {method} failed, such as: {reason}")
    if any(reason.startswith("diverged") for *_, reason in failures):
        note("Inputs are used as they are. Scale them to about unit size, or lower training.lr.")
    if not result.completed:
        sys.exit(CHECK_FAILED)
    if "board_score" in session.ledger.tags and len(board := board_summary(session, result.plan)):
        note(
            "The share of words with every query answered correctly, over all seeds. m = 12 is shown "
            "apart:\nit has swaps and queries that training never shows, so only the oracle can answer "
            "there.\n"
        )
        print_table(board, format)
    else:
        note(
            "Mean final score over tasks and seeds, and how far apart the best and worst orders end.\n"
            "order_sd is the spread of the orders' means with seed noise taken out, so it can be 0.\n"
        )
        print_table(study_summary(session, result.plan), format)
    sys.stdout.flush()
    for notice in fairness_notices(session, result.plan):
        note(f"Notice: {notice}.")


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        note("Stopped. Run the same command to resume.")
        raise


def _print_estimates(estimates: "list[Estimate]", workers: int | None, format: Format) -> None:
    from trainledger.learners.study.estimate import Estimate
    from trainledger.ledger.jobs.environment import available_cores

    print_structs(Estimate, estimates, format)
    runs, cpu_s, disk_bytes = (
        sum(getattr(each, name) for each in estimates) for name in ("runs", "cpu_s", "disk_bytes")
    )
    workers = workers or available_cores()
    note(
        f"{runs:,} runs to do: roughly {cpu_s / workers / 60:.1f} min on {workers} workers and {disk_bytes / 1e6:,.0f} MB."
    )


@subcommand
def register(study: StudyArgument, ledger: LedgerArgument) -> None:
    """Record a study's plan without running it, and print the plan's hash.

    Post that hash publicly before you run, and a reviewer can tell that you chose the claim beforehand. For an
    order study, it prints the ledger's seal first.

    Example: trainledger register study.toml runs
    """
    from trainledger._studies import registered_plan
    from trainledger.learners.study.file import is_script_study
    from trainledger.ledger.store.verify import seal

    plan, sealed = registered_plan(study, ledger), seal(ledger)
    if is_script_study(study):
        print(plan)
        note(
            "That is the plan's hash. Post it publicly before you run, and a reviewer can give it to `review --plan`."
        )
    else:
        print(sealed)
        note(
            f"That is the ledger's seal, for `verify --seal`. For `review --plan`, post the plan's hash: {plan}"
        )


@subcommand
def confirm(study: StudyArgument, ledger: LedgerArgument, workers: WorkersOption = None) -> None:
    """Score the held-out set of the transport benchmark, after `run --no-confirm`. This can be done only once.

    Example: trainledger confirm transport board
    """
    from trainledger._order_studies import confirm_study

    with progress_bar("Confirming"):
        seal = confirm_study(study, ledger, workers)
    print(seal)
    note(
        "The held-out set is scored, and that hash is the ledger's new seal. The view transport_scores has "
        "the scores."
    )


@subcommand
def table(
    ledger: LedgerArgument,
    endpoint: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="For an order study: a result to show. Repeatable. Default: mean_final."),
    ] = None,
    style: Annotated[str, Option(help="markdown, or latex with the booktabs package.")] = "markdown",
    study: Annotated[str | None, Option(help="Only this study.")] = None,
    stage: Annotated[str | None, Option(help="Only this stage.")] = None,
    digits: Annotated[int, Option(help="Decimal places.")] = 3,
) -> None:
    """Print a study's results as a Markdown or LaTeX table, with standard errors over seeds.

    Example: trainledger table runs --style latex

    Example: trainledger table runs --endpoint mean_final --endpoint backward_transfer
    """
    from trainledger.queries.leaves.studies import methods_table

    chosen = endpoint or ["mean_final"]
    print(
        methods_table.table(ledger, chosen, style=style.lower(), study=study, stage=stage, digits=digits),
        end="",
    )


@subcommand
def init(name: Annotated[str, Argument(help=f"One of {_BUNDLED}.")]) -> None:
    """Print the file of a bundled continual-learning study, for you to edit.

    Example: trainledger init quickstart > mine.toml
    """
    from trainledger.learners.study.file import bundled_study

    print(bundled_study(name).read_text(encoding="utf-8"), end="")
