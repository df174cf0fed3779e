"""The verdict on a job or on a study's run. It follows from the set of recorded events that were reproduced."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from trainledger.ledger.events.state import INDEX_PART
from trainledger.replay.findings import Finding, Verdict, one_line
from trainledger.replay.judge.differences import Difference, Index, Match, Series
from trainledger.replay.judge.proofs import Proof, beyond_arithmetic
from trainledger.replay.judge.wording import describe, name_of


class Excuse(NamedTuple):
    """Why a difference may be innocent, as a sentence. It stops an accusation, and never earns a pass."""

    reason: str
    verdict: Verdict = "inconclusive"


@dataclass
class Evidence:
    """What replays showed of a run, and what is known of how their circumstances differed from its own.

    `unrepeatable` holds the series that differ between our own replays, so that no replay can confirm them. `excuse`
    may explain a single difference. Other `arithmetic` explains any that rounding could, and other `code` any at
    all, but for those that are `certain`. `not_confirmed` names what was never compared. If it
    `is_approximate`, floats were only held to a tolerance.
    """

    run_id: str
    match: Match
    unrepeatable: set[Series] = field(default_factory=set)
    excuse: Callable[[Difference], Excuse | None] = lambda difference: None
    arithmetic: Excuse | None = None
    code: Excuse | None = None
    certain: Callable[[list[Difference]], Iterable[Proof]] = lambda differences: ()
    not_confirmed: list[str] = field(default_factory=list)
    is_approximate: bool = False

    @property
    def differences(self) -> list[Difference]:
        """Those that stand between the run and a pass, in order. A score stands there even if it never repeats."""
        found = (
            each
            for series, outcome in self.match.items()
            if series not in self.unrepeatable or series.kind == "evaluation"
            for each in outcome.differences
        )
        return sorted(found, key=lambda each: each.when)

    @property
    def reproduced(self) -> dict[Series, Index]:
        """The places of the recorded events that a replay gave too, by series."""
        return {
            series: outcome.reproduced
            for series, outcome in self.match.items()
            if series not in self.unrepeatable and len(outcome.reproduced)
        }


def judge(evidence: Evidence) -> Finding:
    differences, run_id = evidence.differences, evidence.run_id
    names = (
        name_of(series)
        for series in sorted(evidence.unrepeatable, key=lambda each: (each.kind != "scalars", str(each)))
        if series in evidence.match and series.subject != INDEX_PART
    )
    not_confirmed = tuple(map(one_line, dict.fromkeys([*names, *evidence.not_confirmed])))
    if not differences:
        if evidence.unrepeatable and not evidence.reproduced:
            detail = "Nothing that it recorded is the same in two replays."
            return Finding(run_id, "inconclusive", detail, not_confirmed=not_confirmed)
        return Finding(
            run_id, "consistent" if evidence.is_approximate else "exact", not_confirmed=not_confirmed
        )
    first, verdict, reason = _weigh(evidence, differences)
    states = (each for each in differences if each.event["kind"] == "checkpoint" and "digest" in each.fields)
    state = first if first.event["kind"] == "checkpoint" else next(states, None)
    sentences = [describe(first)]
    if state is not None and state is not first:
        sentences.append(
            f"The first tensor to differ is {state.event['part']}, seen at step {state.event['step']}."
        )
    detail = one_line(" ".join(filter(None, [*sentences, reason])))
    part = None if state is None else state.event["part"]
    return Finding(run_id, verdict, detail, first.seq, first.event["kind"], part, not_confirmed)


def _weigh(evidence: Evidence, differences: list[Difference]) -> tuple[Difference, Verdict, str | None]:
    """Return the difference that decides, the verdict, and its reason. Only one that nothing explains accuses."""
    never_repeats = Excuse("Two replays do not agree on this score, so none can confirm it.")
    excuses = [
        never_repeats if each.series in evidence.unrepeatable else evidence.excuse(each)
        for each in differences
    ]
    unexplained = [each for each, excuse in zip(differences, excuses, strict=True) if excuse is None]
    if not unexplained:
        index = next((index for index, each in enumerate(differences) if each.series.is_training), 0)
        excuse = excuses[index]
        assert excuse is not None
        return differences[index], excuse.verdict, excuse.reason
    general = evidence.code or evidence.arithmetic
    if general is None:
        return unexplained[0], "mismatch", None
    proofs = list(evidence.certain(unexplained))
    if evidence.code is None:
        proofs += beyond_arithmetic(evidence.match, unexplained)
    if not proofs:
        return unexplained[0], general.verdict, general.reason
    first, why = min(proofs, key=lambda proof: proof[0].when)
    return first, "mismatch", f"{why[0].upper()}{why[1:]}."
