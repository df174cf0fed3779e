"""Which of a job's recipes replay a stage."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import msgspec

from trainledger.ledger.leaves.recipes.checkout import recipes_by_number
from trainledger.ledger.leaves.recipes.stored import Recipe
from trainledger.ledger.messages.errors import CorruptLedger
from trainledger.ledger.store.reader import Ledger
from trainledger.replay.audits.stages import Stage
from trainledger.replay.findings import NotReplayable
from trainledger.replay.records.history import History

GIVE_A_COMMAND = "give its command, as in `audit LEDGER --run ID -- COMMAND`"
CHECKPOINT = re.compile(
    r"ckpt|checkpoint|(last|latest|best|state|model|snapshot)[^/]*\.(pth?|pkl|tar)$", re.I
)
"""A file so named, which only a later attempt read, is taken for the job's own work."""


class Recipes:
    """The recipes of a ledger's jobs. Attempts are numbered as in a history, from 0."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._of_run: dict[str, dict[int, Recipe]] = {}

    def of(self, history: History, number: int) -> Recipe | None:
        if history.run_id not in self._of_run:
            try:
                joined = recipes_by_number(self._ledger, history.run_id).values()
            except CorruptLedger as error:
                raise NotReplayable(
                    f"The record of its code and data is malformed, so nothing was run: {error}."
                ) from None
            self._of_run[history.run_id] = {each.attempt.attempt: each for each in joined}
        shares = history.of_rank(0)[number : number + 1]
        return self._of_run[history.run_id].get(shares[0].recorded.attempt.id) if shares else None

    def changed(self, history: History, one: int, other: int) -> bool:
        """Whether two attempts differ in their command, or in a file or a package that both used."""
        first, second = self.of(history, one), self.of(history, other)
        if first is None or second is None:
            return first is not second
        return (
            _start_of(first) != _start_of(second)
            or _conflict(_digests(first), _digests(second))
            or _conflict(first.packages, second.packages)
        )

    def for_stage(self, stage: Stage) -> list[Recipe]:
        """Return the recipe that does a stage's work, and then that of each attempt that only reopened the run."""
        history = stage.history
        recipes = [self._runnable(history, stage.number)]
        for point in history.resume_points:
            if point.rank or point.number <= stage.number or not (later := self.of(history, point.number)):
                continue
            if point.resumed is not None or _start_of(later) == _start_of(recipes[0]):
                recipes[0] = _with_later_reads(recipes[0], later)
            elif stage.extent.last is None:
                recipes.append(self._runnable(history, point.number))
        return recipes

    def _runnable(self, history: History, number: int) -> Recipe:
        recipe = self.of(history, number)
        if recipe is None or not recipe.launch.command:
            lacks = "recipe" if recipe is None else "command, as in a notebook"
            raise NotReplayable(
                f"Run {history.run_id} is an ordinary job that recorded no {lacks}: {GIVE_A_COMMAND}."
            )
        return recipe


def change_of_code(history: History) -> str | None:
    """Name a file that was changed between a job's attempts, which no one command can follow."""
    codes = [recipe.code for recipe in recipes_by_number(history.catalogue.ledger, history.run_id).values()]
    changed = sorted(
        {
            path
            for one, other in pairwise(codes)
            for path in one.keys() & other.keys()
            if one[path] != other[path]
        }
    )
    return f"{changed[0]} was changed between its attempts" if changed else None


def _start_of(recipe: Recipe) -> object:
    """A project that was moved, or run by another release of Python, is still started in the same way."""
    return msgspec.structs.replace(
        recipe.launch, root=None, home=None, python="", module_path=()
    ), recipe.variables


def _digests(recipe: Recipe) -> dict[str, str | None]:
    digests = {path: each.digest or each.masked_digest for path, each in recipe.sources.items()}
    return {path: digest for path, digest in digests.items() if digest}


def _conflict(one: Mapping[str, object], other: Mapping[str, object]) -> bool:
    return any(one[key] != other[key] for key in one.keys() & other.keys())


def _with_later_reads(first: Recipe, later: Recipe) -> Recipe:
    """An attempt that was cut short had not yet read, or hashed, all that an unbroken replay will read."""
    known = {path: each for path, each in first.sources.items() if each.note != "hashing"}
    new = {
        path: each
        for path, each in later.sources.items()
        if each.stored or path in first.sources or each.repository or not CHECKPOINT.search(path)
    }
    return replace(first, sources=first.sources | new | known, packages=later.packages | first.packages)
