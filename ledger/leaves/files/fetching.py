"""Listing the versions of a run's artifacts, and writing one out."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from trainledger.ledger.messages.errors import BadInput, CorruptLedger
from trainledger.ledger.messages.suggest import choose_from
from trainledger.ledger.store import disk
from trainledger.ledger.store.artifacts import MAX_FILES
from trainledger.ledger.store.attempts import EarlierAttempt, attempts_in, run_rows, run_with_prefix
from trainledger.ledger.store.cache import open_cached
from trainledger.ledger.store.holdings import blobs_of
from trainledger.ledger.store.large_blobs import (
    BlobAbsent,
    read_blob,
    stored_blobs,
)
from trainledger.ledger.store.reader import Folder, Ledger


class ArtifactVersion(msgspec.Struct, frozen=True):
    """`files` is None unless it is a folder. One that is not `present` was pruned, or left out of this copy."""

    name: str
    version: int
    step: int | None
    size_bytes: int
    files: int | None
    digest: str | None
    present: bool


def artifacts(
    folder: Folder,
    run: str,
    name: str | None = None,
    *,
    out: Folder | None = None,
    version: int | None = None,
) -> list[ArtifactVersion]:
    """List a run's artifacts, oldest first, or the versions of the one with this `name`.

    With `out`, write its last version, or the given one, to that path, and list only that. Every byte is
    checked first. A file at `out` is replaced, but a folder only if it is empty.
    """
    if name is None and (out is not None or version is not None):
        raise BadInput("give the name of the artifact as well")
    ledger = open_cached(folder)
    found = versions_of(ledger, run_with_prefix(ledger, run))
    if name is not None:
        names = dict.fromkeys(each.name for each, _ in found)
        if name not in names:
            raise BadInput(
                f"run {run} has no artifact {name!r}" + (f"; {choose_from(name, names)}" if names else "")
            )
        found = [(each, row) for each, row in found if each.name == name]
        if version is not None and not 1 <= version <= len(found):
            raise BadInput(
                f"the artifact {name!r} has the versions 1 to {len(found)}, and no version {version}"
            )
        if version is not None or out is not None:
            found = [found[(version or len(found)) - 1]]
    if out is not None:
        ((chosen, row),) = found
        if not chosen.present:
            raise BlobAbsent(f"version {chosen.version} of {name!r} was pruned, or left out of this copy")
        _write(ledger.folder, row, Path(out))
    return [each for each, _ in found]


def versions_of(ledger: Ledger, run_id: str) -> list[tuple[ArtifactVersion, dict[str, Any]]]:
    """Each artifact of a run with its event's row, in the order of the run's attempts and of their events."""
    attempts = attempts_in(ledger, run_id)
    places = {each.attempt: place for place, each in enumerate(attempts)}
    rows = [row for stream in ledger.streams for row in run_rows(ledger, stream, "artifact", run_id)]
    rows.sort(key=lambda row: (places.get(row["attempt"], -1), row["seq"] or 0))
    present, counts, found = set(stored_blobs(ledger.folder)), dict[str, int](), []
    for row in _without_repeats(rows, {each.attempt: each for each in attempts}):
        name = str(row["name"])
        counts[name] = counts.get(name, 0) + 1
        files = None if row["digest"] is not None else len(row["paths"] or ())
        whole = blobs_of(row).keys() <= present
        found.append(
            (
                ArtifactVersion(
                    name, counts[name], row["step"], row["size_bytes"], files, row["digest"], whole
                ),
                row,
            )
        )
    return found


def _without_repeats(rows: list[dict[str, Any]], attempts: dict[int, EarlierAttempt]) -> list[dict[str, Any]]:
    """What a resumed attempt logs again takes the place of the earlier version: the same bytes, or a step done again."""
    listed: list[dict[str, Any]] = []
    places: dict[tuple[Any, ...], list[int]] = {}
    for row in rows:
        attempt = attempts.get(row["attempt"])
        resumed = attempt.resume_from if attempt else None
        is_redone = resumed is not None and row["step"] is not None and row["step"] >= resumed
        same = places.setdefault((attempt and attempt.rank, row["name"], row["step"]), [])
        earlier = (at for at in (() if resumed is None else same) if listed[at]["attempt"] != row["attempt"])
        place = next((at for at in earlier if is_redone or blobs_of(listed[at]) == blobs_of(row)), None)
        if place is None:
            same.append(len(listed))
            listed.append(row)
        else:
            listed[place] = row
    return listed


def _write(ledger: Path, row: dict[str, Any], out: Path) -> None:
    """Everything goes to a draft beside `out`, which takes its place once every digest has matched."""
    is_file, out = row["digest"] is not None, Path(os.path.abspath(out))  # noqa: PTH100
    if out.is_dir() and (is_file or any(out.iterdir())):
        raise BadInput(
            f"{out}: is a folder; name " + ("the file to write" if is_file else "a new or empty one")
        )
    if out.exists() and not out.is_dir() and not (is_file and out.is_file()):
        raise BadInput(f"{out}: exists, and is not a " + ("regular file" if is_file else "folder"))
    with disk.failing_as(f"{out}: cannot write the artifact"), disk.draft_beside(out) as draft:
        out.parent.mkdir(parents=True, exist_ok=True)
        if is_file:
            _write_file(draft, read_blob(ledger, row["digest"], row["size_bytes"]))
        else:
            members = _members(row)
            draft.mkdir()
            for path, digest, size_bytes in members:
                (draft / path).parent.mkdir(parents=True, exist_ok=True)
                _write_file(draft / path, read_blob(ledger, digest, size_bytes))
        draft.replace(out)


def _members(row: dict[str, Any]) -> list[tuple[str, str, int]]:
    """A folder's paths come from the ledger, so each must be shown to stay inside the folder."""
    paths, digests, sizes = (row[key] or [] for key in ("paths", "path_digests", "path_bytes"))
    place = f"run {row['run_id']}, artifact {row['name']!r:.200}"
    if (
        not len(paths) == len(digests) == len(sizes) <= MAX_FILES
        or None in sizes
        or sum(sizes) != row["size_bytes"]
    ):
        raise CorruptLedger(f"{place}: its paths, digests and sizes do not agree")
    for path in paths:
        if path is None or "\0" in path or path.count("/") > 200 or {"", ".", ".."} & set(path.split("/")):
            raise CorruptLedger(f"{place}: {path!r:.200} is not a path inside its folder")
    return list(zip(paths, digests, sizes, strict=True))


def _write_file(path: Path, chunks: Iterable[bytes]) -> None:
    with path.open("xb") as file:
        file.writelines(chunks)
