"""Deciding what a recipe says about each file that was read, and storing those that are code or configs."""

import os
import re
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from trainledger.ledger.events.recipes import Source, SourceKind
from trainledger.ledger.jobs.credentials import is_credential
from trainledger.ledger.jobs.masking import masked_text, secret_line
from trainledger.ledger.leaves.recipes.kinds import STORABLE_SUFFIXES, is_in_data_folder, kind_of
from trainledger.ledger.leaves.recipes.places import Project, is_download, repository_of
from trainledger.ledger.leaves.recipes.reads import Read, Use, is_interactive, reads
from trainledger.ledger.leaves.recipes.stored import (
    MAX_STORED_BYTES,
    MAX_STORED_FILE_BYTES,
    MAX_STORED_FILES,
    REPOSITORY,
    is_location,
)
from trainledger.ledger.leaves.recipes.unseen import process_start_ns
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.large_blobs import reuse_blob, store_blob

_MAX_CREDENTIAL_BYTES = 1 << 12
_CACHED_INPUT_FROM_BYTES = 1 << 20
_QUOTED_OR_EXPANDED = re.compile(r"""(?:["']|env:|\$\{?)([A-Za-z_]\w*)(?=["',}]|(?<=[A-Z0-9])\b)""")


class Sources:
    """One attempt's view of the files. `names` has the words that its stored files could use as a variable's name,
    and `warnings` what the user has yet to be told."""

    def __init__(self, project: Project, ledger: Path) -> None:
        self.names: set[str] = set()
        self.warnings: list[str] = []
        self.gaps: set[str] = set()
        self._project, self._ledger = project, ledger
        self._words_in_code: set[str] = set()
        self._stored: dict[tuple[str, str | None], int] = {}
        self._stored_bytes = 0

    def describe(self, read: Read) -> Source | None:
        """Return a file's event, or None if it is no input. If it is yet to be hashed, the event's note says so."""
        if reads.is_in_a_ledger(read.path):
            return None
        location = self._project.location(read.path)
        if not is_location(location):
            self.gaps.add("it read a file whose name is not printable text")
            return None
        is_link = read.size_bytes <= _MAX_CREDENTIAL_BYTES and os.path.islink(read.path)  # noqa: PTH114
        if is_credential(read.path) or (is_link and is_credential(os.path.realpath(read.path))):
            return Source(path=location, holds="credential")
        repository, revision = repository_of(read.path, read.content)
        if not REPOSITORY.fullmatch(repository or ""):
            repository = revision = None
        is_fetched = repository is not None or is_download(read.path)
        certain = read.use is not Use.GUESSED
        if self._project.is_cached(read.path) and not (is_fetched or read.use is Use.DECLARED):
            if read.size_bytes < _CACHED_INPUT_FROM_BYTES:
                return None
            certain = False
        source = Source(
            path=location,
            holds="code" if read.use is Use.EXECUTED else "data",
            digest=read.digest,
            size_bytes=read.size_bytes if read.stamp else None,
            certain=certain,
            note=None if read.digest else "hashing" if read.stamp else "changed",
            repository=repository,
            revision=revision,
        )
        if is_fetched:
            return source
        if read.content is not None:
            source = self._by_content(source, read, read.content)
        elif read.use is Use.EXECUTED and (inner := self._project.own_location(read.path)):
            source = replace(source, path=inner)
            why = (
                f"is over {MAX_STORED_FILE_BYTES:,} bytes" if read.stamp else "changed after it was imported"
            )
            self.warnings.append(f"{inner} {why}, so the run's recipe does not store it")
        if source.holds == "data" and read.use is not Use.DECLARED and _is_newer_than_the_job(read):
            return replace(source, certain=False)
        return source

    def _by_content(self, source: Source, read: Read, content: bytes) -> Source:
        is_small = len(content) <= _MAX_CREDENTIAL_BYTES and not is_in_data_folder(source.path)
        if b"\0" in content or not (
            is_small or read.use is Use.EXECUTED or read.path.endswith(STORABLE_SUFFIXES)
        ):
            return source
        inner, text = self._project.own_location(read.path), content.decode("utf-8-sig", errors="replace")
        holds: SourceKind = source.holds
        if read.use in (Use.OPENED, Use.GUESSED):
            holds = kind_of(read.path, inner or source.path, text, self._words_in_code)
        if holds == "data":
            is_secret = is_small and _secret_line(text, read.path)
            return Source(path=source.path, holds="credential") if is_secret else source
        source = replace(source, path=inner or source.path, holds=holds)
        if line := _secret_line(text, read.path):
            self.warnings.append(
                f"{source.path} seems to hold a secret on line {line}, so it is not stored with the run's "
                "code. Read the secret from the environment instead"
            )
            masked = sha256(masked_text(text).encode())
            return replace(source, digest=None, size_bytes=None, note="secret", masked_digest=masked)
        if inner is None or not is_location(inner) or {".git", ".hg"} & set(inner.lower().split("/")):
            return source
        return replace(source, stored=self._store(source, content, text))

    def _store(self, source: Source, content: bytes, text: str) -> bool:
        if (source.path, source.digest) in self._stored:
            return True
        if len(self._stored) >= MAX_STORED_FILES or self._stored_bytes + len(content) > MAX_STORED_BYTES:
            self.gaps.add(f"its code is over {MAX_STORED_FILES:,} files or {MAX_STORED_BYTES:,} bytes")
            return False
        if not reuse_blob(self._ledger, str(source.digest)):
            store_blob(self._ledger, [content])
        self._stored[source.path, source.digest] = len(content)
        self._stored_bytes += len(content)
        words, names = _words_in(text)
        self.names |= names
        if source.holds == "code":
            self._words_in_code |= words
        return True


def _is_newer_than_the_job(read: Read) -> bool:
    """Such a file may be the job's own work, written from C or by a program that it ran."""
    return read.stamp is not None and min(read.stamp[2:]) > process_start_ns() and not is_interactive()


# A sweep in one process describes the same files for each run.
_secret_line = lru_cache(maxsize=MAX_STORED_FILES)(secret_line)


@lru_cache(maxsize=MAX_STORED_FILES)
def _words_in(text: str) -> tuple[frozenset[str], frozenset[str]]:
    return frozenset(re.findall(r"\w+", text)), frozenset(_QUOTED_OR_EXPANDED.findall(text))
