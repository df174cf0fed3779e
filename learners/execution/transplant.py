"""Putting one run's state parts into another's, and going on from there."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

import msgspec
import numpy as np
import torch

from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.execution.attempts import Attempt
from trainledger.learners.execution.execute import Abandon, StoredState, resumed
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.execution.fold import Fold
from trainledger.ledger.encoding import keyed, tensor_bytes
from trainledger.ledger.events.controls import Transplant
from trainledger.ledger.events.runs import Environment, RunStart
from trainledger.ledger.leaves.studies.columns import objects
from trainledger.ledger.leaves.studies.recorder import Recorder
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.commits import sha256


def matching_parts(patterns: Sequence[str], parts: Iterable[str]) -> tuple[str, ...]:
    """A pattern is a part's name, a shell-style pattern, or a group such as `shared`."""
    names, found = sorted(parts), set[str]()
    for pattern in patterns:
        matches = [
            name
            for name in names
            if name == pattern or fnmatchcase(name, pattern) or name.startswith(f"{pattern}/")
        ]
        if not matches:
            raise BadInput(f"no state part matches {pattern!r}; the recipient has {', '.join(names)}")
        found.update(matches)
    if not found:
        raise BadInput(f"name at least one state part; the recipient has {', '.join(names)}")
    return tuple(sorted(found))


def grafted(
    recipient: Mapping[str, bytes],
    donor: Mapping[str, bytes],
    parts: Iterable[str],
    control: str | None = None,
) -> dict[str, bytes]:
    """The recipient's parts, with those named taken from the donor, zeroed, or taken and shuffled."""
    files = dict(recipient)
    for part in parts:
        if part not in donor or part not in recipient:
            raise BadInput(f"the {'donor' if part in recipient else 'recipient'} has no part {part!r}")
        ours, theirs = (tensor_bytes.decode(state[part], part) for state in (recipient, donor))
        for name in sorted(ours.keys() | theirs.keys()):
            layouts = [
                f"{each[name].dtype}{list(each[name].shape)}" if name in each else "absent"
                for each in (theirs, ours)
            ]
            if layouts[0] != layouts[1]:
                raise BadInput(
                    f"{part} {name} is {layouts[0]} in the donor, but {layouts[1]} in the recipient"
                )
            if control == "zeroed":
                theirs[name] = np.zeros_like(theirs[name])
            elif control == "shuffled":
                order = keyed.permutation(f"{part}/{name}", 0, "transplant", theirs[name].size)
                theirs[name] = theirs[name].ravel()[order].reshape(theirs[name].shape)
        files[part] = tensor_bytes.encode(theirs)
    return files


def transplant_start(recipient: RunStart, transplant: Transplant) -> tuple[str, RunStart]:
    """The id and first event of the run that a transplant makes. Repeating it gives the same run."""
    start = msgspec.structs.replace(
        recipient,
        role="transplant",
        parent_id=transplant.recipient_id,
        search_id=None,
        lane_group=None,
        lanes=1,
    )
    return sha256(msgspec.json.encode(transplant))[:16], start


def execute_transplant(
    experiment: Experiment,
    attempt: Attempt,
    caller: Environment,
    recorder: Recorder,
    transplant: Transplant,
    stored: StoredState,
) -> None:
    """Go on from the state that the transplant made, as a run that begins in the middle."""
    with suppress(Abandon), torch.no_grad():
        fold = Fold(experiment, [attempt], recorder)
        fold.announce(caller)
        recorder.emit_each(fold.runs.rows, [transplant])
        snapshot = resumed(fold, stored)
        with fold.containing_errors():
            fold.checkpoint(snapshot)
            if stored.position:
                after = objects([fold.block_of(0, stored.position).task])
                fold.evaluator.score_block(
                    snapshot.state, Lanes(fold.runs, fold.everyone), stored.position, after
                )
            for _ in fold.boundaries(snapshot):
                pass
        fold.conclude()
        recorder.flush()
