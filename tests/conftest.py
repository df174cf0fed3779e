"""The tests' own process runs under the portable profile, so most of them need no worker process."""

import gc
import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import duckdb
import pytest

# A recipe would describe pytest. The tests of recipes start processes without this.
os.environ["TRAINLEDGER_NO_CODE"] = "1"
# Tests that count events would depend on what they print, and on how long they take.
os.environ.update(TRAINLEDGER_NO_CONSOLE="1", TRAINLEDGER_NO_SYSTEM_METRICS="1")

from tests.without_leaves import is_test_of_a_leaf
from trainledger.ledger.numerics import profiles as numerics

os.environ.update(numerics.environment_for("portable" if numerics.portable_exists() else "native"))
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true")
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".pytest_cache")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).with_name("startup"))])
)
gc.set_threshold(50_000)
numerics.configure_torch()

# No test cuts the real power. Those about flushing put a disk of their own in this call's place.
os.fsync = lambda descriptor: None

HAS_LEAVES = find_spec("trainledger.learners") is not None
pytest_plugins = ["tests.in_process_workers"] if HAS_LEAVES else []

REAL_CONNECT = duckdb.connect
# These test how DuckDB's threads call our sources, and that no answer depends on them.
WITH_EVERY_THREAD = {"connection", "incremental", "server", "screens", "estimands", "released"}


def connect_with_one_thread(*arguments, config=(), **options):
    """On a small ledger, more threads cost a third more time and gain none."""
    return REAL_CONNECT(*arguments, config={"threads": 1, **dict(config)}, **options)


@pytest.fixture(scope="module", autouse=True)
def duckdb_threads(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.path.stem.removeprefix("test_") not in WITH_EVERY_THREAD:
            patch.setattr(duckdb, "connect", connect_with_one_thread)
        yield


def pytest_collection_finish():
    """Each full collection of garbage would otherwise walk all of torch and Transformers again."""
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def survivors_frozen():
    """The same goes for what a module of tests has imported since."""
    yield
    gc.collect()
    gc.freeze()


def pytest_configure(config):
    config.addinivalue_line("markers", "leaf: a test among the core's that needs a leaf")


def pytest_ignore_collect(collection_path):
    return True if not HAS_LEAVES and is_test_of_a_leaf(collection_path) else None


def pytest_runtest_setup(item):
    if not HAS_LEAVES and item.get_closest_marker("leaf"):
        pytest.skip("it needs a leaf")


@pytest.fixture(scope="session")
def public_data():
    """A folder of public files with known answers, which the project does not ship."""
    named = os.environ.get("TRAINLEDGER_TEST_DATA")
    if not named or not Path(named).is_dir():
        pytest.skip("TRAINLEDGER_TEST_DATA does not name a folder of public test files")
    return Path(named)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs `trainledger ARGUMENTS` in this process."""
    from trainledger.cli import main

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["trainledger", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setattr("signal.signal", lambda *_: None)
        monkeypatch.setattr("warnings.formatwarning", None)
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(stopped.value.code or 0, *capsys.readouterr())

    return call
