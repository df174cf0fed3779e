"""Turning the file of a study of scripts into its trials."""

import itertools
import math
import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from trainledger.ledger.events.event import Seed
from trainledger.ledger.jobs.masking import masked_command
from trainledger.ledger.leaves.studies.plan import Name, Section
from trainledger.ledger.leaves.studies.scripts import (
    CONFIRM,
    MAX_METHODS,
    MAX_RUNS,
    Claim,
    ScriptRun,
    ScriptStudy,
    Settings,
    Value,
    check_study,
    command_of,
)
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import explain
from trainledger.ledger.store.commits import sha256

_SHELL_WORD = re.compile(r"\|\|?|&&?|;|\d?>>?(&\d)?|<")


class Seeds(Section, frozen=True):
    seeds: Annotated[tuple[Seed, ...], Meta(min_length=1)]


class Stages(Section, frozen=True):
    confirm: Seeds
    screen: Seeds | None = None


class Range(Section, frozen=True):
    """So many `trials` are drawn between two ends, evenly or evenly in the logarithm."""

    trials: Annotated[int, Meta(ge=1, le=MAX_RUNS)]
    uniform: tuple[int | float, int | float] | None = None
    log_uniform: tuple[int | float, int | float] | None = None
    integer: bool = False


class ScriptFile(Section, frozen=True):
    """A study of scripts as its file states it. `seed` keys the draws from ranges."""

    name: Name
    command: str | tuple[str, ...]
    methods: Annotated[dict[Name, dict[str, Any]], Meta(max_length=MAX_METHODS)]
    claim: Claim
    stages: Stages
    seed: Seed = 0


def script_study(file: ScriptFile, is_lower_better: Callable[[str], bool | None]) -> ScriptStudy:
    """Make every draw, and settle each direction that the file left to a metric's name."""
    claim = file.claim
    lower = is_lower_better(claim.metric) if claim.lower is None else claim.lower
    select_lower = claim.select_lower
    if claim.select_by and select_lower is None:
        is_same_quantity = _quantity(claim.select_by) == _quantity(claim.metric)
        select_lower = lower if is_same_quantity else is_lower_better(claim.select_by)
    study = ScriptStudy(
        file.name,
        _words(file.command),
        {method: _trials(method, table, file.seed) for method, table in file.methods.items()},
        msgspec.structs.replace(claim, lower=lower, select_lower=select_lower),
        file.stages.screen.seeds if file.stages.screen else (),
        file.stages.confirm.seeds,
    )
    check_study(study)
    for method, trials in study.trials.items():
        words = command_of(study, ScriptRun("0", CONFIRM, method, 0, None), trials[0])
        if masked_command(words) != tuple(words):
            raise BadInput(
                f"command: `{shlex.join(masked_command(words))}` seems to hold a secret, which the plan would "
                "publish. Have the script read it from the environment"
            )
    return study


def _quantity(metric: str) -> str:
    """`val/score` and `test_score` are one quantity, on two splits."""
    return re.sub(r"^(train|val|valid|validation|dev|eval|test)[/_]", "", metric)


def _words(command: str | tuple[str, ...]) -> tuple[str, ...]:
    try:
        words = shlex.split(command.replace("\\\n", " ")) if isinstance(command, str) else list(command)
    except ValueError as error:
        raise BadInput(f"command: cannot be split into words: {str(error).lower()}") from None
    if not words or any("\0" in word for word in words):
        raise BadInput("command: is empty, or holds a null character")
    if re.match(r"\w+=", words[0]):
        raise BadInput(f"command: is never given to a shell, so write `env {words[0]}` to set a variable")
    unquoted = set(command.split()) if isinstance(command, str) else set()
    for word in filter(_SHELL_WORD.fullmatch, unquoted.intersection(words)):
        raise BadInput(f"command: is never given to a shell, so {word} would reach the script as a word")
    return tuple(words)


def _trials(method: str, table: dict[str, Any], seed: int) -> tuple[Settings, ...]:
    """Return every combination of the lists, with each of the draws. A method's ranges are drawn together."""
    grid, ranges = dict[str, list[Value]](), dict[str, Range]()
    for name, stated in sorted(_flattened(table).items()):
        place = f"methods.{method}.{name}"
        if isinstance(stated, dict):
            ranges[name] = _range(stated, place)
        else:
            grid[name] = _values(stated if isinstance(stated, list) else [stated], place)
    counts = {each.trials for each in ranges.values()} or {1}
    if len(counts) > 1:
        raise BadInput(f"methods.{method}: its ranges are sampled together, so they need the same `trials`")
    if (size := math.prod(map(len, grid.values())) * min(counts)) > MAX_RUNS:
        raise BadInput(f"methods.{method}: has {size:,} settings, and a study has at most {MAX_RUNS:,} runs")
    drawn = [_draws(each, [seed, method, name]) for name, each in ranges.items()]
    draws = list(dict.fromkeys(zip(*drawn, strict=True))) or [()]
    return tuple(
        dict(zip([*grid, *ranges], [*point, *draw], strict=True))
        for point in itertools.product(*grid.values())
        for draw in draws
    )


def _flattened(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `optim.lr = [...]` as a table inside a table, and here it names one setting."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        is_group = isinstance(value, dict) and value and value.keys().isdisjoint(Range.__struct_fields__)
        flat |= _flattened(value, f"{prefix}{name}.") if is_group else {f"{prefix}{name}": value}
    return flat


def _values(stated: list[Any], place: str) -> list[Value]:
    try:
        values: list[Value] = msgspec.convert(stated, Annotated[list[Value], Meta(min_length=1)])
    except msgspec.ValidationError:
        raise BadInput(f"{place}: expected a number, text, true or false, or a list of those") from None
    for value in values:
        if (isinstance(value, float) and not math.isfinite(value)) or "\0" in str(value):
            raise BadInput(
                f"{place}: {value!r} cannot be recorded. A number that is not finite goes in quotes"
            )
    return values


def _range(stated: dict[str, Any], place: str) -> Range:
    try:
        found = msgspec.convert(stated, Range)
    except msgspec.ValidationError as error:
        raise BadInput(explain(error, place, Range)) from None
    ends = found.uniform or found.log_uniform
    if ends is None or (found.uniform and found.log_uniform):
        raise BadInput(f"{place}: expected one of uniform = [low, high] and log_uniform = [low, high]")
    if not (0 if found.log_uniform else -1e300) < ends[0] < ends[1] < 1e300:
        raise BadInput(
            f"{place}: expected a low end{' above 0' * bool(found.log_uniform)} and then a higher one"
        )
    return found


def _draws(stated: Range, key: list[object]) -> list[Value]:
    """Draw one value from each of equally likely slices of the range, so that a few trials still cover it."""

    def share(purpose: str, number: int) -> float:
        return int(sha256(msgspec.json.encode([*key, purpose, number]))[:13], 16) / 16**13

    low, high = stated.uniform or stated.log_uniform or (0, 1)
    values: list[Value] = []
    for number in sorted(range(stated.trials), key=lambda number: share("order", number)):
        place = (number + share("place", number)) / stated.trials
        value = low + place * (high - low) if stated.uniform else low ** (1 - place) * high**place
        # Rounding makes the value easy to read, and hides a last bit that differs between platforms.
        width = (high - low if stated.uniform else value * math.log(high / low)) / stated.trials
        rounded = min(max(round(value, 2 - math.floor(math.log10(width))), low), high)
        values.append(round(value) if stated.integer else float(rounded))
    return values
