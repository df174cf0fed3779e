"""A run's state at any boundary or step: from the ledger's blobs if they were kept, and otherwise by replay."""

from collections import defaultdict
from dataclasses import dataclass

import torch

from trainledger.learners.engine.state import part_files
from trainledger.learners.execution.attempts import Attempt
from trainledger.learners.execution.execute import StoredState, resumed
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.execution.fold import Fold
from trainledger.learners.execution.transplant import grafted
from trainledger.ledger.events.controls import Transplant
from trainledger.ledger.leaves.studies.recorder import Silent
from trainledger.ledger.messages.errors import BadInput, CorruptLedger, LedgerError
from trainledger.ledger.store.commits import sha256
from trainledger.replay.findings import NotReplayable
from trainledger.replay.leaves.studies.records.inputs import ReplayInputs, profile_for
from trainledger.replay.records.catalogue import Recorded, Row, read_events

MAX_TRANSPLANT_DEPTH = 50


class StateDiffers(LedgerError):
    """Replay did not reach the state whose digest the ledger holds."""


@dataclass(frozen=True)
class _Stretch:
    """From `start`, or the initial image, to a boundary, and then `steps` batches into the next block."""

    attempt: Attempt
    start: StoredState | None
    position: int
    steps: int = 0


class States:
    def __init__(self, inputs: ReplayInputs) -> None:
        self._inputs, self._catalogue = inputs, inputs.catalogue

    def boundaries(self, recorded: Recorded) -> dict[int, list[Row]]:
        """The checkpoints at each position that the run reached."""
        attempt = recorded.attempt
        extents = [each for each in self._catalogue.extents([attempt]) if each.tag == "checkpoint"]
        found = defaultdict(list)
        for table in read_events(extents, [attempt]).values():
            for row in table.to_pylist():
                if row["attempt"] == attempt.id and None not in (row["position"], row["step"]):
                    found[row["position"]].append(row)
        if attempt.start.role == "job" or not found:
            raise NotReplayable(
                f"run {attempt.run_id} has no states to rebuild: it is not a study's training run"
            )
        return dict(found)

    def at_boundary(self, recorded: Recorded, position: int | None, depth: int = 0) -> StoredState:
        """After so many blocks, or the last. Whichever way it is got, its digests are the recorded ones."""
        run_id, boundaries = recorded.attempt.run_id, self.boundaries(recorded)
        position = max(boundaries) if position is None else position
        if position not in boundaries:
            raise BadInput(
                f"run {run_id} has the positions {min(boundaries)} to {max(boundaries)}, not {position}"
            )
        rows, places = boundaries[position], self._inputs.places
        if all(row["digest"] in places for row in rows):
            files = {row["part"]: places[row["digest"]].read(row["size_bytes"]) for row in rows}
            return StoredState(position, rows[0]["step"], files)
        start = self.graft(recorded, depth)[1] if recorded.attempt.start.role == "transplant" else None
        state = self._replay(recorded, _Stretch(recorded.attempt, start, position))
        found = {part: sha256(file) for part, file in state.files.items()}
        if differing := sorted(found.items() ^ {(row["part"], row["digest"]) for row in rows}, key=str):
            raise StateDiffers(
                f"replaying run {run_id} gives another {differing[0][0]} at position {position} than the ledger "
                "records; audit that run to see why"
            )
        return state

    def at_step(self, recorded: Recorded, step: int) -> StoredState:
        """When so many batches were done. It goes on from the boundary before, whose digests are checked."""
        steps = {position: rows[0]["step"] for position, rows in self.boundaries(recorded).items()}
        if not min(steps.values()) <= step <= max(steps.values()):
            span = f"{min(steps.values())} to {max(steps.values())}"
            raise BadInput(f"run {recorded.attempt.run_id} has the steps {span}, not {step}")
        before = self.at_boundary(recorded, max(position for position in steps if steps[position] <= step))
        if before.step == step:
            return before
        return self._replay(recorded, _Stretch(recorded.attempt, before, before.position, step - before.step))

    def graft(self, recorded: Recorded, depth: int = 0) -> tuple[Transplant, StoredState]:
        """What a recorded transplant says of itself, and the state that it must then begin from."""
        transplant = self._catalogue.transplants.get(recorded.attempt.id)
        if transplant is None or depth > MAX_TRANSPLANT_DEPTH:
            raise CorruptLedger(f"run {recorded.attempt.run_id} is a transplant with no traceable origin")
        return transplant, self.grafted(transplant, depth + 1)

    def grafted(self, transplant: Transplant, depth: int = 0) -> StoredState:
        states = {}
        for run_id in dict.fromkeys([transplant.recipient_id, transplant.donor_id]):
            if run_id not in self._catalogue.runs:
                raise NotReplayable(f"the ledger lacks the run {run_id}, which the transplant draws on")
            key = run_id, transplant.position
            if key not in self._inputs.donated:
                self._inputs.donated[key] = self.at_boundary(
                    self._catalogue.lineage(run_id), transplant.position, depth
                )
            states[run_id] = self._inputs.donated[key]
        recipient, donor = states[transplant.recipient_id], states[transplant.donor_id]
        files = grafted(recipient.files, donor.files, transplant.parts, transplant.control)
        return StoredState(recipient.position, recipient.step, files)

    def _replay(self, recorded: Recorded, stretch: _Stretch) -> StoredState:
        return self._inputs.pool(profile_for(recorded)).call(
            _replay_to, self._inputs.experiment(recorded), stretch
        )


@torch.no_grad()
def _replay_to(experiment: Experiment, stretch: _Stretch) -> StoredState:
    fold = Fold(experiment, [stretch.attempt], Silent())
    snapshots = fold.boundaries(resumed(fold, stretch.start) if stretch.start else None)
    snapshot = next((each for each in snapshots if each.position == stretch.position), None)
    if snapshot is None:
        reason = fold.runs.failures.get(0)
        raise StateDiffers(
            f"run {stretch.attempt.run_id} does not replay to position {stretch.position}: {reason}"
        )
    state = snapshot.state
    if stretch.steps:
        state = fold.train(state, fold.everyone, fold.block_of(0, stretch.position + 1), stretch.steps)
    files = {part: next(part_files(tensors, 1)) for part, tensors in state.items()}
    return StoredState(stretch.position, int(fold.runs.steps[0]), files)
