"""One training example of the board: a prefix with four obligations, and what the matched arms need beside them.

It is stored as a row of small whole numbers, so that every arm is shown the same examples by digest.
"""

from typing import NamedTuple

from torch import Tensor

MAX_SCALE = 12
MAX_FIT_LENGTH = 8
FORKS = 4

_WORD = 1 + MAX_FIT_LENGTH


class Words(NamedTuple):
    """`swaps` is [..., places]: i stands for the swap of i and i + 1, and places past `lengths` hold 0."""

    swaps: Tensor
    lengths: Tensor


class Groups(NamedTuple):
    """Integer tensors with a leading axis of groups. Those marked * then have one of `FORKS`.

    A prefix and any of its continuations are together 1 to 8 swaps long. An independent prefix has the
    length of the shared one, and takes the same continuation and query. The deranged obligations are those
    of another group in the same cell of m, length and query.
    """

    m: Tensor
    prefix: Words
    continuations: Words  # *
    queries: Tensor  # *
    answers: Tensor  # *
    independent_prefixes: Words  # *
    independent_answers: Tensor  # *
    deranged_continuations: Words  # *
    deranged_answers: Tensor  # *


# A row is m and the prefix, then for each fork: its continuation, query and answer; its independent prefix and
# that answer; its deranged continuation and that answer. A word is its length, then its padded swaps.
FORK_WIDTHS = (_WORD, 1, 1, _WORD, 1, _WORD, 1)
ROW_WIDTH = 1 + _WORD + FORKS * sum(FORK_WIDTHS)


def groups_of(rows: Tensor) -> Groups:
    """[groups, ROW_WIDTH]."""
    m, prefix, forks = rows.long().split([1, _WORD, FORKS * sum(FORK_WIDTHS)], 1)
    fields = [_field(each) for each in forks.unflatten(1, (FORKS, -1)).split(FORK_WIDTHS, 2)]
    return Groups(m[:, 0], _field(prefix), *fields)  # type: ignore[arg-type]


def _field(columns: Tensor) -> Words | Tensor:
    return columns[..., 0] if columns.shape[-1] == 1 else Words(columns[..., 1:], columns[..., 0])
