"""A new ledger of some runs, for publishing."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from trainledger.ledger.events import KINDS
from trainledger.ledger.events.analysis import Analysis, ContrastResult, KillVerdict
from trainledger.ledger.events.event import Event, tag_of
from trainledger.ledger.events.files import Export
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.progress import tracked
from trainledger.ledger.store import disk, ipc
from trainledger.ledger.store.blobs import blob_places
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.holdings import Holding, holdings
from trainledger.ledger.store.large_blobs import has_blob, read_blob, store_blob
from trainledger.ledger.store.reader import Folder, Ledger, conform
from trainledger.ledger.store.schema import TEXT
from trainledger.ledger.store.seals import seal_bytes, write_seal
from trainledger.ledger.store.stream import Stream
from trainledger.ledger.store.verify import checked_ledger
from trainledger.ledger.store.writer import StreamWriter, events_as_batches
from trainledger.queries.engine.copies import joined
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.export.anonymity import Anonymizer
from trainledger.queries.tracking.run_table import RunTable

_COMMIT_BYTES = 1 << 25
_JOINED_AT_ONCE = 1024
_ABOUT_ALL_RUNS = {tag_of(kind) for kind in (Analysis, ContrastResult, KillVerdict)}
_DIGEST = re.compile("[0-9a-f]{64}")
# A run cannot be charged or replayed without those that it pays for, is part of, or was made from.
_TIES = """
    select run_id, parent_id as other from runs where parent_id is not null
    union select parent_id, run_id from runs where parent_id is not null
    union select run_id, search_id from runs where search_id is not null
    union select run_id, unnest([donor_id, recipient_id]) from transplants
    union select run_id, parent_run_id from forks
"""


class Exported(msgspec.Struct, frozen=True):
    """`seal` is that of the new ledger, to publish. `left_out` includes what earlier exports left out of the source."""

    seal: str
    source_seal: str
    runs: int
    left_out: int


def export(folder: Folder, new: Folder, *, where: str | None = None, blobs: bool = True) -> Exported:
    """Write the runs that meet a condition, as in `list_runs`, or all, to a new and sealed ledger.

    Events keep every value, and go into few large batches. The runs that the chosen ones need come too, as do
    their plans and the meters' readings. Without `blobs`, kept states and artifacts are left out.
    """
    new = Path(new).resolve()
    if new.exists() and (not new.is_dir() or any(new.iterdir())):
        raise BadInput(f"{new}: exists; an export needs a new or empty folder")
    source = checked_ledger(folder)[0]
    with Session(source) as session:
        chosen = RunTable(session).matching(where)["run_id"].to_pylist() if where else None
        selection = Selection(session, chosen, where)
    held = [each for each in holdings(source) if each.run_id in selection.runs] if blobs else []
    with disk.failing_as(f"{new}: cannot write the export"), disk.draft_beside(new) as draft:
        source_seal = write_export(source, selection, draft, held)
        seal = write_seal(Ledger(draft))
        draft.replace(new)
        disk.sync_folder(new.parent)
    return Exported(seal, source_seal, len(selection.runs), selection.left_out + selection.left_out_before)


def write_export(
    source: Ledger,
    selection: "Selection",
    folder: Path,
    held: Iterable[Holding],
    added: Iterable[Event] = (),
    anonymizer: Anonymizer | None = None,
) -> str:
    """Write the selected events, the `added` ones and the files `held` to a new ledger. Return the source's seal."""
    record = Export(
        source_seal=sha256(seal_bytes(source)),
        condition=selection.condition,
        n_runs=len(selection.runs),
        n_left_out=selection.left_out,
        n_damaged_streams=len(source.damaged),
    )
    writer = StreamWriter(folder, stand_in=(anonymizer.host(""), time.time_ns()) if anonymizer else None)
    batches = events_as_batches([record, *added])
    writer.commit([(tag, anonymizer.batch(tag, batch) if anonymizer else batch) for tag, batch in batches])
    for streams in tracked(list(_mergeable(source)), "Copying events"):
        _copy_events(source, streams, selection, folder, anonymizer)
    for digest, place in blob_places(source).items():
        if digest in selection.digests:
            writer.commit((), {digest: place.read(place.blob.size_bytes)})
    for digest in tracked(set().union(*(each.sizes for each in held)), "Copying blobs"):
        if _DIGEST.fullmatch(str(digest)) and has_blob(source.folder, digest):
            store_blob(folder, read_blob(source.folder, digest))
    return record.source_seal


class Selection:
    """Which events go along: those of the `chosen` runs, or of all. `digests` collects all that they mention."""

    def __init__(self, session: Session, chosen: Iterable[str] | None, condition: str | None = None) -> None:
        plans = {row["run_id"]: row["plan"] for row in session.rows("select run_id, plan from runs")}
        waiting = list(plans if chosen is None else chosen)
        ties = defaultdict(list)
        for row in session.rows(_TIES):
            ties[row["run_id"]].append(row["other"])
        self.runs: set[str] = set()
        while waiting:
            if (run_id := waiting.pop()) in plans and run_id not in self.runs:
                self.runs.add(run_id)
                waiting += ties[run_id]
        if not self.runs:
            cause = f"meets the condition {condition}" if condition else "is there"
            raise BadInput(f"{session.ledger.folder}: no run {cause}")
        self.condition = condition
        self.left_out = len(plans) - len(self.runs)
        self.left_out_before: int = sum(row["n_left_out"] for row in session.rows("from exports"))
        self.digests: set[str] = set()
        self.plans = {plans[run_id] for run_id in self.runs} - {None}

    def of(self, tag: str, batch: pa.RecordBatch) -> pa.RecordBatch:
        if tag in ("blob", "publication") or (self.left_out and tag in _ABOUT_ALL_RUNS):
            return batch[:0]
        if self.left_out:
            own, of_no_run = _is_among(batch["run_id"], self.runs), batch["run_id"].is_null()
            plan = "digest" if tag == "plan" else "plan"
            if tag in KINDS and plan in batch.schema.names:
                # A plan lists all its runs, so that a reader sees which of them are not here.
                listed = pa.scalar(True) if tag == "planned_run" else of_no_run
                batch = batch.filter(pc.or_(own, pc.and_(listed, _is_among(batch[plan], self.plans))))
            else:
                batch = batch.filter(pc.or_(own, of_no_run))
        batch = pa.RecordBatch.from_arrays(
            list(map(_without_unused_text, batch.columns)), schema=batch.schema
        )
        for column in batch.columns:
            if (flat := column.values if pa.types.is_list(column.type) else column).type == TEXT:
                self.digests.update(_DIGEST.findall(" ".join(flat.dictionary.to_pylist())))
        return batch


def _is_among(column: pa.Array, wanted: Iterable[str]) -> pa.Array:
    marks = pa.array([text in wanted for text in column.dictionary.to_pylist()], pa.bool_())
    return marks.take(column.indices).fill_null(False)


def _without_unused_text(column: pa.Array) -> pa.Array:
    """A filtered column keeps its whole dictionary, which would publish the names and configs of other runs."""
    if column.type == TEXT:
        return column.dictionary_decode().dictionary_encode()
    if column.type == pa.list_(TEXT):
        lengths = column.value_lengths().fill_null(0)
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
        return pa.ListArray.from_arrays(
            offsets, _without_unused_text(column.flatten()), mask=column.is_null()
        )
    return column


def _mergeable(source: Ledger) -> Iterable[list[Stream]]:
    """A host's streams can become one, unless an attempt has no end and so takes that from its stream's last commit."""
    groups: dict[tuple[str, str], list[Stream]] = defaultdict(list)
    for stream in source.streams:
        ended = stream.rows("run_start") == stream.rows("run_end")
        groups[stream.origin.host if stream.origin else "", "" if ended else stream.name].append(stream)
    return groups.values()


def _copy_events(
    source: Ledger, streams: list[Stream], selection: Selection, target: Path, anonymizer: Anonymizer | None
) -> None:
    host = streams[0].origin.host if streams[0].origin else ""
    last_ns = max(each.last_commit_ns for each in streams)
    writer = StreamWriter(target, stand_in=(anonymizer.host(host) if anonymizer else host, last_ns))
    pending, size_bytes = [], 0
    for tag in sorted({tag for stream in streams for tag in stream.tags}):
        schema = pa.schema(list(source.schema(tag))[:-1])
        stored = (conform(batch, schema, tag, each.folder) for each in streams for batch in each.batches(tag))
        selected = (selection.of(tag, batch) for batch in _enlarged(stored))
        for batch in filter(len, (anonymizer.batch(tag, each) if anonymizer else each for each in selected)):
            pending.append((tag, batch))
            size_bytes += batch.nbytes
            if size_bytes >= _COMMIT_BYTES:
                writer.commit(pending, last=True)
                pending, size_bytes = [], 0
    if pending:
        writer.commit(pending, last=True)


def _enlarged(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    group, size_bytes = list[pa.RecordBatch](), 0
    for batch in filter(len, batches):
        added_bytes = ipc.unpacked_bytes(batch, _COMMIT_BYTES)
        if group and (size_bytes + added_bytes > _COMMIT_BYTES or len(group) == _JOINED_AT_ONCE):
            yield joined(group)
            group, size_bytes = [], 0
        group.append(batch)
        size_bytes += added_bytes
    if group:
        yield joined(group)
