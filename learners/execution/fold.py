"""The fold of input events through a learner's transition. Live runs and every kind of replay use it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np
import torch

from trainledger.learners.engine import schedule
from trainledger.learners.engine.ceilings import Ceilings
from trainledger.learners.engine.evaluator import Evaluator
from trainledger.learners.engine.lanes import GroupRuns, Lanes
from trainledger.learners.engine.learner import BlockStart, Boundary
from trainledger.learners.engine.state import (
    State,
    Tensors,
    fingerprint,
    is_frozen,
    is_learned,
    join_lanes,
    part_files,
    state_bytes,
    take_lanes,
)
from trainledger.learners.execution.attempts import Attempt, dependent
from trainledger.learners.execution.experiment import Experiment
from trainledger.ledger.events.runs import Block, BlockEnd, Environment, RunEnd
from trainledger.ledger.events.state import Checkpoint
from trainledger.ledger.events.work import Exposure
from trainledger.ledger.leaves.studies.columns import Index, objects
from trainledger.ledger.leaves.studies.plan import Limits
from trainledger.ledger.leaves.studies.recorder import Recorder
from trainledger.ledger.messages.errors import WriteFailed
from trainledger.ledger.store.commits import sha256

DIVERGED_MAGNITUDE = 1e6


class Snapshot(NamedTuple):
    """The state of the group's `lanes` that are still going, at a block boundary. Never changed."""

    position: int
    lanes: Index
    state: State


class Fold:
    """Executes a group of compatible runs.

    At each position the lanes are sorted by the task that they meet there, and each set takes its
    block together. So no tensor is padded, no lane is ever idle, and a learner needs no masks.
    """

    def __init__(self, experiment: Experiment, attempts: Sequence[Attempt], recorder: Recorder) -> None:
        first = attempts[0].start
        self.attempts = attempts
        self.experiment = experiment
        self.study = experiment.plan.study
        self.family = self.study.families[str(first.family)]
        self.data = experiment.data(str(first.family))
        overrides = msgspec.json.decode(first.config or "{}")
        self.learner = experiment.learner(str(first.family), str(first.method), first.cuts, overrides)
        self.blocks = 1 if self.learner.interleaves_tasks else len(first.order)
        self.evaluator = Evaluator(self.learner, self.data, self.study, self.blocks, first.role)
        self.everyone = np.arange(len(attempts))
        self._frozen: dict[str, tuple[bytes, list[str], int]] = {}
        self._members = {
            name: [dependent(each, "member", name) for each in attempts] for name in self.learner.members()
        }

        def rows_of(same: Sequence[Attempt]) -> Index:
            return recorder.add_runs([each.run_id for each in same], [each.id for each in same])

        self.runs = GroupRuns(
            recorder,
            rows_of(attempts),
            {name: rows_of(same) for name, same in self._members.items()},
            np.array([each.start.seed for each in attempts], np.uint64),
            self.data,
            experiment.device,
            None if self.study.limits == Limits() else Ceilings(self.study.limits, len(attempts)),
            steps=np.zeros(len(attempts), np.int64),
            clock_ticks=np.zeros(len(attempts), np.int64),
        )

    def announce(self, caller: Environment) -> None:
        """Committed at once, so that an attempt that is killed still shows."""
        recorder, rows = self.runs.recorder, self.runs.rows
        recorder.emit_each(rows, [each.start for each in self.attempts])
        environment = self.experiment.environment(self.learner, caller)
        recorder.emit(Environment, rows, msgspec.structs.asdict(environment))
        for name, same in self._members.items():
            recorder.emit_each(self.runs.member_rows[name], [each.start for each in same])
        recorder.flush()

    def initial(self) -> Snapshot:
        state = self.learner.initial_state(Lanes(self.runs, self.everyone))
        snapshot = self.checkpoint(Snapshot(0, self.everyone, state))
        self.evaluator.score_initial(state, Lanes(self.runs, self.everyone))
        return snapshot

    def advance(self, before: Snapshot) -> Snapshot:
        """Train, digest and score the next block."""
        position = before.position + 1
        by_block = defaultdict(list)
        for place, lane in enumerate(before.lanes.tolist()):
            by_block[self.block_of(lane, position)].append(place)
        trained, states = [], []
        for block, places in by_block.items():
            index = before.lanes[places]
            with self.containing_errors(index):
                states.append(self.train(take_lanes(before.state, np.array(places)), index, block))
                trained.append(index)
        if not states:
            return Snapshot(position, self.everyone[:0], {})
        lanes = np.concatenate(trained)
        after = self._survivors(Snapshot(position, lanes, join_lanes(states)))
        if len(after.lanes):
            tasks = objects([self.block_of(lane, position).task for lane in after.lanes.tolist()])
            self.checkpoint(after)
            self.evaluator.score_block(after.state, Lanes(self.runs, after.lanes), position, tasks)
        return after

    def boundaries(self, snapshot: Snapshot | None = None) -> Iterator[Snapshot]:
        """The snapshot given or the initial one, then one after each block, while any lane lasts."""
        with self.containing_errors():
            snapshot = snapshot or self.initial()
            while len(snapshot.lanes):
                yield snapshot
                if snapshot.position == self.blocks:
                    return
                snapshot = self.advance(snapshot)

    @contextmanager
    def containing_errors(self, index: Index | None = None) -> Iterator[None]:
        """An exception in the learner fails the lanes that were in the call. The machine's faults pass."""
        try:
            yield
        except (WriteFailed, MemoryError):
            raise
        except Exception as error:
            index = self.everyone if index is None else index
            Lanes(self.runs, index).fail(index >= 0, f"{type(error).__name__}: {error}")

    def conclude(self) -> None:
        reasons = map(self.runs.failures.get, range(len(self.attempts)))
        ends = [RunEnd("completed" if reason is None else "failed", reason) for reason in reasons]
        for rows in (*self.runs.member_rows.values(), self.runs.rows):
            self.runs.recorder.emit_each(rows, ends)

    def block_of(self, lane: int, position: int) -> BlockStart:
        if self.learner.interleaves_tasks:
            return BlockStart(None, position, 0)
        order = self.attempts[lane].start.order
        task = order[position - 1]
        return BlockStart(task, position, order[: position - 1].count(task))

    def train(self, state: State, index: Index, block: BlockStart, steps: int | None = None) -> State:
        """Feed one block's events to lanes that share it. With `steps`, stop short after that many."""
        learner, lanes = self.learner, Lanes(self.runs, index)
        lanes.task, lanes.position = block.task or lanes.task, block.position
        lanes.emit(Block, position=block.position, task=block.task, clock_ticks=self.runs.clock_ticks[index])
        learner.transition(state, block, lanes)
        held_bytes = state_bytes(state)
        lanes.record_traffic("admission", held_bytes)
        presentations, total = self._presentations(block, lanes)
        for done, shown in enumerate(islice(presentations, steps)):
            lanes.task, lanes.progress = shown.batch.task, (done, total)
            if shown.number == 1:
                self.evaluator.probe(state, lanes, block.position, 0, shown.of)
            for arrival in shown.arrivals:
                lanes.emit(
                    Exposure,
                    task=arrival.task,
                    examples=arrival.example_ids.shape[1],
                    step=lanes.step,
                    data_digest=arrival.digests,
                    example_ids=arrival.example_ids,
                    tokens=arrival.tokens,
                )
            learner.transition(state, shown.batch, lanes)
            lanes.record_traffic("train", held_bytes)
            lanes.step = lanes.step + 1
            self.evaluator.probe(state, lanes, block.position, shown.number, shown.of)
        self.runs.steps[index] = lanes.step
        if steps is None:
            last = block.position == self.blocks
            learner.transition(state, Boundary(block.task, block.position, block.visit, last), lanes)
            lanes.record_traffic("boundary", state_bytes(state))
            clock_ticks = self.runs.clock_ticks[index]
            lanes.emit(BlockEnd, position=block.position, task=block.task, clock_ticks=clock_ticks)
        return state

    def _presentations(self, block: BlockStart, lanes: Lanes) -> tuple[Iterator[schedule.Presentation], int]:
        """Return a block's batches, and their number."""
        setup, order = self.learner.setup, self.attempts[0].start.order
        if block.task is not None:
            train, visits = self.data[block.task]["train"], range(block.visit, block.visit + 1)
            return schedule.block_of(train, visits, setup, lanes), schedule.batches_in_block(
                len(train), setup.training
            )
        blocks, examples, steps = {}, {}, 0
        for task, splits in self.data.items():
            train, times = splits["train"], order.count(task)
            blocks[task] = schedule.block_of(train, range(times), setup, lanes)
            examples[task] = times * setup.training.epochs * len(train)
            steps += times * schedule.batches_in_block(len(train), setup.training)
        if self.learner.mixes_batches:
            return schedule.mixed(blocks, examples, steps), steps
        return schedule.interleaved(list(blocks.values())), steps

    def _survivors(self, snapshot: Snapshot) -> Snapshot:
        lanes, module = Lanes(self.runs, snapshot.lanes), self.learner.held_module()
        buffers = set(module.buffers if module else ())
        for part, tensors in snapshot.state.items():
            if module and is_frozen(part, tensors):
                continue
            limit = DIVERGED_MAGNITUDE if part.startswith("module/") else torch.finfo(torch.float32).max
            for name, tensor in tensors.items():
                if tensor.is_floating_point() and tensor.numel():
                    largest = tensor.abs().reshape(lanes.count, -1).amax(1)
                    # A buffer may be a mask of infinities, or a large variance.
                    sane = (~largest.isnan() if name in buffers else largest <= limit).numpy(force=True)
                    reason = f"{part} {name} is not finite, or is beyond ±{limit:.0e}"
                    lanes.fail(~sane, f"diverged in block {snapshot.position}: {reason}")
        going = np.flatnonzero(~np.isin(snapshot.lanes, list(self.runs.failures)))
        if len(going) == lanes.count:
            return snapshot
        return Snapshot(snapshot.position, snapshot.lanes[going], take_lanes(snapshot.state, going))

    def checkpoint(self, snapshot: Snapshot) -> Snapshot:
        lanes, kept = Lanes(self.runs, snapshot.lanes), self.study.keep_states
        for part, tensors in sorted(snapshot.state.items()):
            digests, size_bytes = self._digested(part, tensors, lanes.count)
            lanes.emit(
                Checkpoint,
                part=part,
                digest=objects(digests),
                size_bytes=size_bytes,
                position=snapshot.position,
                step=lanes.step,
                learned=is_learned(part),
                kept=kept,
            )
        return snapshot

    def _digested(self, part: str, tensors: Tensors, lanes: int) -> tuple[list[str], int]:
        """Return each lane's digest, and the size. A frozen part is hashed and kept again only if it has changed."""
        mark = fingerprint(tensors) if lanes == 1 and is_frozen(part, tensors) else None
        if part in self._frozen and self._frozen[part][0] == mark:
            return self._frozen[part][1:]
        files = list(part_files(tensors, lanes))
        digests = list(map(sha256, files))
        if self.study.keep_states:
            self.runs.recorder.blobs.update(zip(digests, files, strict=True))
        if mark:
            self._frozen[part] = mark, digests, len(files[0])
            self.runs.recorder.flush_if_due()
        return digests, len(files[0])
