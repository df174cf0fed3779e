"""Finding the tensors in a batch, and digesting them without touching their graph."""

import ctypes
import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

MAX_NESTING = 16
OUTPUT_SAMPLE_VALUES = 4096


def tensors_in(value: Any, depth: int = 0) -> Iterator[Tensor]:
    """Every tensor in nested sequences, mappings and dataclasses, in their own order."""
    if isinstance(value, Tensor):
        yield value
    elif depth < MAX_NESTING:
        for item in _items(value):
            yield from tensors_in(item, depth + 1)


def _items(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, Mapping):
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


def size_bytes(tensors: Sequence[Tensor]) -> int:
    return sum(piece.nbytes for tensor in tensors for piece in _dense_pieces(tensor))


def quick_digest(tensors: Sequence[Tensor]) -> str:
    """Tells two batches apart at the speed of memory. The ledger's chain, not this, resists forgery."""
    each = [xxh3_64_hexdigest(_bytes_of(tensor), _seed(tensor.dtype, tensor.shape)) for tensor in tensors]
    return "xxh3:" + (each[0] if len(each) == 1 else xxh3_64_hexdigest("".join(each).encode()))


def plain_summary(value: Any) -> tuple[int, int, str] | None:
    """The length, bytes and `quick_digest` of one contiguous CPU tensor, or None for anything else.

    It reads the memory in place: going through NumPy takes longer than hashing a small batch.
    """
    try:
        if type(value) is not Tensor or not value.is_cpu or not value.is_contiguous():
            return None
        address = value.data_ptr()
        examples, size, view, seed = _layout(value.dtype, value.shape)
    except (RuntimeError, IndexError):  # It has no memory of its own, or no length.
        return None
    return (examples, size, "xxh3:" + xxh3_64_hexdigest(view(address), seed)) if address else None


@lru_cache(maxsize=1024)
def _layout(dtype: torch.dtype, shape: torch.Size) -> tuple[int, int, Any, int]:
    if dtype.is_complex or str(dtype).startswith("torch.q"):
        raise IndexError  # Their memory need not be their values: conjugates are lazy, and some types packed.
    size = shape.numel() * dtype.itemsize
    return shape[0], size, (ctypes.c_char * size).from_address, _seed(dtype, shape)


def output_digest(output: Tensor) -> str:
    """Samples a large output evenly: a language model's logits can be gigabytes."""
    if output.numel() > OUTPUT_SAMPLE_VALUES:
        values = _dense_pieces(output.detach())[-1].flatten()
        output = values[:: len(values) // OUTPUT_SAMPLE_VALUES | 1]
    return quick_digest((output,))


def state_digest(tensor: Tensor) -> str:
    digest = hashlib.sha256(_header(tensor.dtype, tensor.shape))
    digest.update(_bytes_of(tensor))
    return digest.hexdigest()


def _header(dtype: torch.dtype, shape: torch.Size) -> bytes:
    return f"{str(dtype).removeprefix('torch.')} {list(shape)}\n".encode()


@lru_cache(maxsize=1024)
def _seed(dtype: torch.dtype, shape: torch.Size) -> int:
    return xxh3_64_intdigest(_header(dtype, shape))


def _bytes_of(tensor: Tensor) -> Any:
    try:
        array = tensor.numpy(force=True)
    except (TypeError, RuntimeError):  # NumPy has no bfloat16, and no sparse, nested or sharded arrays.
        flat = (piece.detach().cpu().flatten().contiguous() for piece in _dense_pieces(tensor))
        return b"".join(piece.view(torch.uint8).numpy().tobytes() for piece in flat)
    return array if array.flags.c_contiguous else array.copy()


def _dense_pieces(tensor: Tensor) -> Sequence[Tensor]:
    if hasattr(tensor, "to_local"):
        return (tensor.to_local(),)
    if tensor.is_nested:
        return tensor.unbind()
    if tensor.layout != torch.strided:
        sparse = tensor.detach().to_sparse_coo().coalesce()
        return sparse.indices(), sparse.values()
    return (tensor.int_repr() if tensor.is_quantized else tensor,)
