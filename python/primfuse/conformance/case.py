"""A call with its arguments, and all that a caller can see of its outcome."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from primfuse.conformance.ties import Ties

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclasses.dataclass
class Case:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    values: str = "close"
    """How elements must agree: "close", "exact" (signs of zeros too) or "any"."""
    label: str = ""
    """The kind of input or the variant of the operator."""
    elementwise: bool = False
    """Whether no element of a result is a sum, whose error could follow the size of other elements."""
    overlapping: bool = False
    """Whether copies of the arguments share memory as the arguments do."""
    ties: Ties | None = None
    reference: Callable[[], Any] | None = None
    """Computes the result without PyTorch."""

    def arguments(self, widen: bool = False) -> Arguments:
        """A copy of the arguments, as they are or in float64."""
        storages: dict[int, torch.UntypedStorage] = {}

        def copied(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return torch.float64 if widen and getattr(value, "is_floating_point", False) else value
            if widen and value.is_floating_point():
                copy = value.detach().to(torch.float64, copy=True)
            elif value.layout is not torch.strided or value.is_quantized or not value.is_cpu:
                copy = value.detach().clone()
            else:
                storage = value.untyped_storage()
                own = storage.clone()  # type: ignore[no-untyped-call, unused-ignore]
                own = storages.setdefault(storage.data_ptr(), own) if self.overlapping else own
                copy = torch.empty(0, dtype=value.dtype)
                copy.set_(own, value.storage_offset(), value.shape, value.stride())
            return copy.requires_grad_(value.requires_grad)

        arguments: Arguments = tree_map(copied, (self.args, self.kwargs))
        return arguments

    def with_tensors(self, change: Callable[[Tensor], Tensor], **fields: Any) -> "Case":
        def changed(tensor: Tensor) -> Tensor:
            return change(tensor.detach()).requires_grad_(tensor.requires_grad)

        args, kwargs = tree_map_only(Tensor, changed, (self.args, self.kwargs))
        return dataclasses.replace(self, args=args, kwargs=kwargs, **fields)

    def outline(self) -> str:
        """All but the elements. Cases with one outline can share a compiled graph."""

        def describe(tensor: Tensor) -> Any:
            if tensor.layout is not torch.strided:
                return id(tensor)
            layout = tensor.shape, tensor.stride(), tensor.storage_offset()
            # Dynamo may compile in the number of a float64 scalar.
            is_number = tensor.dim() == 0 and tensor.dtype is torch.float64 and tensor.is_cpu
            return tensor.dtype, layout, tensor.requires_grad, tensor.item() if is_number else None

        function = getattr(self.function, "function", self.function)
        return repr((id(function), tree_map_only(Tensor, describe, (self.args, self.kwargs))))

    def __str__(self) -> str:
        def show(tensor: Tensor) -> str:
            layout = f"strides {tensor.stride()}" if tensor.layout is torch.strided else tensor.layout
            with torch._tensor_str.printoptions(threshold=64, precision=8):
                elements = " ".join(repr(tensor.detach()).split())
            return f"{elements} of size {list(tensor.shape)}, {layout}, {tensor.dtype}"

        args, kwargs = tree_map_only(Tensor, show, (self.args, self.kwargs))
        return f"{self.label or self.function}\n  args: {args}\n  kwargs: {kwargs}"


def tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def differentiable(tree: Any) -> list[Tensor]:
    return [tensor for tensor in tensors(tree) if tensor.requires_grad]


@functools.lru_cache(maxsize=64)
def _upstream(shape: torch.Size, dtype: torch.dtype) -> Tensor:
    return ((torch.arange(shape.numel()) * 7 % 23 - 9) / 8).to(dtype).view(shape)


def gradients(
    outputs: Any, arguments: Any, within: AbstractContextManager[Any] | None = None
) -> list[Tensor]:
    """The arguments' gradients, for upstream gradients that depend on shape alone and fit every dtype."""
    results, leaves = differentiable(outputs), differentiable(arguments)
    if not results or not leaves:
        return [torch.zeros_like(leaf) for leaf in leaves]
    upstream = [_upstream(result.shape, result.dtype).clone() for result in results]
    with within or contextlib.nullcontext():
        found = torch.autograd.grad(results, leaves, upstream, allow_unused=True)
    return [torch.zeros_like(leaf) if own is None else own for leaf, own in zip(leaves, found, strict=True)]


@dataclasses.dataclass
class Outcome:
    outputs: Any
    arguments: Any
    gradients: list[Tensor]

    @classmethod
    def of_eager(cls, case: Case, widen: bool = False) -> "Outcome":
        args, kwargs = arguments = case.arguments(widen)
        usual = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64 if widen else usual)
        try:
            outputs = case.function(*args, **kwargs)
        finally:
            torch.set_default_dtype(usual)
        return cls(outputs, arguments, gradients(outputs, arguments))

    def leaves(self) -> dict[str, Any]:
        parts = {"output": tree_leaves(self.outputs), "argument": tensors(self.arguments)}
        parts["gradient"] = self.gradients
        return {f"{kind} {n}": leaf for kind, leaves in parts.items() for n, leaf in enumerate(leaves)}

    def layouts(self) -> list[tuple[list[int], int, int]]:
        """Each tensor's strides, the first tensor that it shares memory with, and its offset from that."""
        filled = [
            t for t in tensors([self.arguments, self.outputs]) if t.numel() and t.layout is torch.strided
        ]
        storages = [tensor.untyped_storage().data_ptr() for tensor in filled]
        return [
            (
                [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1],
                storages.index(storage),
                int(tensor.storage_offset() - filled[storages.index(storage)].storage_offset()),
            )
            for tensor, storage in zip(filled, storages, strict=True)
        ]
