"""Keeps interpolation whole while a graph is traced.

PyTorch's Python dispatcher would turn it into indexing and arithmetic that read other pixels than eager does, round
uint8 differently, and have a slow backward.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch._ops import OpOverload

_NAMES = [
    *(f"{kind}{rank}d" for kind in ["upsample_nearest", "_upsample_nearest_exact"] for rank in [1, 2, 3]),
    "upsample_linear1d",
    "upsample_bilinear2d",
    "upsample_trilinear3d",
    "upsample_bicubic2d",
]
_DECOMPOSING = [DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd]


@contextlib.contextmanager
def whole_resizes() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in _NAMES:
            packet = getattr(torch.ops.aten, name)
            forward = dict.fromkeys(_DECOMPOSING, functools.partial(_by_size, packet.default))
            stack.enter_context(_decompositions(packet.default, {}))
            stack.enter_context(_decompositions(packet.vec, forward))
        yield


def _by_size(operator: OpOverload, x: torch.Tensor, size: Any, *rest: Any) -> Any:
    """What a `.vec` overload does in C++, where it would fix the sizes."""
    *corners, factors = rest
    return operator(x, upsample_compute_output_size(x.shape, size, factors), *corners, *factors or ())


@contextlib.contextmanager
def _decompositions(operator: OpOverload, kernels: dict[DispatchKey, Any]) -> Iterator[None]:
    saved = operator.py_kernels
    operator.py_kernels = {key: kernel for key, kernel in saved.items() if key not in _DECOMPOSING} | kernels
    operator._dispatch_cache.clear()
    try:
        yield
    finally:
        operator.py_kernels = saved
        operator._dispatch_cache.clear()
