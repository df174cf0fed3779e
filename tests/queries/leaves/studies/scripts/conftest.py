from functools import cache

import pytest

import trainledger as tl
from tests.queries.leaves.studies.scripts.project import write_project


@pytest.fixture(autouse=True)
def with_recipes(monkeypatch):
    monkeypatch.delenv("TRAINLEDGER_NO_CODE")


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """An honest study's file, its ledger and its result."""
    return _finished_in(tmp_path_factory.getbasetemp() / "claim")


@cache  # The reviews' tests import the fixture, and pytest takes that for another.
def _finished_in(folder):
    study = write_project(folder / "project")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TRAINLEDGER_NO_CODE", raising=False)
        return study, folder / "ledger", tl.run_study(study, folder / "ledger")
