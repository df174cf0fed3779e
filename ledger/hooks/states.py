"""Digesting a job's states on a thread of their own, so that training only waits for a copy."""

import hashlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import Tensor

from trainledger.ledger.events.state import Checkpoint
from trainledger.ledger.hooks.digests import header_of
from trainledger.ledger.hooks.tensors import holds_values, raw_bytes
from trainledger.ledger.jobs.deferred import copy_to_host
from trainledger.ledger.jobs.run import Run
from trainledger.ledger.numerics.stock import stock_kernels

MAX_HELD_BYTES = 1 << 31
"""Copies that wait for the thread take at most this, or one tensor if that is larger. Then training waits."""


class StateRecorder:
    """Turns states into `Checkpoint` events, in the order that they were given."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._jobs: queue.SimpleQueue[tuple[Callable[[], object], threading.Lock] | None] = (
            queue.SimpleQueue()
        )
        self._pending: deque[tuple[int, threading.Lock]] = deque()
        self._held_bytes = 0
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None
        self._last: tuple[int, dict[str, str]] | None = None

    def digest(self, state: Mapping[str, Any], step: int, background: bool) -> None:
        """Record the digest of each tensor of a model's state dict, unless that would repeat the last ones."""
        found: dict[str, tuple[str, int]] = {}

        def hash_one(name: str, header: bytes, data: memoryview) -> None:
            (digest := hashlib.sha256(header)).update(data)
            found[name] = digest.hexdigest(), len(data)

        def emit() -> None:
            last, self._last = self._last, (step, {name: digest for name, (digest, _) in found.items()})
            position = 0 if last is None and step == 0 else None
            for name, (digest, size) in () if last == self._last else found.items():
                self._run.emit(
                    Checkpoint(part=name, digest=digest, size_bytes=size, position=position, step=step)
                )

        for name, tensor in state.items():
            if holds_values(tensor):
                self.with_bytes(
                    tensor, partial(hash_one, name, header_of(tensor.dtype, tensor.shape)), background
                )
        self.submit(emit, 0, background)

    def wait(self, down_to_bytes: int = -1) -> None:
        """Wait for the thread, and raise what went wrong on it, such as a full disk."""
        while self._pending and self._held_bytes > down_to_bytes:
            size_bytes, done = self._pending[0]
            with done:
                pass
            self._pending.popleft()
            self._held_bytes -= size_bytes
        if self._failure:
            raise self._failure

    def close(self) -> None:
        try:
            self.wait()
        finally:
            self._jobs.put(None)

    def with_bytes(self, tensor: Tensor, use: Callable[[memoryview], object], background: bool) -> None:
        """Call `use` with the tensor's bytes as they are now, in its turn among the jobs."""
        with stock_kernels():
            data = raw_bytes(tensor)
            if not background:
                self.submit(partial(use, data.cpu().numpy().data), 0, background)
                return
            self.wait(max(0, MAX_HELD_BYTES - len(data)))
            copy = copy_to_host(data)
        self.submit(lambda: use(copy().numpy().data), len(data), background)

    def submit(self, job: Callable[[], object], size_bytes: int, background: bool) -> None:
        if not background:
            self.wait()
            job()
            return
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="trainledger-states", daemon=True)
            self._thread.start()
        done = threading.Lock()
        done.acquire()
        self._jobs.put((job, done))
        self._pending.append((size_bytes, done))
        self._held_bytes += size_bytes

    def _serve(self) -> None:
        for job, done in iter(self._jobs.get, None):
            try:
                if not self._failure:  # A state that lacks a file must never be completed.
                    job()
            except Exception as error:
                self._failure = error
            del job  # It holds a copy of a tensor.
            done.release()
