"""The contract checks that only a study needs. Their SQL is in `views/checks/`."""

from collections.abc import Iterator
from functools import cache

import pyarrow as pa

from trainledger.ledger.leaves.studies.shams import sham_bytes
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.reader import Ledger
from trainledger.queries.leaves.checks.contract import Check
from trainledger.queries.leaves.checks.sealing import unsealed_runs

MAX_SHAM_BYTES = 1 << 26


def irreproducible_shams(_: Ledger, shams: pa.Table) -> Iterator[tuple[str, int, str]]:
    """Regenerate each sham from its seed, which shows that it holds no data."""

    @cache
    def digest_of(sender: str, receiver: str, seed: int, size_bytes: int) -> str:
        return sha256(sham_bytes(sender, receiver, seed, size_bytes))

    for batch in shams.to_batches(10_000):
        for sham in batch.to_pylist():
            place, size = (sham["run_id"], sham["seq"]), sham["size_bytes"]
            if size is None or not 0 <= size <= MAX_SHAM_BYTES:
                yield *place, f"a sham of {size} bytes is not regenerated: the limit is {MAX_SHAM_BYTES:,}"
            elif (digest := digest_of(sham["sender"], sham["receiver"], sham["seed"], size)) != sham[
                "digest"
            ]:
                yield *place, f"a sham's digest is {sham['digest']}, but its seed gives {digest}"


CHECKS = [
    Check("permutation", "from permutation_findings"),
    Check("reset", "from reset_findings"),
    Check("sham", "from sham_findings", irreproducible_shams),
    Check("canonical", "from canonical_findings"),
    Check("completeness", "from completeness_findings"),
    Check("registration", "from registration_findings", unsealed_runs),
    Check("membership", "from membership_findings", only_with="plan", withholds=False),
    Check("allowance", "from allowance_findings", only_with="plan"),
    Check("tuning", "from tuning_findings", only_with="selection", only_notices=True),
]
