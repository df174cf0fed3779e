"""The batched matrix product, with the same bits for any number of lanes."""

import torch
from torch import Tensor


def product(left: Tensor, right: Tensor) -> Tensor:
    """MKL rounds a lone matrix-vector product unlike a batch of them, so those are summed here."""
    if left.shape[1] == 1 or right.shape[2] == 1:
        return (left.contiguous()[:, :, None] * right.mT.contiguous()[:, None]).sum(3)
    return torch.bmm(left, right)
