"""Finding the tensors in a batch, and counting its examples, tokens and bytes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainledger.ledger.jobs.deferred import is_on_device

MAX_NESTING = 16

_SEQUENCES = (tuple, list)
_MAPPINGS = (dict, Mapping)  # Asking an abstract class is slow, so the usual case comes first.


def tensors_in(value: Any, depth: int = 0) -> list[Tensor]:
    """Return every tensor in nested sequences, mappings and dataclasses, in their own order."""
    if isinstance(value, Tensor):
        return [value]
    found = []
    for item in () if depth >= MAX_NESTING else value if type(value) is tuple else _items(value):
        found += [item] if type(item) is Tensor else tensors_in(item, depth + 1)
    return found


def _items(value: Any) -> Any:
    if isinstance(value, _SEQUENCES):
        return value
    if isinstance(value, _MAPPINGS):
        return value.values()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return ()


def examples_in(tensors: Sequence[Tensor]) -> int:
    """The length of the first tensor that has one."""
    for tensor in tensors:
        if tensor.ndim:
            return tensor.size(0)
    return 0


def tokens_in(batch: Any, inputs: Sequence[Tensor], embedding: nn.Embedding | None) -> int | Tensor | None:
    """Count the tokens of a batch whose tensors are `inputs`, less its padding. On a GPU the count stays there.

    Padding is what a two-dimensional `attention_mask` hides, or else what equals the embedding's `padding_idx`.
    With neither a mask nor an `embedding`, there are no tokens. A `batch` whose tensors have no names may be None.
    """
    if embedding is None and (len(inputs) < 2 or 2 not in [each.ndim for each in inputs]):
        return None
    mask = _named(batch, "attention_mask") if batch is not None else None
    if mask is not None and mask.ndim == 2 and not _is_causal(mask, inputs):
        return _count_other_than(0, mask)
    if embedding is None or not inputs:
        return None
    ids = _named(batch, "input_ids") if len(inputs) > 1 else None
    ids = inputs[0] if ids is None else ids
    if ids.ndim < 2 or ids.dtype not in (torch.int64, torch.int32):
        return None
    return ids.numel() if embedding.padding_idx is None else _count_other_than(embedding.padding_idx, ids)


def _is_causal(mask: Tensor, inputs: Sequence[Tensor]) -> bool:
    """A square mask with no input of its shape says which positions see which, and nothing about padding."""
    return mask.size(0) == mask.size(1) and not any(
        each is not mask and not each.is_nested and each.shape[:2] == mask.shape for each in inputs
    )


def _count_other_than(value: int, tensor: Tensor) -> int | Tensor:
    """Between two matrix products the caches are cold, and then NumPy does this in a third of torch's time."""
    if type(tensor) is Tensor and not (
        is_on_device(tensor) or tensor.is_floating_point() or tensor.is_nested
    ):
        values = tensor.numpy(force=True)
        return int(np.count_nonzero(values != value if value else values))
    return torch.count_nonzero(tensor != value)


def _named(value: Any, name: str, depth: int = 0) -> Tensor | None:
    is_mapping = not isinstance(value, _SEQUENCES) and isinstance(value, _MAPPINGS)
    if is_mapping and isinstance(found := value.get(name), Tensor):
        return found
    for item in _items(value) if depth < 3 else ():
        if not isinstance(item, Tensor) and (found := _named(item, name, depth + 1)) is not None:
            return found
    return None


def size_bytes(tensors: Sequence[Tensor]) -> int:
    total = 0
    for tensor in tensors:
        is_dense = type(tensor) is Tensor and tensor.layout is torch.strided
        total += tensor.nbytes if is_dense else sum([piece.nbytes for piece in dense_pieces(tensor)])
    return total


def holds_values(value: object) -> bool:
    return isinstance(value, Tensor) and not nn.parameter.is_lazy(value) and not value.is_meta


def raw_bytes(tensor: Tensor) -> Tensor:
    """Return a tensor's values in row-major order as bytes, on its own device, and if possible with no copy."""
    pieces = [
        piece.detach().resolve_conj().resolve_neg().contiguous().view(-1) for piece in dense_pieces(tensor)
    ]
    # A lone value may have any stride, and a view of another type needs a stride of one.
    flat = [piece.as_strided(piece.shape, (1,)).view(torch.uint8) for piece in pieces]
    return flat[0] if len(flat) == 1 else torch.cat(flat)


def dense_pieces(tensor: Tensor) -> Sequence[Tensor]:
    if (
        type(tensor) is Tensor
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
    ):
        return (tensor,)
    if hasattr(tensor, "to_local"):
        return (tensor.to_local(),)
    if tensor.is_nested:
        return tensor.unbind()
    if tensor.layout != torch.strided:
        sparse = tensor.detach().to_sparse_coo().coalesce()
        return sparse.indices(), sparse.values()
    return (tensor.int_repr() if tensor.is_quantized else tensor,)
