"""Whether a run is sealed, and whether its events and files still match their hashes."""

import shlex
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from trainledger.ledger.messages.errors import CorruptLedger
from trainledger.ledger.store.folder import Stamp, stamp_of
from trainledger.ledger.store.holdings import holdings
from trainledger.ledger.store.large_blobs import blob_path, read_blob
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.seals import stored_seals
from trainledger.ledger.store.stream import Stream
from trainledger.queries.leaves.checks.sealing import unsealed_runs

MAX_HASHED_BYTES = 1 << 29
"""How much of a run's files its page hashes. It says how many are left."""


def trust_in(ledger: Ledger, run_id: str) -> dict[str, Any]:
    """Return a `state`, perhaps its `reason`, and the `command` to run next.

    A run counts as sealed only once the bytes of its streams and of its files have been hashed again.
    """
    folder = shlex.quote(str(ledger.folder))
    verify = {"command": f"trainledger verify {folder}"}
    if broken := ledger.broken_seals():
        return {"state": "broken", "reason": next(iter(broken.values()))} | verify
    own = [stream for stream in ledger.streams if stream.may_hold({run_id})]
    damaged, unhashed = _check_files(ledger, own, run_id)
    if damaged:
        others = f", and {len(damaged) - 1:,} more" if damaged[1:] else ""
        return {"state": "damaged", "reason": damaged[0] + others} | verify
    if not stored_seals(ledger) or any(unsealed_runs(ledger, pa.table({"run_id": [run_id]}), own)):
        return {"state": "unsealed", "command": f"trainledger seal {folder}"}
    for stream in own:
        stream.check_bytes()
    if ledger.damaged:
        reason = "a damaged stream is left out, and it may hold events of this run"
        return {"state": "unknown", "reason": reason} | verify
    state = {"state": "sealed", "command": f"trainledger verify {folder} --seal HASH"}
    return state | ({"state": "events_sealed", "reason": f"{unhashed:,} of them"} if unhashed else {})


def _check_files(ledger: Ledger, streams: list[Stream], run_id: str) -> tuple[list[str], int]:
    """Return words for each damaged file of a run's artifacts and kept states, and how many were not hashed."""
    held = [each for each in holdings(ledger, streams) if each.run_id == run_id]
    held.sort(key=lambda each: (each.kind != "artifact", -each.time_ns))
    files = {digest: each for each in reversed(held) for digest in each.sizes}
    damaged, unhashed, left_bytes = [], 0, MAX_HASHED_BYTES
    for digest, holding in reversed(files.items()):
        try:
            if (stamp := stamp_of(str(blob_path(ledger.folder, digest)))) is None:
                continue  # It was pruned.
            if (size_bytes := holding.sizes[digest] or 0) > left_bytes:
                unhashed += 1
                continue
            left_bytes -= size_bytes
            _check_blob(ledger.folder, digest, size_bytes, stamp)
        except CorruptLedger:
            damaged.append(holding.file_with(digest))
    return damaged, unhashed


@lru_cache(maxsize=1 << 16)
def _check_blob(folder: Path, digest: str, size_bytes: int, _: Stamp) -> None:
    """Raise if the blob is damaged. A sound one is hashed again only once its file has another stamp."""
    for _chunk in read_blob(folder, digest, size_bytes):
        pass
