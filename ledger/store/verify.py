"""Checking every hash in a ledger."""

from collections.abc import Callable

import msgspec

from trainledger.ledger.messages.errors import CorruptLedger, DamagedStream
from trainledger.ledger.messages.progress import tracked
from trainledger.ledger.store.commits import PACK, sha256
from trainledger.ledger.store.holdings import holdings
from trainledger.ledger.store.large_blobs import BlobAbsent, read_blob, stored_blobs
from trainledger.ledger.store.pieces import place_of, read_batch, read_range
from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.ledger.store.schema import runs_in
from trainledger.ledger.store.seals import (
    Seal,
    check_seal,
    seal_bytes,
    seal_content,
    seal_path,
    stored_seals,
    write_seal,
)
from trainledger.ledger.store.stream import Stream


class Verification(msgspec.Struct, frozen=True):
    """What `verify` checked. Uncommitted bytes are writes in progress, or tails that a crash tore.

    `blobs` counts the large blobs that were hashed. `absent` names each kept state and artifact that lacks one.
    `damaged` is empty unless damaged streams are being skipped, and then has what is wrong with each.
    """

    streams: int
    commits: int
    events: int
    size_bytes: int
    seals: int
    uncommitted_bytes: dict[str, int]
    commits_after_seal: int | None
    seal: str | None = None
    signed_by: str | None = None
    blobs: int = 0
    absent: tuple[str, ...] = ()
    damaged: dict[str, str] = {}


def verify(
    folder: Folder | Ledger, *, seal: str | None = None, key: Folder | None = None, blobs: bool = True
) -> Verification:
    """Check every hash and stored seal in the ledger, or raise `CorruptLedger` naming the damage.

    Someone who rewrites a ledger can recompute its hashes. So give the `seal` that its author published, to show that
    nothing was changed or removed. Or give the author's public `key`, as a file or as text. That key must have signed
    `seal`, or by default any seal, in which case the one that covers the most is reported. Without `blobs`,
    checkpoints and artifacts are checked only when they are read.
    """
    ledger, seals, covered = checked_ledger(folder)
    folder = ledger.folder if isinstance(folder, Ledger) else folder
    commits = sum(stream.commits for stream in ledger.streams)
    covered[sha256(seal_bytes(ledger))] = commits
    signed_by = None
    if seal is not None:
        seal = seal_path(ledger.folder, seal.strip().lower()).stem
        if seal not in covered:
            raise CorruptLedger(f"{folder}: has no seal {seal}; it was rewritten, or is another ledger")
    if key is not None:
        fullest_first = sorted(covered, key=lambda digest: -covered[digest])
        seal, signed_by = _signed_seal(ledger, [seal] if seal else fullest_first, key)
    for head in seals[seal].heads if seal in seals else ():
        if head.stream in ledger.damaged:
            raise CorruptLedger(
                f"{folder}: seal {seal} covers a damaged stream: {ledger.damaged[head.stream]}"
            )
    hashed, absent = _check_blobs(ledger) if blobs else (0, ())
    tails = {stream.name: stream.uncommitted_bytes() for stream in ledger.streams}
    return Verification(
        streams=len(ledger.streams),
        commits=commits,
        events=sum(stream.rows(tag) for stream in ledger.streams for tag in stream.tags),
        size_bytes=sum(
            each.tail.size_bytes + sum(map(each.size_of, each.summary.files)) for each in ledger.streams
        ),
        seals=len(seals),
        uncommitted_bytes={name: size for name, size in tails.items() if size},
        commits_after_seal=None if seal is None else commits - covered[seal],
        seal=seal,
        signed_by=signed_by,
        blobs=hashed,
        absent=absent,
        damaged=ledger.damaged,
    )


def seal(
    folder: Folder, *, key: Folder | None = None, passphrase: str | Callable[[], str] | None = None
) -> str:
    """Check the ledger's hashes, seal all that is committed, and return the digest to publish.

    `key` is the file of an OpenSSH Ed25519 private key to sign it with. An encrypted one needs its
    `passphrase`, or a function that asks for it.
    """
    if key is None:
        return write_seal(checked_ledger(folder)[0])
    from trainledger.ledger.store import (
        signatures,  # Here, so that no training job waits for cryptography to load.
    )

    signer = signatures.private_key(key, passphrase)
    ledger = checked_ledger(folder)[0]
    digest = write_seal(ledger)
    signatures.write_signature(ledger.folder, seal_bytes(ledger), signer)
    return digest


def _signed_seal(ledger: Ledger, digests: list[str], key: Folder) -> tuple[str, str]:
    """The first of these seals that the key has signed, and the key's fingerprint."""
    from trainledger.ledger.store import signatures

    public, files = signatures.public_key(key, ledger.folder), signatures.signature_files(ledger.folder)
    current, signer = seal_bytes(ledger), signatures.fingerprint(public)
    for digest in filter(files.__contains__, digests):
        content = current if digest == sha256(current) else seal_content(seal_path(ledger.folder, digest))
        if any(signatures.signs(path, content, public) for path in files[digest]):
            return digest, signer
    which = f"seal {digests[0]} has no" if len(digests) == 1 else "none of its seals has a"
    raise CorruptLedger(
        f"{ledger.folder}: {which} valid signature by the key {signer}; "
        "it was rewritten, or signed with another key, or never signed"
    )


def checked_ledger(folder: Folder | Ledger) -> tuple[Ledger, dict[str, Seal], dict[str, int]]:
    """A ledger whose every committed byte is sound, its seals, and how many commits each of those covers."""
    ledger = folder if isinstance(folder, Ledger) else Ledger(folder)
    seals = stored_seals(ledger)
    ledger.refresh()  # After listing the seals, or one made meanwhile would cover commits not yet seen.
    for number, stream in enumerate(ledger.streams, 1):
        _check_ranges(stream, f"Hashing stream {number:,} of {len(ledger.streams):,}")
    return ledger, seals, {digest: check_seal(ledger, digest, stored) for digest, stored in seals.items()}


def _check_ranges(stream: Stream, description: str) -> None:
    """A query for one run trusts each commit's list of runs, so a list that leaves one out would hide its events."""
    schemas = {}
    for commit, _ in tracked(stream.links(), description):
        for stored in commit.ranges:
            if commit.runs is None or stored.file == PACK or not stored.offset:
                read_range(stream.path, stored)
                continue
            if stored.file not in schemas:
                schemas[stored.file] = stream.schema(stored.file.removesuffix(".arrows"))
            if unlisted := runs_in(
                read_batch(stream.path, schemas[stored.file], stored, ["run_id"])
            ).difference(commit.runs):
                raise DamagedStream(
                    f"{place_of(stream.path, stored)}: has events of the run {unlisted.pop()!r}, "
                    "which its commit does not list"
                )


def _check_blobs(ledger: Ledger) -> tuple[int, tuple[str, ...]]:
    """How many large blobs were hashed, and the holdings that lack any."""
    held, sizes = holdings(ledger), {}
    for digest in tracked(stored_blobs(ledger.folder), "Hashing blobs"):
        try:
            sizes[digest] = sum(map(len, read_blob(ledger.folder, digest)))
        except BlobAbsent:  # It was pruned just now.
            continue
        except CorruptLedger as error:
            file = next((each.file_with(digest) for each in held if digest in each.sizes), "a blob")
            raise CorruptLedger(f"{file} is damaged: {error}") from None
    for each in held:
        for digest, size_bytes in each.sizes.items():
            if sizes.get(digest, size_bytes) != size_bytes:
                raise CorruptLedger(
                    f"{ledger.folder}: {each} gives blob {digest} {size_bytes} bytes, but it has {sizes[digest]}"
                )
    return len(sizes), tuple(str(each) for each in held if not each.sizes.keys() <= sizes.keys())
