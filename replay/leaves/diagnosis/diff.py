"""Where two runs part, and whether their data, their initialisation or their arithmetic did so first."""

import re
import warnings
from collections.abc import Sequence
from typing import Literal

import msgspec

from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.replay.audits.labels import words_of
from trainledger.replay.audits.matching import Matching
from trainledger.replay.findings import one_line
from trainledger.replay.judge.differences import Difference, Series
from trainledger.replay.judge.wording import describe, listed, name_of
from trainledger.replay.records.catalogue import Catalogue
from trainledger.replay.records.history import History

Cause = Literal["initialisation", "data", "arithmetic", "work", "length"]

# With no replay to experiment on, a timer can only be told by how its name ends. No audit uses this.
_TIMER = re.compile(
    r"(?<![a-z])((run|wall)?time(stamp)?([_/ ]?[mun]?s)?|sec(ond)?s?|per.s|duration|elapsed|dt|(due|deadline|completed)_ns)$"
)


class Divergence(msgspec.Struct, frozen=True):
    """The first event at which two runs differ, and the first state `part` that does, seen at `part_step`."""

    cause: Cause
    step: int | None
    event: str
    seq: int | None
    detail: str
    part: str | None = None
    part_step: int | None = None
    rank: int = 0


def diff(
    ledger: Folder,
    run: str,
    other_run: str,
    *,
    other_ledger: Folder | None = None,
    ignore: Sequence[str] = (),
) -> Divergence | None:
    """Return where two runs first differ, or None if they agree.

    Their labels, their timers and the logged names that `ignore` matches are not compared.
    """
    first = Catalogue(Ledger(ledger))
    second = first if other_ledger is None else Catalogue(Ledger(other_ledger))
    matching = Matching(History(first, first.find(run)), History(second, second.find(other_run)), ignore)
    timers = set(filter(_is_timer, matching.differing))
    if left_out := [*matching.left_out, *sorted(map(name_of, timers))]:
        warnings.warn(one_line(f"not compared: {listed(left_out)}"), stacklevel=2)
    found = [each for each in matching.differences if each.series not in timers]
    if not found:
        return None
    states = (each.event for each in found if each.event["kind"] == "checkpoint" and each.is_paired)
    difference, state = found[0], next(states, {})
    step = difference.event.get("step")
    return Divergence(
        _cause(difference),
        step if isinstance(step, int) else None,
        difference.event["kind"],
        difference.seq,
        one_line(describe(difference, ("the first run", "the second"))),
        state.get("part"),
        state.get("step"),
        difference.series.rank,
    )


def described(divergence: Divergence) -> str:
    sentences = [f"The runs differ first in their {divergence.cause}.", divergence.detail]
    if divergence.part:
        sentences.append(
            f"The first part of the state to differ is {divergence.part}, seen at step {divergence.part_step}."
        )
    return " ".join(sentences)


def _is_timer(series: Series) -> bool:
    return (
        not series.is_training
        and series.kind != "state"
        and bool(_TIMER.search(words_of(str(series.subject))))
    )


def _cause(difference: Difference) -> Cause:
    event, field = difference.event, difference.fields[0]
    if not difference.is_paired or event["kind"] == "run_end":
        return "length"
    if event["kind"] == "checkpoint" and 0 in (event["position"], event["step"]):
        return "initialisation"
    if event["kind"] in ("exposure", "block") or field == "data_digest":
        return "data"
    return "arithmetic" if field == "digest" or isinstance(event.get(field), float) else "work"
