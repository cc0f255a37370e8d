"""A program of ATen calls, and how eager runs it."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from primfuse.conformance.case import Case, Outcome
from torch.utils._pytree import tree_leaves, tree_map_only


@dataclasses.dataclass(frozen=True)
class Name:
    text: str


@dataclasses.dataclass
class Statement:
    results: list[Name]
    operator: Any
    args: tuple
    kwargs: dict
    scale: Callable | None = None
    """If primfuse may round otherwise: given a result and the arguments, what its error is relative to."""

    def operands(self):
        return [own for own in tree_leaves((self.args, self.kwargs)) if isinstance(own, Name)]

    def arguments(self, values):
        return tree_map_only(Name, values.__getitem__, (self.args, self.kwargs))

    def run(self, values, noise=None):
        args, kwargs = self.arguments(values)
        # A scale may need an operand that the call overwrites.
        before = tree_map_only(torch.Tensor, torch.clone, (args, kwargs)) if noise and self.scale else None
        results = tree_leaves(self.operator(*args, **kwargs))
        for result in results if before else []:
            if result.is_floating_point():
                _perturb(result, self.scale(result.double(), *before[0], **before[1]), noise)
        values.update(zip(self.results, results, strict=True))


def _perturb(result, scale, generator):
    limits = torch.finfo(result.dtype)
    steps = torch.rand(result.shape, generator=generator, dtype=torch.float64) * 2 - 1
    error = steps * (scale * limits.eps * (1 if limits.bits == 16 else 4) + limits.tiny * (scale > 0))
    moved = torch.where(result.isfinite() & error.isfinite(), result + error, result)
    # Terms that overflow on the way can give anything.
    is_lost = (scale == math.inf) & (steps > 0) & (torch.rand((), generator=generator) < 0.5)
    result.copy_(torch.where(is_lost, torch.where(result.isnan(), 0, math.nan), moved))


@dataclasses.dataclass
class Program:
    inputs: dict[Name, torch.Tensor]
    statements: list[Statement]
    outputs: list[Name]

    def arguments(self):
        return list(Case(None, tuple(self.inputs.values())).arguments()[0])

    def in_eager(self, noise=None):
        """With a generator as `noise`, each result that may be rounded otherwise is."""
        arguments = self.arguments()
        values = dict(zip(self.inputs, arguments, strict=True))
        for statement in self.statements:
            statement.run(values, noise)
        return Outcome([values[name] for name in self.outputs], arguments, [])

    def graph(self):
        graph = torch.fx.Graph()
        nodes = {name: graph.placeholder(name.text) for name in self.inputs}
        for name, node in nodes.items():
            node.meta["val"] = self.inputs[name]
        for statement in self.statements:
            call = graph.call_function(statement.operator, *statement.arguments(nodes))
            returns = statement.operator._schema.returns
            is_list = len(returns) > 1 or isinstance(returns[0].type, torch.ListType)
            for number, name in enumerate(statement.results):
                nodes[name] = graph.call_function(operator.getitem, (call, number)) if is_list else call
        graph.output([nodes[name] for name in self.outputs])
        return graph

    def __str__(self):
        inputs = [
            f"# {name.text}: {x.dtype} {list(x.shape)}, strides {x.stride()}: {x.flatten()[:6].tolist()}"
            for name, x in self.inputs.items()
        ]
        lines = self.graph().python_code("self").src.strip().replace("torch.ops.", "").splitlines()
        return "\n".join(inputs + [line.partition(";")[0] for line in lines])
