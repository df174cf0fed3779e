"""Writing a run's code back to a folder, and saying how the recipes of two runs differ."""

import os
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from trainledger.ledger.events.recipes import Launch, Source
from trainledger.ledger.leaves.recipes.stored import Recipe, content_of, recipes_of
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store import disk
from trainledger.ledger.store.attempts import run_with_prefix
from trainledger.ledger.store.cache import open_cached
from trainledger.ledger.store.large_blobs import BlobAbsent
from trainledger.ledger.store.reader import Folder, Ledger

REQUIREMENTS = "requirements.txt"
_MAX_NAMED = 10


class Checkout(msgspec.Struct, frozen=True):
    """What `checkout` wrote. `command` is a line for a shell, to be run in the new folder, or None if none was recorded.

    `inputs` are the files that the ledger does not hold. `attempt` is this one's number, and `attempts` the last.
    """

    attempt: int
    attempts: int
    command: str | None
    python: str
    files: tuple[str, ...]
    packages: dict[str, str]
    inputs: tuple[Source, ...]
    gaps: tuple[str, ...]


def checkout(ledger: Folder, run: str, folder: Folder, *, attempt: int | None = None) -> Checkout:
    """Write a run's code and configs to a new or empty folder, with its packages' versions in `requirements.txt`.

    They are those of its last attempt, or of the one with the number `attempt`. Nothing is run.
    """
    opened = open_cached(ledger)
    recipes = recipes_by_number(opened, run_with_prefix(opened, run))
    if not recipes:
        raise BadInput(f"run {run} has no recorded code. It is not a job, or it ran with record_code=False")
    if attempt not in (None, *recipes):
        raise BadInput(
            f"run {run} has recorded code for attempt {_listed(map(str, recipes))}, and none for {attempt}"
        )
    recipe = recipes[attempt or max(recipes)]
    out = Path(folder).resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BadInput(f"{out}: exists; a checkout needs a new or empty folder")
    with disk.failing_as(f"{out}: cannot write the checkout"), disk.draft_beside(out) as draft:
        write_files(opened.folder, recipe, draft)
        pins = [f"{name}=={each.version}\n" for name, each in recipe.packages.items()]
        (draft / REQUIREMENTS).write_text(
            "".join([f"# Python {recipe.launch.python}\n", *pins]), encoding="utf-8"
        )
        out.mkdir(exist_ok=True)  # It may be the shell's working folder, so it is filled and not replaced.
        for each in draft.iterdir():
            shutil.move(each, out)
    return Checkout(
        recipe.attempt.number,
        max(recipes),
        shell_line(recipe.launch, recipe.variables),
        recipe.launch.python,
        tuple(each.path for each in recipe.files),
        _versions(recipe),
        tuple(each for each in recipe.sources.values() if not each.stored),
        recipe.gaps,
    )


def write_files(ledger: Path, recipe: Recipe, folder: Path) -> None:
    """Write the stored files, each checked against its digest, into a folder that must not exist yet."""
    folder.mkdir(parents=True)
    for source in recipe.files:
        try:
            content = content_of(ledger, source)
        except BlobAbsent:
            raise BlobAbsent(
                f"{source.path} of run {recipe.run_id} was left out of this copy of the ledger"
            ) from None
        (folder / source.path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / source.path).open("xb") as file:
            file.write(content)
    for location in (recipe.launch.folder, *recipe.folders):
        if not location.startswith(("/", "~")) and {".git", ".hg"}.isdisjoint(location.lower().split("/")):
            (folder / location).mkdir(parents=True, exist_ok=True)


def recipes_by_number(ledger: Ledger, run_id: str) -> dict[int, Recipe]:
    """Return a recipe for each attempt's number: that of its first rank, with what only other ranks read or imported."""
    joined: dict[int, Recipe] = {}
    for recipe in sorted(
        recipes_of(ledger, run_id), key=lambda each: (each.attempt.number, each.attempt.rank)
    ):
        if first := joined.get(recipe.attempt.number):
            recipe = replace(
                first,
                sources=dict(sorted((recipe.sources | first.sources).items())),
                packages=dict(sorted((recipe.packages | first.packages).items())),
                gaps=tuple(dict.fromkeys(first.gaps + recipe.gaps)),
            )
        joined[recipe.attempt.number] = recipe
    return joined


def shell_line(launch: Launch, variables: Mapping[str, str]) -> str | None:
    """Return the command as one would type it in the project's root."""
    if not launch.command:
        return None
    words = list(launch.command)
    if launch.launcher == "torchrun":
        words = ["torchrun", "--standalone", f"--nproc-per-node={launch.processes}", "--no-python", *words]
    settings = [
        *launch.launcher_settings,
        *(f"{name}={shlex.quote(value)}" for name, value in variables.items()),
    ]
    is_in_project = not launch.folder.startswith(("/", "~"))
    if is_in_project:
        entries = [os.path.relpath(f"/{entry}", f"/{launch.folder}") for entry in launch.module_path]
        own = os.path.dirname(next((word for word in words if word.endswith(".py")), "")) or "."  # noqa: PTH120
        if set(entries) - {own}:
            settings.append(f"PYTHONPATH={shlex.quote(':'.join(entries))}")
    line = " ".join([*dict.fromkeys(settings), shlex.join(words)])
    return (
        f"cd {shlex.quote(f'./{launch.folder}')} && {line}"
        if is_in_project and launch.folder != "."
        else line
    )


def recipe_differences(
    ledger: Folder, run: str, other_run: str, other_ledger: Folder | None = None
) -> list[str]:
    """Return a sentence for each way in which the recipes of two runs differ, attempt by attempt.

    A run with fewer attempts stands in with its last. If neither run has a recipe, there is nothing to say.
    """
    sides = []
    for folder, prefix in ((ledger, run), (other_ledger or ledger, other_run)):
        opened = open_cached(folder)
        sides.append(list(recipes_by_number(opened, run_with_prefix(opened, prefix)).values()))
    if not all(sides):
        lacking = "second" if sides[0] else "first"
        return (
            [f"The {lacking} run has no recorded code, so their code was not compared."] if any(sides) else []
        )
    count, sentences = max(map(len, sides)), dict[str, str]()
    for at in range(count):
        first, second = (recipes[min(at, len(recipes) - 1)] for recipes in sides)
        for sentence in _differences(first, second):
            sentences.setdefault(sentence, sentence if count == 1 else f"Attempt {at + 1}: {sentence}")
    return list(sentences.values())


def _differences(first: Recipe, second: Recipe) -> Iterator[str]:
    commands = [shell_line(each.launch, each.variables) for each in (first, second)]
    if all(commands) and commands[0] != commands[1]:
        yield f"The commands differ: `{commands[0]}` against `{commands[1]}`."
    ours, theirs = ({"python": each.launch.python} | _versions(each) for each in (first, second))
    if names := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
        names.sort(key=lambda name: (name not in ours or name not in theirs, name))
        pairs = (
            f"{name} {ours.get(name, 'not imported')} against {theirs.get(name, 'not imported')}"
            for name in names
        )
        yield f"These versions differ: {_listed(pairs)}."
    for what, kinds in (("files", ("code", "config")), ("inputs", ("data",))):
        yield from _file_differences(what, *(_digests(each, kinds) for each in (first, second)))


def _file_differences(what: str, ours: dict[str, str | None], theirs: dict[str, str | None]) -> Iterator[str]:
    """An input is the same under another name. A module is not."""
    shared = [path for path in ours if path in theirs]
    unknown = {path for path in shared if None in (ours[path], theirs[path])}
    if changed := [path for path in shared if path not in unknown and ours[path] != theirs[path]]:
        yield f"These {what} differ: {_listed(changed)}."
    if unknown:
        yield f"These {what} have no hash, and could not be compared: {_listed(sorted(unknown))}."
    for side, own, other in (("first", ours, theirs), ("second", theirs, ours)):
        moved = set(other.values()) - {None} if what == "inputs" else set()
        if only := [path for path, digest in own.items() if path not in other and digest not in moved]:
            yield f"Only the {side} run read these {what}: {_listed(only)}."


def _digests(recipe: Recipe, kinds: tuple[str, ...]) -> dict[str, str | None]:
    return {
        path: each.digest or each.masked_digest
        for path, each in recipe.sources.items()
        if each.holds in kinds
    }


def _versions(recipe: Recipe) -> dict[str, str]:
    return {name: each.version for name, each in recipe.packages.items()}


def _listed(items: Iterable[str]) -> str:
    every = list(items)
    rest = f", and {len(every) - _MAX_NAMED:,} more" if len(every) > _MAX_NAMED else ""
    return ", ".join(every[:_MAX_NAMED]) + rest
