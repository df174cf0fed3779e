"""A job's state as files: each tensor as safetensors, and all else as JSON that names those by their digests.

In the JSON a list, text, a whole number, a finite float, true, false and null stand for themselves. Anything else
is an object with one key that says what it is. Reading builds only the types listed here, and so runs no code.
"""

import math
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from trainledger.ledger.messages.errors import BadInput, CorruptLedger
from trainledger.ledger.store.large_blobs import read_blob

MAX_DEPTH = 64
MAX_ENTRIES_APART = 256
MAX_JSON_BYTES = 1 << 28
TENSOR_NAME = "tensor"

DTYPES = {
    **{torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"},
    **{torch.int64: "I64", torch.int32: "I32", torch.int16: "I16", torch.int8: "I8", torch.uint8: "U8"},
    **{
        torch.uint64: "U64",
        torch.uint32: "U32",
        torch.uint16: "U16",
        torch.bool: "BOOL",
        torch.complex64: "C64",
    },
    **{torch.float8_e4m3fn: "F8_E4M3", torch.float8_e5m2: "F8_E5M2"},
}
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"counter": Counter, "ordered": OrderedDict, "dict": dict}

Reference = list[Any]
"""A file's digest and size. It is filled in once the file has been hashed."""


@dataclass(frozen=True)
class _Section:
    """Stands for a value that is kept as the section with this name."""

    name: str


def entries_apart(name: str, entries: dict[Any, Any]) -> dict[str, Any]:
    """Return the sections that keep a dict: one of its keys, and one for each value, such as `also/sums/loss`.

    A value may be a timer that no replay repeats, and an audit must be able to confirm the others.
    """
    names = {key: _Section(f"{name}/{key}") for key in entries}
    if len(entries) > MAX_ENTRIES_APART or len(set(names.values())) < len(entries):
        return {name: entries}
    return {name: names} | {names[key].name: value for key, value in entries.items()}


def to_tree(value: Any, path: str, refer: Callable[[str, Tensor], Reference], depth: int = 0) -> Any:
    """Return a value as JSON would hold it. `refer` is given each tensor in it, with the path to that tensor."""

    def inner(item: Any, name: object) -> Any:
        return to_tree(item, f"{path}/{name}", refer, depth + 1)

    if depth > MAX_DEPTH:
        raise BadInput(f"cannot save {path[:200]}: a state may be nested {MAX_DEPTH} deep")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        kind = "array" if isinstance(value, np.ndarray) else "number"
        return {kind: refer(path, torch.from_numpy(np.array(value)))}
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**63 else {"int": hex(value)}
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if isinstance(value, Tensor):
        if value.dtype not in DTYPES or value.layout != torch.strided or hasattr(value, "to_local"):
            raise BadInput(f"cannot save {path}: it is a sharded, sparse or quantised tensor")
        return {"tensor": refer(path, value)}
    if isinstance(value, _Section):
        return {"section": value.name}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, list | deque):
        items = [inner(item, index) for index, item in enumerate(value)]
        return {"deque": [items, value.maxlen]} if isinstance(value, deque) else items
    for name, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            ordered = value if kind is tuple else sorted(value, key=repr)
            return {name: [inner(item, index) for index, item in enumerate(ordered)]}
    if isinstance(value, Mapping):
        name = next((name for name, kind in _MAPPINGS.items() if isinstance(value, kind)), "dict")
        return {name: [[inner(key, "key"), inner(item, key)] for key, item in value.items()]}
    raise BadInput(
        f"cannot save {path}: it is a {type(value).__name__}. A checkpoint can hold only tensors, arrays, "
        "numbers, text, and lists, tuples, sets and dicts of those"
    )


def read_tensor(ledger: Path, reference: Reference) -> Tensor:
    try:
        return safetensors.torch.load(b"".join(read_blob(ledger, *reference)))[TENSOR_NAME]
    except (safetensors.SafetensorError, KeyError) as error:
        raise CorruptLedger(
            f"{ledger}: blob {reference[0]} is not a safetensors file of one tensor: {error}"
        ) from None


class StateFiles:
    """Reads one kept state from a ledger, which may be a stranger's. Every file is checked against its digest."""

    def __init__(self, ledger: Path, digest: str) -> None:
        self._ledger, self._place = ledger, f"{ledger}: the checkpoint {digest}"
        self._followed: set[str] = set()
        self._sections = self._json([digest, None])
        if not isinstance(self._sections, dict):
            raise CorruptLedger(f"{self._place}: expected an index of its sections")

    @property
    def sections(self) -> list[str]:
        return list(self._sections)

    def read(self, section: str, lazily: bool = False) -> Any:
        """If `lazily`, each tensor is left as a function that reads it, so that only one need be held at a time."""
        self._followed.clear()
        try:
            return self._value(self._json(self._sections[section]), lazily, 0)
        except (BadInput, CorruptLedger):
            raise
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise CorruptLedger(
                f"{self._place}: its section {section} is malformed: {error!r:.200}"
            ) from None

    def _value(self, tree: Any, lazily: bool, depth: int) -> Any:
        if depth > 3 * MAX_DEPTH:
            raise ValueError("it is nested too deeply")
        if isinstance(tree, list):
            return [self._value(item, lazily, depth + 1) for item in tree]
        if not isinstance(tree, dict):
            return tree
        ((kind, content),) = tree.items()
        if kind == "tensor":
            return (
                (lambda: read_tensor(self._ledger, content)) if lazily else read_tensor(self._ledger, content)
            )
        if kind == "section":
            if depth != 3 or content in self._followed:  # Only a dict's own values, and each once.
                raise ValueError(f"it names the section {content} out of place")
            self._followed.add(content)
            return self._value(self._json(self._sections[content]), lazily, depth + 1)
        if kind in ("array", "number"):
            array = read_tensor(self._ledger, content).numpy()
            return array if kind == "array" else array[()]
        content = self._value(content, lazily, depth + 1)
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](dict(content))
        plain = {"int": lambda text: int(text, 16), "float": float, "bytes": bytes.fromhex}
        return deque(*content) if kind == "deque" else (_COLLECTIONS | plain)[kind](content)

    def _json(self, reference: Reference) -> Any:
        text = bytearray()
        for chunk in read_blob(self._ledger, *reference):
            if len(text := text + chunk) > MAX_JSON_BYTES:
                raise CorruptLedger(f"{self._place}: has a section of over {MAX_JSON_BYTES:,} bytes")
        try:
            return msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise CorruptLedger(f"{self._place}: expected JSON: {error}") from None
