"""Differences and series, in sentences."""

from collections.abc import Iterable

from trainledger.replay.findings import brief
from trainledger.replay.judge.differences import Difference, Series

AUDIT_SIDES = "the ledger", "the replay"

_FIELDS = {
    ("exposure", "data_digest"): "the batch's hash",
    ("watch.output", "digest"): "the output's hash",
    ("weight_sample", "values"): "the sampled weights",
    ("forward", "data_digest"): "the hash of an evaluated batch",
    ("run_end", "status"): "the status",
}


def name_of(series: Series) -> str:
    if series.kind in ("scalars", "evaluation"):
        return str(series.subject)
    if series.kind in ("artifact", "media", "state", "checkpoint"):
        noun = {"state": "checkpoint file", "checkpoint": "tensor"}.get(series.kind, series.kind)
        return f"the {noun} {series.subject}"
    if series.subject == "evaluation":
        return "the work of evaluating"
    is_field = series.subject and ("." in series.kind or series.kind == "prediction")
    return f"{series.kind}.{series.subject}" if is_field else f"the {series.kind} events"


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def where(difference: Difference) -> str:
    event, rank = difference.event, difference.series.rank
    if "_done" not in event:
        about = (name for name in ("position", "step", "task") if event.get(name) is not None)
        place = ", ".join([event["kind"], *(f"{name} {event[name]}" for name in about)])
        return f"At event {difference.seq} ({place})"
    if event["kind"] == "run_end":
        return "At the end"
    step = event.get("step") if isinstance(event.get("step"), int) else None
    place = f"At step {step:,}" if step is not None else f"After step {event['_done']:,}"
    return ("Before training" if step is None and event["_done"] < 0 else place) + (
        f" of rank {rank}" * bool(rank)
    )


def what_differs(difference: Difference, sides: tuple[str, str] = AUDIT_SIDES) -> str:
    """A clause such as `the ledger has mfu = 0.0009, but the replay gave -100.0`."""
    (recorded, replayed, series), field = difference, difference.fields[0]
    kind, name = difference.event["kind"], name_of(series)
    if recorded is None or replayed is None:
        has, lacks = sides if recorded else sides[::-1]
        is_named = series.kind in ("scalars", "evaluation", "artifact", "state", "checkpoint")
        is_named &= "_done" in difference.event
        return f"{has} has {name if is_named else f'an event of the kind {kind}'}, but {lacks} does not"
    if field.startswith("after_"):
        unit = "step {}" if field == "after_step" else "{} events of that step's work"
        before = (unit.format(each[field]) for each in (recorded, replayed))
        return "{0} has {2} after {3}, but {1} has it after {4}".format(*sides, name, *before)
    label = "hash" if field == "digest" else field
    if "_done" not in recorded:  # A study's event, whose kind `where` has named.
        thing = f"the {label} of {recorded['part']}" if recorded.get("part") else field
    elif field in ("value", "score") or name.endswith(f".{field}"):
        thing = name
    else:
        thing = _FIELDS.get(
            (kind, field), f"the {label} of {name if series.subject else f'its {kind} event'}"
        )
    ours, theirs = (_value(field, each.get(field)) for each in (recorded, replayed))
    return f"{sides[0]} has {thing} = {ours}, but {sides[1]} gave {theirs}"


def describe(difference: Difference, sides: tuple[str, str] = AUDIT_SIDES) -> str:
    return difference.event.get("_says") or f"{where(difference)} {what_differs(difference, sides)}."


def _value(field: str, value: object) -> str:
    return value[:21] if field.endswith(("digest", "values")) and isinstance(value, str) else brief(value)
