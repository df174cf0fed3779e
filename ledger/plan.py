"""A study as its file states it, and the plan that a ledger holds once the data is known."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from ledger.errors import CorruptLedger
from ledger.events.event import Seed
from ledger.events.runs import Registration
from ledger.store.commits import Digest, sha256
from ledger.store.reader import Ledger

CUTS = ("age", "exp", "cap", "state", "fac", "lock")
MAX_TASKS = 100

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[int, Meta(ge=1, le=2**62)]
Width = Annotated[int, Meta(ge=1, le=65_536)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a study file. An unknown key is an error."""


class Family(Section, frozen=True):
    """Tasks that arrive in different orders: from a `data` file, or from a bundled `generator`."""

    data: str | None = None
    generator: Literal["digits", "synthetic"] | None = None
    scenario: Literal["domain", "class", "task"] = "domain"
    tasks: Annotated[dict[Name, tuple[int, ...]], Meta(max_length=MAX_TASKS)] | None = None
    validation: Annotated[float, Meta(ge=0, lt=1)] = 0.2
    train_examples: Positive | None = None
    seed: Seed = 0


class Training(Section, frozen=True):
    hidden: Annotated[tuple[Width, ...], Meta(max_length=64)] = (32,)
    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: Annotated[float, Meta(gt=0, le=1e30)] = 0.05
    batch: Width = 32
    epochs: Annotated[int, Meta(ge=1, le=10_000)] = 1


class Scoring(Section, frozen=True):
    """`horizon` is the position of the block after which scores are final; by default, the last."""

    horizon: Positive | None = None


class Stage(Section, frozen=True):
    """Runs that share seeds. A number of `orders` draws that many without replacement."""

    methods: Annotated[tuple[Name, ...], Meta(min_length=1)] = ("sequential",)
    orders: Literal["all", "balanced"] | Positive | Annotated[tuple[str, ...], Meta(min_length=1)] = "all"
    cuts: str | Annotated[tuple[str, ...], Meta(min_length=1)] = "none"
    seeds: Annotated[tuple[Seed, ...], Meta(min_length=1)] = (0, 1, 2, 3, 4)
    role: Literal["screen", "confirmation", "replication"] = "screen"


class Endpoint(Section, frozen=True):
    """How to read an endpoint such as `final:a`, or a whole group such as `final`. δ is `delta`."""

    unit: str | None = None
    direction: Literal["higher", "lower"] | None = None
    floor: float | None = None
    delta: Annotated[float, Meta(gt=0)] | None = None


class Study(Section, frozen=True):
    name: Name
    families: Annotated[dict[Name, Family], Meta(min_length=1)]
    stages: Annotated[dict[Name, Stage], Meta(min_length=1)]
    seed: Seed = 0
    keep_states: bool = False
    keep_data: bool = True
    training: Training = Training()
    scoring: Scoring = Scoring()
    methods: dict[Name, dict[str, Any]] = field(default_factory=dict)
    endpoints: dict[Name, Endpoint] = field(default_factory=dict)


class SplitFacts(Section, frozen=True):
    """One task's training, validation or test examples, as the blob that holds them."""

    digest: Digest
    examples: int
    size_bytes: int


class FamilyFacts(Section, frozen=True):
    """`tasks` maps each task, in name order, to its splits."""

    shape: tuple[Positive, ...]
    outputs: Width
    tasks: dict[Name, dict[str, SplitFacts]]


class Plan(Section, frozen=True):
    """A study with every default filled in, and the digests of its data."""

    study: Study
    families: dict[Name, FamilyFacts]


def register(plan: Plan) -> Registration:
    document = msgspec.json.encode(plan, order="deterministic")
    return Registration(plan.study.name, sha256(document), document.decode())


def registered_plans(ledger: Ledger) -> dict[str, Plan]:
    """Each plan in the ledger, by digest, in the order of registration."""
    plans = {}
    for row in ledger.table("plan", ["digest", "document", "time_ns"]).sort_by("time_ns").to_pylist():
        place = f"{ledger.folder}: plan {row['digest']}"
        document = (row["document"] or "").encode()
        if sha256(document) != row["digest"]:
            raise CorruptLedger(f"{place}: its document hashes to {sha256(document)}")
        try:
            plans[row["digest"]] = msgspec.json.decode(document, type=Plan)
        except (msgspec.DecodeError, RecursionError) as error:
            raise CorruptLedger(f"{place}: {error}") from None
    return plans
