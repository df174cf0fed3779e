"""Roughly what a study will cost, from an abridged run of each kind of lane group on this machine."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from trainledger.learners.engine.evaluator import Evaluator
from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.engine.learner import BlockStart
from trainledger.learners.engine.schedule import Presentation
from trainledger.learners.engine.state import State
from trainledger.learners.execution.attempts import Attempt
from trainledger.learners.execution.execute import run_to_the_end
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.execution.fold import Fold
from trainledger.learners.registry import tuning_grid
from trainledger.learners.study.groups import Runs, lane_groups, new_attempts
from trainledger.learners.study.runs import declared
from trainledger.learners.study.workers import WorkerLost, Workers
from trainledger.ledger.encoding.orders import sampled
from trainledger.ledger.events.event import Event, tag_of
from trainledger.ledger.events.runs import RunStart
from trainledger.ledger.leaves.studies.columns import Index
from trainledger.ledger.leaves.studies.recorder import COMMIT_INTERVAL_NS, Recorder, Silent
from trainledger.ledger.store.ipc import encode_batch
from trainledger.ledger.store.writer import Batches

_SAMPLED_STEPS = 8


class Estimate(msgspec.Struct, frozen=True):
    """For the runs of one method on one family that the ledger lacks. Their search's pilots are included."""

    family: str
    method: str
    runs: int
    cpu_s: float
    disk_bytes: int


def estimate(experiment: Experiment, runs: Runs, pool: Workers, lanes: int | None) -> list[Estimate]:
    training = {
        run_id: _ordered(experiment, start) for run_id, start in runs.items() if start.role != "search"
    }
    groups = lane_groups(experiment, training, lanes, pool.count)
    for search in (start for start in runs.values() if start.role == "search"):
        groups += _pilot_groups(experiment, search)
    alike = defaultdict(list)
    for group in groups:
        alike[_kind(group)].append(group)
    costs: dict[tuple[str, str], NDArray[np.float64]] = defaultdict(lambda: np.zeros(2))
    for sample, cost in pool.map(_cost_of, experiment, [same[0] for same in alike.values()]):
        if isinstance(cost, WorkerLost):
            raise cost
        kind = _kind(sample)
        costs[kind.family, kind.method] += np.array(cost) * sum(map(len, alike[kind])) / len(sample)
    counts = Counter((start.family, start.method) for start in training.values())
    return [
        Estimate(*key, counts[key], round(float(cpu_s), 1), round(float(disk_bytes)))
        for key, (cpu_s, disk_bytes) in sorted(costs.items())
    ]


def _ordered(experiment: Experiment, start: RunStart) -> RunStart:
    """A curriculum's order is not chosen yet, and any order costs the same."""
    repeats = experiment.plan.study.stages[str(start.stage)].repeats
    tasks = tuple(experiment.plan.families[str(start.family)].tasks)
    return msgspec.structs.replace(start, order=start.order or tasks * repeats)


def _pilot_groups(experiment: Experiment, search: RunStart) -> list[Runs]:
    """In a trial of the grid each seed has its own order. In a curriculum's other trials they share one."""
    study, method = experiment.plan.study, str(search.method)
    tasks, grid = tuple(experiment.plan.families[str(search.family)].tasks), tuning_grid(study, method)

    def trial(orders: list[tuple[str, ...]]) -> list[Runs]:
        pilots = {
            f"{seed:016x}": msgspec.structs.replace(search, role="pilot", seed=seed, order=order)
            for seed, order in zip(study.tuning.seeds, orders, strict=True)
        }
        return lane_groups(experiment, pilots, len(pilots), 1)

    tuned = min(study.tuning.trials, math.prod(map(len, grid.values()))) if grid else 0
    groups = tuned * trial([sampled(tasks, 1, seed, "tuning")[0] for seed in study.tuning.seeds])
    if declared(method).chooses_order:
        groups += (study.tuning.trials - tuned) * trial([tasks] * len(study.tuning.seeds))
    return groups


class _Kind(NamedTuple):
    """Groups of one kind cost about the same for each lane. It is less where many lanes take a step together."""

    family: str
    method: str
    role: str
    blocks: int
    log2_lanes: int
    has_one_order: bool


def _kind(group: Runs) -> _Kind:
    start, orders = next(iter(group.values())), {each.order for each in group.values()}
    cell = str(start.family), str(start.method)
    return _Kind(*cell, start.role, len(start.order), len(group).bit_length(), len(orders) == 1)


@torch.no_grad()
def _cost_of(experiment: Experiment, group: Runs) -> tuple[float, float]:
    """Return the CPU seconds and the stored bytes of the whole of a group."""
    attempts = new_attempts(group)
    _warm_up(Fold(experiment, attempts[:1], Silent()))
    recorder = _WeighingRecorder()
    run_to_the_end(_AbridgedFold(experiment, attempts, recorder), experiment.plan.study.canonical)
    return recorder.totals()


def _warm_up(fold: Fold) -> None:
    """Take one step, so that what a worker does only once is not scaled up with the rest."""
    state = fold.learner.initial_state(Lanes(fold.runs, fold.everyone))
    fold.train(state, fold.everyone, fold.block_of(0, 1), steps=1)


class _WeighingRecorder(Recorder):
    """Stores nothing, and weighs time and events by how much of the real run each moment stands for."""

    def __init__(self) -> None:
        super().__init__(self._measure)
        self._weight, self._since_s = 1.0, time.process_time()
        self._cpu_s, self._blob_bytes = 0.0, 0
        self._events: Counter[str] = Counter()
        self._weighted_events: dict[str, float] = defaultdict(float)
        self._batches: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._fixed_bytes: Counter[str] = Counter()

    @contextmanager
    def standing_for(self, times: float) -> Iterator[None]:
        before = self._weight
        self._reweigh(times)
        try:
            yield
        finally:
            self._reweigh(before)

    def emit(self, kind: type[Event], rows: Index, fields: dict[str, Any]) -> None:
        self._events[tag_of(kind)] += len(rows)
        self._weighted_events[tag_of(kind)] += len(rows) * self._weight
        super().emit(kind, rows, fields)

    def totals(self) -> tuple[float, float]:
        """Return the CPU seconds and the stored bytes. A batch has a fixed cost, which a step does not repeat."""
        self.flush()
        self._reweigh(1)
        size, commits = float(self._blob_bytes), self._cpu_s * 1e9 / COMMIT_INTERVAL_NS
        for tag, batches in self._batches.items():
            scale = self._weighted_events[tag] / self._events[tag]
            fixed = self._fixed_bytes[tag] / batches * max(batches, min(commits, batches * scale))
            size += fixed + (self._bytes[tag] - self._fixed_bytes[tag]) * scale
        return self._cpu_s, size

    def _reweigh(self, weight: float) -> None:
        now_s = time.process_time()
        self._cpu_s += self._weight * (now_s - self._since_s)
        self._weight, self._since_s = weight, now_s

    def _measure(self, batches: Batches, blobs: Mapping[str, bytes]) -> None:
        for tag, batch in batches:
            self._batches[tag] += 1
            self._bytes[tag] += _stored_bytes(batch)
            self._fixed_bytes[tag] += _stored_bytes(
                pa.RecordBatch.from_pylist(batch[:1].to_pylist(), batch.schema)
            )
        self._blob_bytes += sum(map(len, blobs.values()))


def _stored_bytes(batch: pa.RecordBatch) -> int:
    return sum(len(data) for data, _ in encode_batch(batch))


class _AbridgedFold(Fold):
    """It goes through every block and boundary, since later ones can cost more, but takes few steps in each."""

    def __init__(self, experiment: Experiment, attempts: list[Attempt], weigher: _WeighingRecorder) -> None:
        super().__init__(experiment, attempts, weigher)
        self._weigher = weigher
        self.evaluator = _AbridgedEvaluator(**vars(self.evaluator), weigher=weigher)

    def _presentations(self, block: BlockStart, lanes: Lanes) -> tuple[Iterator[Presentation], int]:
        presentations, total = super()._presentations(block, lanes)
        steps = min(total, max(_SAMPLED_STEPS, self.study.scoring.probes))

        def some() -> Iterator[Presentation]:
            first = next(presentations)  # It shuffles and hashes a whole epoch, which no other step repeats.
            with self._weigher.standing_for(total / steps):
                for number, shown in enumerate(chain([first], islice(presentations, steps - 1)), 1):
                    yield shown._replace(number=number, of=steps)

        return some(), steps


@dataclass(kw_only=True)
class _AbridgedEvaluator(Evaluator):
    weigher: _WeighingRecorder

    def probe(self, state: State, lanes: Lanes, position: int, done: int, total: int) -> None:
        with self.weigher.standing_for(len(self.data) if self.learner.interleaves_tasks else 1):
            super().probe(state, lanes, position, done, total)

    def score_block(self, state: State, lanes: Lanes, position: int, after: NDArray[Any]) -> None:
        """The first block's scoring stands for that of all but the last."""
        if position in (1, self.blocks):
            with self.weigher.standing_for(1 if position == self.blocks else self.blocks - 1):
                super().score_block(state, lanes, position, after)
