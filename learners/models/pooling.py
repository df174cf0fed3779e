"""Faster max pooling where no gradient is needed, with the same bits.

On a CPU, PyTorch pools ordinary images one number at a time, which is most of the time that a small convolutional
network takes to score. Its kernel for channels-last images is vectorised, and picks the same maximum of each window.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

_FEWEST_CHANNELS = 8  # One vector of them. With fewer, changing the layout costs more than it saves.


def speed_up_pooling(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.MaxPool2d and not layer.return_indices and "forward" not in vars(layer):
            layer.forward = partial(_pooled, layer)  # type: ignore[method-assign]


def _pooled(layer: nn.MaxPool2d, input: Tensor) -> Tensor:
    """The layout of a result or a gradient chooses the next layer's kernel, so neither may come out channels-last."""
    pool: Callable[[Tensor], Tensor] = partial(nn.MaxPool2d.forward, layer)
    if torch.compiler.is_compiling() or input.requires_grad or not _is_plain_batch(input):
        return pool(input)
    return pool(input.contiguous(memory_format=torch.channels_last)).clone(
        memory_format=torch.contiguous_format
    )


def _is_plain_batch(x: Tensor) -> bool:
    suits = x.is_cpu and x.dtype == torch.float32 and x.ndim == 4 and x.shape[1] >= _FEWEST_CHANNELS
    return suits and x.is_contiguous() and not x.is_contiguous(memory_format=torch.channels_last)
