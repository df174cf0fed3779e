"""Finding the events of runs that no stored seal covers."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from trainledger.ledger.messages.errors import CorruptLedger
from trainledger.ledger.store.heads import Head, commits_under, rows_under
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.seals import check_seal, stored_seals
from trainledger.ledger.store.stream import Stream


def unsealed_runs(
    ledger: Ledger, runs: pa.Table, among: list[Stream] | None = None
) -> Iterator[tuple[str, int, str]]:
    """Each of these runs that has an event past every seal, with the first such event. `among` limits the streams."""
    if not runs.num_rows:
        return
    wanted, sealed = set(runs["run_id"].to_pylist()), _sealed_heads(ledger)
    first: dict[str, tuple[int, str]] = {}
    for stream in ledger.streams if among is None else among:
        for batch in _batches_after(stream, sealed.get(stream.name)):
            events = pa.table({"run_id": batch["run_id"].cast(pa.string()), "seq": batch["seq"]})
            for row in events.group_by("run_id").aggregate([("seq", "min")]).to_pylist():
                if row["run_id"] in wanted:
                    found = row["seq_min"] or 0, stream.name
                    first[row["run_id"]] = min(found, first.get(row["run_id"], found))
    for run_id, (seq, name) in first.items():
        yield run_id, seq, f"no seal covers this event, in stream {name}"


def _sealed_heads(ledger: Ledger) -> dict[str, Head]:
    """The furthest sealed head of each stream. A seal that the ledger does not match covers nothing."""
    heads: list[Head] = []
    for digest, seal in stored_seals(ledger).items():
        with suppress(CorruptLedger):
            check_seal(ledger, digest, seal)
            heads += seal.heads
    heads.sort(key=lambda head: (head.commits, head.journal.commits if head.journal else 0))
    return {head.stream: head for head in heads}


def _batches_after(stream: Stream, head: Head | None) -> Iterator[pa.RecordBatch]:
    if head is None or commits_under(stream, head) < stream.commits:
        for tag in sorted(set(stream.tags) - {"annotation"}):  # A later remark changes no result.
            yield from stream.between(
                tag, rows_under(stream, head, tag) if head else 0, None, ["run_id", "seq"]
            )
