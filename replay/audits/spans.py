"""Choosing the spans of a job that an audit replays."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainledger.ledger.encoding import keyed
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.large_blobs import has_blob
from trainledger.replay.audits.stages import Stage
from trainledger.replay.judge.differences import Series
from trainledger.replay.judge.series import series_of
from trainledger.replay.records.history import SEQ_BITS, History, Span

# A span whose steps are this much cheaper than those of each span in a sample is added to it.
_SUSPICIOUSLY_CHEAP = 0.95


def spans_between(stage: Stage, steps: tuple[int, int]) -> list[Span]:
    history = stage.history
    return [
        each
        for each in stage.spans
        if (each.first or history.first_step) < steps[1] and steps[0] < (each.last or history.steps)
    ]


def sample_of(stage: Stage, size: int, seed: int) -> list[Span]:
    """Return the spans that every sample has, and `size` others that the seed draws."""
    if size < 0 or not 0 <= seed < 2**64:
        raise BadInput(
            f"expected a sample of 0 or more and a seed from 0 to 2^64 - 1, found {size} and {seed}"
        )
    spans, needed = stage.spans, needed_spans(stage)
    others = [each for each in spans if each not in needed]
    drawn = {others[index] for index in keyed.permutation("audit", seed, "spans", len(others))[:size]}
    return [each for each in spans if each in needed or each in drawn]


def needed_spans(stage: Stage) -> set[Span]:
    """The first and the last, each that crosses a resumption or supplies a final value, and any that looks wrong."""
    history, spans = stage.history, stage.spans
    numbers = {0, len(spans) - 1}
    finals = final_places(history)
    for rank, tables in history.events.items():
        places = [point.number << SEQ_BITS for point in history.resume_points if point.rank == rank]
        places += [place for series, own in finals.items() if series.rank == rank for place in own]
        numbers |= set(span_numbers(stage, rank, np.array(places, np.int64)).tolist())
        if "update" in tables:
            numbers |= set(_irregular(stage, rank, tables, numbers))
    return {spans[number] for number in numbers if 0 <= number < len(spans)}


def final_places(history: History) -> dict[Series, set[int]]:
    """For each logged name and score, the places of the events that a view may show as its last."""
    return {
        series: {
            table["_place"][-1].as_py(),
            table.sort_by([("_at", "descending"), ("_place", "descending")])["_place"][0].as_py(),
        }
        for series, table in series_of(history, ("scalars", "evaluation", "artifact")).items()
    }


def span_numbers(stage: Stage, rank: int, places: np.typing.NDArray[np.int64]) -> np.typing.NDArray[np.int64]:
    """The number of the span in which each place lies. One outside the stage gets a number outside its spans."""
    marks, spans = stage.history.marks[rank], stage.spans
    ends = [marks[step]["_place"] if step in marks else -1 for step, _ in spans]
    last = spans[-1].last
    ends.append(marks[last]["_place"] if last is not None and last in marks else 2**63 - 1)
    return np.searchsorted(np.maximum.accumulate(ends), places, side="right") - 1


def _irregular(stage: Stage, rank: int, tables: dict[str, pa.Table], chosen: set[int]) -> Iterator[int]:
    """Counts can be held against steps with no replay. Only a replay can say that odd ones are false."""
    count, steps = len(stage.spans), tables["update"]["_at"].to_numpy()
    numbers = span_numbers(stage, rank, tables["update"]["_place"].to_numpy())
    yield from numbers[1:][np.diff(steps) != 1][:count].tolist()

    def totals(tag: str, column: str) -> np.typing.NDArray[np.float64]:
        table = tables[tag]
        if "purpose" in table.column_names:
            table = table.filter(pc.field("purpose") == "train")
        own = span_numbers(stage, rank, table["_place"].to_numpy())
        amounts = table[column].cast(pa.float64(), safe=False).fill_null(0).to_numpy()
        return np.bincount(own + 1, amounts, count + 2)[1 : count + 1].astype(np.float64)

    n_updates = np.bincount(numbers + 1, minlength=count + 2)[1 : count + 1]
    known = [each for each in chosen if 0 <= each < count and n_updates[each]]
    costs = [
        ("exposure", "examples"),
        ("exposure", "tokens"),
        ("forward", "flops"),
        ("backward", "flops"),
        ("compute", "flops"),
    ]
    for tag, column in costs if known else ():
        if tag in tables:
            per_step = np.where(n_updates, totals(tag, column) / np.maximum(n_updates, 1), np.inf)
            if per_step.min() < _SUSPICIOUSLY_CHEAP * per_step[known].min():
                yield int(per_step.argmin())


def unusable_state(history: History, step: int) -> str | None:
    """Say which file of a kept state is absent. The audit has checked those that are here against their digests."""
    for rank in history.events:
        if not (files := history.kept_files(rank, step)):
            return f"Run {history.run_id} saved no checkpoint at step {step:,}."
        for part, row in files.items():
            if not has_blob(history.folder, row["digest"]):
                return (
                    f"The checkpoint at step {step:,} was pruned, or left out of this copy. Ask the author "
                    f"for the files of run {history.run_id} at that step, such as blobs/{row['digest']} "
                    f"({part})."
                )
    return None
