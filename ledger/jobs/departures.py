"""Checking a resumed job against the digests that the ledger holds of the steps which it does again."""

import warnings
from collections import deque
from collections.abc import Mapping
from time import time_ns
from typing import Any

from trainledger.ledger.events.event import tag_of
from trainledger.ledger.events.runs import RunEnd
from trainledger.ledger.events.state import Resumption
from trainledger.ledger.store.rows import to_row

DIGEST_COLUMNS = {"exposure": "data_digest", "watch.output": "digest"}

Digests = Mapping[str, deque[tuple[int, str | None]]]
"""The step and the digest of each event of a kind, in the order in which they were recorded."""

_ADVICE = {
    "data": "It got a different batch. Give watched.batches the loader itself, once for each epoch; give "
    "watched.carry any batch that is fetched early; and name any generator of your own in `also`",
    "arithmetic": "The model gave a different output for the same batch. Name everything else that training uses in "
    "`also`, and use the same kind of machine, or tl.exact()",
}


class ResumptionCheck:
    """Finds the first step at which a resumed job departs from its earlier attempt.

    A digest may still be on a GPU when its step ends. So the thread that commits compares them, and the thread that
    trains tells the user. `settings` names those that the script has changed.
    """

    def __init__(self, step: int, earlier: Digests) -> None:
        self.settings: tuple[str, ...] = ()
        self.has_begun = False
        self._step, self._earlier = step, earlier
        self._compared: set[int] = set()
        self._departure: tuple[int, str] | None = None
        self._is_recorded = self._is_told = False

    def depart(self, step: int, cause: str) -> None:
        """Note a departure that the user has been told of."""
        self._is_told, self._departure = True, self._departure or (step, cause)

    def review(self, rows: list[Any]) -> list[Any]:
        """Return the rows that are about to be committed, with the result of the check among them once it is known."""
        for place, row in enumerate(rows if self.has_begun and not self._is_recorded else ()):
            if row.kind is not RunEnd and not self._departure:
                self._compare(row)
            if row.kind is RunEnd or self._departure or not any(self._earlier.values()):
                self._is_recorded = True
                return [*rows[:place], to_row(self._result(), time_ns()), *rows[place:]]
        return rows

    def tell(self) -> None:
        if self._departure is None or self._is_told:
            return
        self._is_told, (step, cause) = True, self._departure
        advice = _ADVICE[cause]
        if self.settings and cause == "arithmetic":
            advice = f"That is to be expected, since the script changed {', '.join(self.settings)}"
        warnings.warn(
            f"this job resumed from step {self._step:,}, and at step {step:,} it differs from what it did "
            f"before, so its result will differ from an uninterrupted job's. {advice}",
            stacklevel=2,
        )

    def _compare(self, row: Any) -> None:
        tag = tag_of(row.kind)
        if not self._earlier.get(tag):
            return
        (step, theirs), ours = self._earlier[tag].popleft(), getattr(row, DIGEST_COLUMNS[tag])
        if theirs is None or ours is None:
            return
        self._compared.add(step)
        if (step, theirs) != (row.step, ours):
            self._departure = step, "data" if tag == "exposure" else "arithmetic"

    def _result(self) -> Resumption:
        step, cause = self._departure or (None, None)
        return Resumption(
            step=self._step,
            outcome="departed" if cause else "exact" if self._compared else "unchecked",
            steps_compared=len(self._compared),
            departed_at_step=step,
            cause=cause,
            changed_settings=self.settings,
        )
