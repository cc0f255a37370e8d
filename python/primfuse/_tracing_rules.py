"""How some operators are traced, where PyTorch's own rules will not do.

Its Python dispatcher would turn interpolation into indexing and arithmetic that read other pixels than eager,
round uint8 differently and have a slow backward, so those operators are kept whole. And several backwards
cannot be traced with symbolic sizes.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format

from primfuse._view_rules import expand_unless_needless, unfold_without_gaps

_NEAREST = [f"{kind}{rank}d" for kind in ["upsample_nearest", "_upsample_nearest_exact"] for rank in "123"]
_BLENDING = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"]
_ANTIALIASED = [f"_upsample_{kind}2d_aa" for kind in ["bilinear", "bicubic", "lanczos"]]
_DECOMPOSING = [DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd]


@contextlib.contextmanager
def tracing_rules() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in _NEAREST + _BLENDING:
            packet = getattr(torch.ops.aten, name)
            by_size = functools.partial(_by_size, packet.default)
            stack.enter_context(_kernels(packet.vec, dict.fromkeys(_DECOMPOSING, by_size)))
            stack.enter_context(
                _kernels(packet.default, {DispatchKey.Meta: _copies} if name in _NEAREST else {})
            )
        for name in _NEAREST + _BLENDING + _ANTIALIASED:
            keeps_format = "linear" in name or (name in _NEAREST and name.endswith("2d"))
            backward = getattr(torch.ops.aten, f"{name}_backward").default
            stack.enter_context(
                _kernels(backward, {DispatchKey.Meta: functools.partial(_sums, keeps_format)})
            )
        pooling = torch.ops.aten.fractional_max_pool3d_backward.default
        stack.enter_context(_kernels(pooling, {DispatchKey.Meta: lambda _, x, *rest: x.new_empty(x.shape)}))
        affine = torch.ops.aten.affine_grid_generator_backward.default
        stack.enter_context(_kernels(affine, dict.fromkeys(_DECOMPOSING, _affine_gradient)))
        for name, rule in [("unfold", unfold_without_gaps), ("expand", expand_unless_needless)]:
            stack.enter_context(_kernels(getattr(torch.ops.aten, name).default, {DispatchKey.Autograd: rule}))
        yield


def _by_size(operator: OpOverload, x: torch.Tensor, size: Any, *rest: Any) -> Any:
    """What a `.vec` overload does in C++, where it would fix the sizes."""
    *corners, factors = rest
    return operator(x, upsample_compute_output_size(x.shape, size, factors), *corners, *factors or ())


def _copies(x: torch.Tensor, size: list[int], *_: Any) -> torch.Tensor:
    shape = [*x.shape[:2], *size]
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x))


def _sums(
    keeps_format: bool, grad: torch.Tensor, _size: list[int], shape: list[int], *_: Any
) -> torch.Tensor:
    return _copies(grad, shape[2:]) if keeps_format else grad.new_empty(shape)


def _affine_gradient(grad: torch.Tensor, size: list[int], align_corners: bool) -> torch.Tensor:
    """The grid is theta times each pixel's homogeneous coordinates, which the identity's grid holds."""
    rank = len(size) - 2
    identity = torch.eye(rank, rank + 1, dtype=grad.dtype, device=grad.device)[None]
    points = torch.affine_grid_generator(identity, [1, *size[1:]], align_corners).flatten(0, rank)
    return grad.flatten(1, rank).mT @ torch.nn.functional.pad(points, (0, 1), value=1)


@contextlib.contextmanager
def _kernels(operator: OpOverload, kernels: dict[DispatchKey, Any]) -> Iterator[None]:
    """Puts these in the place of the operator's decompositions."""
    saved = operator.py_kernels
    operator.py_kernels = {key: kernel for key, kernel in saved.items() if key not in _DECOMPOSING} | kernels
    operator._dispatch_cache.clear()
    try:
        yield
    finally:
        operator.py_kernels = saved
        operator._dispatch_cache.clear()
