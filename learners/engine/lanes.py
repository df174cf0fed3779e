"""All that a learner may touch besides its state: keyed draws, training data, and the event stream."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainledger.learners.data.loaded import Split, TaskData
from trainledger.learners.engine.ceilings import Ceilings
from trainledger.ledger.encoding import keyed
from trainledger.ledger.events.event import DEFAULT_TASK, Event
from trainledger.ledger.events.work import Backward, Forward, Traffic
from trainledger.ledger.leaves.studies.columns import Index
from trainledger.ledger.leaves.studies.recorder import Recorder
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.commits import sha256

_KEYS_AT_ONCE = 4096
_PLAIN = frozenset([str, int, float, bool, type(None)])

Amount = int | Index
"""One number for all the lanes, or one for each."""


@dataclass
class GroupRuns:
    """The runs of a lane group. Each array has an entry for each run."""

    recorder: Recorder
    rows: Index
    member_rows: dict[str, Index]
    seeds: NDArray[np.uint64]
    data: TaskData
    device: str
    ceilings: Ceilings | None
    steps: Index
    clock_ticks: Index
    failures: dict[int, str] = field(default_factory=dict)


class Lanes:
    """Some of a group's runs, which take the same input together. Work is charged as if each ran alone."""

    def __init__(self, runs: GroupRuns, index: Index, task: str = DEFAULT_TASK) -> None:
        self.count = len(index)
        self.device = runs.device
        self.task = task
        self.position = 0
        self.progress = 0, 1  # How many of the block's batches are done, and how many it has.
        self.step = runs.steps[index]
        self._runs = runs
        self._index = index
        self._rows = runs.rows[index]
        self._read_bytes: Amount = 0
        self._written_bytes: Amount = 0
        self.unrecorded_macs: Amount = 0

    @cached_property
    def distinct_seeds(self) -> tuple[list[int], Index]:
        """The seeds, each once, and every lane's place among them. Lanes of one seed share their draws."""
        seeds, places = np.unique(self._runs.seeds[self._index], return_inverse=True)
        return seeds.tolist(), places

    def uniform(self, identity: str, stream: str, *shape: int, start: int = 0) -> Tensor:
        """[lanes, *shape] in [0, 1): the draws from `start` on of each lane's keyed stream."""
        seeds, places = self.distinct_seeds
        draws = np.stack([keyed.uniform(identity, seed, stream, math.prod(shape), start) for seed in seeds])
        return torch.from_numpy(draws[places]).to(self.device).view(self.count, *shape)

    def key(self, identity: str, stream: str, index: int = 0) -> int:
        """One keyed draw, with which to seed a generator. It needs a single lane."""
        (seed,), _ = self.distinct_seeds
        return int(_keys(identity, seed, stream, index // _KEYS_AT_ONCE)[index % _KEYS_AT_ONCE])

    def examples(self, task: str, split: str) -> Split:
        """A task's `train` or `validation` examples. No learner gets the test examples."""
        if split == "test" or split not in self._runs.data[task]:
            raise BadInput(f"a learner asked for the {split} examples of task {task!r}, which it cannot have")
        return self._runs.data[task][split]

    def emit(self, kind: type[Event], where: NDArray[np.bool_] | None = None, /, **fields: Any) -> None:
        """An event in each lane, or in those marked. A field is one value, or an array or tensor by lane."""
        for name, value in fields.items():
            if type(value) in _PLAIN:
                continue
            if isinstance(value, Tensor):
                value = fields[name] = value.numpy(force=True).copy()
            if type(value) is np.ndarray:
                if value.shape[:1] != (self.count,):
                    raise BadInput(
                        f"{kind.__name__}.{name}: expected {self.count} lanes, found {value.shape}"
                    )
                if where is not None:
                    fields[name] = value[where]
        self._runs.recorder.emit(kind, self._rows if where is None else self._rows[where], fields)
        if self._runs.ceilings:
            index = self._index if where is None else self._index[where]
            for lane, reason in self._runs.ceilings.observe(kind, index, fields):
                self._runs.failures.setdefault(lane, reason)

    def emit_events(self, events: Iterable[Event]) -> None:
        """Emit the same events in every lane."""
        for event in events:
            self._runs.recorder.emit_each(self._rows, [event] * self.count)

    def keep(self, content: bytes) -> str:
        """Store a blob beside the events, and return its digest."""
        self._runs.recorder.blobs[digest := sha256(content)] = content
        return digest

    @contextmanager
    def member(self, name: str) -> Iterator[None]:
        """Within this, events go to the run of one of the learner's `members`."""
        self._rows = self._runs.member_rows[name][self._index]
        try:
            yield
        finally:
            self._rows = self._runs.rows[self._index]

    def forward(self, examples: Amount, purpose: str = "train") -> None:
        self.emit(Forward, task=self.task, examples=examples, purpose=purpose, step=self.step)

    def backward(self, examples: Amount, purpose: str = "train") -> None:
        self.emit(Backward, task=self.task, examples=examples, purpose=purpose, step=self.step)

    def spend(self, *, read_bytes: Amount = 0, written_bytes: Amount = 0, macs: Amount = 0) -> None:
        """Charge bytes, and the multiply-accumulates that drive the simulated clock."""
        self._read_bytes = self._read_bytes + read_bytes
        self._written_bytes = self._written_bytes + written_bytes
        self.unrecorded_macs = self.unrecorded_macs + macs

    def fail(self, where: NDArray[np.bool_], reason: str) -> None:
        """End the marked runs as failed when this block ends. The others go on."""
        for lane in self._index[where].tolist():
            self._runs.failures.setdefault(lane, reason)

    def record_traffic(self, purpose: str, held_bytes: int) -> None:
        """For the engine: record what one transition spent. Its peak is the state and all that it wrote."""
        self.emit(
            Traffic,
            read_bytes=self._read_bytes,
            written_bytes=self._written_bytes,
            peak_bytes=held_bytes + self._written_bytes,
            purpose=purpose,
            step=self.step,
        )
        self._runs.clock_ticks[self._index] += self.unrecorded_macs
        self._read_bytes = self._written_bytes = self.unrecorded_macs = 0
        self._runs.recorder.flush_if_due()


@lru_cache(maxsize=128)
def _keys(identity: str, seed: int, stream: str, page: int) -> NDArray[np.uint64]:
    """Starting a stream costs as much as thousands of its draws."""
    return keyed.bits(identity, seed, stream, _KEYS_AT_ONCE, page * _KEYS_AT_ONCE)
