"""From a study to its plan, and from a plan to the runs that it calls for."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import msgspec

from learners.data.families import build_family
from learners.engine.experiment import Experiment
from learners.methods import METHODS, method_class, method_settings
from learners.study.design import MAX_RUNS, cells_of, orders_of
from ledger.errors import BadInput
from ledger.events.runs import RunStart
from ledger.plan import Plan, Stage, Study
from ledger.store.commits import sha256


def prepare(study: Study, folder: Path, device: str = "cpu") -> Experiment:
    """Check a study that the user gave, read its data, and fill in every default."""
    named = dict.fromkeys(method for stage in study.stages.values() for method in stage.methods)
    trusted = frozenset([*named, *study.methods])
    methods = {}
    for method in [*study.methods, *named]:
        _, options = method_settings(study, method, method_class(method, trusted), {})
        if method in named:
            methods[method] = study.methods.get(method, {}) | msgspec.to_builtins(options)
    _check_seeds(study)
    facts, families = {}, {}
    blobs: dict[str, bytes] = {}
    for name, family in study.families.items():
        facts[name], own = build_family(name, family, folder)
        blobs |= own
        # The data is known by its digests, so moving the file does not make a new plan.
        families[name] = msgspec.structs.replace(family, data=family.data and Path(family.data).name)
    plan = Plan(msgspec.structs.replace(study, methods=methods, families=families), facts)
    return Experiment(plan, blobs, trusted, device)


def _check_seeds(study: Study) -> None:
    owners: dict[int, str] = {}
    for name, stage in study.stages.items():
        for key, values in (("seeds", stage.seeds), ("methods", stage.methods)):
            value, times = Counter(values).most_common(1)[0]
            if times > 1:
                raise BadInput(f"stages.{name}.{key}: {value!r} is listed {times} times")
        for seed in stage.seeds:
            if owners.setdefault(seed, name) != name:
                raise BadInput(f"stages.{name}.seeds: {seed} is also in {owners[seed]}; stages share no seed")


def run_id_of(start: RunStart) -> str:
    """Doing a run again is a new attempt of the same run."""
    identity = start.plan, start.family, start.stage, start.method, start.cuts, start.order, start.seed
    return sha256(msgspec.json.encode(identity))[:16]


def planned_runs(plan: Plan, digest: str) -> dict[str, RunStart]:
    """Every run that a plan calls for, by id. This imports no user's code."""
    runs: dict[str, RunStart] = {}
    for (stage_name, stage), family in product(plan.study.stages.items(), sorted(plan.families)):
        for method, cuts, orders in _cells(plan, family, stage, f"stages.{stage_name}"):
            if len(runs) + len(orders) * len(stage.seeds) > MAX_RUNS:
                raise BadInput(f"stages.{stage_name}: brings the study over the limit of {MAX_RUNS:,} runs")
            for seed, order in product(stage.seeds, orders):
                start = RunStart(
                    "planned", plan.study.name, digest, family, stage_name, method, cuts, order, seed
                )
                runs[run_id_of(start)] = start
    return runs


def _cells(
    plan: Plan, family: str, stage: Stage, place: str
) -> Iterator[tuple[str, str, list[tuple[str, ...]]]]:
    tasks = sorted(plan.families[family].tasks)
    orders = orders_of(stage.orders, tasks, plan.study.seed, f"{place}.orders")
    cells = cells_of(stage.cuts, f"{place}.cuts")
    with_cuts = {method for method in stage.methods if method in METHODS and METHODS[method].has_cuts}
    if cells != ["none"] and not with_cuts:
        raise BadInput(f"{place}.cuts: only the method 'modular' has cuts, and this stage does not run it")
    for method in stage.methods:
        for cuts in cells if method in with_cuts else ["none"]:
            yield method, cuts, orders
