"""Copying committed streams from one ledger to another: incremental, verified, and never overwriting."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from io import BytesIO
from pathlib import Path

from ledger.errors import BadInput, WriteFailed
from ledger.store import disk
from ledger.store.commits import LOG, Range, read_commits
from ledger.store.folder import SEALS, STREAMS, create_ledger, entries, open_inside
from ledger.store.reader import Folder, Ledger
from ledger.store.seals import check_seal, stored_seals
from ledger.store.stream import Stream, read_range


def extend_stream(folder: Path, log: bytes, fetch: Callable[[Range], bytes]) -> int:
    """Bring the stream in `folder` up to the commits in `log`, and return how many it gained.

    `fetch` gives a range's bytes, checked against its hash. An interrupted call leaves only uncommitted bytes.
    """
    held = Stream(folder)
    commits = list(read_commits(BytesIO(log), folder.name))
    shared = min(len(commits), len(held.hashes))
    if [digest for digest, _, _ in commits[:shared]] != held.hashes[:shared]:
        raise BadInput(f"{folder}: holds another history under this stream's name, and is left as it is")
    new = commits[shared:]
    if not new:
        return 0
    by_file: dict[str, list[Range]] = {}
    for stored in (stored for _, commit, _ in new for stored in commit.ranges):
        by_file.setdefault(stored.file, []).append(stored)
    try:
        disk.make_folder(folder)
        _append(held, LOG, [])
        disk.sync_folder(folder)
        for file, ranges in by_file.items():
            _append(held, file, map(fetch, ranges))
        disk.sync_folder(folder)
        _append(held, LOG, [log[held.sizes[LOG] : sum(length for _, _, length in commits)]])
    except WriteFailed:
        raise
    except OSError as error:
        raise WriteFailed(f"{folder}: cannot copy a stream here: {error}") from error
    return len(new)


def _append(held: Stream, file: str, chunks: Iterable[bytes]) -> None:
    path = held.folder / file
    if os.path.lexists(path):
        open_inside(path).close()
        os.truncate(path, held.sizes[file])  # Only what an interrupted copy left past the last commit.
    disk.append(path, chunks)


def committed_log(stream: Stream) -> bytes:
    with open_inside(stream.folder / LOG) as log:
        return log.read(stream.sizes[LOG])


def mirror(source: Folder, target: Folder) -> int:
    """Copy all that `source` has committed, and its seals. Returns how many commits `target` gained."""
    ledger, target = Ledger(source), Path(target)
    seals = stored_seals(ledger)
    ledger.refresh()  # After listing the seals, so that each is covered.
    for digest, seal in seals.items():
        check_seal(ledger, digest, seal)
    create_ledger(target)
    gained = 0
    for stream in ledger.streams:
        fetch = partial(read_range, stream.folder)
        gained += extend_stream(target / STREAMS / stream.name, committed_log(stream), fetch)
    for path in entries(ledger.folder / SEALS):
        if path.name.partition(".")[0] in seals and not (target / SEALS / path.name).exists():
            disk.make_folder(target / SEALS)
            with open_inside(path) as file:
                disk.publish(target / SEALS / path.name, file.read())
    return gained


def writable(ledger: Folder, into: Folder | None) -> Path:
    """Where to record a result: the ledger itself, or a copy of it, so that the result can be audited there."""
    if into is None:
        Ledger(ledger)
        return Path(ledger)
    mirror(ledger, into)
    return Path(into)
