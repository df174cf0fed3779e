"""Finding a recipe's inputs among the reviewer's files, by size and digest, whatever their names."""

import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from trainledger.ledger.events.recipes import Source
from trainledger.ledger.jobs.masking import masked_text
from trainledger.ledger.leaves.recipes.stored import MAX_STORED_FILE_BYTES
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.folder import BLOBS, MARKER, SEALS, STREAMS
from trainledger.ledger.store.reader import Folder

MAX_INDEXED_FILES = 5_000_000


class DataIndex:
    """The files in some folders, which are listed once. A file is hashed once, and only if its size is asked for."""

    def __init__(self, places: Iterable[Folder]) -> None:
        self._places = [Path(each) for each in places]
        self._by_digest: dict[str, str] = {}
        self._hashed: dict[int, list[str]] = defaultdict(list)
        self._found: set[str] = set()
        for each in self._places:
            if not each.exists():
                raise BadInput(f"--data: there is no file or folder {each}")

    def find(self, source: Source) -> Path | None:
        """Return a file with this source's content. In one that held a secret, any other may stand in its place."""
        if source.digest is None:
            return self._with_another_secret(source) if source.masked_digest else None
        size_bytes = source.size_bytes or 0
        unhashed = self._by_size.get(size_bytes, [])
        while source.digest not in self._by_digest and unhashed:
            self._hashed[size_bytes].append(path := unhashed.pop())
            with suppress(OSError), Path(path).open("rb") as file:
                self._by_digest[hashlib.file_digest(file, "sha256").hexdigest()] = path
        if source.digest not in self._by_digest:
            return None
        self._found.add(self._by_digest[source.digest])
        return Path(self._by_digest[source.digest]).resolve()

    def lookalike(self, source: Source) -> str | None:
        """Return a file that may be a changed copy of one that was not found: it has its name, or else its size."""
        named = self._by_name.get(Path(source.path).name, [])
        alike = (*named, *self._hashed[source.size_bytes or 0])
        return next((each for each in alike if each not in self._found), None)

    def _with_another_secret(self, source: Source) -> Path | None:
        for path in map(Path, self._by_name.get(Path(source.path).name, ())):
            with suppress(OSError), path.open("rb") as file:
                text = file.read(MAX_STORED_FILE_BYTES + 1).decode("utf-8-sig", errors="replace")
                if sha256(masked_text(text).encode()) == source.masked_digest:
                    return path.resolve()
        return None

    @cached_property
    def _files(self) -> list[tuple[str, int]]:
        files, visited = [], set[Path]()
        for path in (path for place in self._places for path in _files_at(place, visited)):
            with suppress(OSError):
                is_ledgers = os.path.islink(path) and _is_in_a_ledger(Path(path).resolve())  # noqa: PTH114
                if stat.S_ISREG((status := Path(path).stat()).st_mode) and not is_ledgers:
                    files.append((path, status.st_size))
            if len(files) > MAX_INDEXED_FILES:
                raise BadInput(
                    f"--data holds over {MAX_INDEXED_FILES:,} files. Name the folders that are needed"
                )
        return files

    @cached_property
    def _by_size(self) -> dict[int, list[str]]:
        paths = defaultdict(list)
        for path, size_bytes in self._files:
            paths[size_bytes].append(path)
        return paths

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path, _ in self._files:
            paths[path.rpartition("/")[2]].append(path)
        return paths


def hugging_face_cache() -> list[Path]:
    """The reviewer's own folders of models and data sets. Their token lies beside these, and not in them."""
    variables = os.environ
    caches = Path(variables.get("XDG_CACHE_HOME") or "~/.cache")
    home = Path(variables.get("HF_HOME") or caches / "huggingface")
    folders = (
        variables.get("HF_HUB_CACHE") or home / "hub",
        variables.get("HF_DATASETS_CACHE") or home / "datasets",
    )
    return [folder for each in folders if (folder := Path(each).expanduser()).is_dir()]


def _files_at(place: Path, visited: set[Path]) -> Iterator[str]:
    if not place.is_dir() and not _is_in_a_ledger(place.resolve()):
        yield str(place)
    for folder, folders, files in os.walk(place, followlinks=True):
        if (real := Path(folder).resolve()) in visited or _is_in_a_ledger(real):
            folders.clear()
            continue
        visited.add(real)
        yield from (f"{folder}/{name}" for name in files)


def _is_in_a_ledger(path: Path) -> bool:
    """A recipe that could name a ledger's files as its inputs would be handed the answers."""
    return any(
        each.name in (STREAMS, SEALS, BLOBS) and os.path.lexists(each.parent / MARKER)
        for each in (path, *path.parents)
    )
