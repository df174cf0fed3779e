"""Storing a run's files. They are stored as large blobs by their digests, so a name is only ever a label."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from trainledger.ledger.events.files import Artifact
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.large_blobs import (
    CHUNK_BYTES,
    StoredBlob,
    store_blob,
)
from trainledger.ledger.store.rows import to_row

MAX_FILES = 100_000
MAX_NAME_CHARS = 1024
_LIKE_A_PATH = re.compile(r"[\w./~=-]{1,500}(\.[A-Za-z]\w{0,15}|/[\w.=-]{0,100})")

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def store_artifact(
    ledger: Path,
    source: Source,
    name: str | None,
    step: int | None,
    choose: Callable[[list[str], str], list[str]] = lambda files, _: files,
) -> Artifact:
    """Store the content durably, and return the event that vouches for it. Of a folder's files, `choose` picks."""
    path, content = _path_or_content(source, name)
    if path is not None and name is None:
        name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_CHARS):
        raise BadInput(
            f"log_artifact: expected name= as text of 1 to {MAX_NAME_CHARS:,} characters, found {name!r:.80}"
        )
    step = to_row(Artifact(name=name, size_bytes=0, step=step), 0).step
    if path is None or not os.path.isdir(path):  # noqa: PTH112 (it takes a name that is too long)
        digest, size_bytes = store_blob(ledger, [content]) if path is None else _store_file(ledger, path)
        return Artifact(name=name, size_bytes=size_bytes, step=step, digest=digest)
    files = choose(_files_in(path, ledger), str(path))
    stored = [_store_file(ledger, path / file) for file in files]
    sizes = tuple(each.size_bytes for each in stored)
    digests = tuple(each.digest for each in stored)
    return Artifact(
        name=name,
        size_bytes=sum(sizes),
        step=step,
        paths=tuple(files),
        path_digests=digests,
        path_bytes=sizes,
    )


def _path_or_content(source: Source, name: str | None) -> tuple[Path | None, bytes | memoryview]:
    if isinstance(source, bytes | bytearray | memoryview):
        return None, memoryview(source)
    if not isinstance(source, str | os.PathLike):
        raise BadInput(f"log_artifact: expected a path, bytes or text, found {type(source).__name__}")
    if isinstance(source, str) and name is not None and not os.path.exists(source):  # noqa: PTH110
        if _LIKE_A_PATH.fullmatch(source):
            warnings.warn(f"log_artifact: there is no file {source!r}, so it is stored as text", stacklevel=4)
        return None, source.encode(errors="backslashreplace")
    if not os.fspath(source):
        raise BadInput("log_artifact: the path is empty")
    return Path(source), b""


def _store_file(ledger: Path, path: Path) -> StoredBlob:
    def chunks() -> Iterator[bytes]:
        try:
            with path.open("rb") as file:
                yield from iter(partial(file.read, CHUNK_BYTES), b"")
        except OSError as error:
            raise BadInput(f"log_artifact: cannot read {path}: {error.strerror}") from None

    if not os.path.isfile(path):  # noqa: PTH113
        raise BadInput(
            f"log_artifact: {str(path)!r:.200} is not a file or a folder; to store text, give name="
        )
    return store_blob(ledger, chunks())


def _files_in(folder: Path, ledger: Path) -> list[str]:
    """Links are followed, as in a model that lies in a download cache. The ledger itself is left out."""
    found: list[str] = []
    pending = [(folder, {ledger.resolve(), (ledger / "blobs").resolve()})]
    while pending:
        inner, barred = pending.pop()
        if (real := inner.resolve()) in barred:  # A link may also lead back to a folder above it.
            continue
        try:
            for path in inner.iterdir():
                if path.is_dir():
                    pending.append((path, barred | {real}))
                else:
                    found.append(path.relative_to(folder).as_posix())
        except OSError as error:
            raise BadInput(f"log_artifact: cannot read {inner}: {error.strerror}") from None
        if len(found) + len(pending) > MAX_FILES:
            raise BadInput(f"log_artifact: {folder} holds over {MAX_FILES:,} files; archive it first")
    return sorted(found)
