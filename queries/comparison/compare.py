"""The comparison of methods at equal cost, from a ledger to its verdicts."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median, stdev

import msgspec

from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.cache import open_cached
from trainledger.ledger.store.reader import Folder
from trainledger.queries.comparison.curves import count_of, full_name, read_curves
from trainledger.queries.comparison.cutting import Cut, amount, common_budget, cost_to_reach, cut_at, furthest
from trainledger.queries.comparison.direction import is_lower_better
from trainledger.queries.comparison.leads import (
    left_out_by_exports,
    mean_of_finite,
)
from trainledger.queries.comparison.pairs import MEANINGS, Pair, every_pair
from trainledger.queries.comparison.sides import (
    Group,
    check_numbers,
    gather,
    labels_of,
    require_sides,
    spelled,
)
from trainledger.queries.comparison.tuning import Search, choose_settings
from trainledger.queries.engine.session import Session
from trainledger.queries.engine.snapshot import ONE_QUERY_BYTES, Snapshot
from trainledger.queries.statistics.differences import MIN_SEEDS
from trainledger.queries.statistics.intervals import WANTED_SEEDS
from trainledger.queries.tracking.run_table import RunTable

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


class Question(msgspec.Struct, frozen=True, kw_only=True):
    """What is asked. `compare` says what each field means."""

    metric: str
    by: str = "method"
    at: str = "examples"
    lower: bool | None = None
    budget: float | None = None
    target: float | None = None
    where: str | None = None
    alpha: float = 0.05
    tune: Sequence[str] = ()
    select_by: str | None = None
    select_lower: bool | None = None

    def __post_init__(self) -> None:
        keys = (self.tune,) if isinstance(self.tune, str) else tuple(self.tune)
        msgspec.structs.force_setattr(self, "tune", keys)


class Side(msgspec.Struct, frozen=True):
    """One value of the key that is compared. `mean` and `sd` are over `seeds`, and `spent` is what they had cost.

    `runs` gave those values, and those that are `failed`, `hidden` or otherwise `left_out` did not. The runs used have
    so many `configurations`, of all those `tried` in the ledger. `cost_to_target` is the median over the runs that
    `reached` the target and those that `missed` it, so it is infinite unless most reached it.
    """

    side: str
    mean: float | None
    sd: float | None
    spent: float | None
    seeds: int
    runs: int
    failed: int
    hidden: int
    left_out: int
    configurations: int
    tried: int
    reached: int
    missed: int
    cost_to_target: float | None


class Comparison(msgspec.Struct, frozen=True):
    """What `compare` found, with the direction, budget and target that it used.

    `headline` and `verdicts` say it in words, with a verdict for each pair. `searches` has each side's tuning, if that
    was asked for, and `run_ids` has the runs of each side that were compared, hidden ones too.
    """

    metric: str
    at: str
    budget: float
    target: float | None
    pairs: list[Pair]
    sides: list[Side]
    lower: bool
    headline: str
    verdicts: list[str]
    searches: list[Search]
    run_ids: dict[str, list[str]]


def compare(
    ledger: Folder,
    *,
    metric: str,
    by: str = "method",
    at: str = "examples",
    lower: bool | None = None,
    budget: float | None = None,
    target: float | None = None,
    where: str | None = None,
    alpha: float = 0.05,
    tune: str | Sequence[str] = (),
    select_by: str | None = None,
    select_lower: bool | None = None,
    figure: Folder | None = None,
    notify: Callable[[str], None] = warnings.warn,
) -> Comparison:
    """Group the runs by the key `by`, and test each pair of groups for a difference in `metric` at equal cost.

    `lower` says whether lower is better, and by default the metric's name decides. `at` is the cost: examples,
    tokens, flops, updates, seconds, joules or steps. `budget` defaults to the largest cost that every completed run
    reached, and `target` to the worst group's mean there. `where` chooses runs as in `list_runs`.

    With `tune`, each group is compared at the values of those config keys that did best on the metric `select_by`,
    for which `select_lower` gives the direction if its name does not. `figure` is a .png, .svg or .pdf file to plot
    the curves in.
    """
    if figure is not None and Path(figure).suffix.lower() not in FIGURE_SUFFIXES:
        raise BadInput(f"{figure}: expected a name that ends in {', '.join(FIGURE_SUFFIXES)}")
    asked = Question(
        metric=metric,
        by=by,
        at=at,
        lower=lower,
        budget=budget,
        target=target,
        where=where,
        alpha=alpha,
        tune=tune,
        select_by=select_by,
        select_lower=select_lower,
    )
    with Session(Snapshot(open_cached(ledger), ONE_QUERY_BYTES)) as session:  # It holds on to few events.
        found, cuts = compare_in(session, asked, notify)
    if figure is not None:
        from trainledger.queries.comparison.figure import draw  # Here, since Matplotlib is slow to load.

        draw(Path(figure), cuts, found.metric, at, target, alpha)
    return found


def compare_in(
    session: Session, asked: Question, notify: Callable[[str], None]
) -> tuple[Comparison, list[Cut]]:
    """Compare as `compare` does, and also return each side's curves."""
    _check(asked)
    metric, table = full_name(session, asked.metric), RunTable(session)
    told = is_lower_better(metric) if asked.lower is None else asked.lower
    lower = bool(told)
    groups = {group.label: group for group in gather(table, asked.by, asked.where, asked.at, notify)}
    searches = _tune(session, table, groups, asked, metric, told, notify) if asked.tune else {}
    cuts = _cuts(session, list(groups.values()), metric, asked, notify)
    run_ids = {cut.label: [run.run_id for run in groups[cut.label].runs] for cut in cuts}
    n_left_out, is_selection = left_out_by_exports(
        session, [each for ids in run_ids.values() for each in ids]
    )
    tried = {side: len(search.trials) for side, search in searches.items()}
    pairs = every_pair(cuts, lower, asked.alpha, asked.at, tried)
    if is_selection:
        pairs = [_withheld(pair) for pair in pairs]
    means = [mean for cut in cuts if (mean := mean_of_finite(cut)) is not None]
    target = (max if lower else min)(means, default=None) if asked.target is None else asked.target
    sides = [_side(cut, groups[cut.label], target, lower, asked.at) for cut in cuts]
    if told is None:
        notify(f"the name {metric} does not tell which way is better. Say so with --higher or --lower")
    if n_left_out:
        notify(f"this ledger is an export that left out {count_of(n_left_out, 'run')} of its source")
    for message in _cautions(cuts, groups, sides, pairs, asked):
        notify(message)
    headline = (
        f"At {cuts[0].budget:,.10g} {asked.at}, {'if' if told is None else 'where'} "
        f"{'lower' if lower else 'higher'} {metric} is better"
    )
    if searches:
        headline += f", with each group at its best {' and '.join(asked.tune)}, chosen afterwards"
    verdicts = [MEANINGS[pair.verdict].format(a=pair.a, b=pair.b) for pair in pairs]
    budget = amount(cuts[0].budget, asked.at)
    return Comparison(
        metric,
        asked.at,
        budget,
        target,
        pairs,
        sides,
        lower,
        headline,
        verdicts,
        [*searches.values()],
        run_ids,
    ), cuts


def _check(asked: Question) -> None:
    check_numbers(asked.at, asked.budget, asked.alpha)
    if asked.target is not None and not math.isfinite(asked.target):
        raise BadInput(f"target: expected a finite value of the metric, found {asked.target}")
    if bool(asked.tune) != (asked.select_by is not None):
        raise BadInput(
            "--tune names the settings to choose, and --select-by the metric that chooses; give both"
        )
    if asked.by in asked.tune:
        raise BadInput(f"{asked.by!r} is what the runs are grouped by, so it cannot also be tuned")


def _tune(
    session: Session,
    table: RunTable,
    groups: dict[str, Group],
    asked: Question,
    metric: str,
    lower: bool | None,
    notify: Callable[[str], None],
) -> dict[str, Search]:
    """Leave each group with the runs of its best setting, and return the searches."""
    select_by = full_name(session, str(asked.select_by))
    select_lower = asked.select_lower
    if select_lower is None:
        is_same_measure = select_by.rpartition("/")[2] == metric.rpartition("/")[2]
        select_lower = lower if is_same_measure else is_lower_better(select_by)
    if select_lower is None:
        raise BadInput(
            f"the name {select_by!r} does not tell which way is better; give --select-lower or --select-higher"
        )
    columns = [[f"{key}={spelled(cell)}" for cell in labels_of(table, key)[0]] for key in asked.tune]
    setting_of = dict(
        zip(table.runs["run_id"].to_pylist(), map(", ".join, zip(*columns, strict=True)), strict=True)
    )
    settings: dict[str, dict[str, list[str]]] = {label: defaultdict(list) for label in groups}
    for group in groups.values():
        for run in group.runs:
            settings[group.label][setting_of[run.run_id]].append(run.run_id)
    searches = choose_settings(
        session,
        settings,
        select_by=select_by,
        tested_on=metric,
        lower=select_lower,
        at=asked.at,
        budget=asked.budget,
    )
    for label, search in searches.items():
        group = groups[label]
        if search.best is None and not all(trial.failed for trial in search.trials):
            raise BadInput(
                f"no run of {label} has a value of {select_by} within {search.budget:,.10g} {asked.at}"
            )
        # If every setting failed, all the runs stay, and count against the side.
        group.passed_over += [run for run in group.runs if search.best not in (None, setting_of[run.run_id])]
        group.runs = [run for run in group.runs if search.best in (None, setting_of[run.run_id])]
    notify(
        f"this comparison was not planned in advance: the settings were chosen by {select_by} on the runs "
        "that are compared. The intervals allow for that, but not for your choice of metric, budget or "
        "runs. A study fixes those beforehand"
    )
    return searches


def _cuts(
    session: Session, groups: list[Group], metric: str, asked: Question, notify: Callable[[str], None]
) -> list[Cut]:
    """Cut each side. One whose runs neither logged the metric nor failed is no side."""
    curves = read_curves(session, [run for group in groups for run in group.runs], metric, asked.at, notify)
    sides = {}
    for group in groups:
        own = [curves[run.run_id] for run in group.runs]
        if any(curve.has_logged or curve.run.status == "failed" for curve in own):
            sides[group.label] = own
        else:
            notify(f"{group.label}: left out, since no run of it has logged {metric}")
    require_sides(list(sides), f"values of {asked.by!r} among the runs that logged {metric}")
    shown = [[curve for curve in own if not curve.run.is_hidden] for own in sides.values()]
    budget = common_budget(shown, asked.at, notify) if asked.budget is None else float(asked.budget)
    if budget > (most := max(map(furthest, shown))):
        raise BadInput(
            f"no run reached a budget of {budget:,.10g} {asked.at}; the furthest got to {most:,.10g}"
        )
    return [cut_at(label, own, budget, hide=True) for label, own in sides.items()]


def _withheld(pair: Pair) -> Pair:
    return msgspec.structs.replace(pair, verdict="incomplete") if pair.verdict.endswith("_better") else pair


def _side(cut: Cut, group: Group, target: float | None, lower: bool, at: str) -> Side:
    values, spent = list(filter(math.isfinite, cut.values().values())), cut.spent()
    # A run that never logged the metric has missed only if it failed. Otherwise nothing is known of it.
    known = [curve for curve in cut.used + cut.unfinished + cut.unscored if len(curve.costs)] + cut.failed
    costs = [] if target is None else [cost_to_reach(curve, target, lower) for curve in known]
    return Side(
        side=cut.label,
        mean=mean_of_finite(cut),
        sd=stdev(values) if len(values) > 1 else None,
        spent=None if spent is None else amount(spent, at),
        seeds=len(values),
        runs=len(cut.used),
        failed=len(cut.failed),
        hidden=len(cut.hidden),
        left_out=len(cut.unfinished) + len(cut.unscored) + len(cut.redone),
        configurations=len({curve.run.configuration for curve in cut.used}),
        tried=len({run.configuration for run in group.runs + group.passed_over}),
        reached=len(costs) - costs.count(math.inf),
        missed=costs.count(math.inf),
        cost_to_target=amount(median(costs), at) if costs else None,
    )


def _cautions(
    cuts: list[Cut], groups: dict[str, Group], sides: list[Side], pairs: list[Pair], asked: Question
) -> Iterator[str]:
    for cut, side in zip(cuts, sides, strict=True):
        shown = {curve.run.configuration for curve in cut.shown}
        for runs, what in [
            ([curve.run for curve in cut.failed], "{} failed or diverged, and each counts as a loss"),
            ([curve.run for curve in cut.unfinished], "left out {} that did not reach the budget"),
            ([curve.run for curve in cut.unscored], "left out {} that had no value within the budget"),
            ([curve.run for curve in cut.redone], "left out {} with no value, whose seed was run again"),
            ([curve.run for curve in cut.hidden], "left out {} for being hidden"),
            (
                [run for run in groups[cut.label].passed_over if run.configuration in shown],
                "left out {} of the same configuration, which the filter excluded",
            ),
        ]:
            if runs:
                named = f"{count_of(len(runs), 'run')} ({runs[0].run_id}{' and others' if runs[1:] else ''})"
                yield f"{side.side}: {what.format(named)}"
        if side.spent is not None and 2 * side.spent < cut.budget:
            yield f"{side.side}: its scores were logged at only {side.spent:,.10g} {asked.at}, far short of the budget"
        if side.configurations > 1:
            yield (
                f"{side.side}: its mean is over {side.configurations} configurations; "
                "choose one with --where, or the best with --tune"
            )
    if len({side.tried for side in sides}) > 1:
        tried = ", ".join(f"{side.side} {side.tried}" for side in sides)
        unseen = "" if asked.tune else ", and without --tune nothing allows for that"
        yield f"the groups tried different numbers of configurations ({tried}){unseen}"
    seeds = {cut.label: len(cut.values()) for cut in cuts}
    if partial := [pair for pair in pairs if pair.paired and pair.seeds < max(seeds[pair.a], seeds[pair.b])]:
        pair = partial[0]
        yield f"{pair.a} and {pair.b} are compared on the {count_of(pair.seeds, 'seed')} that both have"
    if (fewest := min(pair.seeds for pair in pairs)) < WANTED_SEEDS:
        enough = (
            f"A verdict needs {MIN_SEEDS}, and" if fewest < MIN_SEEDS else "That is enough for a verdict, but"
        )
        yield f"a comparison has {count_of(fewest, 'seed')}. {enough} for a paper use {WANTED_SEEDS} or more"
