"""Seeing the products that PyTorch dispatches, and no other operator.

A dispatch mode would take every operator through Python, and some operators compute other bits while a mode is open.
So each product gets a kernel under a dispatch key that PyTorch leaves unused. The kernel passes the call on as it
came, and adds its cost to a tally. Every other operator falls through in C++, and so does a product while the thread
has the key off. A second key notices the operators through which the data can decide what is computed.
"""

import re
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._guards import _TLS as compiler_state
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from trainledger.ledger.hooks import flop_rules
from trainledger.ledger.hooks.flop_rules import NoRule, Rule
from trainledger.ledger.numerics.stock import PRODUCTS_KEY, PRODUCTS_KEY_NAME

_C: Any = torch._C
_PRODUCTS, _READS = PRODUCTS_KEY_NAME, "TESTING_ONLY_GenericMode"
_READS_KEY = _C._parse_dispatch_key(_READS)
_BOTH_KEYS = _C.DispatchKeySet(PRODUCTS_KEY) | _C.DispatchKeySet(_READS_KEY)
_PYTHON_DISPATCHER = _C.DispatchKey.PythonDispatcher

count_products: Callable[[bool], None] = partial(_C._dispatch_tls_set_dispatch_key_included, PRODUCTS_KEY)
notice_reads: Callable[[bool], None] = partial(_C._dispatch_tls_set_dispatch_key_included, _READS_KEY)

# These give Python a tensor's values, or give a result whose shape depends on them. `tolist` and `numpy` resolve.
_READS_DATA = re.compile(
    r"aten::(_local_scalar_dense|resolve_conj|equal|nonzero|masked_select|_?unique\w*|bincount|repeat_interleave"
    r"|_pack_padded_sequence|_nested_tensor_from_\w+)"
)
_GENERATED_PRODUCT = re.compile(r"triton_tem_|micro_gemm|flex_attention")


class Tally:
    """The cost of the products seen so far, and the names of those whose cost is `unknown`.

    It `is_irregular` if the same call might cost something else next time. It `has_graph` if autograd recorded a product.
    """

    __slots__ = ("flops", "has_graph", "is_irregular", "unknown")

    def __init__(self) -> None:
        self.flops, self.has_graph, self.is_irregular = 0, False, False
        self.unknown: set[str] = set()


class _Here(threading.local):
    tally: Tally | None = None
    is_in_product = False


here = _Here()
"""`here.tally` takes the products of this thread."""
autograd_tallies: list[Tally] = [Tally()]
"""The last one takes the products of autograd's own threads, which inherit the keys and nothing of Python's."""

_libraries: dict[str, torch.library.Library] = {}
_met_operators: set[str] = set()
_met_sizes: tuple[int, ...] = ()
_generated_files: dict[str, bool] = {}
_lock = threading.Lock()


def may_learn() -> bool:
    """Whether gradients are on, or autograd itself has turned them off, as reentrant checkpointing does at first."""
    return torch.is_grad_enabled() or not (_C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def is_tracing() -> bool:
    """Whether a compiler is at work. It runs operators on fake tensors, and times real ones."""
    return vars(compiler_state).get("compile_context") is not None


def keep_from_compiler(function: Callable[..., Any]) -> None:
    """Like `torch.compiler.disable`, but with no cost for each call."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def uncompiled(hook: Callable[..., None]) -> Callable[..., None]:
    """Return a hook that stays out of the graph of any compiled function that calls it."""
    disabled = torch.compiler.disable(hook)
    return lambda *args: (disabled if torch.compiler.is_dynamo_compiling() else hook)(*args)


def meet_new_operators() -> bool:
    """Give a kernel to each operator that was defined since the last call. Return whether there was one."""
    global _met_sizes
    sizes = len(sys.modules), len(torch.library._defs)
    if sizes == _met_sizes:
        return False
    with _lock:
        if not _libraries:
            _open_keys()
        new = set(_C._dispatch_get_all_op_names()) - _met_operators
        _met_operators.update(new)
        _met_sizes = sizes
        return sum(map(_give_kernel, new)) > 0


def has_generated_products() -> bool:
    """Whether Inductor has written a product's kernel itself, as under `max-autotune`. Calling that dispatches nothing."""
    cache = sys.modules.get("torch._inductor.codecache")
    modules = cache.PyCodeCache.modules if cache else ()
    if modules and modules[-1].__file__ not in _generated_files:
        for path in {each.__file__ for each in modules} - _generated_files.keys():
            source = Path(path).read_text() if Path(path).is_file() else ""
            _generated_files[path] = bool(_GENERATED_PRODUCT.search(source))
    return bool(modules) and any(_generated_files.values())


def _open_keys() -> None:
    library = _libraries["_"] = torch.library.Library("_", "IMPL")
    for name, key in ((_PRODUCTS, PRODUCTS_KEY), (_READS, _READS_KEY)):
        library.fallback(torch.library.fallthrough_kernel, name)
        # Operators such as `torch.cond` are dispatched in Python, which knows nothing of that fallback.
        torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(key)
        for operator in torch._ops._higher_order_ops.values():
            operator.fallthrough(key)
    replay = torch.cuda.CUDAGraph.replay

    def noticed_replay(graph: Any) -> None:
        (here.tally or autograd_tallies[-1]).unknown.add("the replay of a CUDA graph")
        replay(graph)

    torch.cuda.CUDAGraph.replay = noticed_replay  # type: ignore[method-assign, assignment]


def _give_kernel(full_name: str) -> bool:
    name, _, overload = full_name.partition(".")
    rule, reads = flop_rules.rule_for(name), _READS_DATA.fullmatch(name)
    is_product = flop_rules.is_named_as_product(name)
    if not (rule or reads or is_product or flop_rules.is_foreign(name)):
        return False
    if not reads and _C._dispatch_has_kernel_for_dispatch_key(full_name, "CompositeImplicitAutograd"):
        return False  # Its parts are seen.
    try:
        operator = _C._dispatch_find_schema_or_throw(name, overload)
    except RuntimeError:  # A library may register a kernel for an operator that is never defined.
        return False
    if reads:
        kernel = _noticing_kernel(operator)
    elif rule:
        kernel = _counting_kernel(operator, name, rule)
    elif is_product or any("Tensor" in str(each.type) for each in operator.schema().arguments):
        kernel = _doubting_kernel(operator, name, is_product)
    else:
        return False
    keep_from_compiler(kernel)
    namespace = name.partition("::")[0]
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "IMPL")
    _libraries[namespace].impl(full_name, kernel, _READS if reads else _PRODUCTS, with_keyset=True)
    return True


def _noticing_kernel(operator: Any) -> Callable[..., Any]:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        (here.tally or autograd_tallies[-1]).is_irregular = True
        return _passed_on(operator, keys, args, kwargs)

    return kernel


def _is_no_work(keys: Any, args: Any) -> bool:
    """Under `vmap` or `grad` a product comes by again with its real shapes, once the transforms are through with it."""
    return (
        here.is_in_product
        or _C._are_functorch_transforms_active()
        or keys.has(_PYTHON_DISPATCHER)
        or (bool(args) and isinstance(args[0], FakeTensor))
        or is_tracing()
    )


def _passed_on(operator: Any, keys: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The compiler's dispatcher works the keys out afresh at each stage, and would come back here for ever."""
    with _C._ExcludeDispatchKeyGuard(_BOTH_KEYS) if keys.has(_PYTHON_DISPATCHER) else nullcontext():
        return operator.redispatch_boxed(keys - _BOTH_KEYS, *args, **kwargs)


def _counting_kernel(operator: Any, name: str, rule: Rule) -> Callable[..., Any]:
    redispatch = operator.redispatch_boxed

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _is_no_work(keys, args):
            return _passed_on(operator, keys, args, kwargs)
        here.is_in_product = True
        try:
            with _C._ExcludeDispatchKeyGuard(_BOTH_KEYS):
                result = redispatch(keys - _BOTH_KEYS, *args, **kwargs)
                _charge(name, rule, result, args, kwargs)
        finally:
            here.is_in_product = False
        return result

    return kernel


def _charge(name: str, rule: Rule, result: Any, args: Any, kwargs: dict[str, Any]) -> None:
    tally = here.tally or autograd_tallies[-1]
    try:
        flops = round(rule(result, *args, **kwargs))
    except (NoRule, RuntimeError, TypeError):  # A nested tensor has no shape.
        tally.unknown.add(name)
        return
    for operand in args[:3]:
        if isinstance(operand, Tensor):
            if (
                operand._is_zerotensor()
            ):  # Autograd's stand-in for a missing tangent, by which nothing is multiplied.
                return
            if operand.layout is not torch.strided:
                tally.is_irregular = True
            if forward_ad._current_level >= 0 and forward_ad.unpack_dual(operand).tangent is not None:
                tally.unknown.add(f"the forward-mode derivative of {name}")
    if (
        type(result) is not Tensor
    ):  # A sharded product has the shapes of the whole, of which this rank did its part.
        for axis, placement in enumerate(getattr(result, "placements", ())):
            flops //= 1 if placement.is_replicate() else result.device_mesh.size(axis)
    tally.flops += flops
    tally.has_graph |= may_learn()


def _doubting_kernel(operator: Any, name: str, is_product: bool) -> Callable[..., Any]:
    """An operator with no rule of ours costs what its library registered with PyTorch, or what it dispatches.

    If it dispatches no product, but is named as one or takes two matrices, then its cost is not known.
    """

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _is_no_work(keys, args):
            return _passed_on(operator, keys, args, kwargs)
        tally = here.tally or autograd_tallies[-1]
        before, tally.is_irregular = tally.flops, True  # Its kernel may read the data unseen.
        result = operator.redispatch_boxed(keys - _BOTH_KEYS, *args, **kwargs)
        library, _, short_name = name.partition("::")
        matrices = [each for each in tree_leaves((args, kwargs)) if getattr(each, "ndim", 0) > 1]
        if formula := flop_registry.get(getattr(getattr(torch.ops, library), short_name)):
            tally.flops = before + int(formula(*args, **kwargs, out_val=result))
        elif tally.flops == before and (is_product or len(matrices) > 1):
            tally.unknown.add(name)
        tally.has_graph |= may_learn()
        return result

    return kernel
