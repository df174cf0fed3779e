"""An order as text: `a>b>c`, with a backslash before any `>` or backslash in a name."""

import re
from collections.abc import Iterable


def order_text(order: Iterable[str]) -> str:
    return ">".join(re.sub(r"([\\>])", r"\\\1", task) for task in order)


def parse_order(text: str) -> tuple[str, ...]:
    """Spaces around a name are dropped. A missing name comes back empty, for the caller to refuse."""
    names = re.findall(r"((?:\\.|[^>])*)>", text + ">", flags=re.DOTALL)
    return tuple(re.sub(r"\\([\\>])", r"\1", name.strip()) for name in names)
