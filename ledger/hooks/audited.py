"""The digests of single examples, which only a replay takes, for its audit."""

from collections.abc import Sequence

import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from trainledger.ledger.events.event import Count, Event
from trainledger.ledger.hooks.tensors import raw_bytes
from trainledger.ledger.jobs.recording import Recording
from trainledger.ledger.numerics.stock import stock_kernels

MAX_DIGESTED_EXAMPLES = 1_000_000


class Examples(Event, frozen=True, tag="replay.examples"):
    """The digest of each row of a batch's first tensor. A batch that `is_integer` holds no float."""

    step: Count
    purpose: str
    is_integer: bool
    digests: tuple[int, ...]


class ExampleDigests:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._left = {"train": MAX_DIGESTED_EXAMPLES, "evaluation": MAX_DIGESTED_EXAMPLES}
        recording.declare(Examples)

    def add(self, step: int, purpose: str, examples: int, inputs: Sequence[Tensor]) -> None:
        first, digests = inputs[0] if inputs else torch.empty(0), []
        is_plain = first.layout == torch.strided and not first.is_nested and first.dim() > 0
        if is_plain and 0 < examples == len(first) <= self._left[purpose]:
            self._left[purpose] -= examples
            with stock_kernels():
                rows = raw_bytes(first).cpu().numpy().reshape(examples, -1)
            digests = [xxh3_64_intdigest(row) >> 1 for row in rows]
        is_integer = not any(each.is_floating_point() or each.is_complex() for each in inputs)
        self._recording.emit(Examples(step, purpose, is_integer, tuple(digests)))
