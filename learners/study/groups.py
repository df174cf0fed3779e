"""Sorting runs into the lane groups that execute together."""

import secrets
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import msgspec
import torch

from trainledger.learners.engine.evaluator import CHUNK_EXAMPLES
from trainledger.learners.engine.state import state_bytes
from trainledger.learners.execution.attempts import Attempt, compatibility
from trainledger.learners.execution.experiment import Experiment, starting
from trainledger.learners.execution.fold import Fold
from trainledger.ledger.events.runs import RunStart
from trainledger.ledger.leaves.studies.recorder import Silent
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.writer import new_attempt

MAX_LANES = 384
_GROUP_BYTES = 24 << 20  # About a processor's last cache. Past it, more lanes only add misses.

MAX_GPU_LANES = 4096
_GPU_SHARE = 0.5
_UNSEEN_GPU_BYTES = 8 << 30  # For a cluster's GPUs, which its coordinator may not have.
_HOST_BYTES = 2 << 30  # Of a group's states, which come to the host to be digested.

Runs = Mapping[str, RunStart]


def lane_groups(experiment: Experiment, runs: Runs, lanes: int | None, workers: int) -> list[Runs]:
    """Groups of even size, in an order shuffled from the plan's seed.

    A seed's runs stay next to each other, since they share shuffles and batch digests.
    """

    if lanes is not None and lanes < 1:
        raise BadInput(f"expected at least one lane, found {lanes}")

    def key(text: object) -> str:
        return sha256(f"{experiment.plan.study.seed} {text}".encode())

    compatible = defaultdict(list)
    for run_id in sorted(runs, key=lambda run_id: (key(runs[run_id].seed), key(run_id))):
        compatible[compatibility(runs[run_id])].append(run_id)
    groups, on_cpu = [], replace(experiment, device="cpu", _loaded={})
    share = max(1, -(-len(runs) // workers))
    for run_ids in compatible.values():
        most = _lanes_for(on_cpu, runs[run_ids[0]], lanes, share, experiment.device)
        pieces = -(-len(run_ids) // most)
        for piece in range(pieces):
            members = run_ids[piece * len(run_ids) // pieces : (piece + 1) * len(run_ids) // pieces]
            groups.append({run_id: runs[run_id] for run_id in members})
    return sorted(groups, key=lambda group: key(next(iter(group))))


def _lanes_for(experiment: Experiment, start: RunStart, asked: int | None, share: int, device: str) -> int:
    with starting(str(start.method)), torch.no_grad():
        fold = Fold(experiment, [Attempt("", 0, start)], Silent())
        if fold.learner.held_module():
            return 1
        size_bytes = max(1, state_bytes(fold.initial().state))
    setup = fold.learner.setup
    example_bytes = 8 * (setup.features + sum(setup.training.hidden))
    if device == "cpu":
        fitting = min(MAX_LANES, _GROUP_BYTES // (3 * size_bytes + setup.training.batch * example_bytes))
    else:
        # The canonical control holds each boundary's state, a copy of it, and a record, beside the working copies.
        held_bytes = (3 * fold.blocks + 8) * size_bytes + 2 * max(
            setup.training.batch, CHUNK_EXAMPLES
        ) * example_bytes
        scored_bytes = 16 * setup.outputs * max(len(splits["test"]) for splits in fold.data.values())
        on_device = int(_GPU_SHARE * _memory_bytes(device)) // (held_bytes + scored_bytes)
        fitting = min(MAX_GPU_LANES, on_device, _HOST_BYTES // size_bytes)
    most = asked or max(1, min(fitting, share))
    return min(most, fold.learner.max_lanes or most)


def _memory_bytes(device: str) -> int:
    """Return the memory that a GPU reports. With one worker for each GPU, the smallest decides."""
    index, count = torch.device(device).index, torch.cuda.device_count()
    seen = [each for each in range(count) if index in (None, each)]
    return min(
        (int(torch.cuda.get_device_properties(each).total_memory) for each in seen), default=_UNSEEN_GPU_BYTES
    )


def new_attempts(group: Runs) -> list[Attempt]:
    together = {"lane_group": secrets.token_hex(8), "lanes": len(group)}
    return [
        Attempt(run_id, new_attempt(), msgspec.structs.replace(start, **together))
        for run_id, start in group.items()
    ]
