"""Telling the command line how far a long loop has come. A program that calls the library is shown nothing."""

from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

Progress = Callable[[int, int], None]
"""A caller's own function, which is told how many are done, and of how many."""

listener: ContextVar[Callable[[str, int, int], None]] = ContextVar("listener", default=lambda *_: None)


def tracked(items: Collection[Item], description: str) -> Iterator[Item]:
    """Yield the items, and before each tell the listener the description, how many are done, and the total."""
    tell = listener.get()
    for done, item in enumerate(items):
        tell(description, done, len(items))
        yield item
