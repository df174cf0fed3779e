"""The kept states, artifacts, media and code that a ledger's events vouch for, whether or not their blobs are still here."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import pyarrow as pa

from trainledger.ledger.store.commits import PACK
from trainledger.ledger.store.reader import Ledger, conform
from trainledger.ledger.store.stream import Stream


@dataclass
class Holding:
    """A version of an artifact, a media value, a run's code, or a kept state: the kept checkpoints of a run at one step.

    `sizes` has the size of each of its large blobs, by digest. `parts` has each checkpoint's attempt and name.
    `paths` has the names of the files in a folder or a state, by digest.
    """

    kind: Literal["state", "artifact", "media", "code"]
    run_id: str
    step: int | None
    name: str | None = None
    time_ns: int = 0
    sizes: dict[str, int] = field(default_factory=dict)
    parts: set[tuple[int, str]] = field(default_factory=set)
    paths: dict[str, str] = field(default_factory=dict)

    def file_with(self, digest: str) -> str:
        """Return words for the file that has this digest."""
        return f"the file {self.paths[digest]!r} in {self}" if digest in self.paths else str(self)

    def __str__(self) -> str:
        what = {"state": "the checkpoint", "code": "the code"}.get(
            self.kind, f"the {self.kind} {self.name!r}"
        )
        return f"{what} of run {self.run_id}" + ("" if self.step is None else f" at step {self.step}")


def holdings(ledger: Ledger, among: list[Stream] | None = None) -> list[Holding]:
    """Return those of the whole ledger, or only those `among` some of its streams."""
    states: dict[tuple[str, int | None], Holding] = {}
    code: dict[str, Holding] = {}
    artifacts = []
    for stream in ledger.streams if among is None else among:
        for row in _kept_outside_the_pack(ledger, stream):
            key = row["run_id"], row["step"]
            state = states.get(key) or states.setdefault(key, Holding("state", *key))
            state.sizes[row["digest"]] = row["size_bytes"]
            state.parts.add((row["attempt"], row["part"]))
            state.paths[row["digest"]] = row["part"]
            state.time_ns = max(state.time_ns, row["time_ns"] or 0)
        for batch in _batches(ledger, stream, "artifact"):
            artifacts += [
                Holding(
                    "artifact",
                    row["run_id"],
                    row["step"],
                    row["name"],
                    row["time_ns"] or 0,
                    blobs_of(row),
                    paths=dict(zip(row["path_digests"] or (), row["paths"] or (), strict=False)),
                )
                for row in batch.to_pylist()
            ]
        for batch in _batches(ledger, stream, "media"):
            stored = batch.filter(batch["digest"].is_valid()).drop_columns(["edges", "counts"])
            artifacts += [
                Holding("media", row["run_id"], row["step"], row["name"], row["time_ns"] or 0, blobs_of(row))
                for row in stored.to_pylist()
            ]
        for batch in _batches(ledger, stream, "source"):
            for row in batch.filter(batch["stored"]).to_pylist():
                files = code.setdefault(row["run_id"], Holding("code", row["run_id"], None))
                files.sizes[row["digest"]], files.paths[row["digest"]] = row["size_bytes"], row["path"]
                files.time_ns = max(files.time_ns, row["time_ns"] or 0)
    return [*states.values(), *artifacts, *code.values()]


def blobs_of(row: dict[str, Any]) -> dict[str, int]:
    """The size of each blob that the row of an artifact or of media names, by digest."""
    if row["digest"] is None:
        return dict(zip(row.get("path_digests") or (), row.get("path_bytes") or (), strict=False))
    parts = zip(row.get("part_digests") or (), row.get("part_bytes") or (), strict=False)
    return {**dict(parts), row["digest"]: row["size_bytes"]}


def by_run(held: list[Holding]) -> dict[str, list[Holding]]:
    grouped = defaultdict(list)
    for each in held:
        grouped[each.run_id].append(each)
    return grouped


def _kept_outside_the_pack(ledger: Ledger, stream: Stream) -> Iterator[dict[str, Any]]:
    """A study's kept checkpoints lie in its stream's pack, within the chain."""
    if not stream.rows("checkpoint"):
        return
    import pyarrow.compute as pc  # Slow to import, and a job that only writes never needs it.

    index = _batches(ledger, stream, "blob") if PACK in stream.summary.files else ()
    packed = pa.chunked_array(
        [batch["digest"].cast(pa.string()) for batch in index], pa.string()
    ).combine_chunks()
    for batch in _batches(ledger, stream, "checkpoint"):
        kept = batch.filter(batch["kept"])
        yield from kept.filter(pc.invert(pc.is_in(kept["digest"], packed))).to_pylist()


def _batches(ledger: Ledger, stream: Stream, tag: str) -> Iterator[pa.RecordBatch]:
    for batch in stream.batches(tag):
        yield conform(batch, ledger.schema(tag), tag, stream.folder)
