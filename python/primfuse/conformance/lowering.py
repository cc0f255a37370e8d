"""How cases go through MLIR: exported, lowered by `to_mlir`, and then compiled and run by other tools."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_unflatten

import primfuse
from primfuse.conformance.mlir_tools import Compiled, Iree, Stopped, Upstream

TOOLS: dict[str, Callable[[str], Compiled]] = {"mlir": Upstream, "iree": Iree}


class LoweredProgram:
    """Is called as the exported program is, with one list of tensors."""

    def __init__(self, exported: ExportedProgram, backend: str) -> None:
        self._compiled = TOOLS[backend](primfuse.to_mlir(exported))
        self._structure = exported.call_spec.out_spec
        outputs = tree_leaves(exported.graph.output_node().args)
        self._traced = [own.meta["val"] if isinstance(own, torch.fx.Node) else own for own in outputs]
        self._is_computed = [
            isinstance(own, torch.fx.Node) and traced is not None
            for own, traced in zip(outputs, self._traced, strict=True)
        ]
        self._seed = 0

    def seed(self, seed: int) -> None:
        self._seed = seed

    def __call__(self, inputs: Sequence[Tensor]) -> Any:
        named = {f"inputs.{number}": own for number, own in enumerate(inputs)}
        named["seed"] = torch.tensor(self._seed)
        try:
            results = self._compiled([named[name] for _, name in self._compiled.arguments])
        except Stopped as stop:
            if "a size that depends on elements" in str(stop):
                raise primfuse.UnsupportedOperator(str(stop)) from None
            raise
        for (_, name), result in zip(self._compiled.results, results, strict=True):
            if (written := named.get(name.removeprefix("updated "))) is not None:
                written.copy_(result.view(written.dtype))
        remaining = iter(results)

        def output(traced: Any) -> Any:
            return (
                next(remaining).view(traced.dtype) if isinstance(traced, Tensor) else next(remaining).item()
            )

        pairs = zip(self._traced, self._is_computed, strict=True)
        return tree_unflatten([output(own) if computed else own for own, computed in pairs], self._structure)
