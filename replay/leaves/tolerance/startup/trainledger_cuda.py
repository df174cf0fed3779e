"""Stand-ins that let a script written for CUDA run unchanged on a machine that has none.

The script is told that there is a GPU, so that it takes the branches that it took. Its libraries are told the truth.
Whatever has no stand-in stops the script with an error that names it.
"""

import secrets
import sys
from contextlib import nullcontext
from functools import wraps
from time import perf_counter
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from trainledger_arithmetic import CPU, ReplayMode, names_a_gpu
from trainledger_imports import ForTheScript, Replace, when_imported

_MEMORY_BYTES = 80 << 30
_NOTHING = (
    "synchronize",
    "set_device",
    "empty_cache",
    "reset_peak_memory_stats",
    "init",
    "set_rng_state",
    "set_rng_state_all",
)
# Each reading of these gives another number, so that the audit finds that no replay can confirm them.
_READINGS = {
    **dict.fromkeys(("memory_allocated", "max_memory_allocated"), _MEMORY_BYTES // 2),
    **dict.fromkeys(("memory_reserved", "max_memory_reserved"), _MEMORY_BYTES // 2),
    **dict.fromkeys(("utilization", "temperature", "power_draw"), 100),
}


class _Stream:
    """A stream or an event. On the CPU, all work is done when its call returns."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._recorded_s = perf_counter()

    def record(self, *args: Any) -> None:
        self._recorded_s = perf_counter()

    def elapsed_time(self, end: "_Stream") -> float:
        return (end._recorded_s - self._recorded_s) * 1000

    def synchronize(self, *args: Any) -> bool:
        return True

    wait = wait_stream = wait_event = query = synchronize


def install(replace: Replace, precision: str | None, device_seed: int | None, had_gpu: bool) -> ReplayMode:
    """Return the mode to enter. With no `precision`, the script's own autocast applies, on the CPU."""
    _map_autocast(replace, precision is None)
    if had_gpu:
        _map_module(replace)
        _map_the_rest(replace)
        when_imported("transformers.training_args", lambda module: _map_trainer(replace, module), replace)
        for name in ("lightning.pytorch", "pytorch_lightning"):
            when_imported(f"{name}.trainer.trainer", lambda module: _map_lightning(replace, module), replace)
    if had_gpu or precision:
        replace(
            torch, "compile", lambda model=None, **options: (lambda each: each) if model is None else model
        )
        replace(torch.nn.Module, "compile", lambda *args, **options: None)
    return ReplayMode(precision, device_seed, all_on_device=not had_gpu)


def _with_arguments(replace: Replace, owner: Any, name: str, change: Any) -> None:
    """Have `change` turn the arguments of each call into others."""
    real = getattr(owner, name)

    @wraps(real)
    def changed(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = change(*args, **kwargs)
        return real(*args, **kwargs)

    replace(owner, name, changed)


def _map_autocast(replace: Replace, is_kept: bool) -> None:
    def change(
        self: Any, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None
    ) -> Any:
        dtype = dtype or (torch.float16 if names_a_gpu(device_type) else torch.bfloat16)
        return (self, "cpu", dtype, enabled and is_kept and dtype != torch.float32, cache_enabled), {}

    _with_arguments(replace, torch.autocast, "__init__", change)


def _map_module(replace: Replace) -> None:
    device = SimpleNamespace(
        name="stand-in GPU", total_memory=_MEMORY_BYTES, major=8, minor=0, multi_processor_count=1
    )
    answers = {
        **dict.fromkeys(_NOTHING),
        "current_device": 0,
        **{
            "is_available": True,
            "is_bf16_supported": True,
            "device_count": 1,
            "get_device_name": device.name,
        },
        **{
            "get_device_properties": device,
            "get_device_capability": (8, 0),
            "mem_get_info": (_MEMORY_BYTES,) * 2,
        },
        **{
            "get_rng_state": torch.zeros(16, dtype=torch.uint8),
            "get_rng_state_all": [],
            "memory_summary": "",
        },
        **{"current_stream": _Stream(), "default_stream": _Stream(), "stream": nullcontext()},
    }
    for name, answer in answers.items():
        replace(
            torch.cuda, name, ForTheScript(getattr(torch.cuda, name), lambda *_, answer=answer, **__: answer)
        )
    for name, most in _READINGS.items():
        replace(
            torch.cuda,
            name,
            ForTheScript(getattr(torch.cuda, name), lambda *_, most=most, **__: 1 + secrets.randbelow(most)),
        )
    for name in ("Event", "Stream"):
        replace(getattr(torch.cuda, name), "__new__", lambda *args, **kwargs: _Stream())
    replace(torch.cuda, "_lazy_init", _refuse)


def _refuse() -> NoReturn:
    frame: Any = sys._getframe(1)
    name = "a tensor type or an extension of CUDA"
    while frame is not None and (module := str(frame.f_globals.get("__name__"))).startswith(
        ("torch.", "trainledger_")
    ):
        name = f"{module}.{frame.f_code.co_qualname}" if module.startswith("torch.") else name
        frame = frame.f_back
    place = "" if frame is None else f", in line {frame.f_lineno} of {frame.f_code.co_filename},"
    raise RuntimeError(f"{name}{place} needs a GPU, and has no stand-in")


def _map_the_rest(replace: Replace) -> None:
    real = torch.Generator

    class AnyGenerator(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

    class Generator(real, metaclass=AnyGenerator):  # type: ignore[misc, valid-type]
        def __new__(cls, device: Any = CPU) -> Any:
            return real()

    def on_cpu(*args: Any, **kwargs: Any) -> Any:
        return [CPU if names_a_gpu(each) else each for each in args], kwargs

    def with_gloo(backend: Any = None, *args: Any, device_id: Any = None, **kwargs: Any) -> Any:
        return ("gloo", *args), kwargs

    def without_devices(
        self: Any, module: Any, device_ids: Any = None, output_device: Any = None, **kwargs: Any
    ) -> Any:
        return (self, module), kwargs

    def not_capturable(optimizer: Any, args: Any, kwargs: Any) -> None:
        for group in optimizer.param_groups:
            if group.get("capturable"):
                group["capturable"] = False

    replace(torch, "Generator", Generator)
    replace(torch.Tensor, "record_stream", lambda *args: None)
    replace(torch.serialization, "default_restore_location", lambda storage, location: storage)
    _with_arguments(replace, torch, "set_default_device", on_cpu)
    _with_arguments(replace, torch.distributed, "init_process_group", with_gloo)
    _with_arguments(replace, torch.nn.parallel.DistributedDataParallel, "__init__", without_devices)
    optimizers = sys.modules["torch.optim.optimizer"]
    replace(
        optimizers,
        "_global_optimizer_pre_hooks",
        optimizers._global_optimizer_pre_hooks | {-1: not_capturable},
    )


def _map_trainer(replace: Replace, module: Any) -> None:
    def on_cpu(arguments: Any) -> Any:
        arguments.use_cpu, arguments.fp16, arguments.tf32, arguments.torch_compile = True, False, None, False
        return (arguments,), {}

    _with_arguments(replace, module.TrainingArguments, "__post_init__", on_cpu)


def _map_lightning(replace: Replace, module: Any) -> None:
    def on_cpu(self: Any, devices: Any = 1, **options: Any) -> Any:
        count = len(devices) if isinstance(devices, list) else devices if isinstance(devices, int) else 1
        return (self,), options | {"accelerator": "cpu", "devices": max(count, 1)}

    _with_arguments(replace, module.Trainer, "__init__", on_cpu)
