"""How cases go through `torch.export`: many in one program, which is loaded or lowered to MLIR."""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

import primfuse
from primfuse.conformance.case import Case, Outcome, tensors
from primfuse.conformance.lowering import TOOLS, LoweredProgram

PRIMFUSE, PYTORCH = "pt2", "pt2_in_pytorch"
BACKENDS = [PRIMFUSE, *TOOLS]


@dataclasses.dataclass(frozen=True)
class _WithOwnMemory:
    function: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def copied(result: Tensor) -> Tensor:
            is_strided = result.layout is torch.strided
            return result.clone(memory_format=torch.contiguous_format) if is_strided else result

        return tree_map_only(Tensor, copied, self.function(*args, **kwargs))


def as_exported(case: Case) -> Case:
    """The case as a loaded program runs it: with no gradients, and with each output new and contiguous."""
    args, kwargs = tree_map_only(Tensor, Tensor.detach, (case.args, case.kwargs))
    return dataclasses.replace(case, function=_WithOwnMemory(case.function), args=args, kwargs=kwargs)


class _Calls(nn.Module):
    """Takes the cases' tensors, and one more so that it never takes none. Other arguments are constants."""

    def __init__(self, cases: Sequence[Case]) -> None:
        super().__init__()
        self._cases = cases

    def forward(self, inputs: list[Tensor]) -> list[list[Any]]:
        remaining, outputs = iter(inputs), []
        for case in self._cases:
            args, kwargs = tree_map_only(Tensor, lambda _: next(remaining), (case.args, case.kwargs))
            outputs.append(tree_leaves(case.function(*args, **kwargs)))
        return outputs


def export(cases: Sequence[Case], dynamic: bool) -> torch.export.ExportedProgram:
    inputs = tensors([[case.arguments() for case in cases], torch.ones(())])
    dims = [[torch.export.Dim.AUTO] * tensor.dim() for tensor in inputs]
    return torch.export.export(_Calls(cases), (inputs,), dynamic_shapes=(dims,) if dynamic else None)


class ExportedBatch:
    """Like `Batch`, for a program that primfuse or PyTorch loads, or that is lowered to MLIR."""

    def __init__(self, cases: Sequence[Case], backend: str, dynamic: bool) -> None:
        self.reached_backend = False
        self.runs = 0
        self._cases, self._backend, self._dynamic = cases, backend, dynamic
        self._program: Any = None

    def _load(self) -> None:
        exported = export(self._cases, self._dynamic)
        if self._backend in TOOLS:
            self.reached_backend = True
            self._program = LoweredProgram(exported, self._backend)
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            torch.export.save(exported, path := Path(folder, "cases.pt2"))
            self.reached_backend = True
            is_ours = self._backend == PRIMFUSE
            self._program = primfuse.load(path) if is_ours else torch.export.load(path).module()

    def run(self, cases: Sequence[Case]) -> list[Outcome]:
        if self._program is None:
            self._load()
        if self._backend != PYTORCH:
            self._program.seed(int(torch.empty((), dtype=torch.int64).random_()))
        arguments = [case.arguments() for case in cases]
        outputs = self._program(tensors([arguments, torch.ones(())]))
        self.runs += 1
        return [Outcome(output, own, []) for output, own in zip(outputs, arguments, strict=True)]

    def kernels(self, cases: Sequence[Case]) -> set[str]:
        return set()
