import pytest

import trainledger as tl
from tests.queries.leaves.studies.scripts.conftest import finished, with_recipes  # noqa: F401
from trainledger.replay.leaves.recipes.sandbox import why_no_sandbox


@pytest.fixture(scope="session")
def paper(finished, tmp_path_factory):  # noqa: F811
    file = tmp_path_factory.mktemp("paper") / "paper.zip"
    return file, tl.publish(finished[1], file)


@pytest.fixture
def sandbox():
    if why := why_no_sandbox():
        pytest.skip(why)
