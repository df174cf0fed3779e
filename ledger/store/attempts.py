"""Finding one run's attempts, without reading the streams of other runs."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from trainledger.ledger.messages.errors import LedgerError
from trainledger.ledger.messages.run_ids import find_run
from trainledger.ledger.store.cache import open_cached
from trainledger.ledger.store.reader import Ledger, conform
from trainledger.ledger.store.schema import runs_in
from trainledger.ledger.store.stream import Stream

_START_COLUMNS = ("run_id", "attempt", "time_ns", "rank", "follows", "resume_from")


class EarlierAttempt(NamedTuple):
    """`number` counts a rank's attempts from 1, as in the view `attempts`. Its events are in its `stream`."""

    attempt: int
    rank: int
    follows: int | None
    resume_from: int | None
    time_ns: int
    stream: Stream
    number: int = 0


def earlier_attempts(folder: Path, run_id: str) -> list[EarlierAttempt]:
    """The attempts at a run so far, of all ranks, each after the one that it follows.

    A job calls this as it starts, so a missing ledger has none, and a damaged stream is passed over.
    """
    try:
        return attempts_in(open_cached(folder, on_damage="list"), run_id)
    except LedgerError:
        return []


def attempts_in(ledger: Ledger, run_id: str) -> list[EarlierAttempt]:
    found = []
    for stream in ledger.streams:
        with suppress(*[LedgerError] if ledger.on_damage == "list" else []):
            rewinds = {row["attempt"]: row["step"] for row in run_rows(ledger, stream, "rewind", run_id)}
            found += [
                EarlierAttempt(
                    row["attempt"],
                    row["rank"],
                    row["follows"],
                    rewinds.get(row["attempt"]) if row["resume_from"] is None else row["resume_from"],
                    row["time_ns"] or 0,
                    stream,
                )
                for row in run_rows(ledger, stream, "run_start", run_id, _START_COLUMNS)
            ]
    return in_order(found)


def in_order(attempts: list[EarlierAttempt]) -> list[EarlierAttempt]:
    """By their clocks, each moved as far as is needed to come after the attempt that it follows."""
    by_id = {each.attempt: each for each in attempts}
    order_ns: dict[int | None, int] = {}
    for each in attempts:
        line: dict[int, EarlierAttempt] = {}
        at: int | None = each.attempt
        while at in by_id and at not in order_ns and at not in line:
            line[at] = by_id[at]
            at = by_id[at].follows
        for link in reversed(line.values()):
            order_ns[link.attempt] = max(link.time_ns, order_ns.get(link.follows, link.time_ns - 1) + 1)
    counts, ordered = Counter[int](), []
    for each in sorted(attempts, key=lambda each: (order_ns[each.attempt], each.attempt or 0)):
        counts[each.rank] += 1
        ordered.append(each._replace(number=counts[each.rank]))
    return ordered


def last_attempt(attempts: list[EarlierAttempt], rank: int) -> EarlierAttempt | None:
    """The attempt of this rank that no other follows, or of several the latest."""
    own = [each for each in attempts if each.rank == rank]
    followed = {each.follows for each in own}
    unfollowed = [each for each in own if each.attempt not in followed and (each.attempt or 0) > 0]
    return max(unfollowed, key=lambda each: (each.time_ns, each.attempt or 0), default=None)


def kept_rows(
    ledger: Ledger, run_id: str, attempts: list[EarlierAttempt], tag: str, *columns: str
) -> Iterator[list[dict[str, Any]]]:
    """For each of one rank's attempts, its events of a kind in order, but for the steps that a later one did again."""
    for number, attempt in enumerate(attempts, 1):
        restarts = (each.resume_from for each in attempts[number:] if each.resume_from is not None)
        lost_from = min(restarts, default=2**63)
        rows = run_rows(ledger, attempt.stream, tag, run_id, ("run_id", "attempt", "seq", *columns))
        own = (
            row for row in rows if row["attempt"] == attempt.attempt and (row.get("step") or 0) < lost_from
        )
        yield sorted(own, key=lambda row: row["seq"])


def run_rows(
    ledger: Ledger, stream: Stream, tag: str, run_id: str, columns: tuple[str, ...] | None = None
) -> Iterator[dict[str, Any]]:
    """One run's events of a kind in one stream, with today's columns, or those named, which include `run_id`."""
    if not stream.may_hold([run_id]) or not stream.rows(tag):
        return
    schema = ledger.schema(tag)
    schema = schema if columns is None else pa.schema([schema.field(name) for name in columns])
    for batch in stream.batches(tag, columns, [*stream.ranges_of(tag, {run_id}), *stream.journal_rows(tag)]):
        if run_id in runs_in(batch):
            rows = conform(batch, schema, tag, stream.folder).to_pylist()
            yield from (row for row in rows if row["run_id"] == run_id)


def run_with_prefix(ledger: Ledger, prefix: str) -> str:
    """Return the id that begins so. A stream's log lists its runs, but in format 1 its events must be read."""
    known: set[str | None] = set()
    for stream in ledger.streams:
        if stream.summary.runs is not None:
            known |= stream.summary.runs | stream.tail.runs
        else:
            known.update(*(batch["run_id"].to_pylist() for batch in stream.batches("run_start", ["run_id"])))
    return find_run(prefix, {each for each in known if each is not None}, ledger.folder)
