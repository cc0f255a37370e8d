"""What the extension module borrows from PyTorch to run a graph."""

import ctypes

import torch

# The classes whose elements are just what their memory holds.
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

# These two skip PyTorch's dispatcher, which costs more than the work.
empty_strided = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
reinterpret = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]

ProfilerRange = torch._C._profiler._RecordFunctionFast

# Looking through PyTorch's own library finds the OpenMP that it is linked with, and no other.
_gomp_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
GOMP_PARALLEL = None if _gomp_parallel is None else ctypes.cast(_gomp_parallel, ctypes.c_void_p).value


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """A vector from the tensor's first element to its last, with the gaps."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    memory: torch.Tensor = reinterpret(tensor, (last + 1 if tensor.numel() else 0,), (1,), 0)
    return memory


def resolve_negation(tensor: torch.Tensor) -> torch.Tensor:
    """A copy of a lazily negated tensor. It keeps the strides, so that views of it also fit the original."""
    resolved: torch.Tensor = reinterpret(
        memory_of(tensor).resolve_neg(), tuple(tensor.shape), tensor.stride(), 0
    )
    return resolved


def retyped_view(
    base: torch.Tensor, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
) -> torch.Tensor:
    """Like `reinterpret`, in elements of another dtype."""
    start, misalignment = divmod(int(base.storage_offset()) * base.element_size(), dtype.itemsize)
    if misalignment:
        raise RuntimeError(f"the storage offset does not fit a view as {dtype}")
    return base.new_empty(0, dtype=dtype).set_(base.untyped_storage(), start + offset, shape, strides)
