"""Large blobs, such as a job's kept states and its artifacts.

Each is a plain file, `blobs/<digest>`, that holds the content as it is. It lies outside the hash chain, and an
event vouches for it by its digest. So it can be pruned or left out of a copy, and the ledger still verifies.
Store the blob first and emit the event afterwards, so that no event names bytes that a power cut could lose.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from trainledger.ledger.messages.errors import BadInput, CorruptLedger
from trainledger.ledger.store import disk
from trainledger.ledger.store.folder import BLOBS, entries, make_inside, open_inside, refuse_link

CHUNK_BYTES = 1 << 22

_DIGEST = re.compile("[0-9a-f]{64}")


class StoredBlob(NamedTuple):
    digest: str
    size_bytes: int


class BlobAbsent(BadInput):
    """The ledger is sound, but this blob was pruned or left out of the copy."""


def store_blob(ledger: Path, chunks: Iterable[bytes | memoryview], expected: str | None = None) -> StoredBlob:
    """Store the chunks as one blob, whole or not at all. On return it survives a power cut.

    Only one chunk is held at a time. Any thread or process may call this, also with the same content.
    Content whose digest is not the `expected` one is refused.
    """
    digest, size_bytes = hashlib.sha256(), 0

    def hashed() -> Iterator[memoryview]:
        nonlocal size_bytes
        for chunk in chunks:
            if (view := memoryview(chunk)).nbytes:
                digest.update(flat := view.cast("B"))
                size_bytes += len(flat)
                yield flat

    folder = ledger / BLOBS
    with disk.failing_as(f"{folder}: cannot store a blob"), disk.draft_beside(folder / "blob") as draft:
        if not folder.is_dir() or folder.is_symlink():
            make_inside(folder)
        disk.append(draft, hashed())
        if expected not in (None, digest.hexdigest()):
            raise CorruptLedger(f"the content given as blob {expected} hashes to {digest.hexdigest()}")
        draft.replace(blob_path(ledger, digest.hexdigest()))  # This also mends a damaged copy.
        disk.sync_folder(folder)
    return StoredBlob(digest.hexdigest(), size_bytes)


def reuse_blob(ledger: Path, digest: str) -> bool:
    """Whether the blob is here, so that a writer who knows its digest need not store it again.

    The file's time is set to now, which tells `prune` that an event about it is on its way.
    """
    try:
        os.utime(blob_path(ledger, digest), follow_symlinks=False)
        disk.sync_folder(ledger / BLOBS)  # Whoever stored it may not have done so yet.
    except OSError:
        return False
    return has_blob(ledger, digest)


def has_blob(ledger: Path, digest: str) -> bool:
    """Whether the blob is here. Its content is checked only when it is read."""
    return os.path.lexists(blob_path(ledger, digest))


def read_blob(ledger: Path, digest: str, size_bytes: int | None = None) -> Iterator[bytes]:
    """The content, in chunks. The last chunk is given only once the whole has matched the digest.

    `size_bytes` is the size that the event states. A file of another size is refused before it is read.
    """
    path = blob_path(ledger, digest)
    if not os.path.lexists(path):
        raise BlobAbsent(f"{ledger}: blob {digest} is absent; it was pruned, or left out of this copy")
    with open_inside(path) as file:
        if size_bytes not in (None, found_bytes := os.fstat(file.fileno()).st_size):
            raise CorruptLedger(f"{path}: holds {found_bytes:,} bytes, but its event says {size_bytes:,}")
        found, chunk = hashlib.sha256(), file.read(CHUNK_BYTES)
        found.update(chunk)
        while following := file.read(CHUNK_BYTES):
            yield chunk
            found.update(chunk := following)
    if found.hexdigest() != digest:
        raise CorruptLedger(f"{path}: hashes to {found.hexdigest()}, which is not its name")
    yield chunk


def stored_blobs(ledger: Path) -> list[str]:
    """The digest of every blob that is here."""
    return [path.name for path in entries(ledger / BLOBS) if _DIGEST.fullmatch(path.name)]


def blob_path(ledger: Path, digest: str) -> Path:
    """A digest comes from an event, which is untrusted, so it is checked before it becomes a path."""
    if not (isinstance(digest, str) and _DIGEST.fullmatch(digest)):
        raise CorruptLedger(f"{ledger}: a blob's digest is 64 hexadecimal digits, found {digest!r:.100}")
    refuse_link(ledger / BLOBS)
    return ledger / BLOBS / digest
