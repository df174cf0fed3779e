"""A learner's state: named parts, each a few named tensors whose first axis is the lane."""

from collections.abc import Iterator, Mapping, Sequence

import torch
import xxhash
from torch import Tensor

from trainledger.ledger.encoding import tensor_bytes
from trainledger.ledger.leaves.studies.columns import Index

Tensors = dict[str, Tensor]
State = dict[str, Tensors]

MODULE = "net"
WEIGHTS = f"module/{MODULE}"
OPTIMIZER = "shared/optimizer"
FROZEN = "frozen/"

_BFLOAT16 = ":bfloat16"  # NumPy has no such type, so a file holds it as float32, and marks its name.


def is_frozen(part: str, tensors: Tensors) -> bool:
    """A lone run's frozen tensors can be most of a large model, so its snapshots share them."""
    return part.startswith(FROZEN) and all(len(each) == 1 for each in tensors.values())


def is_learned(part: str) -> bool:
    """Other parts, such as `history`, are digested too, but stay out of a run's final digest."""
    return part.partition("/")[0] in ("module", "shared", "structure")


def take_lanes(state: State, lanes: Index) -> State:
    """A copy of some lanes, which a learner may change in place."""
    index = torch.from_numpy(lanes)
    return {
        part: dict(tensors)
        if len(lanes) == 1 and is_frozen(part, tensors)
        else {name: tensor.index_select(0, index.to(tensor.device)) for name, tensor in tensors.items()}
        for part, tensors in state.items()
    }


def join_lanes(states: Sequence[State]) -> State:
    return {
        part: tensors
        if len(states) == 1 and is_frozen(part, tensors)
        else {name: torch.cat([state[part][name] for state in states]) for name in tensors}
        for part, tensors in states[0].items()
    }


def lane_bytes(tensors: Tensors) -> int:
    return sum([tensor.nbytes // tensor.shape[0] for tensor in tensors.values()])


def state_bytes(state: State) -> int:
    """What one lane holds."""
    return sum(map(lane_bytes, state.values()))


def part_files(tensors: Tensors, lanes: int) -> Iterator[bytes]:
    """Each lane's part as safetensors bytes. A part's digest is their SHA-256."""
    arrays = {}
    for name, each in tensors.items():
        wide = each.dtype == torch.bfloat16
        arrays[name + _BFLOAT16 * wide] = (each.float() if wide else each).numpy(force=True)
    return tensor_bytes.encode_lanes(arrays, lanes)


def fingerprint(tensors: Tensors) -> bytes:
    """A hash that is many times faster than a part's digest, to tell whether that must be worked out again."""
    hasher = xxhash.xxh3_128()
    for name, each in tensors.items():
        hasher.update(f"{name} {each.dtype} {each.shape}".encode())
        hasher.update(each.reshape(-1).contiguous().view(torch.uint8).numpy(force=True).data)
    return hasher.digest()


def state_of_files(files: Mapping[str, bytes], device: str) -> State:
    """One lane's state, from each part's bytes."""
    return {
        part: {
            name.removesuffix(_BFLOAT16): torch.tensor(
                array, dtype=torch.bfloat16 if name.endswith(_BFLOAT16) else None, device=device
            )[None]
            for name, array in tensor_bytes.decode(file, part).items()
        }
        for part, file in files.items()
    }


def halfway(old: Tensor, new: Tensor) -> Tensor:
    """The blend of two values. A counter or a flag takes the new one."""
    return (old + new) / 2 if new.is_floating_point() else new.clone()


def per_lane(values: Tensor, like: Tensor) -> Tensor:
    """[lanes] -> [lanes, 1, ...], to broadcast against `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))
