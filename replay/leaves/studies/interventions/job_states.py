"""A job's tensors at any step: from a state that it kept, or by a replay from the one before."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from trainledger.ledger.leaves.states.state_files import read_tensor
from trainledger.ledger.messages.errors import BadInput, LedgerError
from trainledger.replay.audits.matching import Matching
from trainledger.replay.audits.spans import unusable_state
from trainledger.replay.findings import NotReplayable
from trainledger.replay.records.history import History, Span
from trainledger.replay.scripts.script import Script

_NOT_TRAINED = "loop/", "settings/", "framework/", "carried/", "stopped/"


def job_state(history: History, step: int | None, command: Sequence[str]) -> dict[str, NDArray[Any]]:
    kept = history.kept_steps(0)
    if not kept:
        raise NotReplayable(
            f"run {history.run_id} saved no checkpoints to rebuild from. Pass keep_every to watch"
        )
    if step is None and max(kept) < history.steps:
        warnings.warn(
            f"its last checkpoint is at step {max(kept):,}, though it trained for {history.steps:,} steps",
            stacklevel=3,
        )
    if step is None and not (command and unusable_state(history, max(kept))):
        return {
            part: each for part, each in _tensors(history, max(kept)).items() if part.startswith("model/")
        }
    step = max(kept) if step is None else step
    if step in kept and not (command and unusable_state(history, step)):
        return _tensors(history, step)
    usable = [each for each in history.boundaries[1:] if each < step and not unusable_state(history, each)]
    if not command or step >= history.steps:
        nearest = ", ".join(map(str, sorted(sorted(kept, key=lambda each: abs(each - step))[:3])))
        raise BadInput(
            f"run {history.run_id} saved no checkpoint at step {step} of its {history.steps}; the nearest "
            f"are at {nearest}. To replay to a step before the end, add: -- COMMAND"
        )
    span = Span(
        max(usable, default=None), min((each for each in history.boundaries if each >= step), default=None)
    )
    with Script(command, recorded=history) as script:
        replay = script.run(span, history, extra_state_from=step)
        for each in replay.runs:
            matching = Matching(history.within(span), each.within(span))
            if step in each.boundaries and not (replay.failure or matching.first_in_training):
                return _tensors(each, step)
    raise LedgerError(
        f"the command does not reach step {step} as run {history.run_id} did; audit those steps to see why"
    )


def _tensors(history: History, step: int) -> dict[str, NDArray[Any]]:
    arrays = {}
    for part, row in history.kept_files(0, step).items():
        if not part.endswith(".json") and not part.startswith(_NOT_TRAINED):
            tensor = read_tensor(history.folder, [row["digest"], row["size_bytes"]])
            is_narrow = tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float64)
            arrays[part] = (tensor.float() if is_narrow else tensor).numpy()
    return arrays
