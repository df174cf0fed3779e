"""The canonical-order control: each block's effect as a record, applied again with the tasks in name order."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from trainledger.learners.engine.evaluator import scores_on
from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.engine.learner import predictor
from trainledger.learners.engine.state import State, Tensors, halfway, is_learned, part_files, take_lanes
from trainledger.learners.execution.fold import Fold, Snapshot
from trainledger.ledger.events import KINDS
from trainledger.ledger.events.controls import (
    CanonicalPart,
    CanonicalScore,
    RecordApplication,
    Rule,
    UpdateRecord,
)
from trainledger.ledger.leaves.studies.columns import Index, objects
from trainledger.ledger.leaves.studies.recorder import Silent
from trainledger.ledger.store.commits import sha256

CONTROL_TAGS = frozenset(
    tag
    for tag, kind in KINDS.items()
    if kind in (UpdateRecord, RecordApplication, CanonicalPart, CanonicalScore)
)


def canonical_control(fold: Fold, snapshots: list[Snapshot]) -> None:
    """Emit the records of the lanes that completed, their application, and the state and scores it gives."""
    index = snapshots[-1].lanes
    states = [_aligned(snapshot, index) for snapshot in snapshots]
    rules = {part: _rule(fold, part, states) for part in sorted(states[0]) if is_learned(part)}
    records = [_record(fold, rules, before, after) for before, after in pairwise(states)]
    positions = range(1, len(states))
    tasks = np.stack([objects([fold.block_of(lane, at).task for lane in index.tolist()]) for at in positions])
    turns = np.array([sorted(range(len(own)), key=lambda at: own[at] or "") for own in tasks.T.tolist()]).T
    lanes, everyone = Lanes(fold.runs, index), np.arange(len(index))
    digests = {part: np.stack([_digests(record[part], lanes.count) for record in records]) for part in rules}
    for at in positions:
        for part, rule in rules.items():
            digest = digests[part][at - 1]
            lanes.emit(UpdateRecord, position=at, task=tasks[at - 1], part=part, rule=rule, digest=digest)
    for turn, taken in enumerate(turns, 1):
        for part in rules:
            task, digest = tasks[taken, everyone], digests[part][taken, everyone]
            lanes.emit(RecordApplication, turn=turn, position=taken + 1, task=task, part=part, digest=digest)
    # A replaced part may have another shape at each position, so lanes go by the block that they apply last.
    by_last = defaultdict(list)
    for place, last in enumerate(turns[-1].tolist()):
        by_last[last if "replace" in rules.values() else 0].append(place)
    for places in map(np.array, by_last.values()):
        state = take_lanes(states[-1], places)
        for part, rule in rules.items():
            state[part] = _applied(
                rule, states[0][part], [record[part] for record in records], turns[:, places], places
            )
        _report(fold, state, index[places])


def _aligned(snapshot: Snapshot, index: Index) -> State:
    order = np.argsort(snapshot.lanes)
    return take_lanes(snapshot.state, order[np.searchsorted(snapshot.lanes, index, sorter=order)])


def _rule(fold: Fold, part: str, states: list[State]) -> Rule:
    if part in fold.learner.blended(states[-1]):
        return "blend"
    layouts = [{name: each.shape for name, each in state[part].items()} for state in states]
    return "add" if all(layout == layouts[0] for layout in layouts) else "replace"


def _record(fold: Fold, rules: dict[str, Rule], before: State, after: State) -> State:
    record = {part: after[part] for part in rules} | fold.learner.blended(after)
    for part in (part for part, rule in rules.items() if rule == "add"):
        record[part] = {name: _change(before[part][name], each) for name, each in after[part].items()}
    return record


def _change(before: Tensor, after: Tensor) -> Tensor:
    if after.dtype == torch.bool:
        return after ^ before
    change = after - before
    if change.sum().isnan():  # An infinity that stayed, as in an attention mask, has not changed.
        change.masked_fill_(after.isinf() & (after == before), 0)
    return change


def _applied(rule: Rule, initial: Tensors, values: list[Tensors], turns: Index, places: Index) -> Tensors:
    """`turns` is [turns, lanes]: the block whose value each of the lanes at `places` takes."""
    if rule == "replace":
        return {name: each[places] for name, each in values[turns[-1, 0]].items()}
    result = {}
    for name, first in initial.items():
        by_block, result[name] = torch.stack([value[name] for value in values]), first[places]
        for taken in turns:
            result[name] = _combined(rule, result[name], by_block[taken, places])
    return result


def _combined(rule: Rule, state: Tensor, value: Tensor) -> Tensor:
    if rule == "blend":
        return halfway(state, value)
    return state ^ value if state.dtype == torch.bool else state + value


def _digests(tensors: Tensors, lanes: int) -> np.typing.NDArray[np.object_]:
    return objects(list(map(sha256, part_files(tensors, lanes))))


def _report(fold: Fold, state: State, index: Index) -> None:
    lanes = Lanes(fold.runs, index)
    for part in filter(is_learned, sorted(state)):
        lanes.emit(CanonicalPart, part=part, digest=_digests(state[part], lanes.count))
    uncharged = Lanes(replace(fold.runs, recorder=Silent(), ceilings=None), index)
    for task, splits in fold.data.items():
        test, predict = splits["test"], predictor(fold.learner, state, task, uncharged)
        lanes.emit(
            CanonicalScore, task=task, score=scores_on(test, predict, fold.learner.setup, uncharged)[0]
        )
