"""Operators for which PyTorch leaves open which of several equal elements an index points at."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

# The position of `dim` among the arguments.
_DIM_POSITIONS = {"topk": 2, "kthvalue": 2, "median": 1, "nanmedian": 1, "mode": 1, "sort": 1, "argsort": 1}
# These return no indices, but route their gradients by them.
_INDEXING_WITHIN = ("msort", "quantile", "nanquantile", "masked.median")


@dataclasses.dataclass(frozen=True)
class Ties:
    """The last output holds indices into the first argument."""

    dim: int
    ordered: bool
    """Whether the order of the results along `dim` is specified."""

    @classmethod
    def of_call(cls, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Ties | None":
        if name not in _DIM_POSITIONS or kwargs.get("stable"):
            return None
        position = _DIM_POSITIONS[name]
        dim = args[position] if len(args) > position else kwargs.get("dim", None if "median" in name else -1)
        ordered = args[4] if len(args) > 4 else kwargs.get("sorted", True)
        return None if dim is None else cls(dim, ordered)

    def canonical(self, values: Tensor) -> Tensor:
        return values if self.ordered else values.sort(self.dim).values

    def pointed_at(self, x: Tensor, indices: Tensor) -> Tensor | None:
        """The elements of `x`, or None if an index is out of range or repeats."""
        x = torch.atleast_1d(x.detach())
        kept = indices if indices.dim() == x.dim() else indices.unsqueeze(self.dim)
        outside = (kept < 0) | (kept >= x.shape[self.dim])
        if outside.any() or (kept.sort(self.dim).values.diff(dim=self.dim) == 0).any():
            return None
        return self.canonical(x.gather(self.dim, kept)).reshape(indices.shape)


def gradient_depends_on_ties(name: str) -> bool:
    return name in _DIM_POSITIONS or name in _INDEXING_WITHIN


def without_ties(x: Tensor) -> Tensor:
    """Distinct floats in the order of `x`, with its NaNs. In 16 bits they are neighbours."""
    ranks = x.detach().flatten().argsort(stable=True).argsort().view(x.shape) - x.numel() // 2
    if x.dtype.itemsize == 2:
        distinct = (torch.ones((), dtype=x.dtype).view(torch.int16) + ranks).short().view(x.dtype)
    else:
        distinct = ranks.to(x.dtype) / 8
    return distinct.masked_fill(x.isnan(), torch.nan).requires_grad_(x.requires_grad)
