"""Cuts a graph into native segments, with PyTorch's calls between them."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from primfuse import _fx

# A segment keeps its inputs alive until it runs, so it stops waiting for more nodes once they are this large.
_MAX_HELD_BYTES = 32 << 20

# Takes its arguments in a list, which it empties, so that it can free each one after its last use.
Boxed = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class Region:
    """Part of an FX graph, as a function."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Any]


def split(region: Region, is_native: Callable[[Node], bool]) -> list[Node | Region]:
    """The steps that compute the region: a node is a call of PyTorch, and a region is a native segment."""
    groups, floating = _group(region, is_native)
    outputs = [output for output in region.outputs if isinstance(output, Node)]

    steps: list[Node | list[Node]] = []
    in_pytorch: set[Node] = set()
    for group in groups:
        if isinstance(group, Node):
            steps += _with_floating([group], floating, in_pytorch)
        else:
            steps.append(_with_floating(group, floating, set()))
    steps += _with_floating([output for output in outputs if output in floating], floating, in_pytorch)

    inputs = [_inputs([step] if isinstance(step, Node) else step) for step in steps]
    needed = set(outputs).union(*inputs) - floating
    return [
        step if isinstance(step, Node) else Region(own, step, [node for node in step if node in needed])
        for step, own in zip(steps, inputs, strict=True)
    ]


def _group(region: Region, is_native: Callable[[Node], bool]) -> tuple[list[Node | list[Node]], set[Node]]:
    """Keeps the graph's order, except that native nodes wait together until PyTorch needs one of them.

    Views, sizes and constants that hang on no waiting node get no place: they float to their users.
    """
    groups: list[Node | list[Node]] = []
    floating: set[Node] = set()
    placed = set(region.inputs)
    members = set(region.nodes)
    waiting: dict[Node, None] = {}
    for node in region.nodes:
        if node in placed:
            continue
        family = _with_items(node, members)
        placed.update(family)
        follows_waiting = any(operand in waiting for operand in node.all_input_nodes)
        if not is_native(node):
            if waiting and (follows_waiting or node.is_impure() or _cannot_wait(list(waiting), floating)):
                groups.append(list(waiting))
                waiting = {}
            groups += family
        elif _fx.reads_no_elements(node) and not follows_waiting:
            floating.update(family)
        else:
            # A segment computes twice what a measured size depends on, so it has to start from memory.
            if follows_waiting and _fx.measures(node):
                groups.append(list(waiting))
                waiting = {}
            waiting.update(dict.fromkeys(family))
    if waiting:
        groups.append(list(waiting))
    return groups, floating


def _cannot_wait(nodes: list[Node], floating: set[Node]) -> bool:
    """Writes, checks and random draws keep their order, and large intermediates are not held for long."""
    held = (node for node in _inputs(_with_floating(nodes, floating, set())) if node.op != "placeholder")
    return any(node.is_impure() for node in nodes) or sum(map(_fx.traced_bytes, held)) > _MAX_HELD_BYTES


def _with_items(node: Node, members: set[Node]) -> list[Node]:
    """A node with several results stays with the nodes that pick them out."""
    items = (user for user in node.users if user.target is operator.getitem and user in members)
    return [node, *(member for item in items for member in _with_items(item, members))]


def _with_floating(nodes: Iterable[Node], floating: set[Node], done: set[Node]) -> list[Node]:
    """The nodes, each after the floating nodes that it needs. Skips and extends `done`."""
    ordered = []
    stack = list(nodes)[::-1]
    while stack:
        missing = [
            operand for operand in stack[-1].all_input_nodes if operand in floating and operand not in done
        ]
        if missing:
            stack += missing[::-1]
        elif (node := stack.pop()) not in done:
            done.add(node)
            ordered.append(node)
    return ordered


def _inputs(nodes: list[Node]) -> list[Node]:
    own = set(nodes)
    return list({operand: None for node in nodes for operand in node.all_input_nodes if operand not in own})
