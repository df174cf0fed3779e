"""Commands that rebuild a run's state, and experiment on it."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import pyarrow as pa

from trainledger.cli.declaring import Argument, Option, subcommand
from trainledger.cli.options import (
    CommandArgument,
    DataOption,
    Format,
    FormatOption,
    IntoOption,
    LearnerOption,
    LedgerArgument,
    WorkersOption,
)
from trainledger.cli.output import note, print_table, printable, progress_bar
from trainledger.ledger.messages.errors import BadInput


class Control(StrEnum):
    ZEROED = "zeroed"
    SHUFFLED = "shuffled"


@subcommand
def rebuild(
    ledger: LedgerArgument,
    run: Annotated[str, Argument(metavar="RUN", help="A run's id, or the start of it.")],
    command: CommandArgument = None,
    at: Annotated[
        int | None, Option("--at", "--block", min=0, help="In an order study, after this many tasks.")
    ] = None,
    step: Annotated[int | None, Option(min=0, help="After this many training steps.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The file to write. Default: RUN.safetensors.")
    ] = None,
    data: DataOption = None,
    learner: LearnerOption = None,
) -> None:
    """Write a run's weights as safetensors, from its end or from any step.

    A job must have saved checkpoints. For a step between two of them, add the job's command after --.

    Example: trainledger rebuild demo 3f2a --at 2 -o state.safetensors

    Example: trainledger rebuild runs job --step 450 -- python train.py
    """
    from trainledger.ledger.encoding import tensor_bytes
    from trainledger.replay.leaves.studies.interventions import rebuild as rebuilding

    path = output or Path(f"{Path(run).name}.safetensors")
    if output is None and path.exists():
        raise BadInput(f"{path} exists; name the file to write with -o")
    tensors = rebuilding.rebuild(
        ledger, run, position=at, step=step, data=data or (), learners=learner or (), command=command or ()
    )
    path.write_bytes(tensor_bytes.encode(tensors))
    print(printable(str(path)))


@subcommand
def canonical(
    ledger: LedgerArgument,
    into: IntoOption = None,
    workers: WorkersOption = None,
    data: DataOption = None,
    learner: LearnerOption = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Test whether task order changes what is learned, or only the sequence of the same weight changes.

    It applies each task's weight changes again in alphabetical order, and compares the final weights.

    Example: trainledger canonical demo
    """
    from trainledger import _controls

    with progress_bar("Replaying"):
        rows = _controls.canonical(
            ledger, into=into, workers=workers, data=data or (), learners=learner or ()
        )
    if not rows:
        raise BadInput(f"{ledger}: has no runs with a task order, so there is nothing to test")
    print_table(pa.Table.from_pylist(rows), format)


@subcommand
def transplant(
    ledger: LedgerArgument,
    donor: Annotated[str, Option(metavar="RUN", help="The run to copy parts of the state from.")],
    recipient: Annotated[str, Option(metavar="RUN", help="The run to copy them into, which then trains on.")],
    parts: Annotated[
        list[str], Option(metavar="PATTERN", help="The parts to copy, such as 'shared/*'. Repeatable.")
    ],
    at: Annotated[int, Option(min=0, metavar="POSITION", help="In an order study, after this many tasks.")],
    control: Annotated[
        Control | None, Option(help="As a control, set the parts to zero, or shuffle the donor's values.")
    ] = None,
    into: IntoOption = None,
    data: DataOption = None,
    learner: LearnerOption = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Copy parts of one run's weights into another, continue training, and record that as a new run.

    Example: trainledger transplant demo --donor 3f2a --recipient 9c41 --parts 'shared/*' --at 2
    """
    from trainledger.queries.leaves.studies.summary import transplant_summary
    from trainledger.replay.leaves.studies.interventions import transplant as transplanting

    with progress_bar("Replaying"):
        run_id = transplanting.transplant(
            ledger,
            donor=donor,
            recipient=recipient,
            parts=[pattern for each in parts for pattern in each.split(",")],
            at=at,
            control=control and control.value,  # type: ignore[arg-type]
            into=into,
            data=data or (),
            learners=learner or (),
        )
    print_table(transplant_summary(into or ledger, run_id), format)
    note(f"Recorded as run {run_id}. The view transplant_effects has every endpoint.")
