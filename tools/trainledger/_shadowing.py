"""The four inner packages have common names, and Python prefers a file of that name beside the user's script."""

from importlib.util import find_spec
from pathlib import Path


def require_unshadowed(*packages: str) -> None:
    for package in packages:
        spec = find_spec(package)
        if spec and spec.origin and not Path(spec.origin).with_name("py.typed").exists():
            raise ImportError(
                f"{spec.origin} hides trainledger's own package {package!r}; give it another name"
            )


require_unshadowed("ledger")
