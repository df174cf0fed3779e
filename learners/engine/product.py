"""The batched matrix product, with the same bits for any number of lanes."""

import torch
from torch import Tensor


def product(left: Tensor, right: Tensor) -> Tensor:
    """MKL rounds a lone matrix-vector product unlike a batch of them, so a vector is given a twin."""
    if left.shape[1] == 1:
        return product(torch.cat([left, left], 1), right)[:, :1].contiguous()
    if right.shape[2] == 1:
        return torch.bmm(left, torch.cat([right, right], 2))[:, :, :1].contiguous()
    return torch.bmm(left, right)
