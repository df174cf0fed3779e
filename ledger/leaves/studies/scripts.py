"""The plan of a study of the user's own script, and the runs and commands that follow from it."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta

from trainledger.ledger.events.event import Seed
from trainledger.ledger.events.runs import PlannedRun, RunStart
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import choose_from
from trainledger.ledger.store.commits import sha256

MAX_RUNS = 100_000
MAX_METHODS = 100
MAX_COMMAND_CHARS = 10_000
SCREEN, CONFIRM = STAGES = "screen", "confirm"
FILLED_BY_THE_STUDY = "method", "seed", "run_id"

Value = bool | int | float | Annotated[str, Meta(max_length=MAX_COMMAND_CHARS)]
Settings = dict[str, Value]
Text = Annotated[str, Meta(min_length=1, max_length=200)]
Cost = Literal["examples", "tokens", "flops", "updates", "seconds", "joules", "steps"]

# Hydra's and the shell's `${name}` is no placeholder, and `{{name}}` stands for `{name}` itself.
_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_][\w.-]*\})\}|(?<!\$)\{([A-Za-z_][\w.-]*)\}")


class Claim(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The method `better` leads each other in `metric` by more than `margin`, at a `budget` of the cost `at`.

    With no budget, it is the most that every completed run had spent when it last logged the metric. `lower` and
    `select_lower` are the directions of the two metrics. `unequal` names what the methods differ in on purpose.
    """

    better: Text
    metric: Text
    lower: bool | None = None
    select_by: Text | None = None
    select_lower: bool | None = None
    at: Cost = "examples"
    budget: Annotated[float, Meta(gt=0, le=1e300)] | None = None
    margin: Annotated[float, Meta(ge=-1e300, le=1e300)] = 0.0
    unequal: tuple[Literal["trials", "inputs"], ...] = ()


class ScriptStudy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`trials` has the settings that each method tries, with every draw made. A screen with no seeds is left out."""

    name: Text
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    trials: Annotated[
        dict[Text, Annotated[tuple[Settings, ...], Meta(min_length=1)]], Meta(max_length=MAX_METHODS)
    ]
    claim: Claim
    screen_seeds: tuple[Seed, ...]
    confirm_seeds: Annotated[tuple[Seed, ...], Meta(min_length=1)]


class ScriptPlan(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename={"study": "script_study"}):
    """A study, and the digest of each file of code and each config in its project, by location.

    `code` is None if recording code was turned off. `number` counts the plans of this name in the ledger, from 1.
    """

    study: ScriptStudy
    code: dict[str, str] | None
    number: int = 1


class ScriptRun(NamedTuple):
    """One planned run. Those of the confirmation have no `trial`, since the screen chooses it."""

    run_id: str
    stage: str
    method: str
    seed: int
    trial: int | None

    def start(self, study: str, plan: str) -> RunStart:
        return RunStart(study=study, plan=plan, stage=self.stage, method=self.method, seed=self.seed)

    def listing(self, plan: str) -> PlannedRun:
        return PlannedRun(plan, None, self.stage, self.method, "none", (), self.seed, "job")


def script_runs(study: ScriptStudy, plan: str) -> list[ScriptRun]:
    """Return the runs in the order in which they are done, which takes the methods in turn."""
    cells: list[tuple[str, str, int, int | None]] = [
        (SCREEN, method, seed, trial)
        for seed in study.screen_seeds
        for trial in range(max(map(len, study.trials.values())))
        for method, trials in study.trials.items()
        if trial < len(trials)
    ]
    cells += [(CONFIRM, method, seed, None) for seed in study.confirm_seeds for method in study.trials]
    return [ScriptRun(sha256(msgspec.json.encode([plan, *cell]))[:16], *cell) for cell in cells]


def command_of(study: ScriptStudy, run: ScriptRun, settings: Settings) -> list[str]:
    """Fill in the command. It is in words already, so a value stays within its word whatever it holds."""
    values = {**settings, "method": run.method, "seed": run.seed, "run_id": run.run_id}
    return [
        _PLACEHOLDER.sub(lambda found: found[1] or spelled(values[found[2]]), word) for word in study.command
    ]


def spelled(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def described(settings: Mapping[str, Value]) -> str:
    return ", ".join(f"{name} = {spelled(value)}" for name, value in settings.items()) or "no settings"


def as_json(settings: Settings) -> str:
    return msgspec.json.encode(settings, order="sorted").decode()


def check_study(study: ScriptStudy) -> None:
    """Raise for a study that could not test its claim. A file and a ledger's plan are held to the same rules."""
    size = sum(map(len, study.trials.values())) * len(study.screen_seeds)
    size += len(study.trials) * len(study.confirm_seeds)
    if size > MAX_RUNS:
        raise BadInput(f"it calls for {size:,} runs, and the limit is {MAX_RUNS:,}")
    if sum(map(len, study.command)) > MAX_COMMAND_CHARS:
        raise BadInput(f"command: is over {MAX_COMMAND_CHARS:,} characters")
    _check_claim(study)
    for stage, seeds in zip(STAGES, (study.screen_seeds, study.confirm_seeds), strict=True):
        if len(set(seeds)) < len(seeds):
            raise BadInput(f"stages.{stage}.seeds: has a seed twice")
    if shared := sorted(set(study.screen_seeds) & set(study.confirm_seeds)):
        raise BadInput(
            f"the seed {shared[0]} is in both stages. The confirmation needs fresh seeds, which were not "
            "used for tuning"
        )
    _check_placeholders(study)


def _check_claim(study: ScriptStudy) -> None:
    claim = study.claim
    if len(study.trials) < 2:
        raise BadInput("methods: a claim needs at least two methods to compare")
    if claim.better not in study.trials:
        raise BadInput(
            f"claim.better: there is no method {claim.better!r}; {choose_from(claim.better, study.trials)}"
        )
    if claim.select_by == claim.metric:
        raise BadInput(
            f"claim.select_by is the same as claim.metric, {claim.metric}. Tuning on the test metric would "
            "bias the result, so choose by another, such as a validation loss"
        )
    tuned = [method for method, trials in study.trials.items() if len(trials) > 1]
    if tuned and not study.screen_seeds:
        raise BadInput(f"methods.{tuned[0]} has settings to choose from, so the study needs [stages.screen]")
    if study.screen_seeds and claim.select_by is None:
        raise BadInput(
            "claim.select_by is missing: it names the metric that chooses each method's best setting"
        )
    for key, name, lower in (
        ("lower", claim.metric, claim.lower),
        ("select_lower", claim.select_by, claim.select_lower),
    ):
        if name and lower is None:
            raise BadInput(
                f"claim.{key} is missing, and the name {name!r} does not tell whether lower is better. Check its "
                f"spelling, or add {key} = true or false"
            )


def _check_placeholders(study: ScriptStudy) -> None:
    used = {found[2] for word in study.command for found in _PLACEHOLDER.finditer(word) if found[2]}
    for method, trials in study.trials.items():
        for names in {tuple(settings) for settings in trials}:
            known = [*FILLED_BY_THE_STUDY, *names]
            if unknown := sorted(used.difference(known)):
                raise BadInput(
                    f"command: the placeholder {{{unknown[0]}}} has no value for the method {method}; "
                    f"{choose_from(unknown[0], known)}"
                )
            for name in names:
                if name in FILLED_BY_THE_STUDY:
                    raise BadInput(f"methods.{method}.{name}: is not a setting, since the study fills it in")
                if name not in used:
                    raise BadInput(f"methods.{method}.{name}: the command never uses {{{name}}}")
        if len(set(map(as_json, trials))) < len(trials):
            raise BadInput(f"methods.{method}: tries the same settings twice")
    if "seed" not in used:
        raise BadInput("command: never uses {seed}, so every seed would be the same run")
    if "method" not in used and len({tuple(map(as_json, each)) for each in study.trials.values()}) < len(
        study.trials
    ):
        raise BadInput("command: never uses {method}, so two methods would run the same commands")
