"""Shows what primfuse makes of a function."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from primfuse._lowering import Lowering


@dataclass(frozen=True)
class Buffer:
    """Memory that outlives a kernel."""

    name: str
    """As in the printed loops: `input0`, `result0` or `temporary3`."""
    source: str | None
    """For an input, the name of its node in the FX graph, such as `primals_1` or `tangents_1`."""
    elements: int

    def __str__(self) -> str:
        return f"{self.name}[{self.elements}]" + (f" ({self.source})" if self.source else "")


@dataclass(frozen=True)
class Kernel:
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]

    def __str__(self) -> str:
        reads, writes = (", ".join(map(str, buffers)) or "nothing" for buffers in (self.reads, self.writes))
        return f"reads {reads}; writes {writes}"


@dataclass(frozen=True)
class Segment:
    """A run of native kernels."""

    kernels: tuple[Kernel, ...]
    loops: str

    def __str__(self) -> str:
        summary = "".join(f"kernel {number} {kernel}\n" for number, kernel in enumerate(self.kernels))
        return summary + self.loops


@dataclass(frozen=True)
class Graph:
    kind: str
    """Either "forward" or "backward"."""
    segments: tuple[Segment, ...]
    fallbacks: tuple[str, ...]
    """The operators that PyTorch computes."""

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for segment in self.segments for kernel in segment.kernels]

    def __str__(self) -> str:
        header = f"{self.kind} graph\n  kernels: {len(self.kernels)}\n"
        header += f"  fallbacks: {', '.join(self.fallbacks) or 'none'}\n"
        segments = (
            f"  segment {number}\n{indent(str(own), '    ')}" for number, own in enumerate(self.segments)
        )
        return header + "".join(segments)


@dataclass(frozen=True, repr=False)
class Explanation:
    """The graphs of one call, in the order in which they were compiled. Print it."""

    graphs: tuple[Graph, ...]

    def kernels(self, kind: str = "forward") -> list[Kernel]:
        """The kernels of all "forward" or of all "backward" graphs."""
        return [kernel for graph in self.graphs if graph.kind == kind for kernel in graph.kernels]

    @property
    def fallbacks(self) -> list[str]:
        return sorted({operator for graph in self.graphs for operator in graph.fallbacks})

    def __repr__(self) -> str:
        return "\n".join(map(str, self.graphs)) or "no graph was compiled"


def explain(
    function: Callable[..., Any], /, *args: Any, backward: bool = False, dynamic: bool = False, **kwargs: Any
) -> Explanation:
    """Compiles `function`, calls it once with the arguments, and tells which kernels and fallbacks ran.

    With `backward`, it also takes the gradients of the outputs, and leaves every `.grad` as it was.
    """
    # Importing primfuse does not import PyTorch.
    import torch

    from primfuse._backend import Options, compile_module

    lowerings: list[tuple[str, Lowering]] = []

    def backend(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        return compile_module(module, inputs, Options(), lambda *observed: lowerings.append(observed))

    # Isolated, it does not use up the recompilations that Dynamo allows the function.
    settings: dict[str, Any] = {"backend": backend, "dynamic": dynamic, "isolate_recompiles": True}
    compiled = torch.compile(function, **settings)
    outputs = compiled(*args, **kwargs)
    if backward:
        _differentiate(outputs)
    asked_for = (observed for observed in lowerings if backward or observed[0] == "forward")
    return Explanation(
        tuple(
            Graph(kind, tuple(_segments(lowering)), tuple(sorted(lowering.fallback_operators)))
            for kind, lowering in asked_for
        )
    )


def _differentiate(outputs: Any) -> None:
    import torch
    from torch.utils._pytree import tree_leaves

    roots = [leaf for leaf in tree_leaves(outputs) if isinstance(leaf, torch.Tensor) and leaf.grad_fn]
    if not roots:
        raise ValueError("backward=True needs an output that requires a gradient")
    steps: list[Any] = [root.grad_fn for root in roots]
    seen = set(steps)
    for step in steps:
        earlier = {own for own, _ in step.next_functions if own is not None} - seen
        seen |= earlier
        steps += earlier
    leaves = [step.variable for step in steps if hasattr(step, "variable")]
    torch.autograd.grad(roots, leaves, [torch.ones_like(root) for root in roots], allow_unused=True)


def _segments(lowering: "Lowering") -> Iterator[Segment]:
    for region, segment in sorted(lowering.segments, key=lambda own: own[0].nodes[-1:]):
        if (description := segment.describe()) is None:
            continue
        loops, kernels = description
        names: dict[int | None, str] = {number: node.name for number, node in enumerate(region.inputs)}
        buffers = (
            [
                tuple(Buffer(name, names.get(number), elements) for name, number, elements in own)
                for own in kernel
            ]
            for kernel in kernels
        )
        yield Segment(tuple(Kernel(reads, writes) for reads, writes in buffers), loops)
