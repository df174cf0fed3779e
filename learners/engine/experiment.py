"""A plan with its data: all that a worker needs to execute any of the plan's runs."""

import math
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
import torch

from learners.data.loaded import TaskData, load_family
from learners.engine.evaluator import CHUNK_EXAMPLES
from learners.engine.learner import Learner, Setup
from learners.engine.network import Network
from learners.engine.schedule import batches_in_block
from learners.methods import method_class, method_settings
from learners.numerics import configure_cuda, profile_of_this_process
from learners.probe import probe_digest
from learners.transport.arms import ARMS
from ledger.environment import processor, versions
from ledger.errors import BadInput, LedgerError
from ledger.events.runs import Environment
from ledger.plan import Plan

MAX_PARAMETERS = 1 << 27


@dataclass(eq=False)
class Experiment:
    """`trusted` names the users' own learners that may be imported. A ledger alone never adds to it."""

    plan: Plan
    blobs: Mapping[str, bytes]
    trusted: frozenset[str] = frozenset()
    device: str = "cpu"
    _loaded: dict[str, TaskData] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets the blobs, and makes its own tensors."""
        return vars(self) | {"_loaded": {}}

    def data(self, family: str) -> TaskData:
        if family not in self._loaded:
            if self.device != "cpu":
                configure_cuda()
            self._loaded[family] = load_family(self.plan.families[family], self.blobs, self.device)
        return self._loaded[family]

    def learner(self, family: str, method: str, cuts: str, overrides: Mapping[str, Any]) -> Learner:
        study, facts = self.plan.study, self.plan.families[family]
        kind = method_class(method, self.trusted)
        if (method in ARMS) != (study.families[family].generator == "transport"):
            raise BadInput(
                f"{method!r} cannot run on {family!r}: the transport board and its arms only go together"
            )
        training, options = method_settings(study, method, kind, overrides)
        heads = len(facts.tasks) if study.families[family].scenario == "task" else 1
        setup = Setup(
            tasks=tuple(sorted(facts.tasks)),
            shape=facts.shape,
            features=math.prod(facts.shape),
            outputs=facts.outputs,
            head_width=facts.outputs // heads,
            training=training,
            options=options,
            cuts=frozenset(cuts.split("+")) - {"none"},
            probes=study.scoring.probes,
            fewest_batches=min(
                batches_in_block(task["train"].examples, training) for task in facts.tasks.values()
            ),
        )
        if (size := Network([setup.features, *training.hidden, setup.outputs]).parameters) > MAX_PARAMETERS:
            raise BadInput(f"training.hidden: makes {size:,} parameters, and the limit is {MAX_PARAMETERS:,}")
        try:
            return kind(setup)
        except LedgerError:
            raise
        except Exception as error:
            raise BadInput(f"the learner {method!r} cannot start: {type(error).__name__}: {error}") from None

    def environment(self, learner: Learner, origin: Environment) -> Environment:
        """What this process would record for a learner's runs. `origin` gives the command and the commit."""
        setup = learner.setup
        widths = (setup.features, *setup.training.hidden, setup.outputs)
        return msgspec.structs.replace(
            origin,
            host=socket.gethostname(),
            processor=processor() if self.device == "cpu" else torch.cuda.get_device_name(self.device),
            versions=versions(),
            numerics=profile_of_this_process(),
            device=self.device,
            precision="float32",
            probe=probe_digest(widths, (setup.training.batch, CHUNK_EXAMPLES, 7), self.device),
            method_version=learner.version,
        )
