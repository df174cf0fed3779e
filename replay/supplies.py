"""Gathering the data and code that a replay needs. Nothing that a ledger names is run on its word alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from learners.data.families import build_family
from learners.engine.experiment import Experiment
from learners.methods import METHODS, method_class
from learners.numerics import portable_exists
from ledger.errors import BadInput, LedgerError
from ledger.plan import Plan
from ledger.store.blobs import BlobPlace, blob_places
from replay.catalogue import Catalogue, Recorded


class NotReplayable(BadInput):
    """The run may be sound, but something that it needs is not here. The message says what."""


@dataclass
class Supplies:
    """`data` and `learners` are what the reviewer passed: files to check by digest, and classes to import."""

    catalogue: Catalogue
    data: Sequence[Path] = ()
    learners: Sequence[str] = ()
    _found: dict[tuple[str, str], Experiment | NotReplayable] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for path in self.data:
            if not path.is_file():
                raise BadInput(f"{path}: there is no such data file")
        for learner in self.learners:
            method_class(learner, self.learners)

    @cached_property
    def places(self) -> dict[str, BlobPlace]:
        return blob_places(self.catalogue.ledger)

    def experiment(self, recorded: Recorded) -> Experiment:
        """All that re-executing a run takes, or `NotReplayable`."""
        start = recorded.attempt.start
        if start.role == "imported":
            raise NotReplayable("its results were imported, so there is nothing to execute")
        if start.role == "job":
            raise NotReplayable(
                "it is an ordinary job: give its command, as in `audit LEDGER --run ID -- COMMAND`"
            )
        plan = self.catalogue.plans.get(str(start.plan))
        if plan is None or start.family not in plan.families or start.family not in plan.study.families:
            raise NotReplayable(f"the ledger has no plan {start.plan} with the family {start.family!r}")
        method = str(start.method)
        if method not in METHODS and method not in self.learners:
            raise NotReplayable(
                f"its learner {method!r} is not bundled, and was not run. If you have read that code and "
                "trust it, name it with --learner"
            )
        ours = method_class(method, self.learners).version
        theirs = recorded.environment.method_version if recorded.environment else None
        if theirs and theirs != ours:
            raise NotReplayable(
                f"it was recorded by version {theirs} of {method!r}, and this is version {ours}"
            )
        key = str(start.plan), start.family
        if key not in self._found:
            self._found[key] = self._gather(plan, start.family)
        found = self._found[key]
        if isinstance(found, NotReplayable):
            raise NotReplayable(*found.args)
        return found

    def _gather(self, plan: Plan, name: str) -> Experiment | NotReplayable:
        splits = [facts for task in plan.families[name].tasks.values() for facts in task.values()]
        if all(facts.digest in self.places for facts in splits):
            blobs = {facts.digest: self.places[facts.digest].read(facts.size_bytes) for facts in splits}
            return Experiment(plan, blobs, frozenset(self.learners))
        family = plan.study.families[name]
        # Only paths from the reviewer are opened. The plan's is a name to ask for.
        paths = [None] if family.data is None else [str(path.resolve()) for path in self.data]
        problems = []
        for path in paths:
            try:
                facts, blobs = build_family(name, msgspec.structs.replace(family, data=path), Path())
            except LedgerError as error:
                problems.append(str(error))
                continue
            if facts == plan.families[name]:
                return Experiment(plan, blobs, frozenset(self.learners))
            problems.append(f"{path or family.generator} has other digests than the plan's")
        needed = f"the ledger does not hold the data of {name!r}: pass the file {family.data!r} with --data"
        return NotReplayable("; ".join([needed, *problems] if family.data else problems))


def profile_for(recorded: Recorded) -> str:
    native = recorded.environment is not None and recorded.environment.numerics == "native"
    return "native" if native or not portable_exists() else "portable"
