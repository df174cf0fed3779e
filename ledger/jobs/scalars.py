"""What `run.log` was given, as a row of numbers and the media beside it."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from time import time_ns
from typing import Any

from trainledger.ledger.events.tracking import Media
from trainledger.ledger.events.work import Scalars
from trainledger.ledger.jobs.deferred import Deferred, is_on_device
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.packed import PackedScalars, packer_for
from trainledger.ledger.store.rows import to_row

MAX_NESTING = 32
MAX_MEDIA_IN_LIST = 1000

_NUMBERS = frozenset([float, int])


class MediaValue(ABC):
    """A value for `run.log` that is not a number, such as an image."""

    @abstractmethod
    def store(self, ledger: Path) -> dict[str, Any]:
        """Store any content durably, and return the fields of the `Media` event that describe it."""


NamedMedia = Sequence[tuple[str, Sequence[MediaValue]]]


def step_and_values(given: list[Any], step: Any, values: Any) -> tuple[Any, Any]:
    """Tell the two arguments apart, in whichever order they came."""
    for argument in given:
        if values is None and hasattr(argument, "items"):
            values = argument
        elif step is None:
            step = argument
        else:
            values = argument if values is None else given
            break
    if not hasattr(values, "items"):
        raise BadInput(
            f"log: expected a dict of names and numbers and at most one step, found {type(values).__name__}"
        )
    return step, values


def packed_row(step: Any, names: Iterable[Any], numbers: Collection[Any]) -> PackedScalars | None:
    """Return the row of Python's own numbers at a valid step, or None if anything else is among them."""
    if type(step) is int and step >= 0 and _NUMBERS.issuperset(map(type, numbers)):
        try:
            shared, pack = packer_for(tuple(names))
            return PackedScalars(shared, pack(time_ns(), step, *numbers))
        except (TypeError, struct.error, OverflowError):
            pass
    return None


def scalars_row(step: Any, values: Mapping[str, Any]) -> tuple[int, Any, NamedMedia]:
    """Return the step as an integer, the row of the numbers, and the media, for values of any kind.

    The row is deferred if a value is on a GPU, and None if there are only media.
    """
    try:  # The usual case is a loss that is still a tensor.
        plain = [each.item() if getattr(each, "is_cpu", False) else each for each in values.values()]
        if row := packed_row(step, values, plain):
            return step, row, ()
    except RuntimeError:  # It is named below.
        pass
    flat = flattened(values)
    media = [(name, each) for name, value in flat.items() if (each := _media_in(name, value))]
    for name, _ in media:
        del flat[name]
    later = {name: value for name, value in flat.items() if _can_wait(value)}
    numbers = {name: None if name in later else _number(name, value) for name, value in flat.items()}
    row = to_row(Scalars(step, tuple(numbers), tuple(numbers.values())), time_ns())
    if row.step < 0:
        raise BadInput(f"log: expected a step from 0 up, found {row.step}")
    if not later:
        return row.step, None if media and not flat else row, media
    names = tuple(later)

    def finish(*fetched: Any) -> Any:
        numbers.update(zip(names, map(_only_number, fetched), strict=True))
        row.values = tuple(numbers.values())
        return row

    return row.step, Deferred(list(later.values()), finish), media


def media_rows(ledger: Path, step: int, media: NamedMedia) -> list[Any]:
    """Store the content first, so that no event names bytes that a power cut could lose."""
    return [
        to_row(Media(step=step, name=name, place=place, **value.store(ledger)), time_ns())
        for name, values in media
        for place, value in enumerate(values)
    ]


def _media_in(name: str, value: Any) -> Sequence[MediaValue]:
    if type(value) is float:
        return ()
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, MediaValue) for each in values):
        return ()
    if len(values) > MAX_MEDIA_IN_LIST:
        raise BadInput(f"log: {name!r} is a list of {len(values):,}, and the limit is {MAX_MEDIA_IN_LIST:,}")
    return values


def flattened(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Join the keys of nested dicts with slashes."""
    flat: dict[str, Any] = {}
    for name, value in _flattened(values, None, 0):
        if name in flat:
            raise BadInput(f"log: {name!r} is given twice")
        flat[name] = value
    return flat


def _flattened(values: Mapping[Any, Any], prefix: str | None, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > MAX_NESTING:
        raise BadInput(f"log: dicts may be nested {MAX_NESTING} deep, and {prefix!r} is deeper")
    for key, value in values.items():
        name = key if prefix is None else f"{prefix}/{key}"
        if hasattr(value, "items") and not (hasattr(value, "item") or hasattr(value, "columns")):
            yield from _flattened(value, str(name), depth + 1)
        else:
            yield name, value


def _can_wait(value: Any) -> bool:
    """A tensor that is not one real number is read at once, so that the caller gets the error."""
    return is_on_device(value) and value.numel() == 1 and not value.is_complex() and not value.is_sparse


def _only_number(fetched: Any) -> float | None:
    while isinstance(fetched, list):
        (fetched,) = fetched
    return None if fetched is None else float(fetched)


def _number(name: str, value: Any) -> float | None:
    try:
        number = value.item() if hasattr(value, "item") else value
        if isinstance(number, str | bytes):
            raise TypeError
        return None if number is None else float(number)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise BadInput(
            f"log: {name!r} should be one number, found {type(value).__name__}. Wrap other values in "
            "tl.Image, tl.Text, tl.Histogram or tl.Table"
        ) from None
