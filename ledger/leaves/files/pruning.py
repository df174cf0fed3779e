"""Removing large blobs. No event is ever removed, so the ledger still verifies and says what is absent."""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.run_ids import find_run
from trainledger.ledger.store import disk
from trainledger.ledger.store.attempts import attempts_in, run_rows
from trainledger.ledger.store.disk import DRAFT_PREFIX
from trainledger.ledger.store.folder import BLOBS, refuse_published
from trainledger.ledger.store.holdings import Holding, by_run, holdings
from trainledger.ledger.store.large_blobs import stored_blobs
from trainledger.ledger.store.reader import Folder, Ledger

_ABANDONED_AFTER_NS = 24 * 3600 * 10**9
_EVENT_DUE_WITHIN_NS = 3600 * 10**9


class Pruned(msgspec.Struct, frozen=True):
    """A kept state, a version of an artifact, or a leftover. What others still name stays, and frees nothing."""

    kind: str
    run_id: str | None
    name: str | None
    step: int | None
    freed_bytes: int


def prune(
    folder: Folder,
    *,
    keep_last: int | None = None,
    artifacts: Sequence[str] = (),
    runs: Sequence[str] = (),
    dry_run: bool = False,
) -> list[Pruned]:
    """Delete all but each job's last `keep_last` checkpoints, and the artifacts and media that match these patterns.

    A checkpoint that a fork started from is never deleted. Nor is the final checkpoint of a completed job, unless
    `keep_last` is 0. `runs` limits this to some runs. Files that a killed job left behind are deleted too, once they
    are a day old.
    """
    if keep_last is not None and keep_last < 0:
        raise BadInput(f"keep_last: expected 0 or more, found {keep_last}")
    if isinstance(artifacts, str) or isinstance(runs, str):
        raise BadInput("artifacts and runs are lists of texts, but one text was given")
    refuse_published(Path(folder))
    began_ns = time.time_ns()
    ledger = Ledger(folder, on_damage="raise")  # A damaged stream might name any blob.
    held, present = holdings(ledger), set(stored_blobs(ledger.folder))
    known = set(ledger.table("run_start", ["run_id"])["run_id"].to_pylist()) - {None} if runs else set()
    wanted = {find_run(prefix, known, ledger.folder) for prefix in runs}
    forks = ledger.table("fork", ["parent_run_id", "step"]).to_pylist()
    forked, chosen = {(row["parent_run_id"], row["step"]) for row in forks}, []
    for run_id, own in by_run(held).items():
        if not runs or run_id in wanted:
            chosen += [
                each for each in own if each.name and any(fnmatchcase(each.name, p) for p in artifacts)
            ]
            if keep_last is not None:
                states = [each for each in own if each.kind == "state"]
                older = _older_states(ledger, run_id, states, keep_last, present)
                chosen += [each for each in older if (run_id, each.step) not in forked]
    doomed = set(map(id, chosen))
    whole = (each for each in held if id(each) not in doomed and each.sizes.keys() <= present)
    removable = present.difference(*(each.sizes for each in whole))
    named_ns: dict[str, int] = defaultdict(int)
    for each in held:
        for digest in each.sizes:
            named_ns[digest] = max(named_ns[digest], each.time_ns)
    # A job stores or reuses a blob before its event is committed, and either sets the file's time.
    busy_since_ns = began_ns - (_EVENT_DUE_WITHIN_NS if any(each.alive for each in ledger.streams) else 0)
    blobs, pruned = ledger.folder / BLOBS, []
    with disk.failing_as(f"{blobs}: cannot remove a blob"):
        for each in (
            each for each in chosen if each.sizes.keys() <= present or each.sizes.keys() & removable
        ):
            own_blobs = removable.intersection(each.sizes)
            removable -= own_blobs
            freed = sum(
                _remove(blobs / key, min(began_ns, max(named_ns[key], busy_since_ns)), dry_run)
                for key in own_blobs
            )
            pruned.append(Pruned(each.kind, each.run_id, each.name, each.step, freed))
        for path in [
            *(blobs / digest for digest in sorted(present - named_ns.keys())),
            *blobs.glob(f"{DRAFT_PREFIX}*"),
        ]:
            if freed := _remove(path, began_ns - _ABANDONED_AFTER_NS, dry_run):
                pruned.append(Pruned("leftover", None, path.name, None, freed))
    return pruned


def _older_states(
    ledger: Ledger, run_id: str, states: list[Holding], keep_last: int, present: set[str]
) -> Iterator[Holding]:
    """All before the last whole states. One that lacks a blob, or a part that its forerunner had, is not whole."""
    if not states:
        return
    attempts = attempts_in(ledger, run_id)
    places = {each.attempt: (each.number, each.rank) for each in attempts}

    def age(state: Holding, among: set[int] | None = None) -> tuple[int, int]:
        keepers = (attempt for attempt, _ in state.parts if among is None or attempt in among)
        return max(places.get(attempt, (0, 0))[0] for attempt in keepers), state.step or 0

    def extent(state: Holding) -> int:
        return len({(places.get(attempt, (0, 0))[1], part) for attempt, part in state.parts})

    states = sorted(states, key=age)
    ends = (row for each in attempts for row in run_rows(ledger, each.stream, "run_end", run_id))
    completed = {row["attempt"] for row in ends if row["status"] == "completed"} if keep_last else set()
    finished = [state for state in states if any(attempt in completed for attempt, _ in state.parts)]
    result = max(finished, key=lambda state: age(state, completed), default=None)
    while states and keep_last:
        last = states.pop()
        keep_last -= last.sizes.keys() <= present and not (states and extent(last) < extent(states[-1]))
    yield from (state for state in states if state is not result)


def _remove(path: Path, unless_after_ns: int, dry_run: bool) -> int:
    """Returns the bytes freed. The file is moved aside before its time decides, so no job can claim it in between."""
    with suppress(FileNotFoundError):
        status = path.lstat()
        if status.st_mtime_ns <= unless_after_ns and not dry_run:
            aside = path.rename(path.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(8)}"))
            status = aside.lstat()
            aside.unlink() if status.st_mtime_ns <= unless_after_ns else aside.rename(path)
        if status.st_mtime_ns <= unless_after_ns:
            return status.st_size
    return 0
