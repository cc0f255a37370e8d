"""Turns an FX graph from AOTAutograd into a callable: one native segment, or several with PyTorch between."""

import functools
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import fx
from torch.fx import Node
from torch.fx.graph import _BoxedCodeGen

from primfuse import _fx, _native
from primfuse._split import Boxed, Region, split
from primfuse._statistics import counted_as_compile_time, record_fallbacks


@dataclass
class Lowering:
    """The compilation of one graph. It goes on at run time if a segment refuses a call."""

    graph: fx.Graph
    fallback: bool
    verify: bool = False
    is_watched: bool = False
    """Whether the segments record what they run, for `explain`."""
    segments: list[tuple[Region, _native.Segment]] = field(default_factory=list)
    fallback_nodes: set[Node] = field(default_factory=set)
    _refused: set[Hashable] = field(default_factory=set)

    def compile(self) -> Boxed:
        with counted_as_compile_time():
            inputs = self.graph.find_nodes(op="placeholder")
            nodes = [node for node in self.graph.nodes if node.op not in ("placeholder", "output")]
            outputs: Any = self.graph.output_node().args[0]
            compiled = self._lower(Region(inputs, nodes, list(outputs)), None)
        compiled._boxed_call = True  # type: ignore[attr-defined]
        return compiled

    def _lower(self, region: Region, reason: str | None) -> Boxed:
        usable = {node for node in [*region.inputs, *region.nodes] if _fx.has_native_value(node)}
        native = {node for node in region.nodes if self._is_native(node, usable)}
        if (
            len(native) == len(region.nodes)
            and not any(map(_fx.measures, region.nodes))
            and usable.issuperset(region.inputs)
            and all(map(_fx.is_native_argument, region.outputs))
        ):
            return self._segment(region)
        foreign = [node for node in region.nodes if node not in native]
        return self._mixed(region, split(region, native.__contains__), foreign, reason)

    def _is_native(self, node: Node, usable: set[Node]) -> bool:
        if node.op == "get_attr":
            return node in usable and isinstance(_fx.constant(node), torch.Tensor)
        return (
            usable.issuperset([node, *node.all_input_nodes])
            and _fx.is_native_call(node)
            and not (self._refused and _signature(node) in self._refused)
        )

    @functools.cached_property
    def _anchored(self) -> set[Node]:
        return _fx.anchored_nodes(self.graph.nodes)

    def _segment(self, region: Region) -> Boxed:
        segment = self._native_segment(region)
        self.segments.append((region, segment))
        if not self.verify:
            return segment
        # It brings in much of the conformance checker.
        from primfuse._verify import Verified

        return Verified(region, segment, self._native_segment)

    def _native_segment(self, region: Region) -> _native.Segment:
        constants = [node for node in region.nodes if node.op == "get_attr"]
        calls = [node for node in region.nodes if node.op != "get_attr"]
        inputs = region.inputs + constants

        @functools.cache
        def hand_back(call: int | None, reason: str) -> Boxed:
            with counted_as_compile_time():
                if call is None:
                    return self._mixed(region, list(region.nodes), calls, reason)
                # Refusing all like calls spares a deep model one split for each layer.
                self._refused.add(_signature(_fx.producer(calls[call])))
                return self._lower(region, reason)

        return _native.Segment(
            values={node: number for number, node in enumerate(inputs + calls)},
            calls=[_fx.plain_call(node) for node in calls],
            outputs=region.outputs,
            constants=[_fx.constant(node) for node in constants],
            dynamic=[_fx.dynamic_parts(node) for node in region.inputs],
            private_outputs=_private_outputs(region),
            anchored=[number for number, node in enumerate(inputs) if node in self._anchored],
            hand_back=hand_back,
            is_watched=self.is_watched,
        )

    def _mixed(
        self, region: Region, steps: list[Node | Region], foreign: list[Node], reason: str | None
    ) -> Boxed:
        operators = sorted({_fx.operator_name(node) for node in foreign if _fx.is_operator(node)})
        if operators and not self.fallback:
            because = f" ({reason})" if reason else ""
            return functools.partial(_refuse, f"{', '.join(operators)}{because}")
        self.fallback_nodes.update(filter(_fx.is_operator, foreign))
        record_fallbacks(operators, reason)
        return _assemble(region, steps, self._segment)


def _refuse(operators: str, arguments: list[Any]) -> NoReturn:
    raise _native.UnsupportedOperator(f"fallback is off, and primfuse cannot compile {operators}")


def _private_outputs(region: Region) -> list[bool]:
    """For each output, whether it leaves the region only for a backward graph that takes any layout."""
    members = set(region.nodes)
    return [
        output in members
        and _fx.ANY_LAYOUT in output.meta
        and all(user in members or user.op == "output" for user in output.users)
        for output in region.outputs
    ]


def _signature(node: Node) -> Hashable:
    """Calls that are refused for the same reason share this."""

    def describe(operand: Node) -> Any:
        value = operand.meta.get("val")
        return (value.dtype, value.dim()) if isinstance(value, torch.Tensor) else type(value)

    return node.target, repr(fx.map_arg((node.args, node.kwargs), describe))


def _assemble(
    region: Region, steps: list[Node | Region], compile_segment: Callable[[Region], Boxed]
) -> Boxed:
    """A Python function that takes the steps in turn, and drops each value after its last use."""
    graph = fx.Graph()
    graph.set_codegen(_BoxedCodeGen())
    values = {node: graph.placeholder(f"input{number}") for number, node in enumerate(region.inputs)}
    attributes: dict[str, Any] = {}

    def attribute(value: Any) -> Node:
        name = f"attribute{len(attributes)}"
        attributes[name] = value
        return graph.get_attr(name)

    for step in steps:
        if isinstance(step, Region):
            # The list is made in a statement of its own, after which it holds the last references.
            arguments = graph.call_function(list, (tuple(values[node] for node in step.inputs),))
            results = graph.call_function(operator.call, (attribute(compile_segment(step)), arguments))
            for number, node in enumerate(step.outputs):
                values[node] = graph.call_function(operator.getitem, (results, number))
        elif step.op == "get_attr":
            values[step] = attribute(_fx.constant(step))
        else:
            args, kwargs = fx.map_arg((step.args, step.kwargs), values.__getitem__)
            values[step] = graph.call_function(_fx.target_of(step), args, kwargs)
            if step.target is torch.ops.aten._unsafe_view.default:
                # Autograd must not see the reshape as a view, or it would forbid writing to an output.
                values[step] = graph.call_function(torch.ops.aten.detach.default, (values[step],))
    graph.output(fx.map_arg(region.outputs, values.__getitem__))
    return functools.partial(fx.GraphModule(attributes, graph).forward)
