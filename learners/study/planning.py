"""From a study that a user wrote to its plan."""

from collections import Counter
from collections.abc import Collection
from itertools import product
from pathlib import Path

import msgspec

from learners.data.families import build_family
from learners.engine.experiment import Experiment
from learners.methods import method_class, method_settings, tuning_grid
from learners.methods.curriculum import Curriculum
from ledger.errors import BadInput
from ledger.plan import BUDGET_UNITS, RUN_ENDPOINTS, TASK_ENDPOINTS, Family, Plan, Study, commitment_to
from ledger.suggest import choose_from


def prepare(study: Study, folder: Path, device: str = "cpu") -> Experiment:
    """Check a study, read its data, and fill in every default."""
    named = dict.fromkeys(method for stage in study.stages.values() for method in stage.methods)
    trusted = frozenset([*named, *study.methods])
    methods = {}
    for method in [*study.methods, *named]:
        kind = method_class(method, trusted)
        _, options = method_settings(study, method, kind, {})
        for key, values in tuning_grid(study, method).items():
            if issubclass(kind, Curriculum):
                raise BadInput(f"methods.{method}.tune: a curriculum spends its allowance on orders")
            for value in values:
                method_settings(study, method, kind, {key: value})
        if method in named:
            methods[method] = study.methods.get(method, {}) | msgspec.to_builtins(options)
    _check_stages(study)
    facts, families = {}, {}
    blobs: dict[str, bytes] = {}
    for name, family in study.families.items():
        facts[name], own = build_family(name, family, folder)
        blobs |= own
        families[name] = _as_planned(name, family)
    plan = Plan(msgspec.structs.replace(study, methods=methods, families=families), facts)
    _check_validation(plan, trusted)
    _check_endpoints(plan, named)
    experiment = Experiment(plan, blobs, trusted, device)
    for stage in study.stages.values():
        for name, method in product(stage.families or facts, stage.methods):
            experiment.learner(name, method, "none", {})
    return experiment


def _as_planned(name: str, family: Family) -> Family:
    """Data is known by its digests, so moving the file makes no new plan. A confirmation seed is known by its hash."""
    seed = family.confirmation_seed
    if family.generator == "transport" and (seed is None or seed == family.seed or family.commitment):
        raise BadInput(
            f"families.{name}: the board needs a `confirmation_seed` of its own, whose hash the plan will hold"
        )
    return msgspec.structs.replace(
        family,
        data=family.data and Path(family.data).name,
        confirmation_seed=None,
        commitment=None if seed is None else commitment_to(seed),
    )


def _check_stages(study: Study) -> None:
    searching = any(tuning_grid(study, name) or name.endswith("_curriculum") for name in _methods(study))
    owners = dict.fromkeys(study.tuning.seeds if searching else (), "tuning.seeds")
    for name, stage in study.stages.items():
        for key, values in (("seeds", stage.seeds), ("methods", stage.methods)):
            value, times = Counter(values).most_common(1)[0]
            if times > 1:
                raise BadInput(f"stages.{name}.{key}: {value!r} is listed {times} times")
        for seed in stage.seeds:
            if owners.setdefault(seed, name) != name:
                raise BadInput(f"stages.{name}.seeds: {seed} is also in {owners[seed]}; stages share no seed")
        for family in set(stage.families or ()) - set(study.families):
            raise BadInput(
                f"stages.{name}.families: unknown {family!r}; {choose_from(family, study.families)}"
            )


def _methods(study: Study) -> set[str]:
    return {method for stage in study.stages.values() for method in stage.methods}


def _check_validation(plan: Plan, trusted: frozenset[str]) -> None:
    study = plan.study
    for stage in study.stages.values():
        for family in stage.families or study.families:
            if all("validation" in splits for splits in plan.families[family].tasks.values()):
                continue
            for method in stage.methods:
                if method_class(method, trusted).needs_validation or tuning_grid(study, method):
                    raise BadInput(
                        f"families.{family}.validation is 0, but {method!r} decides on validation data"
                    )


def _check_endpoints(plan: Plan, methods: Collection[str]) -> None:
    """A margin registered under a mistyped name would protect nothing."""
    study = plan.study
    tasks = dict.fromkeys(task for family in plan.families.values() for task in family.tasks)
    known = [*RUN_ENDPOINTS, *TASK_ENDPOINTS, *BUDGET_UNITS]
    for place, names in (("endpoints", study.endpoints), ("analysis.endpoints", study.analysis.endpoints)):
        for name in names:
            group, _, task = name.partition(":")
            if name not in known and not (group in TASK_ENDPOINTS and task in tasks):
                choices = [f"{group}:{each}" for each in tasks] if group in TASK_ENDPOINTS else known
                raise BadInput(f"{place}: unknown endpoint {name!r}; {choose_from(name, choices)}")
    for name, rule in study.endpoints.items():
        if rule.floor is not None and name.partition(":")[0] != "final":
            raise BadInput(
                f"endpoints.{name}.floor: a floor protects tasks, so set it on final or on final:TASK"
            )
    for method in set(study.analysis.methods) - set(methods):
        raise BadInput(f"analysis.methods: no stage runs {method!r}; {choose_from(method, methods)}")
