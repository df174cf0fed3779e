"""Moving state parts from a donor into a recipient, and recording how the recipient goes on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trainledger.learners.execution.attempts import Attempt
from trainledger.learners.execution.execute import StoredState
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.execution.transplant import execute_transplant, matching_parts, transplant_start
from trainledger.learners.study.runner import endings, own_stream
from trainledger.ledger.events.controls import Transplant
from trainledger.ledger.events.runs import Environment
from trainledger.ledger.jobs.environment import this_environment
from trainledger.ledger.leaves.studies.recorder import Recorder
from trainledger.ledger.leaves.transfer.mirror import writable
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.ledger.store.verify import seal
from trainledger.ledger.store.writer import new_attempt
from trainledger.replay.leaves.studies.records.inputs import ReplayInputs, profile_for
from trainledger.replay.leaves.studies.records.states import States


@dataclass(frozen=True)
class _Operation:
    folder: Path
    attempt: Attempt
    caller: Environment
    transplant: Transplant
    state: StoredState


def transplant(
    ledger: Folder,
    *,
    donor: str,
    recipient: str,
    parts: str | Sequence[str],
    at: int,
    control: Literal["zeroed", "shuffled"] | None = None,
    into: Folder | None = None,
    data: Sequence[Folder] = (),
    learners: Sequence[str] = (),
) -> str:
    """Replace the recipient's matching `parts` after `at` blocks, go on in its order, and return the new run's id.

    The ledger is sealed again. With `into`, it is copied there first, and only the copy changes.
    """
    if control not in (None, "zeroed", "shuffled"):
        raise BadInput(f"a transplant's control is 'zeroed' or 'shuffled', found {control!r}")
    with ReplayInputs(ledger, data, learners, workers=1) as inputs:
        donor, recipient = map(inputs.catalogue.find, (donor, recipient))
        host = inputs.catalogue.lineage(recipient)
        names = {row["part"] for rows in States(inputs).boundaries(host).values() for row in rows}
        event = Transplant(
            donor, recipient, at, matching_parts([parts] if isinstance(parts, str) else parts, names), control
        )
        run_id, start = transplant_start(host.attempt.start, event)
        state = States(inputs).grafted(event)
        folder = writable(ledger, into).resolve()  # Only now, so that a refusal leaves no copy.
        if run_id not in endings(Ledger(folder)):
            operation = _Operation(
                folder, Attempt(run_id, new_attempt(), start), this_environment(), event, state
            )
            inputs.pool(profile_for(host)).call(_operate, inputs.experiment(host), operation)
    seal(folder)
    return run_id


def _operate(experiment: Experiment, job: _Operation) -> None:
    execute_transplant(
        experiment,
        job.attempt,
        job.caller,
        Recorder(own_stream(job.folder).commit),
        job.transplant,
        job.state,
    )
