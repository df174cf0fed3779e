"""Auditing one block of a run, from the checkpoint before it."""

from dataclasses import dataclass

import torch
from msgspec.structs import replace

from trainledger.learners.execution.execute import StoredState, resumed
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.execution.fold import Fold
from trainledger.ledger.leaves.studies.recorder import Recorder
from trainledger.replay.findings import Finding
from trainledger.replay.leaves.studies.audits.columns import histories
from trainledger.replay.leaves.studies.audits.evidence import judge_attempt
from trainledger.replay.leaves.studies.audits.lane_group import NOWHERE, Collector
from trainledger.replay.records.catalogue import Extent, Recorded, Row, read_events

_POSITIONED = "block", "block_end", "checkpoint", "evaluation"


@dataclass(frozen=True)
class BlockRerun:
    recorded: Recorded
    before: StoredState
    extents: list[Extent]
    other_attempts: list[int]


@torch.no_grad()
def reexecute_block(experiment: Experiment, job: BlockRerun) -> Finding:
    """It checks the initial image too, since a chain of true blocks could start from a doctored one."""
    attempt, position = job.recorded.attempt, job.before.position + 1
    (named,) = histories(read_events(job.extents, [attempt], job.other_attempts), [attempt], {0})
    history = [row for row in named if row["attempt"] == attempt.id and row["seq"] is not None]
    blocks = {row["position"]: row for row in history if row["kind"] == "block"}
    if position not in blocks:
        return Finding(attempt.run_id, "not_replayable", f"it has no block {position}")
    collector = Collector()
    fold = Fold(experiment, [attempt], Recorder(collector))
    fold.announce(NOWHERE)
    transplanted = attempt.start.role == "transplant"
    with fold.containing_errors():
        if not transplanted:
            fold.initial()
        fold.runs.recorder.skip_to(fold.runs.rows, blocks[position]["seq"])
        fold.runs.clock_ticks[:] = blocks[position]["clock_ticks"] or 0
        fold.advance(resumed(fold, job.before))
    fold.runs.recorder.flush()
    replayed = {
        tag: table.filter(table["attempt"].to_numpy() == attempt.id)
        for tag, table in collector.events().items()
    }
    (own,) = histories(replayed, [attempt], {0})
    prologue_end = 2 if transplanted else min(row["seq"] for row in blocks.values())
    span = range(blocks[position]["seq"], _end_of(history, blocks[position]))
    theirs = [row for row in history if row["seq"] < prologue_end or row["seq"] in span]
    # The views find a block's scores and states by their position, wherever they lie.
    compared = set(map(id, theirs))
    for row in named:
        if row["kind"] in _POSITIONED and row["position"] == position and id(row) not in compared:
            detail = f"a {row['kind']} event claims block {position}, but lies outside it"
            return Finding(attempt.run_id, "mismatch", detail, row["seq"], row["kind"])
    finding = judge_attempt(
        attempt.run_id,
        attempt.id,
        theirs,
        own,
        job.recorded.environment,
        collector.environment(),
        bool(experiment.trusted),
    )
    checked = f"block {position}{'' if transplanted else ' and the initial image'} only"
    return replace(finding, detail=f"{finding.detail} ({checked})" if finding.detail else checked)


def _end_of(history: list[Row], block: Row) -> int:
    ends = (
        row["seq"] for row in history if row["kind"] in ("block", "run_end") and row["seq"] > block["seq"]
    )
    return int(min(ends, default=history[-1]["seq"] + 1))
