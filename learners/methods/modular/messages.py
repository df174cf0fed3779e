"""What incumbents tell a newcomer, and the `fac` cut, which puts a sham in each message's place."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.engine.network import FLOAT_BYTES
from trainledger.learners.engine.state import State
from trainledger.learners.methods.modular.design import STRUCTURE, Design
from trainledger.ledger.events.modular import Message, Sham
from trainledger.ledger.leaves.studies.columns import objects
from trainledger.ledger.leaves.studies.shams import sham_bytes
from trainledger.ledger.store.commits import sha256

CONTENT = "input_weights"


def brief(design: Design, state: State, newcomer: int, position: int, lanes: Lanes) -> None:
    """Each live incumbent sends the input weights of its first `reserve` units, which every module has.

    They are summed in name order, and a share of the sum is added to the newcomer's own.
    """
    receiver, values = design.names[newcomer], design.options.reserve * design.setup.features
    own = state[design.parts[newcomer]]["weights"][:, :values]
    live = state[STRUCTURE]["admitted"] & ~state[STRUCTURE]["retired"]
    live[:, newcomer] = False
    total = torch.zeros_like(own)
    for module, sender in enumerate(design.names):
        sending = live[:, module].numpy(force=True)
        if not sending.any():
            continue
        weights = state[design.parts[module]]["weights"][:, :values].numpy(force=True)
        payloads = [row.astype("<f4").tobytes() for row in weights]
        about = {"sender": sender, "receiver": receiver, "position": position, "step": lanes.step}
        lanes.emit(Message, sending, delivered="fac" not in design.cuts, **about, **_described(payloads))
        if "fac" in design.cuts:
            seeds, places = lanes.distinct_seeds
            shams = [sham_bytes(sender, receiver, seed, len(payloads[0])) for seed in seeds]
            payloads = [shams[place] for place in places]
            lanes.emit(Sham, sending, **about, **_described(payloads))
        total = torch.where(live[:, module, None], total + _parsed(payloads, lanes), total)
        lanes.spend(**{name: cost * sending for name, cost in _handling(len(payloads[0])).items()})
    briefed = total.mul_(design.options.message_gain).add_(own)
    # Shams are discarded: even their number would tell the newcomer its position.
    if "fac" not in design.cuts:
        own.copy_(briefed)


def _handling(size_bytes: int) -> dict[str, int]:
    """A payload is copied to the receiver, then read there and added to the sum."""
    return {"read_bytes": 3 * size_bytes, "written_bytes": 2 * size_bytes, "macs": size_bytes // FLOAT_BYTES}


def _described(payloads: list[bytes]) -> dict[str, Any]:
    size, digests = len(payloads[0]), objects(list(map(sha256, payloads)))
    return {"content": CONTENT, "digest": digests, "size_bytes": size, **_handling(size)}


def _parsed(payloads: list[bytes], lanes: Lanes) -> Tensor:
    return torch.tensor(np.frombuffer(b"".join(payloads), "<f4"), device=lanes.device).view(lanes.count, -1)
