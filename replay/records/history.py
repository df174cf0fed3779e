"""The events that make up a run's history: those that the views count, in the order that they count them."""

from collections import defaultdict
from copy import copy
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainledger.ledger.events.runs import Numerics, RunStart
from trainledger.ledger.events.state import INDEX_PART, Fork
from trainledger.ledger.messages.errors import CorruptLedger
from trainledger.replay.records.catalogue import Catalogue, Recorded, Row, Share, as_event, read_events

SEQ_BITS = 40

# These say what an attempt was and where it ran. An audit judges them apart from its work.
ABOUT_THE_ATTEMPT = {
    "run_start",
    "run_end",
    "rewind",
    "environment",
    "numerics",
    "transplant",
    "resumption",
    "fork",
    *("console", "system_sample", "config_update"),
    *("replay.examples", "replay.reload"),
    *("launch", "source", "package", "variable", "existing_folder", "recipe_gap"),
}
_CLOCKS: tuple[str, ...] = "update", "exposure", "scalars"


class ResumePoint(NamedTuple):
    """A rank's attempt with this `number`, counted from 0, followed another, and `resumed` at this step if it says so.

    It `is_restored` if it went on from a kept state, so that just what came after that state was done again.
    """

    rank: int
    number: int
    resumed: int | None
    is_restored: bool


class Span(NamedTuple):
    """The steps from one kept state to another. With no `first` it begins at the script's top, and with no `last` it
    runs to the script's end."""

    first: int | None
    last: int | None


WHOLE = Span(None, None)


class History:
    """`events` holds a table for each rank and tag, with three columns added.

    `_place` orders a rank's events across its attempts. `_done` is the last step that was done before an event, and
    `_at` is its own step if it has one, and otherwise the same. `stray` describes an event that fits none of the
    run's attempts. `marks` holds, by rank and step, the event at which each kept state was taken.

    With `up_to`, it is the history as it stood when the attempt with that number ended.
    """

    def __init__(self, catalogue: Catalogue, run_id: str, up_to: int | None = None) -> None:
        self.run_id, self.attempts, self.shares = run_id, catalogue.runs[run_id], catalogue.history(run_id)
        self.catalogue, self.folder = catalogue, catalogue.ledger.folder
        if up_to is not None:
            ranks = sorted({share.recorded.attempt.start.rank for share in self.shares})
            so_far = [own for rank in ranks if (own := self.of_rank(rank)[: up_to + 1])]
            self.shares = [share for own in so_far for share in _as_they_stood(own)]
        attempts = [each.attempt for each in self.attempts]
        stored = read_events(catalogue.extents(attempts), attempts)
        self.stray = self._stray(stored)
        rows = stored["numerics"].to_pylist() if "numerics" in stored else []
        self.numerics = {row["attempt"]: as_event(row, Numerics, catalogue.ledger) for row in rows}
        rows = stored["fork"].to_pylist() if "fork" in stored else []
        self.forks = [as_event(row, Fork, catalogue.ledger) for row in rows]
        self._notes = {tag: table for tag, table in stored.items() if tag.startswith("replay.")}
        rows = stored["config_update"].sort_by("seq").to_pylist() if "config_update" in stored else []
        self._updated_configs = {row["attempt"]: row["config"] for row in rows if row["config"] is not None}
        self.events: dict[int, dict[str, pa.Table]] = {}
        self.resume_points: list[ResumePoint] = []
        self.span = WHOLE
        work = {tag: table for tag, table in stored.items() if tag not in ABOUT_THE_ATTEMPT}
        for rank in sorted({share.recorded.attempt.start.rank for share in self.shares}):
            self._add_rank(rank, work)
        marks = {rank: tables.pop("state_mark", None) for rank, tables in self.events.items()}
        self.marks = {
            rank: {row["step"]: row for row in table.to_pylist()[::-1]} if table else {}
            for rank, table in marks.items()
        }
        self.lost_events = sum(len(table) for tag, table in work.items() if tag != "state_mark") - sum(
            len(table) for tables in self.events.values() for table in tables.values()
        )

    @property
    def other_starts(self) -> list[tuple[str, RunStart]]:
        """The id and the first start of each other run in the ledger."""
        runs = self.catalogue.runs
        return [(run_id, own[0].attempt.start) for run_id, own in runs.items() if run_id != self.run_id]

    def config_of(self, recorded: Recorded) -> str | None:
        """Return an attempt's config as the views show it, with what its script added after the start."""
        text: str | None = self._updated_configs.get(recorded.attempt.id, recorded.attempt.start.config)
        return text

    def of_rank(self, rank: int) -> list[Share]:
        return [share for share in self.shares if share.recorded.attempt.start.rank == rank]

    def status(self, rank: int) -> str | None:
        """Return how a rank's last attempt ended, or None if it never did."""
        if self.span.last is not None and self.span.last in self.marks.get(rank, ()):
            return "completed"
        ends = [share.recorded.end for share in self.of_rank(rank)]
        return ends[-1].status if ends and ends[-1] else None

    def last_step(self, rank: int) -> int:
        """Return the last step that a rank is known to have done."""
        tables = self.events[rank]
        return max((pc.max(tables[tag]["_at"]).as_py() for tag in _clock(tables)), default=-1)

    @property
    def had_gpu(self) -> bool:
        return any(each.device.startswith("cuda") for each in self.numerics.values())

    @property
    def precisions(self) -> set[str | None]:
        """The types that autocast gave its products, as far as its samples of the weights show."""
        samples = self.events.get(0, {}).get("weight_sample")
        return set(samples["precision"].drop_null().to_pylist()) if samples else set()

    def flops(self, first: int, last: int) -> int | None:
        """The FLOPs of the first rank's training passes in these steps, or None if some are not known."""
        tables, total = self.events.get(0, {}), 0
        for kind in {"forward", "backward", "compute"} & tables.keys():
            table = tables[kind].filter(
                (pc.field("_done") >= first - 1) & (pc.field("_at") >= first) & (pc.field("_at") < last)
            )
            counts = (table if kind == "compute" else table.filter(pc.field("purpose") != "evaluation"))[
                "flops"
            ]
            if counts.null_count:
                return None
            total += int(pc.sum(counts).as_py() or 0)
        return total

    def noted(self, tag: str, rank: int = 0) -> list[Row]:
        """Return what a replay noted for its audit, with each event's `_place`."""
        numbers = {share.recorded.attempt.id: number for number, share in enumerate(self.of_rank(rank))}
        rows = self._notes[tag].to_pylist() if tag in self._notes else []
        return [
            row | {"_place": numbers[row["attempt"]] << SEQ_BITS | row["seq"]}
            for row in rows
            if row["attempt"] in numbers
        ]

    def evaluation_passes(self, after: int, before: int) -> list[Row]:
        """Return the first rank's evaluation passes between two places."""
        table = self.events.get(0, {}).get("forward")
        between = (pc.field("_place") > after) & (pc.field("_place") < before)
        return (
            list(table.filter(between & (pc.field("purpose") == "evaluation")).to_pylist()) if table else []
        )

    def start_of_evaluation(self, place: int) -> int:
        """Return the place after which the passes behind a value began: that of an update, or of an earlier value."""
        update = self._last_before(place, "update")
        passes = self.evaluation_passes(update, place)
        return (
            max(update, self._last_before(passes[-1]["_place"], "scalars", "evaluation")) if passes else place
        )

    def has_computed(self, row: Row) -> bool:
        """Whether products outside the watched model, as in a copy of it, came between the last update and a value."""
        return self._last_before(row["_place"], "compute") > self._last_before(row["_place"], "update")

    def _last_before(self, place: int, *kinds: str) -> int:
        tables = self.events.get(0, {})
        places = np.concatenate([[-1], *(tables[kind]["_place"] for kind in kinds if kind in tables)])
        return int(places[places < place].max())

    def until(self, step: int) -> "History":
        """Return the part of the history in which so many steps were done, up to the last one's update."""
        part = copy(self)
        part.events = {}
        for rank, tables in self.events.items():
            updates = tables["update"].filter(pc.field("_at") < step)["_place"] if "update" in tables else []
            early = pc.field("_place") <= (updates[-1].as_py() if len(updates) else -1)
            part.events[rank] = {
                tag: kept for tag, table in tables.items() if len(kept := table.filter(early))
            }
        return part

    def has_trained(self, number: int) -> bool:
        """Whether the history has an update from the attempt with this number."""
        updates = self.events.get(0, {}).get("update")
        return updates is not None and number in updates["_place"].to_numpy() >> SEQ_BITS

    def kept_files(self, rank: int, step: int) -> dict[str, Row]:
        """Return the checkpoint of each file of the state that a rank kept at a step, by part."""
        table = self.events.get(rank, {}).get("checkpoint")
        rows = table.filter(pc.field("kept") & (pc.field("step") == step)).to_pylist() if table else []
        return {row["part"]: row for row in rows}

    def kept_steps(self, rank: int) -> set[int]:
        table = self.events.get(rank, {}).get("checkpoint")
        whole = table.filter(pc.field("kept") & (pc.field("part") == INDEX_PART)) if table else None
        return set(whole["step"].drop_null().to_pylist()) if whole else set()

    @property
    def boundaries(self) -> list[int]:
        """The steps at which every rank kept a state that a replay can begin from."""
        return sorted(
            set.intersection(*(self.kept_steps(rank) & self.marks[rank].keys() for rank in self.events))
        )

    @property
    def rules(self) -> int:
        """The earliest version of the rules that counted some of it. The first two are told by what they recorded."""
        recorded = (share.recorded.environment and share.recorded.environment.rules for share in self.shares)
        watched_first = "watch.output" in self.events.get(0, {}) and not self.numerics
        return min(each or (1 if watched_first else 2) for each in recorded)

    @property
    def first_step(self) -> int:
        updates = (tables["update"]["_at"] for tables in self.events.values() if "update" in tables)
        return min((steps[0].as_py() for steps in updates), default=0)

    @property
    def steps(self) -> int:
        """The number of the step after the last one that was recorded."""
        updates = (tables["update"]["_at"] for tables in self.events.values() if "update" in tables)
        return max((steps[-1].as_py() + 1 for steps in updates), default=0)

    def within(self, span: Span) -> "History":
        """Return the part of the history that lies between two states' marks, with the digests of both states."""
        if span == WHOLE:
            return self
        part, (first, last) = copy(self), span
        part.span, part.lost_events, part.events = span, 0, {}
        part.resume_points = [point for point in self.resume_points if self._is_inside(point, span)]
        for rank, tables in self.events.items():
            low, high = (
                self.marks[rank].get(step, {"_place": end})["_place"]
                for step, end in zip(span, (-1, 2**63 - 1), strict=True)
            )
            steps = -1 if first is None else first, 2**63 - 1 if last is None else last
            kept = {
                tag: _between(table, "_at", *steps)
                if tag == "checkpoint"
                else _between(table, "_place", low, high - 1)
                for tag, table in tables.items()
            }
            if "checkpoint" in kept and last in self.marks[rank]:
                kept["checkpoint"] = _up_to_first_state(kept["checkpoint"], last)
            part.events[rank] = {tag: table for tag, table in kept.items() if len(table)}
        return part

    def _is_inside(self, point: ResumePoint, span: Span) -> bool:
        if point.is_restored and point.resumed in span:
            return False
        low, high = (self.marks.get(point.rank, {}).get(step) for step in span)
        begins = point.number << SEQ_BITS
        return (low is None or low["_place"] < begins) and (high is None or begins < high["_place"])

    def before(self, point: ResumePoint) -> "History":
        """Return the history that ends with the attempt whose kept state was restored at this point."""
        for number in reversed(range(point.number)):
            earlier = History(self.catalogue, self.run_id, number)
            files = earlier.kept_files(point.rank, point.resumed or 0)
            if INDEX_PART in files and files[INDEX_PART]["_place"] >> SEQ_BITS == number:
                return earlier
        return self

    def _add_rank(self, rank: int, work: dict[str, pa.Table]) -> None:
        pieces = defaultdict(list)
        for number, share in enumerate(self.of_rank(rank)):
            kept = {tag: _kept(table, share) for tag, table in work.items()}
            for tag, table in kept.items():
                pieces[tag].append(table.append_column("_place", pc.add(table["seq"], number << SEQ_BITS)))
            resumed = share.recorded.attempt.start.resume_from
            marks = work["state_mark"].filter(pc.field("restored")) if "state_mark" in work else None
            is_restored = marks is not None and resumed in marks["step"].to_pylist()
            if number and (resumed != 0 or is_restored):
                self.resume_points.append(ResumePoint(rank, number, resumed, is_restored))
        tables = {tag: pa.concat_tables(same) for tag, same in pieces.items() if sum(map(len, same))}
        clock = next((tables[tag].filter(pc.field("step").is_valid()) for tag in _clock(tables)), None)
        before = (
            min((share.recorded.attempt.start.resume_from or 0 for share in self.of_rank(rank)), default=0)
            - 1
        )
        self.events[rank] = {tag: _dated(tag, table, clock, before) for tag, table in tables.items()}

    def _stray(self, stored: dict[str, pa.Table]) -> str | None:
        """Some views go by an event's run and others by its attempt, and all break ties by its number."""
        ids, numbered = pa.array([each.attempt.id for each in self.attempts], pa.int64()), []
        for tag, table in stored.items():
            if not pc.all(pc.is_in(table["attempt"], ids), min_count=0).as_py():
                return f"it has a {tag} event from an attempt that never began"
            if not pc.all(pc.equal(table["run_id"], self.run_id).fill_null(False), min_count=0).as_py():
                return f"one of its attempts has a {tag} event that names another run"
            numbered.append(table.select(["attempt", "seq"]))
        counts = pa.concat_tables(numbered).group_by("attempt")
        for row in counts.aggregate(
            [([], "count_all"), ("seq", "count_distinct"), ("seq", "min"), ("seq", "max")]
        ).to_pylist():
            if (
                row["count_all"] != row["seq_count_distinct"]
                or row["seq_min"] < 0
                or row["seq_max"] >> SEQ_BITS
            ):
                return "its events do not each have a number of their own"
        resumed = {each.attempt.id: each.attempt.start.resume_from for each in self.attempts}
        marks = (
            stored["state_mark"].filter(pc.field("restored")).to_pylist() if "state_mark" in stored else []
        )
        if any(mark["step"] != resumed[mark["attempt"]] for mark in marks):
            return "it says that it restored a state at a step where it was not resumed"
        ends = stored["run_end"]["attempt"].to_pylist() if "run_end" in stored else []
        return "one of its attempts ends twice" if len(set(ends)) < len(ends) else None


def _as_they_stood(shares: list[Share]) -> list[Share]:
    """Only a resumption loses work, so the last of these that resumed, and all that followed it, had lost none yet."""
    resumed = (at for at, share in enumerate(shares) if share.recorded.attempt.start.resume_from is not None)
    last = max(resumed, default=0)
    return [*shares[:last], *(Share(share.recorded) for share in shares[last:])]


def _up_to_first_state(checkpoints: pa.Table, step: int | None) -> pa.Table:
    """A tensor may be digested again at the same step, when the next span's first batch has changed a buffer."""
    seen: set[object] = set()
    is_later = []
    for row in checkpoints.select(["_at", "part", "kept"]).to_pylist():
        is_later.append(row["_at"] == step and (row["part"], row["kept"]) in seen)
        if row["_at"] == step:
            seen.add((row["part"], row["kept"]))
    return checkpoints.filter(~np.array(is_later, bool))


def _clock(tables: dict[str, pa.Table]) -> list[str]:
    """The kind whose steps tell how far a job had got, if it has any."""
    return [tag for tag in _CLOCKS if tag in tables and len(tables[tag])][:1]


def _has_steps(table: pa.Table) -> bool:
    return "step" in table.column_names and table["step"].type == pa.int64()


def _kept(table: pa.Table, share: Share) -> pa.Table:
    """Like the other filters that run for every kind, it uses a mask, since an expression takes ten times as long."""
    lost = pc.greater_equal(table["seq"], pa.scalar(share.lost_from_seq, pa.int64()))
    if _has_steps(table):
        lost = pc.coalesce(pc.greater_equal(table["step"], pa.scalar(share.lost_from_step, pa.int64())), lost)
    own = pc.and_(pc.equal(table["attempt"], share.recorded.attempt.id), table["seq"].is_valid())
    return table.filter(pc.and_not(own, lost.fill_null(False))).sort_by("seq")


def _between(table: pa.Table, column: str, least: int, most: int) -> pa.Table:
    return table.filter(pc.and_(pc.greater_equal(table[column], least), pc.less_equal(table[column], most)))


def _dated(tag: str, table: pa.Table, clock: pa.Table | None, step_before: int) -> pa.Table:
    at = pa.repeat(pa.scalar(step_before), len(table))
    if clock is not None:
        before = np.searchsorted(clock["_place"].to_numpy(), table["_place"].to_numpy(), side="right")
        at = pa.array(np.append(step_before, clock["step"].to_numpy())[before])
    if tag == "checkpoint":  # A thread writes these, so their place says little.
        at = pc.coalesce(pc.subtract(table["step"], 1), at)
    own = pc.coalesce(table["step"], at) if _has_steps(table) else at
    return table.append_column("_at", own).append_column("_done", at)


def each_scalar(table: pa.Table) -> pa.Table:
    """Return a row for each logged value, with its `name` and `value`."""
    lengths = pc.equal(*map(pc.list_value_length, (table["names"], table["values"])))
    if not pc.all(lengths, skip_nulls=False).as_py():
        raise CorruptLedger(f"run {table['run_id'][0]} logs a different number of names and of values")
    rows = pc.list_parent_indices(table["names"])
    flat = table.select(["seq", "step", "_place", "_at", "_done"]).take(rows)
    names = pc.list_flatten(table["names"]).cast(pa.string())
    return flat.append_column("name", names).append_column("value", pc.list_flatten(table["values"]))
