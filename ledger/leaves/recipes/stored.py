"""Reading an attempt's recipe. It is untrusted input, so every path, name and version is checked here."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypeVar

import msgspec

from trainledger.ledger.events.event import Event, tag_of
from trainledger.ledger.events.recipes import ExistingFolder, Launch, Package, RecipeGap, Source, Variable
from trainledger.ledger.messages.errors import CorruptLedger
from trainledger.ledger.store.attempts import EarlierAttempt, attempts_in, run_rows
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.large_blobs import read_blob
from trainledger.ledger.store.reader import Ledger

MAX_FILES = 500_000
MAX_STORED_FILES = 5_000
MAX_STORED_FILE_BYTES = 1 << 20
MAX_STORED_BYTES = 1 << 26
MAX_PACKAGES = 5_000
MAX_FOLDERS = 1_000
MAX_COMMAND_CHARS = 1 << 20

PACKAGE_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,198}[A-Za-z0-9])?")
PACKAGE_VERSION = re.compile(r"[0-9][A-Za-z0-9.!+_-]{0,99}")
SETTING = re.compile(
    r"[A-Za-z_]\w{0,99}=([-+]?(\d{1,20}\.?\d{0,20}|\.\d{1,20})([eE][-+]?\d{1,3})?|\w[\w.-]{0,19})", re.ASCII
)
"""A variable that may be recorded, as NAME=VALUE. Its value is a number or one short word."""
PATH_SETTING = re.compile(
    r"(?!(PATH|HOME|PWD|OLDPWD|SHELL|TMPDIR|ENV|BASH_ENV|_|(LD_|DYLD_|PYTHON|TRAINLEDGER_)\w*)=)"
    r"[A-Za-z_][A-Za-z0-9_]{0,99}=[\w ./~+@=,()-]{1,4096}"
)
"""A variable that may be recorded if its value is a path. Those that say how programs are found and run are not."""
REPOSITORY = re.compile(r"(datasets/)?(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)

_DIGEST = re.compile("[0-9a-f]{64}")
_REVISION = re.compile("[0-9a-f]{16,64}")
_PYTHON = re.compile(r"3\.\d{1,3}\.\d{1,3}((a|b|rc)\d{1,2})?\+?", re.ASCII)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_MAX_PROCESSES = 100_000

Kind = TypeVar("Kind", bound=Event)


@dataclass(frozen=True)
class Recipe:
    """What it takes to run one attempt again.

    `sources` has each file as the attempt first read it, by location. `gaps` says why the recipe may not be whole.
    `folders` must exist before it starts.
    """

    run_id: str
    attempt: EarlierAttempt
    launch: Launch
    sources: dict[str, Source]
    packages: dict[str, Package]
    variables: dict[str, str]
    gaps: tuple[str, ...]
    folders: tuple[str, ...] = ()

    @property
    def files(self) -> list[Source]:
        """The code and configs that the ledger stores. All lie inside the project."""
        return [each for each in self.sources.values() if each.stored]

    @property
    def inputs(self) -> list[Source]:
        """The files that the ledger does not store, but for credentials. One with no digest cannot be looked for."""
        return [each for each in self.sources.values() if not each.stored and each.holds != "credential"]

    @property
    def credentials(self) -> list[str]:
        return [path for path, each in self.sources.items() if each.holds == "credential"]

    @property
    def code(self) -> dict[str, str | None]:
        """The digest of each file of code and each config in the project, with any secret in it masked."""
        return {
            path: each.digest or each.masked_digest
            for path, each in self.sources.items()
            if each.holds in ("code", "config") and is_in_project(path)
        }

    @property
    def code_digest(self) -> str | None:
        return digest_of_code(self.code)


def digest_of_code(digests: Mapping[str, str | None]) -> str | None:
    """Return one digest of files, given the SHA-256 of each by its path, or None if one of those is unknown."""
    return None if None in digests.values() else sha256(msgspec.json.encode(sorted(digests.items())))


def content_of(ledger: Path, source: Source) -> bytes:
    """Return a stored file, checked against its digest."""
    return b"".join(read_blob(ledger, str(source.digest), source.size_bytes))


def is_in_project(location: str) -> bool:
    return location != "~" and not location.startswith(("/", "~/"))


def is_location(text: str) -> bool:
    """Whether a path is spelled plainly, so that it stays below the project, `~` or `/`, whichever it begins at."""
    parts = text.removeprefix("/").split("/")
    return (
        len(text) <= 4096
        and len(parts) <= 200
        and not _UNPRINTABLE.search(text)
        and {"", ".", ".."}.isdisjoint(parts)
    )


def recipes_of(ledger: Ledger, run_id: str) -> list[Recipe]:
    """Return the recipe of each attempt at a run that has one, in the order of the attempts."""
    found = (recipe_of(ledger, run_id, attempt) for attempt in attempts_in(ledger, run_id))
    return [recipe for recipe in found if recipe]


def recipe_of(ledger: Ledger, run_id: str, attempt: EarlierAttempt) -> Recipe | None:
    """Return an attempt's recipe, or None if it recorded none. One that is not sound raises `CorruptLedger`."""

    def events(kind: type[Kind]) -> list[Kind]:
        rows = run_rows(ledger, attempt.stream, tag_of(kind), run_id)
        own = sorted(
            (row for row in rows if row["attempt"] == attempt.attempt), key=lambda row: row["seq"] or 0
        )
        fields = [{name: row[name] for name in kind.__struct_fields__} for row in own]
        return msgspec.convert(fields, list[kind])  # type: ignore[valid-type]

    place = f"{ledger.folder}: the recipe of run {run_id!r:.200}, attempt {attempt.number}"
    try:
        launches = events(Launch)
        if not launches:
            return None
        sources, changed = _first_read(events(Source))
        packages, variables = events(Package), events(Variable)
        folders = sorted({each.path for each in events(ExistingFolder)})
        gaps = [_UNPRINTABLE.sub(" ", gap.reason[:500]) for gap in events(RecipeGap)]
    except msgspec.ValidationError as error:
        raise CorruptLedger(f"{place} is malformed: {error}") from None
    for faults in (
        _launch_faults(launches),
        _source_faults(sources),
        _setting_faults(packages, variables),
        _folder_faults(folders),
    ):
        for fault in faults:
            raise CorruptLedger(f"{place} {fault}")
    gaps += [f"{path} changed while the job ran, and was read again" for path in changed]
    return Recipe(
        run_id,
        attempt,
        launches[0],
        dict(sorted(sources.items())),
        {each.name: each for each in sorted(packages, key=lambda each: each.name)},
        {each.name: each.value for each in variables},
        tuple(gaps),
        tuple(folders),
    )


def _first_read(events: Iterable[Source]) -> tuple[dict[str, Source], list[str]]:
    """Return each file as it was first read, as the view `sources` has it, and the paths that later held other content."""
    first: dict[str, Source] = {}
    changed = set()
    for each in events:
        known = first.get(each.path)
        if known is None or _standing(each) > _standing(known):
            first[each.path] = each
        elif known.digest and each.digest not in (None, known.digest):
            changed.add(each.path)
    return first, sorted(changed)


def _standing(source: Source) -> tuple[bool, bool]:
    return source.certain, source.note != "hashing"


def _launch_faults(launches: list[Launch]) -> Iterator[str]:
    launch, *others = launches
    if others:
        yield "has more than one command"
    if launch.command[:1] not in ((), ("python",)):
        yield f"has a command that begins with {launch.command[0]!r:.100}, and not with python"
    if sum(map(len, launch.command)) > MAX_COMMAND_CHARS or any("\0" in word for word in launch.command):
        yield f"has a command with a null character, or of over {MAX_COMMAND_CHARS:,} characters"
    if not _PYTHON.fullmatch(launch.python):
        yield f"names {launch.python!r:.100}, which is not a version of Python"
    if not 1 <= launch.processes <= _MAX_PROCESSES:
        yield f"has {launch.processes:,} processes; expected 1 to {_MAX_PROCESSES:,}"
    if launch.folder not in (".", "/") and not is_location(launch.folder):
        yield f"has the working folder {launch.folder!r:.200}, which is not a plain path"
    for entry in launch.module_path:
        if entry != "." and not (is_location(entry) and is_in_project(entry) and ":" not in entry):
            yield f"imports from {entry!r:.200}, which is not a folder inside the project"
    for folder in (launch.root, launch.home):
        if folder not in (None, "/") and not (str(folder).startswith("/") and is_location(str(folder))):
            yield f"names {folder!r:.200}, which is not a plain absolute path"
    for setting in launch.launcher_settings:
        if not (SETTING.fullmatch(setting) and setting.startswith("ACCELERATE_")):
            yield f"has {setting!r:.200}, which is not a launcher's setting"


def _source_faults(sources: dict[str, Source]) -> Iterator[str]:
    stored = [each for each in sources.values() if each.stored]
    if len(sources) > MAX_FILES + MAX_STORED_FILES or len(stored) > MAX_STORED_FILES:
        yield f"has over {MAX_FILES:,} inputs, or stores over {MAX_STORED_FILES:,} files"
    if sum(each.size_bytes or 0 for each in stored) > MAX_STORED_BYTES:
        yield f"stores over {MAX_STORED_BYTES:,} bytes"
    for path, each in sources.items():
        if not is_location(path) or path == "~":
            yield f"has the file {path!r:.200}, which is not a plain path"
        if not all(_DIGEST.fullmatch(text) for text in (each.digest, each.masked_digest) if text is not None):
            yield f"gives {path} a digest that is not 64 hexadecimal digits"
        if each.digest and each.size_bytes is None:
            yield f"gives {path} a digest but no size"
        if each.repository is not None and not REPOSITORY.fullmatch(each.repository):
            yield f"takes {path} from {each.repository!r:.200}, which is not a repository's name"
        if each.revision is not None and not _REVISION.fullmatch(each.revision):
            yield f"takes {path} from {each.revision!r:.200}, which is not a revision"
    for each in stored:
        if not is_in_project(each.path) or {".git", ".hg"} & set(each.path.lower().split("/")):
            yield f"stores {each.path}, which is not among the project's files"
        if each.digest is None or (each.size_bytes or 0) > MAX_STORED_FILE_BYTES:
            yield f"stores {each.path} with no digest, or with over {MAX_STORED_FILE_BYTES:,} bytes"
    for folder in {path.rpartition("/")[0] for path in sources}:
        for above in map(str, (PurePosixPath(folder), *PurePosixPath(folder).parents)):
            if above in sources:
                yield f"has {above} both as a file and as a folder"


def _folder_faults(folders: list[str]) -> Iterator[str]:
    if len(folders) > MAX_FOLDERS:
        yield f"has over {MAX_FOLDERS:,} folders"
    for path in folders:
        if not is_location(path):
            yield f"has the folder {path!r:.200}, which is not a plain path"


def _setting_faults(packages: list[Package], variables: list[Variable]) -> Iterator[str]:
    if len(packages) > MAX_PACKAGES:
        yield f"has over {MAX_PACKAGES:,} packages"
    for each in packages:
        if not (PACKAGE_NAME.fullmatch(each.name) and PACKAGE_VERSION.fullmatch(each.version)):
            yield f"has {each.name!r:.200} {each.version!r:.100}, which is not a package's name and version"
    for variable in variables:
        setting = f"{variable.name}={variable.value}"
        if "=" in variable.name or not (SETTING.fullmatch(setting) or PATH_SETTING.fullmatch(setting)):
            yield f"sets {setting!r:.200}, which is not a variable with a number, one short word or a path"
