"""The transport board as a family of one task, `fit`. Its other partitions are generated when they are scored."""

import numpy as np
import torch

from learners.data.examples import Examples, Splits
from learners.transport.groups import groups_of
from learners.transport.training_data import fit_rows
from ledger.errors import BadInput
from ledger.plan import Family

TASK = "fit"
DEFAULT_GROUPS = 32_768
MAX_GROUPS = 2_000_000

_HELD_OUT_GROUPS = 512


def transport_splits(family: Family, place: str) -> Splits:
    """The label of a row is the answer to its first obligation. The held-out rows are of the fit partition too."""
    if family.tasks is not None or family.scenario != "domain":
        raise BadInput(f"{place}: the transport board has no `tasks` and no `scenario`")
    sizes = {"train": family.train_examples or DEFAULT_GROUPS, "test": _HELD_OUT_GROUPS}
    if sizes["train"] > MAX_GROUPS:
        raise BadInput(f"{place}.train_examples: the board has at most {MAX_GROUPS:,}")
    splits = {}
    for split, groups in (sizes | ({"validation": _HELD_OUT_GROUPS} if family.validation else {})).items():
        rows = fit_rows(family.seed, split, groups)
        answers = groups_of(torch.from_numpy(rows)).answers[:, 0].contiguous().numpy()
        splits[split] = Examples(rows, answers, np.arange(len(rows)))
    return splits
