"""A tamper-evident ledger for machine-learning experiments that a stranger can query and replay.

The names here are the public interface, and are kept in every later release. Those that need torch or
DuckDB are imported when first used. Those that need an extra are left out of `__all__`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trainledger._shadowing import require_unshadowed as _require_unshadowed

# isort: split
from ledger.errors import BadInput, CorruptLedger, LedgerError, WriteFailed
from ledger.events.event import Event
from ledger.events.state import Capacity, Checkpoint
from ledger.events.work import (
    Acceptance,
    Backward,
    Evaluation,
    Exposure,
    Forward,
    Prediction,
    Traffic,
    Update,
)
from ledger.jobs.run import Run, start_run
from ledger.store.verify import seal, verify

if TYPE_CHECKING:
    from learners.engine.learner import Learner
    from learners.methods.module_learner import ModuleLearner
    from ledger.hooks.lightning import LightningLogger as LightningLogger
    from ledger.hooks.transformers import TrainerCallback as TrainerCallback
    from ledger.hooks.watch import watch
    from ledger.importers.power import import_power
    from ledger.importers.scores import import_scores
    from ledger.importers.tensorboard import import_tensorboard
    from ledger.transfer.remote import pull, push
    from queries.checks.contract import check
    from queries.connection import connect
    from queries.inference.analysis import analyze
    from queries.report.page import report
    from replay.audit import audit
    from replay.diff import diff
    from replay.rebuild import rebuild
    from replay.scripts import audit_script
    from replay.transplant import transplant
    from trainledger._controls import canonical
    from trainledger._studies import confirm_study, register_study, run_study

_LAZY = {
    "report": "queries.report.page",
    "pull": "ledger.transfer.remote",
    "push": "ledger.transfer.remote",
    "confirm_study": "trainledger._studies",
    "register_study": "trainledger._studies",
    "audit_script": "replay.scripts",
    "canonical": "trainledger._controls",
    "diff": "replay.diff",
    "rebuild": "replay.rebuild",
    "transplant": "replay.transplant",
    "analyze": "queries.inference.analysis",
    "check": "queries.checks.contract",
    "import_scores": "ledger.importers.scores",
    "Learner": "learners.engine.learner",
    "ModuleLearner": "learners.methods.module_learner",
    "import_power": "ledger.importers.power",
    "import_tensorboard": "ledger.importers.tensorboard",
    "LightningLogger": "ledger.hooks.lightning",
    "TrainerCallback": "ledger.hooks.transformers",
    "watch": "ledger.hooks.watch",
    "audit": "replay.audit",
    "connect": "queries.connection",
    "run_study": "trainledger._studies",
}

__all__ = [
    "Acceptance",
    "Backward",
    "BadInput",
    "Capacity",
    "Checkpoint",
    "CorruptLedger",
    "Evaluation",
    "Event",
    "Exposure",
    "Forward",
    "Learner",
    "LedgerError",
    "ModuleLearner",
    "Prediction",
    "Run",
    "Traffic",
    "Update",
    "WriteFailed",
    "analyze",
    "audit",
    "audit_script",
    "canonical",
    "check",
    "confirm_study",
    "connect",
    "diff",
    "import_power",
    "import_scores",
    "import_tensorboard",
    "pull",
    "push",
    "rebuild",
    "register_study",
    "report",
    "run_study",
    "seal",
    "start_run",
    "transplant",
    "verify",
    "watch",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'trainledger' has no attribute {name!r}")
    package = _LAZY[name].partition(".")[0]
    _require_unshadowed(*(["learners", "replay"] if package in ("replay", "trainledger") else [package]))
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_LAZY})
