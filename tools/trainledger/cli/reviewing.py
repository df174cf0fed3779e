"""Commands that hold a ledger's runs against a replay, or against each other."""

import re
import secrets
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import click

from trainledger.cli.declaring import Argument, Option, subcommand
from trainledger.cli.options import (
    CommandArgument,
    Format,
    FormatOption,
    InputsOption,
    LearnerOption,
    LedgerArgument,
    MaxDiskOption,
    MaxMemoryOption,
    NoSandboxOption,
    RunCodeOption,
)
from trainledger.cli.output import (
    CHECK_FAILED,
    INCONCLUSIVE,
    note,
    print_line,
    print_structs,
    progress_bar,
)
from trainledger.ledger.messages.errors import BadInput

if TYPE_CHECKING:
    from trainledger.replay.findings import Finding


IgnoreOption = Annotated[
    list[str] | None,
    Option(
        metavar="PATTERN",
        help="Do not compare the metrics and config keys that match, such as arguments.output_dir. "
        "Repeatable.",
    ),
]


@subcommand
def audit(
    ledger: LedgerArgument,
    command: CommandArgument = None,
    run: Annotated[list[str] | None, Option(metavar="ID", help="Audit only this run. Repeatable.")] = None,
    sample: Annotated[
        int | None,
        Option(
            min=0,
            metavar="N",
            help="Audit N runs drawn at random. For one job, audit N random segments between its "
            "checkpoints, as well as its start, its end and wherever it was resumed.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        Option(min=0, help="The seed for --sample, to repeat an earlier draw. Default: a fresh seed."),
    ] = None,
    steps: Annotated[
        str | None,
        Option(metavar="FIRST:LAST", help="Replay only these steps of a job that saved checkpoints."),
    ] = None,
    block: Annotated[int | None, Option(min=1, help="In an order study, replay only the Nth task.")] = None,
    workers: Annotated[
        int | None,
        Option(
            min=1,
            help="How many replays to run at once. Default: one for a job, and one for each core for an order study.",
        ),
    ] = None,
    data: InputsOption = None,
    run_code: RunCodeOption = False,
    no_sandbox: NoSandboxOption = False,
    max_seconds: Annotated[
        float | None, Option(help="The time limit for each replay. Default: 3600.")
    ] = None,
    max_memory: MaxMemoryOption = None,
    max_disk: MaxDiskOption = None,
    max_processes: Annotated[
        int | None, Option(help="The limit on processes and threads for each replay. Default: 4096.")
    ] = None,
    learner: LearnerOption = None,
    launcher: Annotated[str, Option(help="A command to start the replay under, such as an emulator.")] = "",
    ignore: IgnoreOption = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Run recorded jobs again, and check that they give the recorded results.

    Give --run-code to use the code that the jobs recorded, or your own command after --. An order study needs
    neither. It exits with 0 if the results are identical, 1 if the record is false, and 3 if it cannot tell or
    they agree only within a tolerance. The ledger is never changed.

    Example: trainledger audit demo --sample 12 --seed 7

    Example: trainledger audit runs --run-code --data ~/corpora

    Example: trainledger audit runs --run 3f2a --steps 400:500 -- python train.py
    """
    from trainledger._audits import audit as audit_ledger
    from trainledger._audits import audit_script
    from trainledger.replay.findings import Finding

    try:
        words = shlex.split(launcher)
    except ValueError as error:
        raise BadInput(f"--launcher: {error}") from None
    if steps is not None and not (ends := re.fullmatch(r"(\d+):(\d+)", steps)):
        raise BadInput(f"--steps: expected a first and a last step, such as 400:500, found {steps!r}")
    span = (int(ends[1]), int(ends[2])) if steps and ends else None
    asked = {
        "seconds": max_seconds,
        "memory_gib": max_memory,
        "disk_gib": max_disk,
        "processes": max_processes,
    }
    limits: dict[str, Any] = {name: value for name, value in asked.items() if value is not None}
    if command:
        _refuse("a study's runs, and not to a job's command", block=block, data=data, learner=learner)
        _refuse("a --sample", seed=seed if sample is None else None)
        if run_code or no_sandbox or limits:
            raise BadInput(
                "a command of your own runs outside the sandbox, so it takes no --run-code, --no-sandbox or "
                "--max option"
            )
        if not run or len(run) > 1:
            raise BadInput(f"to audit a job by running {shlex.join(command)!r}, name that one job with --run")
        with script_log() as log:
            findings = [
                audit_script(
                    ledger,
                    run[0],
                    command,
                    steps=span,
                    sample=sample,
                    seed=seed,
                    workers=workers,
                    ignore=ignore or (),
                    launcher=words,
                    log=log,
                    progress=lambda done, total: note(f"Replayed {done:,} of {total:,} segments."),
                )
            ]
    else:
        from trainledger.replay.leaves.recipes.limits import Limits

        if sample is not None and seed is None:
            seed = secrets.randbelow(10**9)
            note(f"The sample is drawn with --seed {seed}.")
        with script_log() as log, ExitStack() as bar:
            findings = audit_ledger(
                ledger,
                runs=run or (),
                sample=sample,
                seed=seed,
                workers=workers,
                data=data or (),
                run_code=consent(run_code, bar),
                sandbox=not no_sandbox,
                limits=Limits(**limits),
                steps=span,
                ignore=ignore or (),
                log=log,
                block=block,
                learners=learner or (),
                launcher=words,
                progress=bar.enter_context(progress_bar("Audited")),
            )
    counts = Counter(finding.verdict for finding in findings)
    if format is Format.TABLE:
        _print_findings(findings, bool(command or run_code))
    else:
        print_structs(Finding, findings, format)
    if not command:
        note(", ".join(f"{number:,} {verdict}" for verdict, number in counts.items()) + ".")
    if counts["exact"]:
        note(
            "A replay cannot confirm times, energy, the recorded machine and git commit, or work that was never logged."
        )
    if set(counts) != {"exact"}:
        sys.exit(CHECK_FAILED if "mismatch" in counts else INCONCLUSIVE)


def consent(run_code: bool, bar: ExitStack) -> bool | Callable[[str], bool]:
    """At a terminal, a user who did not say --run-code is shown what would run, and asked."""
    return run_code or (sys.stdin.isatty() and sys.stderr.isatty() and partial(_agrees, bar))


def _agrees(bar: ExitStack, what_would_run: str) -> bool:
    bar.close()  # It would draw over the question.
    note(what_would_run)
    return click.confirm("Run it?", err=True)


def _print_findings(findings: "list[Finding]", expects_jobs: bool) -> None:
    for each in findings:
        if expects_jobs or "\n" in (each.detail or ""):
            lines = (each.detail or "").splitlines()
            caveat = f". {lines.pop(0)}" if each.not_confirmed else ""
            for line in (f"{each.run_id}: {each.verdict}{caveat}", *lines):
                print_line(line)
            continue
        place = [
            f"{name} {value}"
            for name in ("event", "seq", "part")
            if (value := getattr(each, name)) is not None
        ]
        why = f"{'.' if each.detail[0].isupper() else ','} {each.detail}" if each.detail else ""
        print_line(f"{each.run_id}: {each.verdict}{why}" + (f" ({', '.join(place)})" if place else ""))


@subcommand
def rehearse(
    command: Annotated[list[str], Argument(metavar="-- COMMAND", help="Your command to run the job.")],
    steps: Annotated[int, Option(min=2, help="How many steps to run.")] = 20,
    ignore: IgnoreOption = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Test whether a script is reproducible and resumes exactly, before you start a long job.

    It runs the first steps twice, and once more from a checkpoint halfway through them.

    Example: trainledger rehearse --steps 20 -- python train.py
    """
    from trainledger.replay.leaves.diagnosis import rehearsal

    with script_log() as log:
        results = rehearsal.rehearse(command, steps=steps, ignore=ignore or (), log=log)
    print_structs(rehearsal.Rehearsal, results, format)
    if any(each.status == "fail" for each in results):
        sys.exit(CHECK_FAILED)


@contextmanager
def script_log() -> Iterator[Path]:
    """A file for a replayed script's output, which must not be mistaken for ours. It is kept if there was any."""
    with tempfile.NamedTemporaryFile(prefix="trainledger-", suffix=".log", delete=False) as file:
        path = Path(file.name)
    try:
        yield path
    finally:
        if path.stat().st_size:
            note(f"The script's own output is in {path}")
        else:
            path.unlink()


def _refuse(use: str, **options: object) -> None:
    for name, value in options.items():
        if value not in (None, [], ()):
            raise BadInput(f"--{name} applies to {use}")


@subcommand
def diff(
    ledger: LedgerArgument,
    first: Annotated[str, Argument(metavar="RUN", help="A run's id, or the start of it.")],
    second: Annotated[str, Argument(metavar="RUN", help="The run to compare it with.")],
    other: Annotated[
        Path | None, Option(metavar="LEDGER", help="The ledger of the second run, if it is in another.")
    ] = None,
    ignore: IgnoreOption = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Show the first step and tensor at which two runs differ.

    It also lists differences in their commands, code, package versions and data. It exits with 1 if the runs differ.

    Example: trainledger diff runs 3f2a 9c41
    """
    from trainledger.ledger.leaves.recipes.checkout import recipe_differences
    from trainledger.replay.leaves.diagnosis import diff as differing

    with progress_bar("Comparing"):
        divergence = differing.diff(ledger, first, second, other_ledger=other, ignore=ignore or ())
    if format is not Format.TABLE:
        print_structs(differing.Divergence, [divergence] if divergence else [], format)
    elif divergence:
        print_line(differing.described(divergence))
    for sentence in recipe_differences(ledger, first, second, other):
        (print_line if format is Format.TABLE else note)(sentence)
    if divergence:
        sys.exit(CHECK_FAILED)
    note("The runs are identical, apart from their labels and times.")
