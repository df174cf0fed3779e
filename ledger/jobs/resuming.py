"""Finding the kept state from which a job goes on, or from which a fork begins."""

import json
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainledger.ledger.events.state import INDEX_PART, LOOP_PART, STOPPED_PART, Fork
from trainledger.ledger.jobs.departures import DIGEST_COLUMNS, Digests
from trainledger.ledger.jobs.replaying import KeptState
from trainledger.ledger.messages.errors import BadInput, LedgerError
from trainledger.ledger.store.attempts import EarlierAttempt, attempts_in, run_rows
from trainledger.ledger.store.cache import open_cached
from trainledger.ledger.store.large_blobs import has_blob

MAX_COMPARED_EVENTS = 100_000

_COLUMNS = "run_id", "attempt", "step", "part", "digest", "kept"


class KeptStates:
    """The states of a run's lineage that a job can go on from. `last_step` is where it completed, if it did."""

    def __init__(self, folder: Path, run_id: str) -> None:
        self._folder, self._run_id = folder, run_id
        self.ledger = ledger = open_cached(folder, on_damage="list")
        self.attempts = attempts_in(ledger, run_id)
        self.by_rank: dict[int, dict[int, dict[str, str]]] = defaultdict(dict)
        self.last_step: int | None = None
        for each in self.attempts:
            states = self.by_rank[each.rank]
            if each.resume_from is not None:  # What an earlier attempt kept beyond that step was lost.
                for step in [step for step in states if step > each.resume_from]:
                    del states[step]
            own: dict[int, dict[str, str]] = defaultdict(dict)
            for row in self.rows(each, "checkpoint", _COLUMNS):
                if row["kept"]:
                    own[row["step"]][row["part"]] = row["digest"]
            states |= {step: parts for step, parts in own.items() if parts.keys() >= {INDEX_PART, LOOP_PART}}
            if own and each.rank == 0:
                completed = any(row["status"] == "completed" for row in self.rows(each, "run_end"))
                self.last_step = max(own) if completed else None

    def rows(
        self, attempt: EarlierAttempt, tag: str, columns: tuple[str, ...] | None = None
    ) -> Iterator[Any]:
        rows = run_rows(self.ledger, attempt.stream, tag, self._run_id, columns)
        return (row for row in rows if row["attempt"] == attempt.attempt)

    def whole(self, world_size: int) -> Iterator[int]:
        """Yield the steps, latest first, of the states that every rank completed and whose files are all here."""
        ranks = [self.by_rank[each] for each in range(world_size)]
        for step in sorted(set(ranks[0]).intersection(*ranks), reverse=True):
            if all(has_blob(self._folder, digest) for kept in ranks for digest in kept[step].values()):
                yield step

    def state(self, rank: int, step: int) -> KeptState:
        return KeptState(str(self._folder), step, self.by_rank[rank][step][INDEX_PART])

    def fork(self) -> Fork | None:
        """Return where the run began, if it is a fork."""
        forks = (row for each in self.attempts for row in self.rows(each, "fork"))
        return next((Fork(row["parent_run_id"], row["step"]) for row in forks), None)

    def has_trained(self) -> bool:
        return any(next(self.rows(each, "update"), None) for each in self.attempts)

    def last(self, rank: int, world_size: int, config: str | None) -> KeptState | None:
        """Return this rank's share of the state to resume from.

        Each rank works this out alone and gets the same step, also if another rank has already gone on from it.
        """
        steps = self.whole(world_size)
        step = next(steps, None)
        if step is not None and self._would_overrun(step, config):
            step = next(steps, step)
        if step is None:
            if kept := [step for states in self.by_rank.values() for step in states if step]:
                raise BadInput(
                    f"run {self._run_id} saved checkpoints up to step {max(kept):,}, but none is complete "
                    f"for {world_size} ranks. They were pruned or left out of this copy, or the job had a "
                    "different number of ranks. To start again from step 0, pass resume_from=0"
                )
            return None
        if rank == 0 and (self.last_step or 0) > step:
            warnings.warn(
                f"run {self._run_id} had completed. It resumes from step {step:,}, and its new work replaces "
                "everything after that step",
                stacklevel=4,
            )
        return self.state(rank, step)

    def _would_overrun(self, step: int, config: str | None) -> bool:
        """A script that left its loop by a test after the last step would take one more step before testing again.

        So it goes on from its end only if its config now asks for more of something, as in a larger `max_steps`.
        """
        if STOPPED_PART not in self.by_rank[0][step]:
            return False
        before = (each for each in self.attempts if (each.resume_from or 0) < step)
        configs = [row["config"] for each in before for row in self.rows(each, "run_start") if row["config"]]
        return not (configs and config and _has_grown(json.loads(configs[-1]), json.loads(config), step + 1))

    def digests_after(self, rank: int, state: KeptState) -> Digests:
        """Return the digests of the training that followed this state, in the first attempt that trained on from it."""
        for each in (each for each in self.attempts if each.rank == rank):
            marks = [row["seq"] for row in self.rows(each, "state_mark") if row["step"] == state.step]
            if marks and any(
                row["digest"] == state.digest for row in self.rows(each, "checkpoint", _COLUMNS)
            ):
                digests = {tag: _digests(each, tag, min(marks)) for tag in DIGEST_COLUMNS}
                if any(digests.values()):
                    return digests
        return {}


def parse_fork(text: object) -> Fork:
    parent, _, step = text.rpartition("@") if isinstance(text, str) else ("", "", "")
    if not (parent and step.isdecimal() and len(step) < 19):
        raise BadInput(f'fork: expected a run and the step of a checkpoint, as in "job@400", found {text!r}')
    return Fork(parent, int(step))


def state_of_parent(folder: Path, fork: Fork, rank: int, world_size: int) -> KeptState:
    parent = KeptStates(folder, fork.parent_run_id) if folder.is_dir() else None
    if not parent or not parent.attempts:
        raise BadInput(f"fork: {folder} has no run with the id {fork.parent_run_id!r}")
    if (ranks := len(parent.by_rank)) != world_size:
        raise BadInput(f"fork: run {fork.parent_run_id} had {ranks} ranks, and this job has {world_size}")
    if fork.step not in (steps := list(parent.whole(world_size))):
        nearest = sorted(sorted(steps, key=lambda step: abs(step - fork.step))[:3])
        raise BadInput(
            f"fork: run {fork.parent_run_id} has no complete checkpoint at step {fork.step}"
            + (f"; the nearest are at {', '.join(map(str, nearest))}" if steps else ", or at any other")
        )
    return parent.state(rank, fork.step)


def first_kept_state(state: KeptState) -> KeptState | None:
    """Return the state that the job of `state` kept before its first step, if its index is still here."""
    try:
        ledger = open_cached(state.ledger, on_damage="list")
        table = ledger.table("checkpoint", list(_COLUMNS))
    except LedgerError:
        return None
    import pyarrow.compute as pc  # Slow to import, and a job that only writes never needs it.

    indexes = table.filter(pc.field("part") == INDEX_PART).to_pylist()
    own = next((row for row in indexes if row["digest"] == state.digest), None)
    if own is None:
        return None
    kept, first = KeptStates(state.ledger, own["run_id"]), None
    rank = next((each.rank for each in kept.attempts if each.attempt == own["attempt"]), None)
    for each in kept.attempts:
        mark = next(kept.rows(each, "state_mark"), None)
        if each.rank == rank and mark and not mark["restored"]:
            place = each.attempt, mark["step"]
            first = next((row for row in indexes if (row["attempt"], row["step"]) == place), None)
        if each.attempt == own["attempt"]:
            break
    is_here = first and has_blob(state.ledger, first["digest"])
    return KeptState(state.folder, first["step"], first["digest"]) if first and is_here else None


def _digests(attempt: EarlierAttempt, tag: str, after_seq: int) -> deque[tuple[int, str | None]]:
    import pyarrow.compute as pc

    found, column = deque[tuple[int, str | None]](), DIGEST_COLUMNS[tag]
    later = (pc.field("attempt") == attempt.attempt) & (pc.field("seq") > after_seq)
    for batch in (
        attempt.stream.batches(tag, ("attempt", "seq", "step", column)) if attempt.stream.rows(tag) else ()
    ):
        rows = batch.filter(later).slice(0, MAX_COMPARED_EVENTS - len(found))
        found.extend(zip(rows["step"].to_pylist(), rows[column].to_pylist(), strict=True))
    return found


def _has_grown(old: Any, new: Any, at_most: int) -> bool:
    """Whether some count in a config, of a size that could be that of the steps or epochs done, is now larger."""
    if isinstance(old, dict) and isinstance(new, dict):
        return any(_has_grown(old[key], new[key], at_most) for key in old.keys() & new.keys() - {"seed"})
    return type(old) is type(new) is int and old < new and 0 < old <= at_most
