import pytest

import trainledger as tl


@pytest.fixture
def ask(tmp_path):
    return lambda query: tl.connect(tmp_path / "runs").sql(query).fetchall()


@pytest.fixture
def run(tmp_path):
    with tl.start_run(tmp_path / "runs") as opened:
        yield opened
