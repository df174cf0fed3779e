"""Moving state parts from a donor into a recipient, and recording how the recipient goes on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from learners.engine.attempts import Attempt
from learners.engine.execute import StoredState, execute_from
from learners.engine.experiment import Experiment
from learners.engine.recorder import Recorder
from learners.study.runner import endings, own_stream
from ledger.environment import this_environment
from ledger.errors import BadInput
from ledger.events.controls import Transplant
from ledger.events.runs import Environment
from ledger.store.reader import Folder, Ledger
from ledger.store.verify import seal
from ledger.store.writer import new_attempt
from ledger.transfer.mirror import writable
from replay.grafts import matching_parts, transplant_start
from replay.supplies import profile_for
from replay.workbench import Workbench


@dataclass(frozen=True)
class _Operation:
    folder: Path
    attempt: Attempt
    origin: Environment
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
    with Workbench(ledger, data, learners, workers=1) as bench:
        donor, recipient = map(bench.catalogue.find, (donor, recipient))
        host = bench.catalogue.lineage(recipient)
        names = {row["part"] for rows in bench.states.boundaries(host).values() for row in rows}
        event = Transplant(
            donor, recipient, at, matching_parts([parts] if isinstance(parts, str) else parts, names), control
        )
        run_id, start = transplant_start(host.attempt.start, event)
        state = bench.states.grafted(event)
        folder = writable(ledger, into).resolve()  # Only now, so that a refusal leaves no copy.
        if run_id not in endings(Ledger(folder)):
            operation = _Operation(
                folder, Attempt(run_id, new_attempt(), start), this_environment(), event, state
            )
            bench.pool(profile_for(host)).call(_operate, bench.supplies.experiment(host), operation)
    seal(folder)
    return run_id


def _operate(experiment: Experiment, job: _Operation) -> None:
    execute_from(
        experiment,
        job.attempt,
        job.origin,
        Recorder(own_stream(job.folder).commit),
        job.transplant,
        job.state,
    )
