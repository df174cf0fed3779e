"""What the judge is told of a study's run: its differences from one replay, and what its plan fixes."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from trainledger.learners.study.runs import declared
from trainledger.ledger.events.runs import Environment
from trainledger.ledger.numerics.probe import differing_parts
from trainledger.replay.findings import Finding
from trainledger.replay.judge.differences import Difference, Match, Series, outcome_of_rows
from trainledger.replay.judge.proofs import Proof, could_be_rounding, false_scores
from trainledger.replay.judge.rules import other_libraries
from trainledger.replay.judge.verdicts import Evidence, Excuse, judge
from trainledger.replay.leaves.studies.records.limits import other_version
from trainledger.replay.records.catalogue import Row

# What is fixed by the plan and the seed, whatever the arithmetic does.
_FIXED_FIELDS = {
    "run_start": None,
    "block": ("position", "task"),
    "exposure": None,
    "update": ("task", "step"),
    "evaluation": ("task", "after", "split", "examples", "data_digest"),
}
# What not even another version of a method could change.
_ENGINE_KINDS = ("run_start", "block", "exposure", "evaluation")


def judge_attempt(
    run_id: str,
    attempt: int,
    recorded: list[Row],
    replayed: list[Row],
    theirs: Environment | None,
    ours: Environment,
    own_code: bool,
) -> Finding:
    """With `own_code`, the run may call any kernel or library, and may draw its initial state by itself."""
    evidence = Evidence(run_id, _match(recorded, replayed, attempt))
    if theirs is None:
        return judge(evidence)
    is_whole = all(_completed(rows) for rows in (recorded, replayed))

    def beyond_code(differences: list[Difference]) -> Iterator[Proof]:
        """Other code may do other work, but it gets the same examples, and the same state earns the same score."""
        yield from _fixed(differences, is_whole, _ENGINE_KINDS, "no version of a method could change this")
        yield from false_scores(evidence.match, differences)

    def beyond_processor(differences: list[Difference]) -> Iterator[Proof]:
        first, why = differences[0], "no processor could change this"
        is_keyed = first.event["kind"] == "checkpoint" and first.event["position"] == 0 and not own_code
        if is_keyed or not could_be_rounding(first):
            yield first, why
        if is_whole and _has_fixed_work(replayed):
            counts = (each for each in differences if not could_be_rounding(each))
            yield from ((each, why) for each in counts if each.fields != ["correct"])
        yield from _fixed(differences, is_whole, _FIXED_FIELDS, why)

    # No probe covers every kernel and shape that a user's model may reach.
    is_unprobed = (
        own_code and theirs.processor != ours.processor and not str(ours.numerics).startswith("exact")
    )
    if versions := other_version(theirs, ours.method_version):
        if not evidence.differences:
            return Finding(run_id, "not_replayable", f"{versions}, though every event agrees")
        evidence.code, evidence.certain = Excuse(f"But {versions}.", "not_replayable"), beyond_code
    elif (error := _error_in(replayed)) and error != _error_in(recorded):
        evidence.code, evidence.certain = (
            Excuse(f"But the replay raised {error}", "not_replayable"),
            beyond_code,
        )
    elif own_code and (libraries := other_libraries(theirs, ours)):
        evidence.code, evidence.certain = Excuse(f"But {'; '.join(libraries)}."), beyond_code
    elif is_unprobed or differing_parts(theirs.probe, ours.probe):
        evidence.arithmetic = Excuse(_other_arithmetic(recorded, replayed, theirs, ours))
        evidence.certain = beyond_processor
    return judge(evidence)


def _match(recorded: list[Row], replayed: list[Row], attempt: int) -> Match:
    """An event that names the run, and not this attempt of it, has no pair."""
    sides: dict[Series, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((recorded, replayed)):
        for row in rows:
            kind = row["kind"]
            subject = row.get({"scalars": "name", "checkpoint": "part"}.get(kind, "purpose"))
            is_stray = side == 0 and row["attempt"] != attempt
            placed = {"kind": kind, "seq": row["seq"]} if kind == "environment" else row
            sides[Series(0, kind, "another attempt" if is_stray else subject)][side].append(placed)
    return {series: outcome_of_rows(series, *pair) for series, pair in sides.items()}


def _completed(rows: list[Row]) -> bool:
    return bool(next((row["status"] for row in rows if row["kind"] == "run_end"), None) == "completed")


def _error_in(rows: list[Row]) -> str | None:
    """Return the exception that ended a run, if one did. Memory or an operator may be lacking only on this machine."""
    reason = next((row["reason"] for row in rows if row["kind"] == "run_end"), None)
    return reason if reason and re.match(r"[A-Z]\w*: ", reason) else None


def _has_fixed_work(replayed: list[Row]) -> bool:
    start = next((row for row in replayed if row["kind"] == "run_start"), None)
    return start is not None and declared(start["method"]).fixed_work and start["role"] != "search"


def _fixed(
    differences: list[Difference], is_whole: bool, kinds: Collection[str], why: str
) -> Iterator[Proof]:
    """An event's number is not among what is fixed, since once floats part, a router may shift it."""
    for each in differences:
        kind = each.event["kind"]
        if kind in kinds and (kind != "evaluation" or each.event["purpose"] == "score"):
            changed = set(each.fields) & set(_FIXED_FIELDS[kind] or each.event) - {"seq"}
            if changed if each.is_paired else is_whole:
                yield each, why


def _other_arithmetic(
    recorded: list[Row], replayed: list[Row], theirs: Environment, ours: Environment
) -> str:
    scores = (
        [row for row in rows if row["kind"] == "evaluation" and row["purpose"] == "score"]
        for rows in (recorded, replayed)
    )
    largest: dict[int, float] = defaultdict(float)
    for one, other in zip(*scores, strict=False):
        score = math.inf if one["score"] is None else one["score"]
        largest[other["position"]] = max(largest[other["position"]], abs(score - other["score"]))
    distances = ", ".join(f"{position}: {distance:.3g}" for position, distance in largest.items())
    reason = (
        f"It was recorded with other arithmetic ({theirs.numerics}, {theirs.device}, {theirs.processor}). "
        f"The largest differences of a score, by block, are {distances}."
    )
    if theirs.numerics == ours.numerics == "portable" and differing_parts(theirs.probe, ours.probe):
        reason += (
            " FLAG: it claims the portable profile, but its test computation does not round as that profile "
            "does here."
        )
    return reason
