"""Digests that tell two batches apart. The ledger's chain, and not these, resists forgery.

A tensor's digest is the XXH3 of its bytes, seeded by its type and shape. Over 128 KiB the bytes are folded first:
each whole row of 1,024 little-endian 64-bit words becomes its dot product with fixed odd keys, modulo 2^64. That
is integer arithmetic, so a GPU folds a batch where it lies and gives the digest that a CPU would.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from trainledger.ledger.encoding import keyed
from trainledger.ledger.hooks.tensors import dense_pieces, raw_bytes
from trainledger.ledger.jobs.deferred import is_on_device

OUTPUT_SAMPLE_VALUES = 4096
FOLD_ABOVE_BYTES = 1 << 17

_ROW_WORDS = 1024
_ROW_BYTES = 8 * _ROW_WORDS
_ROWS_AT_ONCE = 4096  # This bounds the products that a device holds to 32 MiB.
_KEYS = (keyed.bits("batch", 0, "fold", _ROW_WORDS) | np.uint64(1)).view(np.int64)


class DeviceDigest:
    """A digest whose tensors were folded on their device. Once the `words` have been fetched, `text` ends it."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.words: list[Tensor] = []
        self._layouts: list[tuple[int, int]] = []
        for tensor in tensors:
            data = raw_bytes(tensor)
            rows = len(data) // _ROW_BYTES if len(data) > FOLD_ABOVE_BYTES else 0
            if len(data) % 8 or data.storage_offset() % 8 or not len(data):
                data = pad(data, (0, 8 - len(data) % 8))
            words = data.view(torch.int64)
            blocks = words[: rows * _ROW_WORDS].view(rows, _ROW_WORDS).split(_ROWS_AT_ONCE) if rows else ()
            sums = [(block * _keys_on(words.device)).sum(1) for block in blocks]
            self.words.append(torch.cat([*sums, words[rows * _ROW_WORDS :]]))
            size_bytes = sum(piece.nbytes for piece in dense_pieces(tensor)) - rows * (_ROW_BYTES - 8)
            self._layouts.append((_seed(tensor.dtype, _shape(tensor)), size_bytes))

    def text(self, fetched: Sequence[list[int] | None]) -> str:
        """Return the digest, given the words fetched from the device. A device that failed gave none."""
        pairs = zip(fetched, self._layouts, strict=True)
        return _joined(
            [
                xxh3_64_hexdigest(np.array(words or [], "<i8").tobytes()[:size], seed)
                for words, (seed, size) in pairs
            ]
        )


def digest_of(tensors: Sequence[Tensor]) -> str | DeviceDigest:
    each = []
    for tensor in tensors:
        if is_on_device(tensor):
            return DeviceDigest(tensors)
        try:
            data: Any = tensor.numpy(force=True)
            seed = _seed(tensor.dtype, data.shape)
        except (TypeError, RuntimeError):  # NumPy has no bfloat16, and no sparse, nested or sharded arrays.
            data, seed = raw_bytes(tensor).cpu().numpy(), _seed(tensor.dtype, _shape(tensor))
        data = np.ascontiguousarray(data)
        each.append(xxh3_64_hexdigest(_folded(data) if data.nbytes > FOLD_ABOVE_BYTES else data, seed))
    return "xxh3:" + each[0] if len(each) == 1 else _joined(each)


def sample_of(output: Tensor) -> Tensor:
    """Sample an output of over `OUTPUT_SAMPLE_VALUES` evenly, since a language model's logits can be gigabytes."""
    values = dense_pieces(output.detach())[-1].flatten()
    return values[:: len(values) // OUTPUT_SAMPLE_VALUES | 1]


def header_of(dtype: torch.dtype, shape: Sequence[int]) -> bytes:
    return f"{str(dtype).removeprefix('torch.')} {list(shape)}\n".encode()


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return (tensor.size(0),) if tensor.is_nested else tensor.shape


def _folded(data: Any) -> Any:
    rows, rest_bytes = divmod(data.nbytes, _ROW_BYTES)
    sums = np.einsum("ij,j->i", np.ndarray((rows, _ROW_WORDS), _KEYS.dtype, data), _KEYS)
    if not rest_bytes:
        return sums
    return sums.tobytes() + np.ndarray(rest_bytes, np.uint8, data, rows * _ROW_BYTES).tobytes()


def _joined(digests: list[str]) -> str:
    return "xxh3:" + (digests[0] if len(digests) == 1 else xxh3_64_hexdigest("".join(digests).encode()))


@cache
def _keys_on(device: torch.device) -> Tensor:
    return torch.from_numpy(_KEYS).to(device)


@lru_cache(maxsize=1024)
def _seed(dtype: torch.dtype, shape: tuple[int, ...]) -> int:
    return xxh3_64_intdigest(header_of(dtype, shape))
