"""Runs eager beside a segment, and finds the first operator at which they part."""

import functools
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, fx
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only, tree_structure, tree_unflatten

from primfuse import _fx
from primfuse._native import Mismatch, Segment
from primfuse._split import Region
from primfuse._verify import eager, script
from primfuse._verify.comparing import are_close, difference


class Verified:
    """Is called as the segment is. `compile_region` gives a segment that is not verified."""

    def __init__(self, region: Region, segment: Segment, compile_region: Callable[[Region], Segment]) -> None:
        self.region, self._segment, self._compile_region = region, segment, compile_region
        self._probes: dict[tuple[Node, ...], Segment] = {}
        self._compiling = threading.Lock()

    def __call__(self, arguments: list[Any]) -> Any:
        # The segment hands other arguments to PyTorch.
        if not all(map(_is_plain, arguments)):
            return self._segment(arguments)
        given, before = list(arguments), eager.copies(arguments)
        outputs, is_native, seed = self._segment.call_with_seed(arguments, None)
        if is_native:
            with torch.no_grad():
                _Call(self, before, seed or 0).check([*outputs, *given])
        return outputs

    def probe(self, nodes: tuple[Node, ...], arguments: list[Any], seed: int) -> eager.Values:
        """The values of these nodes, from a segment that has no other outputs and writes to no input."""
        with self._compiling:
            examples = [_example(node) for node in nodes]
            if nodes not in self._probes:
                scratch = fx.Graph()
                outputs = tree_leaves([_opened(scratch, *pair) for pair in zip(nodes, examples, strict=True)])
                calls = [*(node for node in self.region.nodes if not _is_write(node)), *scratch.nodes]
                self._probes[nodes] = self._compile_region(Region(self.region.inputs, calls, outputs))
                # Otherwise they would stay among the users of the graph's nodes.
                for node in reversed(list(scratch.nodes)):
                    scratch.erase_node(node)
        values, *_ = self._probes[nodes].call_with_seed(arguments, seed)
        return dict(zip(nodes, tree_unflatten(values, tree_structure(examples)), strict=True))


def _example(node: Node) -> Any:
    """The traced result. That of a higher-order operator is known only by its items."""
    items: dict[Any, Node] = {own.args[1]: own for own in node.users if own.target is operator.getitem}
    if "val" in node.meta or not items:
        return node.meta.get("val")
    return [_example(items[number]) if number in items else None for number in range(max(items) + 1)]


def _opened(scratch: fx.Graph, node: Node, example: Any) -> Any:
    """A node for each item of the result, used or not. An alias keeps the layout that eager has."""
    if isinstance(example, list | tuple):
        items = (scratch.call_function(operator.getitem, (node, number)) for number in range(len(example)))
        return [_opened(scratch, *pair) for pair in zip(items, example, strict=True)]
    if isinstance(example, Tensor):
        return scratch.call_function(torch.ops.aten.alias.default, (node,))
    return None if example is None else node


def _is_plain(argument: Any) -> bool:
    return not isinstance(argument, Tensor) or (
        _fx.is_native_tensor(argument) and not argument._is_zerotensor()
    )


def _is_write(node: Node) -> bool:
    """AOTAutograd leaves writes only at the end of a graph."""
    return node.target is torch.ops.aten.copy_.default


class _Call:
    """One call of the segment. Nothing writes to `arguments`, which are copies from before it."""

    def __init__(self, segment: Verified, arguments: list[Any], seed: int) -> None:
        self._segment, self._region, self._arguments, self._seed = segment, segment.region, arguments, seed
        self._calls = [node for node in self._region.nodes if _fx.is_operator(node) and not _is_write(node)]

    def check(self, ours: list[Any]) -> None:
        """`ours` are the outputs, and then the arguments as they are now."""
        chosen = self._in_primfuse([node for node in self._calls if eager.is_primfuses_choice(node)])
        if are_close(ours, self._results(self._in_eager(chosen))):
            return
        # Rounding can grow from operator to operator. So each is judged alone, on primfuse's own operands.
        apart = self._in_primfuse(self._calls)
        for node in self._region.nodes:
            if node in apart and (fault := self._fault(node, apart[node], apart)):
                self._fail(node, "", fault, [node], apart)
            elif node not in apart and not _is_write(node):
                apart[node] = eager.call(node, apart, chosen)
        written = self._inputs()
        for node in filter(_is_write, self._region.nodes):
            target, source = node.all_input_nodes[0], node.all_input_nodes[-1]
            apart[node] = (apart | written)[target].copy_(apart[source])
        in_float64 = functools.cache(
            lambda: _attempt(lambda: self._results(self._in_eager(chosen, widen=True)))
        )
        if fault := difference(ours, self._results(apart | written), in_float64, self._arguments):
            self._check_fusion(apart, fault)

    def _check_fusion(self, apart: eager.Values, whole_fault: str) -> None:
        """The segment differs from its operators one by one, each of which is right."""
        alone, is_magnified = dict(apart), False
        for node in self._calls:
            alone[node] = self._in_primfuse([node])[node]
            if are_close(alone[node], apart[node]):
                continue
            # The order of a sum depends on what else is asked for, so the operands are found in each way.
            operands = [own for own in map(_fx.producer, node.all_input_nodes) if own in self._calls]
            items = [own for own in node.all_input_nodes if own.target is operator.getitem]
            ways = (
                eager.run(items, own, {}) for own in (alone, apart | self._in_primfuse([*operands, node]))
            )
            faults = [self._fault(node, alone[node], values) for values in ways]
            if all(faults):
                how = " when it is fused with the work before it"
                self._fail(node, how, str(faults[-1]), self._leading_to([node]), apart)
            is_magnified = True
        if not is_magnified:
            ends = [*self._region.outputs, *filter(_is_write, self._region.nodes)]
            nodes = self._leading_to([own for own in ends if isinstance(own, Node)])
            self._fail(nodes[-1], " or an operator before it, when all are fused,", whole_fault, nodes, apart)

    def _inputs(self, widen: bool = False) -> eager.Values:
        return dict(zip(self._region.inputs, eager.copies(self._arguments, widen), strict=True))

    def _results(self, values: Mapping[Node, Any]) -> list[Any]:
        return list(fx.map_arg([*self._region.outputs, *self._region.inputs], values.__getitem__))

    def _in_eager(self, chosen: Mapping[Node, Any], widen: bool = False) -> eager.Values:
        return eager.run(self._region.nodes, self._inputs(widen), chosen, widen)

    def _in_primfuse(self, nodes: Sequence[Node]) -> eager.Values:
        """The values of the inputs and of these nodes."""
        values = self._inputs()
        return values | (
            self._segment.probe(tuple(nodes), list(values.values()), self._seed) if nodes else {}
        )

    def _fault(self, node: Node, ours: Any, values: Mapping[Node, Any]) -> str | None:
        operands = {own: values[own] for own in node.all_input_nodes}

        def in_float64() -> Any:
            widened = tree_map_only(Tensor, lambda own: eager.copies([own], True)[0], operands)
            return _attempt(lambda: eager.call(node, widened, {node: ours}, widen=True))

        expected = eager.call(node, operands, {node: ours})
        is_sum = torch.Tag.pointwise not in getattr(node.target, "tags", ()) or "backward" in node.name
        return difference(ours, expected, functools.cache(in_float64), list(operands.values()), is_sum)

    def _leading_to(self, ends: Sequence[Node]) -> list[Node]:
        """The nodes that these are computed from. What is primfuse's choice counts as given."""
        needed = set(ends)
        for node in reversed(self._region.nodes):
            if node in needed:
                needed.update(
                    own
                    for own in node.all_input_nodes
                    if own.op != "get_attr" and not eager.is_primfuses_choice(_fx.producer(own))
                )
        return [node for node in self._region.nodes if node in needed and node.op != "get_attr"]

    def _fail(
        self, node: Node, how: str, fault: str, nodes: Sequence[Node], values: eager.Values
    ) -> NoReturn:
        members = set(nodes)
        ends = [own for own in nodes if own in self._region.outputs or members.isdisjoint(own.users)]
        path = script.write(nodes, ends, values)
        args, kwargs = tree_map_only(Tensor, _Shown, eager.arguments(node, values))
        arguments = [*map(repr, args), *(f"{name}={own!r}" for name, own in kwargs.items())]
        at = f" at {source}" if (source := _fx.source_line(node)) else ""
        listed = "".join(f"\n  {argument}" for argument in arguments)
        raise Mismatch(
            f"{_fx.operator_name(node)}{at}{how} differs from eager. Its arguments are:{listed}\n{fault}\n"
            f"To reproduce it, run: python {path}"
        )


def _attempt(compute: Callable[[], Any]) -> Any:
    """Not every call has a float64 form."""
    try:
        return compute()
    except (RuntimeError, TypeError, ValueError):
        return None


class _Shown:
    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __repr__(self) -> str:
        own = self._tensor
        first = ", ".join(map(str, own.flatten()[:4].tolist() + ["..."] * (own.numel() > 4)))
        return f"{own.dtype} of size {list(own.shape)} and strides {list(own.stride())}: [{first}]"
