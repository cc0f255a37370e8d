"""Keeps a write through `unfold` from zeroing the elements between the windows.

PyTorch's tracing undoes that view with its gradient formula, which is right only if there are no gaps.
"""

from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey


def unfold_without_gaps(self: Tensor, dimension: int, size: int, step: int) -> Any:
    """The same view, made of others. This is `unfold`'s kernel for autograd."""
    windows = torch.ops.aten.unfold.default._op_dk(DispatchKey.AutogradCPU, self, dimension, size, step)
    # Tracing refuses a write to windows that overlap.
    if self.dim() == 0 or step < size:
        return windows
    dim = dimension % self.dim()
    count = windows.size(dim)
    if step == size or count * step <= self.size(dim):
        periods = self.narrow(dim, 0, count * step).unflatten(dim, (count, step))
        return periods.movedim(dim + 1, -1).narrow(-1, 0, size)
    if count == 1:
        return self.narrow(dim, 0, size).unsqueeze(dim).movedim(dim + 1, -1)
    # Tracing refuses a write if this is a view of a view.
    return self.as_strided(windows.shape, windows.stride())
