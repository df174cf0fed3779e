from tests.ledger.hooks.conftest import ask, run  # noqa: F401
