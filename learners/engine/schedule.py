"""Which examples a block presents. They depend on the task and the seed, never on position or method."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import islice, tee
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainledger.learners.data.examples import UNSCORED
from trainledger.learners.data.loaded import Split
from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.engine.learner import Batch, Setup
from trainledger.ledger.encoding import keyed
from trainledger.ledger.leaves.studies.columns import Index, objects
from trainledger.ledger.leaves.studies.plan import Training
from trainledger.ledger.store.commits import sha256


class Arrival(NamedTuple):
    """What an `Exposure` says of one task's batch, by lane."""

    task: str
    example_ids: Index
    digests: NDArray[Any]
    tokens: Index | None


class Presentation(NamedTuple):
    """A step's batch, the examples that arrive for it, and its place among the batches of its task's block."""

    batch: Batch
    arrivals: list[Arrival]
    number: int
    of: int


def batches_in_block(examples: int, training: Training) -> int:
    return training.epochs * -(-examples // training.batch)


def block_of(train: Split, visits: range, setup: Setup, lanes: Lanes) -> Iterator[Presentation]:
    """Each epoch is a keyed shuffle, cut into batches of which the last may be short."""
    (seeds, places), training = lanes.distinct_seeds, setup.training
    total, done = batches_in_block(len(train), training), 0
    for epoch in range(visits.start * training.epochs, visits.stop * training.epochs):
        shuffles = [_shuffle(train, seed, epoch, training.batch) for seed in seeds]
        rows = np.stack([shuffle for shuffle, _ in shuffles])[places]
        digests = np.stack([each for _, each in shuffles], axis=1)[:, places]
        for index, chosen in enumerate(torch.from_numpy(rows).to(lanes.device).split(training.batch, 1)):
            (x, y), start = train.take(chosen), index * training.batch
            done, presented = done + 1, epoch * len(train) + start
            for augment in setup.augmentations:
                x = augment(x, train.task, presented, lanes)
            batch = Batch(train.task, x, y, presented)
            tokens = _tokens(y) if setup.objective.kind == "next_token" else None
            ids = train.ids.take(rows[:, start : start + training.batch])
            arrival = Arrival(train.task, ids, digests[index], tokens)
            yield Presentation(batch, [arrival], (done - 1) % total + 1, total)


def _tokens(y: Tensor) -> Index:
    """By lane. Whatever follows an example's last label is padding."""
    reached = (y != UNSCORED) * torch.arange(1, y.shape[2] + 1, device=y.device)
    return reached.amax(2).sum(1).numpy(force=True)


def interleaved(blocks: list[Iterator[Presentation]]) -> Iterator[Presentation]:
    """The same batches, with every task kept equally far along. Ties go by the order of the list."""
    numbered = (enumerate(block, 1) for block in blocks)
    return (shown for _, shown in heapq.merge(*numbered, key=lambda pair: pair[0] / pair[1].of))


def mixed(
    blocks: Mapping[str, Iterator[Presentation]], examples: Mapping[str, int], steps: int
) -> Iterator[Presentation]:
    """Deal the tasks' examples into so many batches of even size, each with every task's fair share.

    A task's batch arrives when its first example is needed. The steps are charged to the tasks in turn, so
    each task has the exposures, the updates and the probes that its own block would have.
    """
    turns, sources = zip(*map(tee, blocks.values()), strict=True)
    source_of = dict(zip(blocks, sources, strict=True))
    draws = heapq.merge(*(_spread(task, count) for task, count in examples.items()))
    waiting: dict[str, list[Tensor]] = {}
    total = sum(examples.values())
    for step, turn in enumerate(interleaved(list(turns))):
        size = (step + 1) * total // steps - step * total // steps
        shares = dict(sorted(Counter(task for _, task in islice(draws, size)).items()))
        arrivals, pieces = [], []
        for task, count in shares.items():
            while task not in waiting or waiting[task][0].shape[1] < count:
                shown = next(source_of[task])
                arrivals += shown.arrivals
                new = [shown.batch.x, shown.batch.y]
                waiting[task] = _joined([waiting[task], new]) if task in waiting else new
            pieces.append([each[:, :count] for each in waiting[task]])
            waiting[task] = [each[:, count:] for each in waiting[task]]
        x, y = _joined(pieces)
        yield turn._replace(batch=replace(turn.batch, x=x, y=y, mixture=shares), arrivals=arrivals)


def _spread(task: str, examples: int) -> Iterator[tuple[float, str]]:
    return (((index + 0.5) / examples, task) for index in range(examples))


def _joined(pieces: list[list[Tensor]]) -> list[Tensor]:
    return [torch.cat(same, 1) for same in zip(*pieces, strict=True)]


@lru_cache(maxsize=512)
def _shuffle(train: Split, seed: int, epoch: int, batch: int) -> tuple[Index, NDArray[Any]]:
    """An epoch's rows and the digest of each of its batches, which all orders of a seed share."""
    rows = keyed.permutation(train.task, seed, "shuffle", len(train), epoch * len(train))
    hashes = train.example_digests[rows]
    return rows, objects([sha256(hashes[start : start + batch].data) for start in range(0, len(rows), batch)])
