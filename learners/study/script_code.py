"""Fixing a study's code before any of it has run."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainledger.ledger.jobs.credentials import is_credential
from trainledger.ledger.jobs.masking import masked_text, secret_line
from trainledger.ledger.leaves.recipes.kinds import STORABLE_SUFFIXES, kind_of
from trainledger.ledger.leaves.recipes.places import Project, is_installed
from trainledger.ledger.leaves.recipes.stored import MAX_STORED_FILE_BYTES, is_location
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.folder import MARKER

MAX_FILES = 50_000

_MAX_JSON_BYTES = 1 << 16
_MARKS_OF_OTHER_FOLDERS = {MARKER, "pyvenv.cfg", "conda-meta"}


def project_of(command: Sequence[str], folder: Path) -> Project:
    """Return the project that the runs' recipes will name their files in."""
    script = next((folder / word for word in command if word.endswith(".py")), None)
    return Project(script.parent.resolve() if script else folder, folder)


def named_files(command: Sequence[str], folder: Path, project: Project) -> set[str]:
    """Return the location of each word of the command, and of each value after `=`, in case it is a file."""
    words = {part for word in command for part in (word, word.partition("=")[2]) if part}
    return {project.location(os.path.normpath(folder / word)) for word in words}


def code_in(project: Project) -> dict[str, str]:
    """Return the digest of each file that a run could use as code or as a config. Which it will use is not yet known."""
    code = {}
    for path in _candidates(project):
        location = path.relative_to(project.root).as_posix()
        if is_location(location) and not _is_data(path, location) and (digest := digest_of(path)):
            code[location] = digest
        if len(code) > MAX_FILES:
            raise BadInput(
                f"{project.root} has over {MAX_FILES:,} files of code, which is too many to register"
            )
    return dict(sorted(code.items()))


def digest_of(path: Path) -> str | None:
    """Return a file's digest as a recipe has it, with any secret masked, or None if it cannot be read."""
    try:
        content = path.read_bytes() if path.is_file() else None
    except OSError:
        return None
    if content is None or len(content) > MAX_STORED_FILE_BYTES:
        return None if content is None else sha256(content)
    text = content.decode("utf-8-sig", errors="replace")
    return sha256(masked_text(text).encode() if secret_line(text, str(path)) else content)


def _candidates(project: Project) -> Iterator[Path]:
    for parent, folders, names in os.walk(project.root):
        here = Path(parent)
        is_elsewhere = not _MARKS_OF_OTHER_FOLDERS.isdisjoint([*names, *folders]) or (
            project.is_loose and not any(name.endswith(".py") for name in names)
        )
        if is_elsewhere and here != project.root:
            folders.clear()
            continue
        folders[:] = [
            name
            for name in folders
            if name != "node_modules" and not name.startswith(".") and not is_installed(f"{here / name}/")
        ]
        for path in (here / name for name in names if name.endswith(STORABLE_SUFFIXES)):
            if not path.is_file() or is_credential(str(path)):
                continue
            if path.suffix != ".json" or path.stat().st_size <= _MAX_JSON_BYTES:
                yield path


def _is_data(path: Path, location: str) -> bool:
    """Whether a file is data wherever it is read, as one among many labels is. Python may always be imported."""
    likeliest_config = '{"key": 0}'
    return path.suffix != ".py" and kind_of(str(path), location, likeliest_config, {"key"}) == "data"
