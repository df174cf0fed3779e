"""Click's commands, declared as functions whose annotations describe their arguments and options.

Typer does the same, but loads Pydantic for it, which takes longer than listing a small ledger.
"""

import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext
from enum import Enum
from inspect import Parameter, getdoc, signature
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import click

from trainledger.ledger.store import reader

# These read no events, or must read them all.
_NEVER_SKIPPING = {"ingest", "schema", "prune", "publish", "review"}


class Argument:
    """Marks a parameter as positional. A list takes all the remaining words."""

    def __init__(
        self,
        *flags: str,
        help: str,
        metavar: str | None = None,
        min: int | None = None,
        max: int | None = None,
    ) -> None:
        self.flags, self.help, self.metavar, self.min, self.max = flags, help, metavar, min, max


class Option(Argument):
    """Marks a parameter as an option. With no `flags` it is `--NAME`, and a truth value also has `--no-NAME`."""


def subcommand(function: Callable[..., None]) -> click.Command:
    """Return the command of the function's name. One that reads a ledger also gets `--skip-damaged`."""
    name = function.__name__.rstrip("_")
    parameters = [_click_parameter(each) for each in signature(function).parameters.values()]
    if name not in _NEVER_SKIPPING:
        parameters.append(
            click.Option(["--skip-damaged"], is_flag=True, help="Leave out damaged files, and name each.")
        )

    def call(skip_damaged: bool = False, **arguments: Any) -> None:
        try:
            with reader.skip_damaged() if skip_damaged else nullcontext():
                function(**arguments)
        except KeyboardInterrupt:  # Click would exit with 1, which here means that a check failed.
            sys.exit(128 + signal.SIGINT)

    return click.Command(name, callback=call, params=parameters, help=getdoc(function))


def _click_parameter(parameter: Parameter) -> click.Parameter:
    kind, marker = get_args(parameter.annotation)
    kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    is_list = get_origin(kind) is list
    kind = get_args(kind)[0] if is_list else kind

    def converted(_context: click.Context, _parameter: click.Parameter, value: Any) -> Any:
        if is_list:
            return list(map(kind, value)) or None
        return None if value is None else kind(value)

    metavar = marker.metavar or {int: "N", float: "NUMBER"}.get(kind)
    settings = {"type": _click_type(kind, marker), "callback": converted, "metavar": metavar}
    default = parameter.default.value if isinstance(parameter.default, Enum) else parameter.default
    settings |= {"required": True} if default is Parameter.empty else {"default": default}
    if not isinstance(marker, Option):
        return click.Argument([parameter.name], nargs=-1 if is_list else 1, help=marker.help, **settings)
    word = parameter.name.replace("_", "-")
    flags = marker.flags or [f"--{word}/--no-{word}" if kind is bool else f"--{word}"]
    is_flag = kind is bool or None
    return click.Option(
        [*flags, parameter.name], True, is_flag=is_flag, multiple=is_list, help=marker.help, **settings
    )


def _click_type(kind: type, marker: Argument) -> Any:
    if issubclass(kind, Enum):
        return click.Choice([each.value for each in kind], case_sensitive=False)
    if marker.min is not None or marker.max is not None:
        return (click.IntRange if kind is int else click.FloatRange)(marker.min, marker.max)
    return click.Path(path_type=Path) if kind is Path else kind
