"""Which installed distribution a module comes from.

`importlib.metadata.packages_distributions` takes a second, and names every distribution that shares a namespace such as
`google`. This reads each distribution's list of files as plain text, once.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib import metadata

from trainledger.ledger.events.recipes import Package
from trainledger.ledger.leaves.recipes.stored import PACKAGE_NAME, PACKAGE_VERSION
from trainledger.ledger.leaves.recipes.unseen import file_of

_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/((\w+).*)")
_TOP_NAME = re.compile(r"\n(\w+)")


def packages_of(modules: Iterable[str]) -> set[Package]:
    """Return the distributions that these imported modules belong to."""
    found: set[metadata.Distribution] = set()
    for name in modules:
        if installed := _INSTALLED.match(file_of(sys.modules.get(name)) or ""):
            folder, file, top_name = installed.groups()
            owners = _owners(folder).get(top_name, [])
            found.update(each for each in owners if len(owners) == 1 or f"\n{file}," in _files(each))
    return {package for each in found if (package := _package(each))}


@cache
def own_package() -> set[Package]:
    """trainledger is never part of the project, even where it is installed from a checkout."""
    return {package for each in metadata.distributions(name="trainledger") if (package := _package(each))}


@cache
def _owners(folder: str) -> dict[str, list[metadata.Distribution]]:
    owners = defaultdict(list)
    for each in metadata.distributions(path=[folder]):
        listed = each.read_text("top_level.txt") or each.read_text("RECORD") or ""
        for top_name in set(_TOP_NAME.findall(f"\n{listed}")):
            owners[top_name].append(each)
    return owners


@cache
def _files(distribution: metadata.Distribution) -> str:
    return f"\n{distribution.read_text('RECORD')}"


@cache
def _package(distribution: metadata.Distribution) -> Package | None:
    text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    name = re.search(rf"^Name: *({PACKAGE_NAME.pattern}) *$", text, re.MULTILINE)
    version = re.search(rf"^Version: *v?({PACKAGE_VERSION.pattern}) *$", text, re.MULTILINE)
    if not (name and version):
        return None
    # conda builds its packages from folders too, but they are the index's releases.
    is_conda = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    from_index = is_conda or distribution.read_text("direct_url.json") is None
    return Package(re.sub(r"[-_.]+", "-", name[1]).lower(), version[1], from_index)
