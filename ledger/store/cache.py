"""The reader's cache folder, and the summaries of streams that are kept in it.

The cache is disposable, and lives outside any ledger, where a ledger's author cannot forge it. Nothing that
checks hashes or replays a run uses it.
"""

import gc
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import pyarrow as pa
import xxhash

from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.folder import cache_folder
from trainledger.ledger.store.reader import Folder, Ledger, OnDamage
from trainledger.ledger.store.stream import Summary

LAYOUT = "4"
"""Raise it when a cached file changes its meaning."""
WORTHWHILE_COMMITS = 200

_UNUSED_FOR_S = 30 * 24 * 3600
_CHECKSUM_BYTES = 16
_COMPRESSED_ABOVE_BYTES = 1 << 16
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


def cache_of(folders: Iterable[Folder]) -> Path:
    """The part of the cache that belongs to one ledger, or to several read as one."""
    names = b"\0".join(os.fsencode(Path(folder).resolve()) for folder in folders)
    return cache_folder() / f"ledger-{LAYOUT}-{sha256(names)[:32]}"


def store_checked(path: Path, content: bytes | memoryview) -> None:
    """A draft takes the path's place once it is whole. A cache that cannot be written is done without."""
    with suppress(OSError):
        if not path.parent.is_dir():
            cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            _remove_unused()
    draft = path.with_name(f"draft-{secrets.token_hex(8)}")
    with suppress(OSError):
        try:
            with draft.open("wb") as file:
                file.writelines([xxhash.xxh3_128_digest(content), content])
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _remove_unused() -> None:
    """Raises FileExistsError after the first call of a day."""
    (cache_folder() / time.strftime("swept-%Y%m%d")).touch(exist_ok=False)
    for old in cache_folder().iterdir():
        if time.time() - old.stat().st_mtime > _UNUSED_FOR_S:
            shutil.rmtree(old) if old.is_dir() else old.unlink()


def load_checked(path: Path) -> bytes | None:
    """What `store_checked` wrote, or None if that is missing or damaged."""
    with suppress(OSError), path.open("rb") as file:
        checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        if xxhash.xxh3_128_digest(content) == checksum:
            return content
    return None


def store_table(path: Path, key: bytes, rows: pa.Table) -> None:
    sink = pa.BufferOutputStream()
    options = _COMPRESSED if rows.nbytes > _COMPRESSED_ABOVE_BYTES else None
    with pa.ipc.new_stream(sink, rows.schema.with_metadata({b"key": key}), options=options) as writer:
        writer.write_table(rows)
    store_checked(path, memoryview(sink.getvalue()))


def load_table(path: Path) -> tuple[bytes, pa.Table | None]:
    """Return the key and the rows that `store_table` wrote, or neither if they are missing or damaged."""
    if (content := load_checked(path)) is None:
        return b"", None
    rows = pa.ipc.open_stream(content, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
    return rows.schema.metadata[b"key"], rows.replace_schema_metadata()


def open_cached(folder: Folder, *others: Folder, on_damage: OnDamage | None = None) -> Ledger:
    """A ledger of whose logs only the commits that the cache has not seen are read."""
    path = cache_of((folder, *others)) / "summaries"
    known: dict[str, Summary] = {}
    with _without_collections():
        with suppress(OSError, msgspec.DecodeError):
            os.utime(path.parent)
            known = msgspec.msgpack.decode(load_checked(path) or b"", type=dict[str, Summary])
        ledger = Ledger(folder, *others, known=known, on_damage=on_damage)
    if sum(stream.commits_read for stream in ledger.streams) >= WORTHWHILE_COMMITS:
        store_checked(
            path, msgspec.msgpack.encode({stream.name: stream.summary for stream in ledger.streams})
        )
    return ledger


@contextmanager
def _without_collections() -> Iterator[None]:
    """Opening 10,000 streams makes no garbage, yet Python would spend a third of the time looking for some."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
