"""Which ATen kernels compute something while compiled code runs. It needs no help from the backend."""

import traceback
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# These allocate, or read metadata or a single number.
_COMPUTE_NOTHING = {
    *(aten.empty, aten.empty_like, aten.empty_permuted, aten.empty_strided, aten.new_empty),
    *(aten.new_empty_strided, aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes),
    *(aten._local_scalar_dense, aten._assert_scalar, aten._has_same_storage_numel, aten.is_same_size),
}


def _draws_a_seed(operator: Any, args: Sequence[Any], result: Any) -> bool:
    if operator.overloadpacket not in (aten.random_, aten.randint) or result.dtype is not torch.int64:
        return False
    bounds = [abs(argument) for argument in args if isinstance(argument, int)]
    return not bounds or max(bounds) >= 2**62


def _is_autograds_own() -> bool:
    """Outside compiled code, autograd undoes views, and AOTAutograd lays out the upstream gradients."""
    node = torch._C._current_autograd_node()
    if node is not None and not isinstance(node, BackwardCFunction):
        return True
    callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
    return node is not None and "coerce_to_expected_memory_format" in callers


class KernelWatch(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operators: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_free = isinstance(func, torch._ops.OpOverload) and (
            func.is_view
            or torch.Tag.inplace_view in func.tags
            or func.overloadpacket in _COMPUTE_NOTHING
            or func.namespace == "profiler"
            or _draws_a_seed(func, args, result)
        )
        if not is_free and not _is_autograds_own():
            self.operators.add(str(func))
        return result
