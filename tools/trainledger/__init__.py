"""A tamper-evident ledger for machine-learning experiments that a stranger can query and replay.

The names here are the public interface, and are kept in every later release. Those that need torch or
DuckDB are imported when first used. Those that need an extra are left out of `__all__`.
"""

from trainledger import _startup  # It must come before any library.

# isort: split

from importlib import import_module
from typing import TYPE_CHECKING, Any

if not _startup.is_only_reading:
    from trainledger._leaves import plug_in
    from trainledger.ledger.events.event import Event
    from trainledger.ledger.events.state import Capacity, Checkpoint
    from trainledger.ledger.events.work import (
        Acceptance,
        Backward,
        Evaluation,
        Exposure,
        Forward,
        Prediction,
        Traffic,
        Update,
    )
    from trainledger.ledger.jobs.run import Run, start_run
    from trainledger.ledger.messages.errors import BadInput, CorruptLedger, LedgerError, WriteFailed
    from trainledger.ledger.store.reader import skip_damaged
    from trainledger.ledger.store.verify import seal, verify

    plug_in()

if TYPE_CHECKING:
    from trainledger._audits import audit, audit_script
    from trainledger._controls import canonical
    from trainledger._order_studies import confirm_study
    from trainledger._studies import register_study, run_study
    from trainledger.learners.data.digits import load_digits
    from trainledger.learners.engine.learner import Learner
    from trainledger.learners.methods.method import Method
    from trainledger.learners.methods.module_learner import ModuleLearner
    from trainledger.ledger.hooks.watch import watch
    from trainledger.ledger.leaves.files.fetching import artifacts
    from trainledger.ledger.leaves.files.pruning import prune
    from trainledger.ledger.leaves.importers.metrics import import_metrics
    from trainledger.ledger.leaves.importers.mlflow import import_mlflow
    from trainledger.ledger.leaves.importers.power import import_power
    from trainledger.ledger.leaves.importers.scores import import_scores
    from trainledger.ledger.leaves.importers.tensorboard import import_tensorboard
    from trainledger.ledger.leaves.media.images import Image
    from trainledger.ledger.leaves.media.tables import Table
    from trainledger.ledger.leaves.media.values import Histogram, Text
    from trainledger.ledger.leaves.recipes.checkout import checkout
    from trainledger.ledger.leaves.trainers.lightning import LightningLogger as LightningLogger
    from trainledger.ledger.leaves.trainers.transformers import TrainerCallback as TrainerCallback
    from trainledger.ledger.leaves.transfer.remote import pull, push
    from trainledger.ledger.numerics.exact.block import exact
    from trainledger.queries.comparison.compare import compare
    from trainledger.queries.engine.connection import connect, refresh
    from trainledger.queries.leaves.checks.contract import check
    from trainledger.queries.leaves.dashboard.server import ui
    from trainledger.queries.leaves.export.export import export
    from trainledger.queries.leaves.studies.inference.analysis import analyze
    from trainledger.queries.leaves.studies.methods_table import table
    from trainledger.queries.leaves.studies.report.page import report
    from trainledger.queries.tracking.annotating import annotate
    from trainledger.queries.tracking.listing import list_runs
    from trainledger.replay.leaves.diagnosis.diff import diff
    from trainledger.replay.leaves.diagnosis.rehearsal import rehearse
    from trainledger.replay.leaves.review.publishing import publish
    from trainledger.replay.leaves.review.reviewing import review
    from trainledger.replay.leaves.studies.interventions.rebuild import rebuild
    from trainledger.replay.leaves.studies.interventions.transplant import transplant

_LAZY = {
    "Image": "trainledger.ledger.leaves.media.images",
    "Table": "trainledger.ledger.leaves.media.tables",
    "Text": "trainledger.ledger.leaves.media.values",
    "Histogram": "trainledger.ledger.leaves.media.values",
    "artifacts": "trainledger.ledger.leaves.files.fetching",
    "checkout": "trainledger.ledger.leaves.recipes.checkout",
    "prune": "trainledger.ledger.leaves.files.pruning",
    "table": "trainledger.queries.leaves.studies.methods_table",
    "import_mlflow": "trainledger.ledger.leaves.importers.mlflow",
    "import_metrics": "trainledger.ledger.leaves.importers.metrics",
    "compare": "trainledger.queries.comparison.compare",
    "list_runs": "trainledger.queries.tracking.listing",
    "ui": "trainledger.queries.leaves.dashboard.server",
    "annotate": "trainledger.queries.tracking.annotating",
    "report": "trainledger.queries.leaves.studies.report.page",
    "pull": "trainledger.ledger.leaves.transfer.remote",
    "push": "trainledger.ledger.leaves.transfer.remote",
    "confirm_study": "trainledger._order_studies",
    "register_study": "trainledger._studies",
    "audit_script": "trainledger._audits",
    "canonical": "trainledger._controls",
    "rehearse": "trainledger.replay.leaves.diagnosis.rehearsal",
    "diff": "trainledger.replay.leaves.diagnosis.diff",
    "rebuild": "trainledger.replay.leaves.studies.interventions.rebuild",
    "transplant": "trainledger.replay.leaves.studies.interventions.transplant",
    "analyze": "trainledger.queries.leaves.studies.inference.analysis",
    "check": "trainledger.queries.leaves.checks.contract",
    "import_scores": "trainledger.ledger.leaves.importers.scores",
    "load_digits": "trainledger.learners.data.digits",
    "Learner": "trainledger.learners.engine.learner",
    "Method": "trainledger.learners.methods.method",
    "ModuleLearner": "trainledger.learners.methods.module_learner",
    "import_power": "trainledger.ledger.leaves.importers.power",
    "import_tensorboard": "trainledger.ledger.leaves.importers.tensorboard",
    "LightningLogger": "trainledger.ledger.leaves.trainers.lightning",
    "TrainerCallback": "trainledger.ledger.leaves.trainers.transformers",
    "exact": "trainledger.ledger.numerics.exact.block",
    "watch": "trainledger.ledger.hooks.watch",
    "audit": "trainledger._audits",
    "connect": "trainledger.queries.engine.connection",
    "refresh": "trainledger.queries.engine.connection",
    "export": "trainledger.queries.leaves.export.export",
    "run_study": "trainledger._studies",
    "publish": "trainledger.replay.leaves.review.publishing",
    "review": "trainledger.replay.leaves.review.reviewing",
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
    "Histogram",
    "Image",
    "Learner",
    "LedgerError",
    "Method",
    "ModuleLearner",
    "Prediction",
    "Run",
    "Table",
    "Text",
    "Traffic",
    "Update",
    "WriteFailed",
    "analyze",
    "annotate",
    "artifacts",
    "audit",
    "audit_script",
    "canonical",
    "check",
    "checkout",
    "compare",
    "confirm_study",
    "connect",
    "diff",
    "exact",
    "export",
    "import_metrics",
    "import_mlflow",
    "import_power",
    "import_scores",
    "import_tensorboard",
    "list_runs",
    "load_digits",
    "prune",
    "publish",
    "pull",
    "push",
    "rebuild",
    "refresh",
    "register_study",
    "rehearse",
    "report",
    "review",
    "run_study",
    "seal",
    "skip_damaged",
    "start_run",
    "table",
    "transplant",
    "ui",
    "verify",
    "watch",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'trainledger' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_LAZY})
