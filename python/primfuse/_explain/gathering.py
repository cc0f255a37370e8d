"""Compiles and calls a function, and gathers what ran."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._dynamo.utils import graph_break_reasons
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from primfuse import _fx, _native
from primfuse._backend import Options, compile_module
from primfuse._explain.parts import Break, Buffer, Fallback, Graph, Kernel, Segment
from primfuse._explain.report import Explanation
from primfuse._lowering import Lowering
from primfuse._split import Region

_PROFILED_CALLS = 9

Step = Kernel | Fallback


def explain(
    function: Callable[..., Any],
    /,
    *args: Any,
    backward: bool = False,
    dynamic: bool = False,
    profile: bool = False,
    **kwargs: Any,
) -> Explanation:
    """Compiles `function`, calls it once with the arguments, and tells which kernels and fallbacks ran.

    With `backward`, it also takes the gradients of the outputs, and leaves every `.grad` as it was.
    With `profile`, it makes nine more calls, and gives each kernel's median time.
    """
    lowerings: list[tuple[str, Lowering]] = []

    def watch(kind: str, lowering: Lowering) -> None:
        lowering.is_watched = True
        lowerings.append((kind, lowering))

    def backend(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        return compile_module(module, inputs, Options(), watch)

    # Isolated, it does not use up the recompilations that Dynamo allows the function.
    settings: dict[str, Any] = {"backend": backend, "dynamic": dynamic, "isolate_recompiles": True}
    compiled, earlier_breaks = torch.compile(function, **settings), len(graph_break_reasons)
    for _ in range(1 + _PROFILED_CALLS * profile):
        outputs = compiled(*args, **kwargs)
        if backward:
            _differentiate(outputs)
    graphs = (_graph(kind, own, profile) for kind, own in lowerings if backward or kind == "forward")
    return Explanation(tuple(graphs), tuple(dict.fromkeys(map(_break, graph_break_reasons[earlier_breaks:]))))


def _differentiate(outputs: Any) -> None:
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


def _break(reason: Any) -> Break:
    frames = [f"{frame.filename}:{frame.lineno}" for frame in reason.user_stack]
    return Break(reason.reason.strip().partition("\n")[0], frames[-1] if frames else None)


def _graph(kind: str, lowering: Lowering, profile: bool) -> Graph:
    flow, segments = _Flow(), []
    for region, native in sorted(lowering.segments, key=lambda own: own[0].nodes[-1:]):
        for plan in native.plans():
            kernels = tuple(_kernels(region, plan, profile, flow))
            segments.append(Segment(kernels, plan.primitives(), plan.peak_bytes(), plan.text))
    calls = list(filter(_fx.is_operator, lowering.graph.nodes))
    for node in calls:
        if node in lowering.fallback_nodes:
            fallback = Fallback(_fx.operator_name(node), tuple(filter(None, [_fx.source_line(node)])))
            flow.reads[fallback], flow.writers[node] = list(node.all_input_nodes), fallback
    return Graph(
        kind,
        Counter(map(_fx.operator_name, calls)),
        tuple(segments),
        tuple(sorted({_fx.operator_name(node) for node in lowering.fallback_nodes})),
        flow.needs(),
        lowering.graph.python_code("self").src,
    )


class _Flow:
    """Which step reads whose results. Between segments, those go by their FX nodes."""

    def __init__(self) -> None:
        self.reads: dict[Step, list[Step | Node]] = {}
        self.writers: dict[Node, Step] = {}

    def needs(self) -> dict[Step, tuple[Step, ...]]:
        return {
            step: tuple(dict.fromkeys(writer for own in reads for writer in self._writers_of(own)))
            for step, reads in self.reads.items()
        }

    def _writers_of(self, read: Step | Node) -> list[Step]:
        """A view or an item of a list has the writer of what it is part of."""
        while isinstance(read, Node):
            if read not in self.writers and not read.all_input_nodes:
                return []
            read = self.writers.get(read) or read.all_input_nodes[0]
        return [read]


def _kernels(region: Region, plan: _native.Plan, profile: bool, flow: _Flow) -> Iterator[Kernel]:
    inputs: dict[int | None, Node] = dict(enumerate(region.inputs))
    # The first run is cold.
    runs = plan.seconds[1:] or plan.seconds
    last_writers: dict[str, Kernel] = {}

    def buffer(access: dict[str, Any]) -> Buffer:
        node = inputs.get(access["input"])
        return Buffer(access["name"], node.name if node else None, access["elements"])

    for number, own in enumerate(plan.kernels()):
        reads, writes = (tuple(map(buffer, own[side])) for side in ("reads", "writes"))
        seconds = statistics.median(run[number] for run in runs) if profile else None
        kernel = Kernel(
            own["name"], tuple(own["sources"]), reads, writes, own["bytes"], own["float_operations"], seconds
        )
        sources = (last_writers.get(read["name"]) or inputs.get(read["input"]) for read in own["reads"])
        flow.reads[kernel] = [source for source in sources if source is not None]
        for write in own["writes"]:
            last_writers[write["name"]] = kernel
            flow.writers |= {region.outputs[output]: kernel for output in write["outputs"]}
        yield kernel
