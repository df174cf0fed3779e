import pytest

from tests.ledger.leaves.recipes.authoring import Author
from trainledger.replay.leaves.recipes.sandbox import why_no_sandbox


@pytest.fixture
def author(tmp_path, monkeypatch):
    """The reviewer has a home and caches of their own, and a working sandbox."""
    if why := why_no_sandbox():
        pytest.skip(why)
    (tmp_path / "reviewer").mkdir()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "reviewer"))
    for name in ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE"):
        monkeypatch.delenv(name, raising=False)
    return Author(tmp_path / "author")
