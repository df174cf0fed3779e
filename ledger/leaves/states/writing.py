"""Storing a whole state as files, on the thread that also digests the weights."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec
from torch import Tensor

from trainledger.ledger.encoding import tensor_bytes
from trainledger.ledger.events.state import INDEX_PART, Checkpoint
from trainledger.ledger.hooks.states import StateRecorder
from trainledger.ledger.jobs.run import Run
from trainledger.ledger.leaves.states.state_files import DTYPES, TENSOR_NAME, Reference, to_tree
from trainledger.ledger.numerics.stock import stock_kernels
from trainledger.ledger.store.large_blobs import reuse_blob, store_blob


class StateWriter:
    def __init__(self, run: Run, recorder: StateRecorder) -> None:
        self._run, self._recorder = run, recorder

    def keep(self, sections: Mapping[str, Any], step: int, store: bool, background: bool) -> None:
        """Record a whole state, and `store` its files."""
        self.begin(sections, step, store, background)({})

    def begin(
        self, sections: Mapping[str, Any], step: int, store: bool, background: bool
    ) -> Callable[[Mapping[str, Any]], None]:
        """Copy these sections of a state now. The result takes the others, and records the state.

        The event of its index comes last, and completes it.
        """
        events: list[Checkpoint] = []

        def add(part: str, reference: Reference, *chunks: bytes | memoryview) -> None:
            digest = hashlib.sha256()
            for chunk in chunks:
                digest.update(chunk)
            reference[:] = name, size = digest.hexdigest(), sum(map(len, chunks))
            if store and not reuse_blob(self._run.recording.folder, name):
                store_blob(self._run.recording.folder, chunks)
            events.append(
                Checkpoint(part=part, digest=name, size_bytes=size, step=step, learned=False, kept=True)
            )

        def refer(part: str, tensor: Tensor) -> Reference:
            header = tensor_bytes.header(
                {TENSOR_NAME: (DTYPES[tensor.dtype], tuple(tensor.shape), tensor.nbytes)}
            )
            reference: Reference = []
            self._recorder.with_bytes(tensor, partial(add, part, reference, header), background)
            return reference

        def finish() -> None:
            index: dict[str, Reference] = {name: [] for name in trees}
            for name, tree in trees.items():
                add(f"{name}.json", index[name], msgspec.json.encode(tree))
            add(INDEX_PART, [], msgspec.json.encode(index))
            for event in events:
                self._run.emit(event)

        def trees_of(values: Mapping[str, Any]) -> dict[str, Any]:
            with stock_kernels():
                return {name: to_tree(value, name, refer) for name, value in values.items()}

        def complete(others: Mapping[str, Any]) -> None:
            trees.update(trees_of(others))
            self._recorder.submit(finish, 0, background)

        trees = trees_of(sections)
        return complete
