"""The JSON Lines that `ingest` accepts, and their schema."""

import json
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
import pyarrow as pa

from trainledger.ledger.events import KINDS
from trainledger.ledger.events.event import Count, Event, Seed, tag_of
from trainledger.ledger.events.runs import RunEnd
from trainledger.ledger.events.work import Scalars
from trainledger.ledger.jobs.run import NOT_FOR_JOBS
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import choose_from, explain
from trainledger.ledger.store.schema import NAME, schema_of

MAX_OWN_KINDS = 1000

_SPECIAL_FLOATS = {"NaN": float("nan"), "Infinity": float("inf"), "-Infinity": float("-inf")}
_FIELD_TYPES = {"integer": int, "number": float, "boolean": bool, "string": str}


class Start(Event, frozen=True, tag="run_start"):
    """Begins a run. Without it, a run begins at its first event. The fields are those of `start_run`."""

    method: str | None = None
    seed: Seed | None = None
    order: tuple[str, ...] = ()
    name: str | None = None
    config: Any = None
    study: str | None = None
    family: str | None = None
    stage: str | None = None
    resume_from: Count | None = None
    rank: Count | None = None
    world_size: Count | None = None


class Log(Event, frozen=True, tag="log"):
    """Free numbers at a step, by name."""

    step: Count
    values: dict[str, float | None]


class Definition(Event, frozen=True, tag="define"):
    """Declares a kind of your own, such as `team.upload`, for the lines after it. Its fields may be null."""

    tag: Annotated[str, msgspec.Meta(pattern=rf"^{NAME}\.{NAME}$")]
    fields: dict[str, Literal["integer", "number", "boolean", "string"]]


_LINES: list[type[Event]] = [
    Start,
    RunEnd,
    Log,
    Definition,
    *(kind for kind in KINDS.values() if kind not in NOT_FOR_JOBS),
]


class LineReader:
    def __init__(self) -> None:
        self._kinds = {tag_of(kind): kind for kind in _LINES}

    def read(self, line: bytes) -> tuple[str | None, Event | None]:
        """The line's `run_id` and its event. A definition has no event."""
        try:
            document = json.loads(line)  # Not msgspec, which refuses the NaN that many languages print.
        except json.JSONDecodeError as error:
            raise BadInput(f"is not JSON: {error.msg} at column {error.colno}") from None
        except (ValueError, RecursionError) as error:
            raise BadInput(f"is not JSON: {error}") from None
        if not isinstance(document, dict) or not isinstance(document.get("kind"), str):
            raise BadInput('expected an object with a "kind"; `trainledger schema` describes them')
        run_id, tag = document.pop("run_id", None), document["kind"]
        if not isinstance(run_id, str | None):
            raise BadInput(f"run_id: expected text, found {run_id!r}")
        if tag not in self._kinds:
            raise BadInput(f"unknown kind {tag!r}; {choose_from(tag, self._kinds)}")
        kind = self._kinds[tag]
        for name in _float_fields(kind) & document.keys():
            document[name] = _with_special_floats(document[name])
        try:
            event = msgspec.convert(document, kind)
        except msgspec.ValidationError as error:
            raise BadInput(explain(error, tag, kind)) from None
        if isinstance(event, Definition):
            self._define(event)
            return run_id, None
        if isinstance(event, Log):
            event = Scalars(event.step, tuple(event.values), tuple(event.values.values()))
        if isinstance(event, Scalars) and len(event.names) != len(event.values):
            raise BadInput(f"scalars: has {len(event.names)} names and {len(event.values)} values")
        return run_id, event

    def _define(self, definition: Definition) -> None:
        if len(self._kinds) > MAX_OWN_KINDS:
            raise BadInput(f"one input can define at most {MAX_OWN_KINDS:,} kinds")
        fields: list[Any] = [
            (name, _FIELD_TYPES[each] | None, None) for name, each in definition.fields.items()
        ]
        try:
            kind: Any = msgspec.defstruct(definition.tag, fields, bases=(Event,), tag=definition.tag)
        except (TypeError, ValueError) as error:
            raise BadInput(f"define: {error}") from None
        schema_of(kind)
        self._kinds[definition.tag] = kind


@cache
def _float_fields(kind: type[Event]) -> frozenset[str]:
    if kind in (Start, Log, Definition):
        return frozenset({"values"})
    return frozenset(
        each.name for each in schema_of(kind) if each.type in (pa.float64(), pa.list_(pa.float64()))
    )


def _with_special_floats(value: Any) -> Any:
    """JSON has no NaN or infinity, so they may be given as the strings that `sql` prints."""

    def special(item: Any) -> Any:
        return _SPECIAL_FLOATS.get(item, item) if isinstance(item, str) else item

    if isinstance(value, dict):
        return {name: special(item) for name, item in value.items()}
    return list(map(special, value)) if isinstance(value, list) else special(value)


def line_schema() -> dict[str, Any]:
    """A JSON Schema for one line."""
    references, definitions = msgspec.json.schema_components(_LINES)
    for definition in definitions.values():
        _allow_special_floats(definition)
        definition["properties"]["run_id"] = {"type": "string", "minLength": 1, "maxLength": 200}
    own = {
        "description": "An event of a kind that an earlier `define` line declared.",
        "type": "object",
        "properties": {"kind": {"type": "string", "pattern": rf"^{NAME}\.{NAME}$"}},
        "required": ["kind"],
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A line for trainledger ingest",
        "oneOf": [*references, own],
        "$defs": definitions,
    }


def _allow_special_floats(node: Any) -> None:
    if node == {"type": "number"}:
        node.clear()
        node["anyOf"] = [{"type": "number"}, {"enum": list(_SPECIAL_FLOATS)}]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            _allow_special_floats(child)
