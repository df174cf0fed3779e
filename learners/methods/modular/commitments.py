"""Giving keys to modules for good, and the `lock` cut, under which a review decides them all again."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from trainledger.learners.engine.evaluator import CHUNK_EXAMPLES, logits_on
from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.engine.learner import Boundary
from trainledger.learners.engine.network import correct
from trainledger.learners.engine.state import State, Tensors, lane_bytes, part_files
from trainledger.learners.methods.modular import pool
from trainledger.learners.methods.modular.bank import Bank
from trainledger.learners.methods.modular.design import HISTORY, STRUCTURE, Design
from trainledger.learners.methods.modular.router import distances
from trainledger.ledger.events.modular import Commitment, Retirement, Unlock
from trainledger.ledger.events.work import Evaluation
from trainledger.ledger.leaves.studies.columns import objects
from trainledger.ledger.store.commits import sha256

CHECKPOINTED = ("routes", "retired")
"""All that a commitment can change. `history` has room for a copy for each module."""


def commit(design: Design, state: State, module: int, block: Boundary, lanes: Lanes) -> None:
    """Each of a newcomer's keys goes to the live module that does best on it. Incumbents win ties."""
    structure, checkpoint = state[STRUCTURE], {}
    if "lock" in design.cuts:
        saved = _checkpoint(state, module)
        for name, tensor in saved.items():
            tensor.copy_(structure[name])
        checkpoint = {"reversible": True, **_moved(saved, lanes)}
    spent = lanes.unrecorded_macs
    bank = Bank.for_prediction(design, state, design.everyone, lanes)
    hits, tried, cost = _trial(design, state, bank, module, structure["admitted"], block, lanes)
    incumbent = torch.arange(len(design.names), device=lanes.device) != module
    routes = _best(hits, incumbent[None, :, None], structure["admitted"] & ~structure["retired"])
    # No example speaks for giving an untried key away.
    structure["routes"][:, module] = routes.masked_fill_(~tried, module)
    structure["committed"][:, module] = True
    structure["retired"][:, module] = ~(structure["routes"] == module).flatten(1).any(1)
    about = {"module": design.names[module], "position": block.position, "step": lanes.step}
    decision = {"routes": _named(design, routes), "ceded_keys": (routes != module).sum(1)}
    lanes.emit(Commitment, macs=lanes.unrecorded_macs - spent, **about, **decision, **cost, **checkpoint)
    retired = structure["retired"][:, module].numpy(force=True)
    if retired.any():
        lanes.emit(Retirement, retired, **about)
        pool.declare(design, state, module, retired, lanes)


def review(design: Design, state: State, modules: Sequence[int], block: Boundary, lanes: Lanes) -> None:
    """Decide every key of these modules again among them all. A tie goes to its checkpoint's route."""
    structure, unlocks = state[STRUCTURE], []
    places = torch.arange(len(design.names), device=lanes.device)
    eligible = torch.isin(places, places.new_tensor(modules)).expand(lanes.count, -1)
    spent = lanes.unrecorded_macs
    bank = Bank.for_prediction(design, state, design.everyone, lanes)
    for module in modules:
        saved = _checkpoint(state, module)
        hits, _, cost = _trial(design, state, bank, module, eligible, block, lanes)
        routes = _best(hits, saved["routes"][:, module, None] == places[:, None], eligible)
        changed = (routes != structure["routes"][:, module]).sum(1)
        structure["routes"][:, module] = routes
        decision = {"routes": _named(design, routes), "changed_keys": changed}
        unlocks.append({"macs": lanes.unrecorded_macs - spent, **decision, **cost, **_moved(saved, lanes)})
        spent = lanes.unrecorded_macs
    was_retired = structure["retired"]
    structure["retired"] = eligible & ~(structure["routes"].flatten(1)[:, :, None] == places).any(1)
    revived = (was_retired & ~structure["retired"]).numpy(force=True)
    when = {"position": block.position, "step": lanes.step}
    for module, unlock in zip(modules, unlocks, strict=True):
        lanes.emit(Unlock, module=design.names[module], revived=revived[:, module], **when, **unlock)
    for module in modules:
        _release(design, state, module, when, lanes)
    # After every release, so that the active parameters never rise on the way to falling.
    for module in modules:
        if revived[:, module].any():
            pool.declare(design, state, module, revived[:, module], lanes)


def _release(design: Design, state: State, module: int, when: dict[str, Any], lanes: Lanes) -> None:
    retired = state[STRUCTURE]["retired"][:, module]
    if retired.any():
        where, freed = retired.numpy(force=True), pool.parameters_held(design, state, module)
        state[design.parts[module]]["units"].masked_fill_(retired, 0)
        name = design.names[module]
        lanes.emit(Retirement, where, module=name, freed_parameters=freed, at_review=True, **when)
        pool.declare(design, state, module, where, lanes)


def _trial(
    design: Design, state: State, bank: Bank, owner: int, scored: Tensor, block: Boundary, lanes: Lanes
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Score the modules on the owner's validation examples, each of which counts for its nearest key there.

    Returns right answers [lanes, modules, keys], the keys that had an example [lanes, keys], and the cost.
    """
    split, keys = lanes.examples(design.names[owner], "validation"), state[design.parts[owner]]["keys"]
    logits = logits_on(split, lambda x: bank.forward(x, lanes, "decision")[1], design.setup.head_width, lanes)
    right = correct(logits, split.y).reshape(lanes.count, bank.size, -1)
    chunks = (x.expand(lanes.count, -1, -1) for x in split.x.split(CHUNK_EXAMPLES))
    closest = torch.cat([distances(keys, x, lanes).min(1).indices for x in chunks], 1)
    answers = torch.tensor(right, dtype=torch.int64, device=lanes.device)
    hits = answers.new_zeros(lanes.count, bank.size, keys.shape[1])
    hits.scatter_add_(2, closest[:, None].expand_as(answers), answers)
    tried = torch.zeros_like(hits[:, 0], dtype=torch.bool).scatter_(1, closest, True)
    scores, asked = right.sum(2) / len(split), scored.numpy(force=True)
    for module, name in enumerate(design.names):
        lanes.emit(
            Evaluation,
            asked[:, module],
            task=split.task,
            after=block.task,
            score=scores[:, module],
            split=split.name,
            examples=len(split),
            data_digest=split.digest,
            purpose="decision",
            position=block.position,
            step=lanes.step,
            module=name,
        )
    return hits, tried, {"evaluations": asked.sum(1), "forward_examples": bank.size * len(split)}


def _best(hits: Tensor, favoured: Tensor, eligible: Tensor) -> Tensor:
    """For each key, the eligible module with most hits; then a favoured one; then the first by name."""
    return (2 * hits + favoured).masked_fill_(~eligible[:, :, None], -1).max(1).indices


def _checkpoint(state: State, module: int) -> Tensors:
    return {name: state[HISTORY][f"checkpoint.{name}"][:, module] for name in CHECKPOINTED}


def _moved(saved: Tensors, lanes: Lanes) -> dict[str, Any]:
    """Charge one copy of a checkpoint, out or back, and describe it."""
    size = lane_bytes(saved)
    lanes.spend(read_bytes=size, written_bytes=size)
    digests = list(map(sha256, part_files(saved, lanes.count)))
    return {"checkpoint_digest": objects(digests), "checkpoint_bytes": size}


def _named(design: Design, routes: Tensor) -> NDArray[Any]:
    return objects([tuple(design.names[module] for module in row) for row in routes.tolist()])
