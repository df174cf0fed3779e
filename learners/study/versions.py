"""Telling when a plan began with another version of a method, whose code this release does not have."""

from collections.abc import Collection
from contextlib import suppress

import msgspec

from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.registry import is_current, method_class
from trainledger.ledger.leaves.studies.plan import register
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.reader import Ledger


def release_of(versions: str | None) -> str:
    """Name the release in an `Environment`'s versions."""
    with suppress(msgspec.DecodeError, RecursionError, KeyError):
        return f"trainledger {msgspec.json.decode(versions or '{}', type=dict[str, str])['trainledger']:.40}"
    return "the release of trainledger that wrote the ledger"


def refuse_other_versions(experiment: Experiment, methods: Collection[str], ledger: Ledger) -> None:
    """Refuse to add runs of these methods to a plan that began with another version of one."""
    plan = register(experiment.plan).digest
    starts = ledger.table("run_start", ["attempt", "plan", "method"]).to_pylist()
    method_of = {row["attempt"]: row["method"] for row in starts if row["plan"] == plan}
    environments = ledger.table("environment", ["attempt", "method_version", "versions"]).to_pylist()
    begun = [row for row in environments if row["attempt"] in method_of]
    again = "or give the study another name to start it again"
    for method in sorted(methods):
        if not is_current(experiment.plan, method):
            raise BadInput(
                f"this study began with another version of the code that runs {method!r}, so it cannot "
                f"continue here. Finish it with {release_of(begun[0]['versions'] if begun else None)}, "
                f"{again}"
            )
        version = method_class(method, experiment.trusted).version
        for row in begun:
            if method_of[row["attempt"]] == method and row["method_version"] not in (None, version):
                raise BadInput(
                    f"this study began with version {row['method_version']} of {method!r}, and this is version "
                    f"{version}. Finish it with that version, {again}"
                )
