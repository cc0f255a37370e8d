"""Compiles and calls a function, and gathers what ran."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.utils import graph_break_reasons
from torch.autograd.graph import GradientEdge
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

from primfuse import _fx, _native
from primfuse._backend import Options, compile_module
from primfuse._explain.parts import Break, Buffer, Fallback, Graph, Kernel, Segment, Step
from primfuse._explain.report import Explanation
from primfuse._lowering import Lowering
from primfuse._split import Region

_PROFILED_CALLS = 9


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
    # A module that is compiled in place would run the code that it has.
    is_compiled = getattr(function, "_compiled_call_impl", None) is not None
    compiled = torch.compile(function._call_impl if is_compiled else function, **settings)  # type: ignore[attr-defined]
    earlier_breaks = len(graph_break_reasons)

    def call() -> None:
        first_node = torch._C._autograd._get_sequence_nr()
        given = tree_map_only(torch.Tensor, _without_history, (args, kwargs)) if backward else (args, kwargs)
        outputs = compiled(*given[0], **given[1])
        if backward:
            _differentiate(outputs, first_node)

    call()
    # Sizes that depend on random numbers would bring further plans.
    counts = {segment: len(segment.plans()) for _, own in lowerings for _, segment in own.segments}
    shown = [(kind, own) for kind, own in lowerings if backward or kind == "forward"]
    for _ in range(_PROFILED_CALLS * profile):
        call()
    breaks = tuple(dict.fromkeys(map(_break, graph_break_reasons[earlier_breaks:])))
    return Explanation(tuple(_graph(kind, own, counts, profile) for kind, own in shown), breaks)


def _without_history(x: torch.Tensor) -> torch.Tensor:
    return x if x.grad_fn is None else x.detach().requires_grad_().clone()


def _differentiate(outputs: Any, first_node: int) -> None:
    """It stops at leaves, and at the nodes of autograd that were there before `first_node`."""
    roots = [leaf for leaf in tree_leaves(outputs) if isinstance(leaf, torch.Tensor) and leaf.grad_fn]
    edges: list[Any] = [(root.grad_fn, root.output_nr) for root in roots]
    seen, ends = set(edges), []
    for node, number in edges:
        if hasattr(node, "variable") or node._sequence_nr() < first_node:
            ends.append(GradientEdge(node, number))
            continue
        earlier = {own for own in node.next_functions if own[0] is not None} - seen
        seen |= earlier
        edges += earlier
    if not ends:
        raise ValueError("backward=True needs an output that requires a gradient")
    torch.autograd.grad(roots, ends, [torch.ones_like(root) for root in roots], allow_unused=True)


def _break(reason: Any) -> Break:
    frames = [f"{frame.filename}:{frame.lineno}" for frame in reason.user_stack]
    return Break(reason.reason.strip().partition("\n")[0], frames[-1] if frames else None)


def _graph(kind: str, lowering: Lowering, counts: Mapping[_native.Segment, int], profile: bool) -> Graph:
    flow, segments = _Flow(), []
    for region, native in sorted(lowering.segments, key=lambda own: own[0].nodes[-1:]):
        for plan in native.plans()[: counts.get(native, 0)]:
            kernels = tuple(_kernels(region, plan, profile, flow))
            segments.append(
                Segment(plan.instruction_set(), kernels, plan.primitives(), plan.peak_bytes(), plan.text)
            )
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
