"""What the differences between a run and its replay mean."""

import math
from collections import defaultdict
from typing import Literal

import msgspec

from ledger.events.runs import Environment
from replay.compare import Difference, Row, differences, differing_fields

Verdict = Literal["exact", "mismatch", "inconclusive", "not_replayable"]
SEVERITY: tuple[Verdict, ...] = ("exact", "not_replayable", "inconclusive", "mismatch")

# What is fixed by the plan and the seed, whatever the arithmetic does.
_FIXED_FIELDS = {
    "run_start": None,
    "block": ("position", "task"),
    "exposure": None,
    "update": ("task", "step"),
    "evaluation": ("task", "after", "split", "examples", "data_digest"),
}
_ENOUGH_LOSSES = 8
_ROUNDING = 1e-4


class Finding(msgspec.Struct, frozen=True):
    """A run's verdict. For a mismatch, `seq`, `event` and `part` name the first thing that differs."""

    run_id: str
    verdict: Verdict
    detail: str | None = None
    seq: int | None = None
    event: str | None = None
    part: str | None = None


def worst(findings: list[Finding]) -> Finding:
    return max(findings, key=lambda finding: SEVERITY.index(finding.verdict))


def judge(
    run_id: str,
    attempt: int,
    recorded: list[Row],
    replayed: list[Row],
    theirs: Environment | None,
    ours: Environment,
) -> Finding:
    found = differences(recorded, replayed, attempt)
    if not found:
        return Finding(run_id, "exact")
    if theirs is None or theirs.probe == ours.probe:
        return _mismatch(run_id, found[0], found)
    first_float = next((each for each in found if _is_float_difference(each)), None)
    if first_float is not found[0]:
        return _mismatch(run_id, found[0], found, "no processor could change this")
    if fixed := _first_fixed_difference(recorded, replayed):
        return _mismatch(run_id, fixed, [], "no processor could change this")
    beyond_rounding = next((each for each in found if not _is_rounding(each)), None)
    if beyond_rounding and _trained_alike(recorded, replayed):
        why = "the run claims other arithmetic, yet its training replays bit for bit"
        return _mismatch(run_id, beyond_rounding, found, why)
    detail = (
        f"recorded with other arithmetic ({theirs.numerics}, {theirs.device}, {theirs.processor}); "
        f"first at {found[0].describe()}; largest score difference by block: {_distances(recorded, replayed)}"
    )
    if theirs.numerics == ours.numerics == "portable":
        detail = (
            f"FLAG: it claims the portable profile, but not the probe that the profile gives here; {detail}"
        )
    return Finding(run_id, "inconclusive", detail, found[0].seq, found[0].event["kind"], _part(found))


def _mismatch(run_id: str, first: Difference, found: list[Difference], why: str | None = None) -> Finding:
    detail = f"{first.describe()}; {why}" if why else first.describe()
    return Finding(run_id, "mismatch", detail, first.seq, first.event["kind"], _part([first, *found]))


def _part(found: list[Difference]) -> str | None:
    changed = (each for each in found if each.event["kind"] == "checkpoint" and "digest" in each.fields)
    return next((each.event["part"] for each in changed), None)


def _is_float_difference(difference: Difference) -> bool:
    """Whether other rounding could be the first to show here: in a float, or in a trained state's digest."""
    if difference.event.get("position") == 0 or difference.event["kind"] == "exposure":
        return False
    recorded, replayed = difference.recorded or {}, difference.replayed or {}
    return all(
        name == "digest" or (isinstance(recorded.get(name), float) and isinstance(replayed.get(name), float))
        for name in difference.fields
    )


def _is_rounding(difference: Difference) -> bool:
    """Only ever a reason to stop short of `mismatch`. It earns no pass."""
    recorded, replayed = difference.recorded or {}, difference.replayed or {}
    return _is_float_difference(difference) and all(
        name not in ("digest", "score") and math.isclose(recorded[name], replayed[name], abs_tol=_ROUNDING)
        for name in difference.fields
    )


def _of_kind(rows: list[Row], kind: str) -> list[Row]:
    return [
        row for row in rows if row["kind"] == kind and (kind != "evaluation" or row["purpose"] == "score")
    ]


def _first_fixed_difference(recorded: list[Row], replayed: list[Row]) -> Difference | None:
    """Events are paired within their kind, since once floats part, a router may shift sequence numbers."""
    ends = [_of_kind(rows, "run_end") for rows in (recorded, replayed)]
    both_whole = all(end and end[0]["status"] == "completed" for end in ends)
    found = []
    for kind, fields in _FIXED_FIELDS.items():
        ours, theirs = _of_kind(recorded, kind), _of_kind(replayed, kind)
        for one, other in zip(ours, theirs, strict=False):
            if changed := (set(differing_fields(one, other)) - {"seq"}) & set(fields or one):
                found.append(Difference(one["seq"], one, one | {name: other[name] for name in changed}))
                break
        if both_whole and len(ours) > len(theirs):
            found.append(Difference(ours[len(theirs)]["seq"], ours[len(theirs)], None))
        if both_whole and len(theirs) > len(ours):
            found.append(Difference(theirs[len(ours)]["seq"], None, theirs[len(ours)]))
    return min(found, key=lambda each: each.seq, default=None)


def _trained_alike(recorded: list[Row], replayed: list[Row]) -> bool:
    """Rounding differences spread and never heal, so equal last states or losses show there were none."""
    states = [
        {
            row["part"]: (row["position"], row["digest"])
            for row in _of_kind(rows, "checkpoint")
            if row["position"]
        }
        for rows in (recorded, replayed)
    ]
    losses = [[row["loss"] for row in _of_kind(rows, "update")] for rows in (recorded, replayed)]
    return bool(states[0] and states[0] == states[1]) or (
        len(losses[0]) >= _ENOUGH_LOSSES and losses[0] == losses[1]
    )


def _distances(recorded: list[Row], replayed: list[Row]) -> str:
    largest: dict[int, float] = defaultdict(float)
    for one, other in zip(_of_kind(recorded, "evaluation"), _of_kind(replayed, "evaluation"), strict=False):
        score = math.inf if one["score"] is None else one["score"]
        largest[other["position"]] = max(largest[other["position"]], abs(score - other["score"]))
    return ", ".join(f"{position}: {distance:.3g}" for position, distance in largest.items())
