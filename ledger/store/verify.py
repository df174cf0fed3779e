"""Checking every hash in a ledger."""

import msgspec

from ledger.errors import CorruptLedger
from ledger.store.commits import sha256
from ledger.store.reader import Folder, Ledger
from ledger.store.seals import Seal, check_seal, seal_bytes, seal_path, stored_seals, write_seal
from ledger.store.stream import read_range


class Verification(msgspec.Struct, frozen=True):
    """What `verify` checked. Uncommitted bytes are writes in progress, or tails that a crash tore."""

    streams: int
    commits: int
    events: int
    size_bytes: int
    seals: int
    uncommitted_bytes: dict[str, int]
    commits_after_seal: int | None


def verify(folder: Folder, *, seal: str | None = None) -> Verification:
    """Check every committed byte and stored seal, or raise `CorruptLedger` naming the place.

    Whoever can rewrite a ledger can recompute its hashes. Only a `seal` digest that reached you by
    another route shows that nothing sealed was changed or removed.
    """
    ledger, seals = _checked(folder)
    commits = sum(len(stream.hashes) for stream in ledger.streams)
    commits_after_seal = None
    if seal is not None:
        seal = seal_path(ledger.folder, seal.strip().lower()).stem
        if seal in seals:
            commits_after_seal = commits - sum(head.commits for head in seals[seal].heads)
        elif seal == sha256(seal_bytes(ledger)):
            commits_after_seal = 0
        else:
            raise CorruptLedger(f"{folder}: has no seal {seal}; it was rewritten, or is another ledger")
    ranges = [stored for stream in ledger.streams for same in stream.ranges.values() for stored in same]
    tails = {stream.name: stream.uncommitted_bytes() for stream in ledger.streams}
    return Verification(
        streams=len(ledger.streams),
        commits=commits,
        events=sum(stored.rows for stored in ranges),
        size_bytes=sum(stored.length for stored in ranges),
        seals=len(seals),
        uncommitted_bytes={name: size for name, size in tails.items() if size},
        commits_after_seal=commits_after_seal,
    )


def seal(folder: Folder) -> str:
    """Check the ledger's hashes, seal all that is committed, and return the digest to publish."""
    ledger, _ = _checked(folder)
    return write_seal(ledger)


def _checked(folder: Folder) -> tuple[Ledger, dict[str, Seal]]:
    ledger = Ledger(folder)
    seals = stored_seals(ledger)
    ledger.refresh()  # After listing the seals, or one made meanwhile would cover commits not yet seen.
    _check_ranges(ledger)
    for digest, stored in seals.items():
        check_seal(ledger, digest, stored)
    return ledger, seals


def _check_ranges(ledger: Ledger) -> None:
    for stream in ledger.streams:
        for same_file in stream.ranges.values():
            for stored in same_file:
                read_range(stream.folder, stored)
