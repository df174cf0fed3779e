"""Bringing another program's scores into a ledger, as runs that every estimand can use."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from trainledger.ledger.events.event import Event
from trainledger.ledger.events.runs import RunEnd, RunStart
from trainledger.ledger.events.work import Evaluation
from trainledger.ledger.leaves.importers.score_file import (
    MAX_NAME_CHARS,
    RunKey,
    Scores,
    listing,
    read_scores,
)
from trainledger.ledger.leaves.studies.recorder import Recorder
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.folder import MARKER
from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.ledger.store.writer import StreamWriter, new_attempt

_PREFIX = "sc-"


class ImportedScores(msgspec.Struct, frozen=True):
    """What the file holds for one cell, and how much of it the ledger lacked."""

    study: str
    family: str | None
    method: str
    cuts: str
    orders: int
    runs: int
    scores: int
    new_scores: int


@dataclass
class _Held:
    """What the ledger has of a run. New scores continue its one attempt, since only the first counts."""

    run_id: str
    attempt: int = field(default_factory=new_attempt)
    next_seq: int = 0
    scores: dict[tuple[str, str], float] = field(default_factory=dict)


def import_scores(
    file: Folder, ledger: Folder, *, study: str = "imported", notify: Callable[[str], None] = warnings.warn
) -> list[ImportedScores]:
    """Add the scores that the study lacks, all or nothing. Files imported into one study are compared."""
    path, folder = Path(file), Path(ledger)
    if not 0 < len(study) <= MAX_NAME_CHARS:
        raise BadInput(f"study: expected a name of 1 to {MAX_NAME_CHARS} characters, found {len(study):,}")
    held = _stored(Ledger(folder), study) if (folder / MARKER).exists() else {}
    runs = read_scores(path, list(held))
    if changed := list(_changes(runs, held)):
        raise BadInput(listing(path, changed) + "\nA ledger keeps what it has; import these as another study")
    keys = sorted(runs, key=lambda key: (key.family or "", *key[1:]))
    own = [held.setdefault(key, _Held(_PREFIX + sha256(repr((study, *key)).encode())[:16])) for key in keys]
    batches: list[tuple[str, pa.RecordBatch]] = []
    recorder = Recorder(lambda new, blobs: batches.extend(new))
    rows = recorder.add_runs([run.run_id for run in own], [run.attempt for run in own])
    cells: dict[tuple[str | None, str, str], list[tuple[RunKey, int]]] = defaultdict(list)
    for key, run, row in zip(keys, own, rows[:, None], strict=True):
        before = len(run.scores)
        recorder.skip_to(row, run.next_seq)
        for event in _new_events(study, key, runs[key], run):
            recorder.emit(type(event), row, msgspec.structs.asdict(event))
        recorder.flush_if_due()
        cells[key[:3]].append((key, len(run.scores) - before))
    recorder.flush()
    if batches:
        StreamWriter(folder).commit(batches)
    if gaps := [*_gaps(runs, held), *_absent_runs(held)]:
        notify(listing(path, gaps))
    return [
        ImportedScores(
            study,
            *cell,
            orders=len({key.order for key, _ in members}),
            runs=len(members),
            scores=sum(score.value is not None for key, _ in members for score in runs[key].values()),
            new_scores=sum(new for _, new in members),
        )
        for cell, members in cells.items()
    ]


def _stored(ledger: Ledger, study: str) -> dict[RunKey, _Held]:
    held = {}
    for row in ledger.table("run_start", ["run_id", "attempt", "study", "plan", *RunKey._fields]).to_pylist():
        if row["study"] == study and row["plan"]:
            raise BadInput(f"{ledger.folder}: {study!r} is a registered study; import under another name")
        if row["study"] == study and str(row["run_id"]).startswith(_PREFIX):
            key = RunKey(row["family"], row["method"], row["cuts"], tuple(row["order"]), row["seed"])
            held[key] = _Held(row["run_id"], row["attempt"], next_seq=2)
    by_attempt = {run.attempt: run for run in held.values()}
    attempts = pa.array(list(by_attempt), pa.int64())
    for batch in ledger.batches("evaluation", ["attempt", "seq", "after", "task", "score"]) if held else ():
        for row in batch.filter(pc.is_in(batch["attempt"], attempts)).to_pylist():
            run = by_attempt[row["attempt"]]
            run.scores[row["after"], row["task"]] = row["score"]
            run.next_seq = max(run.next_seq, row["seq"] + 2)  # A RunEnd may follow.
    return held


def _changes(runs: dict[RunKey, Scores], held: dict[RunKey, _Held]) -> Iterator[str]:
    for key in filter(held.__contains__, runs):
        for (after, task), (line, value) in runs[key].items():
            kept = held[key].scores.get((after, task), value)
            if value is not None and kept != value and repr(kept) != repr(value):  # NaN is itself as text.
                yield f"line {line}: the ledger has {kept} for {task} after {after} in {key}, found {value}"


def _new_events(study: str, key: RunKey, scores: Scores, run: _Held) -> Iterator[Event]:
    if starts := run.next_seq == 0:
        yield RunStart("imported", study, **key._asdict())
    for after, task in sorted(scores, key=lambda pair: (key.order.index(pair[0]), pair[1])):
        if (value := scores[after, task].value) is not None and (after, task) not in run.scores:
            run.scores[after, task] = value
            position = key.order.index(after) + 1
            yield Evaluation(task=task, after=after, position=position, score=value, metric="score")
    if starts:
        yield RunEnd("completed")


def _gaps(runs: dict[RunKey, Scores], held: dict[RunKey, _Held]) -> Iterator[str]:
    """Scores that an endpoint needs come first. Those that none needs are told once for the file."""
    unneeded = []
    for key, scores in runs.items():
        kept, line = held[key].scores, min(score.line for score in scores.values())
        for (after, task), score in scores.items():
            if score.value is not None and not math.isfinite(score.value):
                yield f"line {score.line}: the score of {task} after {after} is {score.value}"
        needed = dict.fromkeys((after, task) for task in key.order for after in (task, key.order[-1]))
        if missing := [pair for pair in needed if pair not in kept]:
            yield f"line {line}: the run {key} is missing {', '.join(_named(p, scores) for p in missing)}"
        elif len(kept) < len(key.order) ** 2:
            unneeded.append((line, key))
    if unneeded:
        line, key = unneeded[0]
        absent = (pair for pair in product(key.order, key.order) if pair not in held[key].scores)
        yield (
            f"line {line}: {len(unneeded):,} runs are missing scores that no endpoint needs, such as "
            f"{', '.join(_named(pair, runs[key]) for pair in islice(absent, 6))} in {key}"
        )


def _absent_runs(keys: Iterable[RunKey]) -> Iterator[str]:
    """Seeds that some order of a cell has and another lacks. A cell whose orders share no seed is no grid."""
    cells: dict[tuple[str | None, str, str], dict[tuple[str, ...], set[int]]] = defaultdict(dict)
    for key in keys:
        cells[key[:3]].setdefault(key.order, set()).add(key.seed)
    for cell, seeds_by_order in cells.items():
        if not set.intersection(*seeds_by_order.values()):
            continue
        every = set.union(*seeds_by_order.values())
        for order, seeds in seeds_by_order.items():
            if lacking := every - seeds:
                more = f", and {len(lacking) - 1:,} more of its seeds" if len(lacking) > 1 else ""
                yield f"the whole run {RunKey(*cell, order, min(lacking))} is missing{more}"


def _named(pair: tuple[str, str], scores: Scores) -> str:
    return f"{pair[1]} after {pair[0]}" + (f" (line {scores[pair].line} is empty)" if pair in scores else "")
