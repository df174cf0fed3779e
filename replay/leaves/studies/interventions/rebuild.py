"""Rebuilding a run's state for use elsewhere."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from trainledger.ledger.encoding import tensor_bytes
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.reader import Folder
from trainledger.replay.audits.jobs import job_history
from trainledger.replay.leaves.studies.interventions.job_states import job_state
from trainledger.replay.leaves.studies.records.inputs import ReplayInputs
from trainledger.replay.leaves.studies.records.states import States


def rebuild(
    ledger: Folder,
    run: str,
    *,
    position: int | None = None,
    step: int | None = None,
    data: Sequence[Folder] = (),
    learners: Sequence[str] = (),
    command: Sequence[str] = (),
) -> dict[str, NDArray[Any]]:
    """A run's tensors, named `part/name`, after `position` blocks or `step` batches; by default, at its end.

    A job has the states that it kept. For any other step, give its `command`, which replays from the state before.
    Its bfloat16 and float8 tensors come as float32, which holds their every value.
    """
    if position is not None and step is not None:
        raise BadInput("give a position or a step, not both")
    with ReplayInputs(ledger, data, learners, workers=1) as inputs:
        recorded = inputs.catalogue.lineage(inputs.catalogue.find(run))
        if recorded.attempt.start.role == "job" or command:
            if position is not None:
                raise BadInput("a job has steps, and no blocks")
            return job_state(job_history(inputs.catalogue, run), step, command)
        stored = (
            States(inputs).at_boundary(recorded, position)
            if step is None
            else States(inputs).at_step(recorded, step)
        )
    return {
        f"{part}/{name}": array
        for part, file in sorted(stored.files.items())
        for name, array in tensor_bytes.decode(file, part).items()
    }
