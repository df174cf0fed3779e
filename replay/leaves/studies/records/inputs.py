"""Gathering the data and code that a replay needs. Nothing that a ledger names is run on its word alone."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch

from trainledger.learners.data.examples import Origin
from trainledger.learners.data.loaded import Blobs
from trainledger.learners.execution.execute import StoredState
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.own_code import import_named
from trainledger.learners.registry import METHODS, build_family, is_current, method_class, own_code
from trainledger.learners.study.versions import release_of
from trainledger.learners.study.workers import Workers
from trainledger.ledger.events.runs import RULES
from trainledger.ledger.leaves.studies.plan import Family, Plan
from trainledger.ledger.messages.errors import BadInput, CorruptLedger, LedgerError
from trainledger.ledger.numerics.profiles import portable_exists
from trainledger.ledger.store.blobs import BlobPlace, blob_places
from trainledger.ledger.store.large_blobs import read_blob, stored_blobs
from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.replay.findings import NotReplayable
from trainledger.replay.leaves.studies.records import limits
from trainledger.replay.leaves.studies.records.catalogue import StudyCatalogue
from trainledger.replay.leaves.studies.records.expectations import Expectations
from trainledger.replay.leaves.studies.records.limits import other_version
from trainledger.replay.records.catalogue import Recorded


class LargeBlobPlace(NamedTuple):
    ledger: Path
    digest: str

    def read(self, expected_bytes: int) -> bytes:
        return b"".join(read_blob(self.ledger, self.digest, expected_bytes))


class ReplayInputs(ExitStack):
    """A ledger's catalogue, what its reviewer supplies, and the workers that replay it.

    `data` are files that the ledger lacks, checked by digest. `learners` are the `package.module:name` names
    of the code that may be imported. `launcher` is a command, such as an emulator, to start the workers under.
    """

    def __init__(
        self,
        ledger: Folder,
        data: Sequence[Folder] = (),
        learners: Sequence[str] = (),
        workers: int | None = None,
        launcher: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.catalogue = StudyCatalogue(Ledger(ledger))
        self.data, self.learners = [Path(path) for path in data], learners
        self._workers, self._launcher = workers, launcher
        self._pools: dict[str, Workers] = {}
        self._found: dict[tuple[str, str, str], Experiment | NotReplayable] = {}
        self.donated: dict[tuple[str, int], StoredState] = {}  # By run and position, for transplants.
        self._sizes: dict[tuple[object, ...], limits.Size] = {}
        for path in self.data:
            if not path.exists():
                raise BadInput(f"{path}: there is no such data file")
        for learner in learners:
            if ":" in learner:
                import_named(learner, learners, "learner")
            else:
                method_class(learner, learners)

    def pool(self, profile: str) -> Workers:
        if profile not in self._pools:
            self._pools[profile] = self.enter_context(Workers(self._workers, profile, self._launcher))
        return self._pools[profile]

    @cached_property
    def places(self) -> Mapping[str, BlobPlace | LargeBlobPlace]:
        folder = self.catalogue.ledger.folder
        large = {digest: LargeBlobPlace(folder, digest) for digest in stored_blobs(folder)}
        return large | limits.without_bombs(self._stored.values())

    @cached_property
    def _stored(self) -> dict[str, BlobPlace]:
        return blob_places(self.catalogue.ledger)

    @cached_property
    def expectations(self) -> Expectations:
        return Expectations(self.catalogue)

    def experiment(self, recorded: Recorded) -> Experiment:
        """All that it takes to go through a run's states again, when no comparison will stop a false run."""
        run_id, _, start = recorded.attempt
        if objection := self.expectations.objection(recorded):
            raise CorruptLedger(f"run {run_id} does not start as planned: {objection}")
        experiment = self.for_comparison(recorded)
        version = method_class(str(start.method), self.learners).version
        if versions := other_version(recorded.environment, version):
            raise NotReplayable(versions)
        if start.role != "transplant":
            limits.check_length(self.catalogue, recorded, experiment.plan)
        return experiment

    def check_size(self, recorded: Recorded, lanes: int = 1) -> None:
        start = recorded.attempt.start
        key = start.plan, start.family, start.method, start.config
        if key not in self._sizes:
            self._sizes[key] = limits.size_of(start, self.catalogue.plans[str(start.plan)], self.learners)
        limits.check_size(self._sizes[key], lanes)

    def for_comparison(self, recorded: Recorded) -> Experiment:
        """All that re-executing a run takes, or `NotReplayable`. The plan must have no objection to it."""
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
        release = release_of(recorded.environment.versions if recorded.environment else None)
        if not is_current(plan, method):
            raise NotReplayable(
                f"its plan began with another version of the code that runs {method!r}. To replay it, install {release}"
            )
        if method not in METHODS and method not in self.learners:
            raise NotReplayable(
                f"its learner {method!r} is not bundled, and was not run. If you have read that code and "
                "trust it, name it with --learner"
            )
        if unnamed := [
            name for name in own_code(plan.study, start.family, method) if name not in self.learners
        ]:
            raise NotReplayable(
                f"it uses {', '.join(map(repr, unnamed))}, which is not bundled, and was not run. If you have "
                "read that code and trust it, name it with --learner"
            )
        self.check_size(recorded)
        key = str(start.plan), start.family, _device_for(recorded)
        if key not in self._found:
            self._found[key] = self._gather(plan, start.family, key[2])
        found = self._found[key]
        if isinstance(found, NotReplayable):
            read_otherwise = self.data and recorded.environment and recorded.environment.rules != RULES
            hint = f". If this is the right file, install {release}, which read it" if read_otherwise else ""
            raise NotReplayable(f"{found}{hint}")
        return found

    def _gather(self, plan: Plan, name: str, device: str) -> Experiment | NotReplayable:
        splits = [facts for task in plan.families[name].tasks.values() for facts in task.values()]
        if all(facts.digest in self.places for facts in splits):
            blobs: Blobs = {
                facts.digest: self.places[facts.digest].read(facts.size_bytes) for facts in splits
            }
            return Experiment(plan, blobs, frozenset(self.learners), device)
        family = plan.study.families[name]
        problems = [
            f"the blob {facts.digest} was not unpacked: it would grow over {limits.MAX_INFLATION:,} times, "
            f"to {self._stored[facts.digest].blob.size_bytes:,} bytes"
            for facts in splits
            if facts.digest in self._stored and facts.digest not in self.places
        ][:1]
        for source, located in self._sources(family):
            try:
                with warnings.catch_warnings(action="ignore"):
                    facts, blobs = build_family(name, located, Origin(Path(), self.learners))
            except LedgerError as error:
                problems.append(str(error))
                continue
            if facts == plan.families[name]:
                return Experiment(plan, blobs, frozenset(self.learners), device)
            problems.append(f"{source} does not have the hashes in the plan")
        if files := [family.data] if family.data else list((family.files or {}).values()):
            wanted = f"the file{'s' * (len(files) > 1)} {', '.join(map(repr, files))}"
            problems.insert(0, f"the ledger does not hold the data of {name!r}: pass {wanted} with --data")
        return NotReplayable("; ".join(dict.fromkeys(problems)))

    def _sources(self, family: Family) -> Iterator[tuple[str, Family]]:
        """Yield where a family's data may come from. Only the reviewer's paths are opened, never the plan's."""
        paths = [str(path.resolve()) for path in self.data]
        if family.data is not None:
            yield from ((path, msgspec.structs.replace(family, data=path, files=None)) for path in paths)
        elif family.files is not None:
            tasks, named = sorted(family.files), {path.name: str(path.resolve()) for path in self.data}
            # Files go by their names, or failing that, in the order of the tasks' names.
            for files in (
                [named[family.files[task]] for task in tasks if family.files[task] in named],
                paths,
            ):
                if len(files) == len(tasks):
                    yield (
                        ", ".join(files),
                        msgspec.structs.replace(family, files=dict(zip(tasks, files, strict=True))),
                    )
        else:
            yield str(family.generator or family.function), family


def profile_for(recorded: Recorded) -> str:
    claimed = str(recorded.environment and recorded.environment.numerics)
    if claimed.startswith("exact"):
        return "exact"
    return "native" if claimed == "native" or not portable_exists() else "portable"


def _device_for(recorded: Recorded) -> str:
    """A run from a GPU is replayed on one if there is any. On the CPU its floats can only be inconclusive."""
    on_gpu = recorded.environment is not None and str(recorded.environment.device).startswith("cuda")
    return "cuda" if on_gpu and profile_for(recorded) == "native" and torch.cuda.is_available() else "cpu"
