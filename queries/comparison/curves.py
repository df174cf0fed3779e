"""Each run's values of one metric against one cost, read a few runs at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import choose_from
from trainledger.queries.engine.narrowed import Narrowed
from trainledger.queries.engine.session import Session
from trainledger.queries.statistics.intervals import Floats

EVENTS_PER_READ = 150_000
"""Working out the costs of a curve takes DuckDB several hundred bytes for each event of its run."""

# Each axis, and how a job comes to have it.
AXES = {
    "examples": "watch counts them, or emit Exposure events",
    "tokens": "watch counts them in batches of text, or give each Exposure its tokens",
    "flops": "watch counts them, or give each Forward and Backward its flops",
    "updates": "watch counts them, or emit Update events",
    "seconds": "an imported file must have times",
    "joules": "a calibrated meter must cover each run alone",
    "steps": "log the metric with a step",
}

_POINTS = """
    select list_position($run_ids, run_id) - 1 as run, cost, value, step, attempt, seq
    from (select *, {at}::double as cost from (select *, step as steps from curves_of($metrics, $run_ids)))
    order by run, cost, step, time_ns, seq
"""
_EVENTS = """
    select run_id, count(*) as n_events
    from (
        select run_id from scalars union all select run_id from evaluations union all select run_id from exposures
        union all select run_id from forwards union all select run_id from backwards union all select run_id from updates
        union all select run_id from computations
    )
    group by run_id
"""
_RECORDED = "select {counts} from (select *, step as steps from curves_of($metrics, $run_ids))"
# The runs for which over 1% of the steps are paid for twice, or not at all though later ones are.
_MISRESUMED = """
    with trained as (
        select attempt, step, min(seq) as seq
        from (select attempt, step, seq from exposures union all select attempt, step, seq from updates)
        group by attempt, step
    ),
    steps as (
        select
            run_id, rank, step,
            count(*) filter (not coalesce(step >= lost_from_step, seq >= lost_from_seq, false)) as times
        from trained
        join lineage using (attempt)
        where in_lineage and step is not null and list_contains($run_ids, run_id)
        group by run_id, rank, step
        qualify step <= max(step) filter (times > 0) over (partition by run_id, rank)
    )
    select run_id from steps group by run_id having avg((times != 1)::int) > 0.01
"""
_SEARCH_COSTS = """
    select
        run_id, whole.n_data - own.n_data as examples, whole.n_tokens - own.n_tokens as tokens,
        whole.flops - own.flops as flops, whole.n_updates - own.n_updates as updates,
        whole.n_updates - own.n_updates as steps, whole.worker_s - own.worker_s as seconds,
        whole.energy_j - own.energy_j as joules
    from budget_lineage as whole
    join budget_own as own using (run_id)
"""


@dataclass(frozen=True)
class Run:
    """What a comparison knows of a run besides its values. `seed` is the run's id if it has none."""

    run_id: str
    seed: object
    status: str
    configuration: int = 0
    is_hidden: bool = False
    is_reopened: bool = False
    has_search: bool = False


@dataclass(eq=False)
class Curve:
    """One run's values in order of cost. `events` has the attempt, seq and step of each, if they were asked for."""

    run: Run
    costs: Floats = field(default_factory=lambda: np.empty(0))
    values: Floats = field(default_factory=lambda: np.empty(0))
    events: pa.Table | None = None
    has_logged: bool = False

    def last_within(self, budget: float) -> int:
        """Return the index of the last point that cost no more than this, or −1."""
        return int(self.costs.searchsorted(budget, side="right")) - 1


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def full_name(session: Session, metric: str) -> str:
    """A name may leave out a prefix such as `test/`, if only one metric ends so."""
    known = session.table("select distinct metric from metric_points order by all")["metric"].to_pylist()
    matches = [metric] if metric in known else [name for name in known if name.endswith(f"/{metric}")]
    if len(matches) != 1:
        choices = choose_from(metric, matches or known) if known else "the ledger has none"
        raise BadInput(f"there is no metric {metric!r}; {choices}")
    return str(matches[0])


def read_curves(
    session: Session,
    runs: Sequence[Run],
    metric: str,
    at: str,
    notify: Callable[[str], None],
    *,
    with_events: bool = False,
) -> dict[str, Curve]:
    """Return a curve for each run's id. It is empty if the run has no value of known cost."""
    if at not in AXES:
        raise BadInput(f"cannot compare at {at!r}; {choose_from(at, AXES)}")
    curves = {run.run_id: Curve(run) for run in runs}
    unknown = set() if at == "steps" else _misresumed(session, runs, notify)
    logged = []
    for run_id in unknown:
        curves[run_id].has_logged = True
    read = _remembered_points if with_events else _points  # A claim's checks each ask for the same curves.
    for run_id, points in read(session, [each for each in curves if each not in unknown], metric, at):
        logged.append(run_id)
        points = points.filter(points["cost"].is_valid())
        curve = curves[run_id]
        curve.has_logged = True
        curve.costs, curve.values = np.array(points["cost"]), np.array(points["value"])
        curve.events = points.select(["attempt", "seq", "step"]) if with_events else None
    if lacking := [run_id for run_id in logged if not len(curves[run_id].costs)]:
        if len(lacking) == len(logged):
            raise BadInput(
                f"none of these runs has recorded its {at}: {_why_lacking(session, lacking, at)}. "
                f"They can be compared --at {', '.join(_recorded_axes(session, lacking[0], metric))}"
            )
        notify(f"no record of {at} in {count_of(len(lacking), 'run')}: {_why_lacking(session, lacking, at)}")
    if any(run.has_search for run in runs):
        for row in session.rows(_SEARCH_COSTS):
            if curve_of_run := curves.get(row["run_id"]):
                curve_of_run.costs = curve_of_run.costs + float(row[at] or 0)
    return curves


def _remembered_points(
    session: Session, run_ids: list[str], metric: str, at: str
) -> Iterator[tuple[str, pa.Table]]:
    known = session.remembered.setdefault(("points", metric, at), {})
    if missing := [each for each in run_ids if each not in known]:
        known |= dict.fromkeys(missing) | dict(_points(session, missing, metric, at))
    return ((each, known[each]) for each in run_ids if known[each] is not None)


def _points(session: Session, run_ids: list[str], metric: str, at: str) -> Iterator[tuple[str, pa.Table]]:
    """Yield the points of each run that has some."""
    for part, batch in _reads(session, run_ids):
        table = part.table(_POINTS.format(at=at), {"metrics": [metric], "run_ids": batch})
        places, starts, counts = np.unique(table["run"].to_numpy(), return_index=True, return_counts=True)
        for place, start, count in zip(places, starts, counts, strict=True):
            yield batch[place], table.slice(start, count)


def _reads(session: Session, run_ids: list[str]) -> Iterator[tuple[Session, list[str]]]:
    """Yield some of the runs at a time, with a session that holds few events besides theirs."""
    if sum(map(session.snapshot.rows, session.snapshot.tags)) <= EVENTS_PER_READ:
        yield from [(session, run_ids)] if run_ids else []
        return
    narrowed = Narrowed(session.snapshot)
    with Session(narrowed) as part:
        # One run may be too long for a read. DuckDB then sorts it on disk, for which each thread needs memory too.
        part.connection.execute("set threads = 2; set memory_limit = '150MB'")
        for batch, members in _batches(session, run_ids):
            narrowed.runs = {None, *batch, *members}
            part.forget()
            yield part, batch


def _batches(session: Session, run_ids: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Yield a few runs at a time, with the members of a population whose work they are charged for."""
    events = {row["run_id"]: row["n_events"] for row in session.rows(_EVENTS)}
    members = {
        row["parent_id"]: row["members"]
        for row in session.rows("select parent_id, list(run_id) as members from runs group by parent_id")
    }
    batches, size = list[list[str]](), 0
    for run_id in run_ids:
        own = sum(events.get(each, 0) for each in (run_id, *members.get(run_id, ())))
        if not batches or size + own > EVENTS_PER_READ:
            batches.append([])
            size = 0
        batches[-1].append(run_id)
        size += own
    for batch in batches:
        yield batch, [member for run_id in batch for member in members.get(run_id, ())]


def _why_lacking(session: Session, run_ids: Sequence[str], at: str) -> str:
    sql = "select distinct operator from uncounted_operators where list_contains($run_ids, run_id) order by all limit 5"
    if at == "flops" and (rows := session.rows(sql, {"run_ids": list(run_ids)})):
        operators = ", ".join(repr(row["operator"]) for row in rows)
        return f"the cost of {operators} is not known, and torch.utils.flop_counter.register_flop_formula gives one"
    return AXES[at]


def _recorded_axes(session: Session, run_id: str, metric: str) -> list[str]:
    sql = _RECORDED.format(counts=", ".join(f"count({axis}) as {axis}" for axis in AXES))
    [counts] = session.rows(sql, {"metrics": [metric], "run_ids": [run_id]})
    return [axis for axis in AXES if counts[axis]]


def _misresumed(session: Session, runs: Sequence[Run], notify: Callable[[str], None]) -> set[str]:
    """Return the jobs that were reopened at another step than they said, so that their costs are not known."""
    reopened = [run.run_id for run in runs if run.is_reopened]
    found = session.table(_MISRESUMED, {"run_ids": reopened})["run_id"].to_pylist() if reopened else []
    if found:
        problem = (
            f"{count_of(len(found), 'run')}, such as {min(found)}, did not restart from the step given as "
            "resume_from, so the cost of each value is not known. A job that begins again gives "
            "resume_from=0. They can be compared --at steps"
        )
        if len(found) == len(runs):
            raise BadInput(problem)
        notify(f"left out: {problem}")
    return set(found)
