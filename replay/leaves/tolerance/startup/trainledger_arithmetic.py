"""A mode under which a script runs on the CPU whatever device it names, and in the precision that an audit chooses.

In `bfloat16`, each product's operands and result are rounded, and its sums are taken in float32, as a GPU takes them.
That is as fast on any processor as float32 is.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

CPU = torch.device("cpu")

_PRODUCTS = {
    *("linear", "bilinear", "matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum"),
    *(f"conv{kind}{number}d" for kind in ("", "_transpose") for number in (1, 2, 3)),
    *("scaled_dot_product_attention", "multi_head_attention_forward", "lstm", "gru", "rnn_tanh", "rnn_relu"),
}
_DRAWS = (
    *("rand", "normal", "uniform", "bernoulli", "multinomial", "poisson", "exponential", "gumbel", "rrelu"),
    *(
        "dropout",
        "alpha_dropout",
        "feature_",
        "scaled_dot",
        "multi_head",
        "lstm",
        "gru",
        "rnn_",
        "_standard_gamma",
        "kaiming_",
    ),
)
_ON_DEVICE = "_trainledger_on_device"


def names_a_gpu(value: object) -> bool:
    if isinstance(value, torch.device):
        return value.type == "cuda"
    return isinstance(value, str) and value.partition(":")[0] == "cuda"


def _names_a_device(values: Iterable[object]) -> bool:
    return any(isinstance(each, torch.device) for each in values)


class ReplayMode(TorchFunctionMode):
    """With `device_seed`, what the job drew on its device is drawn here from a generator with that seed.

    The job's draws there cannot be repeated, but they left the CPU's generator alone, which often chooses the data.
    With `all_on_device`, every tensor counts as lying there.
    """

    def __init__(self, precision: str | None, device_seed: int | None, all_on_device: bool = False) -> None:
        super().__init__()
        self._is_rounding, self._has_moved = precision == "bfloat16", all_on_device
        self._device_state = (
            None if device_seed is None else torch.Generator().manual_seed(device_seed).get_state()
        )
        self._noise = torch.Generator().manual_seed(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name in ("__get__", "__set__") or sys._getframe(1).f_globals.get("__name__", "").startswith(
            "trainledger."
        ):
            return func(*args, **kwargs)
        device = kwargs.get("device")
        moves = name == "cuda" or names_a_gpu(device) or type(device) is int
        if name in ("cuda", "pin_memory"):
            func, args, kwargs = Tensor.to, (args[0], CPU), {}
        elif name == "to" and args[1:] and (names_a_gpu(args[1]) or type(args[1]) is int):
            moves, args = True, (args[0], CPU, *args[2:])
        elif moves:
            kwargs["device"] = CPU
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        # A trainer is told the truth, and moves the model to the CPU where the job's moved it to the GPU.
        is_placed = name == "to" and isinstance(args[0], torch.nn.Parameter) and _names_a_device(args[1:2])
        self._has_moved |= moves or is_placed
        # `x.device` is the CPU here, and was the GPU there.
        follows = self._has_moved and _names_a_device((device, *args[1:2]))
        is_on_device = name != "cpu" and (
            moves or follows or any(map(self._is_on_device, (*args, *kwargs.values())))
        )
        call: Callable[..., Any] = func
        if self._is_rounding and name in _PRODUCTS:
            call = self._rounded(func)
        if is_on_device and self._device_state is not None and name.startswith(_DRAWS):
            result = self._draw_apart(call, args, kwargs)
        else:
            result = call(*args, **kwargs)
        if self._device_state is not None and (is_on_device or name == "cpu"):
            for each in result if type(result) in (tuple, list) else (result,):
                if isinstance(each, Tensor):
                    setattr(each, _ON_DEVICE, is_on_device)
        return result

    def _is_on_device(self, value: object) -> bool:
        if type(value) in (tuple, list):
            return bool(value) and self._is_on_device(value[0])  # type: ignore[index]
        is_weight = self._has_moved and isinstance(value, torch.nn.Parameter)
        # What has a gradient came from the weights, and the job recorded that those lay on its GPU.
        return is_weight or (isinstance(value, Tensor) and vars(value).get(_ON_DEVICE, not value.is_leaf))

    def _draw_apart(self, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        own = torch.get_rng_state()
        torch.set_rng_state(self._device_state)  # type: ignore[arg-type]
        try:
            return call(*args, **kwargs)
        finally:
            self._device_state = torch.get_rng_state()
            torch.set_rng_state(own)

    def _rounded(self, product: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if "out" in kwargs:
                return product(*args, **kwargs)
            return tree_map_only(
                Tensor, self._round, product(*tree_map_only(Tensor, _narrowed, args), **kwargs)
            )

        return call

    def _round(self, result: Tensor) -> Tensor:
        if result.dtype not in (torch.bfloat16, torch.float16):
            return _narrowed(result)
        # It is narrow already, and another order of its sums would have changed the last bit of some values.
        flips = torch.randint(-1, 2, result.shape, generator=self._noise).to(result.dtype)
        return result + result.detach() * flips * torch.finfo(result.dtype).eps


def _narrowed(tensor: Tensor) -> Tensor:
    return (
        tensor.bfloat16().float()
        if tensor.dtype == torch.float32 and tensor.layout == torch.strided
        else tensor
    )
