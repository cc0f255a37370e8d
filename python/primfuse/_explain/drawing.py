"""Draws fused graphs as an SVG, from top to bottom."""

import graphlib
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from primfuse._explain.parts import Fallback, Graph, Kernel, Step

_COLUMNS = 44
_CHARACTER, _LINE, _PADDING, _GAP = 7.3, 15, 8, 28


@dataclass
class _Box:
    lines: list[str]
    x: float = 0
    y: float = 0

    @property
    def width(self) -> float:
        return max(map(len, self.lines)) * _CHARACTER + 2 * _PADDING

    @property
    def height(self) -> float:
        return len(self.lines) * _LINE + _PADDING


def draw(graphs: Sequence[Graph]) -> str:
    svg = Element(
        "svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "monospace", "font-size": "12"}
    )
    _add(svg, "rect", width="100%", height="100%", fill="white")
    tip = _add(svg, "marker", id="tip", markerWidth=7, markerHeight=6, refX=7, refY=3, orient="auto")
    _add(tip, "path", d="M0 0 7 3 0 6z", fill="gray")
    width, top = 200.0, float(_GAP)
    for graph in graphs:
        _add(svg, "text", x=_PADDING, y=top, font_weight="bold").text = f"{graph.kind} graph"
        boxes = {step: _Box(_label(step)) for step in graph.needs}
        right, top = _place([[boxes[step] for step in row] for row in _rows(graph.needs)], top + _LINE)
        width = max(width, right)
        for step, needed in graph.needs.items():
            for source in needed:
                _arrow(svg, boxes[source], boxes[step])
        slowest = max((kernel.seconds or 0 for kernel in graph.kernels), default=0)
        for step, box in boxes.items():
            _box(svg, step, box, slowest)
    svg.attrib |= {"width": f"{width:.0f}", "height": f"{top:.0f}"}
    return tostring(svg, encoding="unicode")


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {name.replace("_", "-"): str(own) for name, own in attributes.items()})


def _label(step: Step) -> list[str]:
    lines = textwrap.wrap(step.name.replace("+", " + "), _COLUMNS, max_lines=3)
    if isinstance(step, Fallback):
        return [*lines, "in PyTorch"]
    if step.seconds is None:
        return lines
    computed = "" if step.gigaflops is None else f", {step.gigaflops:.1f} GFLOP/s"
    return [*lines, f"{step.seconds * 1e6:.1f} µs, {step.gigabytes_per_second or 0:.1f} GB/s{computed}"]


def _rows(needs: Mapping[Step, Sequence[Step]]) -> list[list[Step]]:
    """A step lies below all that it needs. One that needs none lies just above its first reader."""
    depths: dict[Step, int] = {}
    for step in graphlib.TopologicalSorter(needs).static_order():
        depths[step] = max((depths[own] + 1 for own in needs[step]), default=0)
    for step in [own for own in needs if not needs[own]]:
        depths[step] = min((depths[own] - 1 for own in needs if step in needs[own]), default=0)
    return [[step for step in needs if depths[step] == depth] for depth in sorted(set(depths.values()))]


def _place(rows: list[list[_Box]], top: float) -> tuple[float, float]:
    """Centres the rows, and gives their right and lower edges."""
    widths = [sum(box.width + _GAP for box in row) + _GAP for row in rows]
    right = max(widths, default=0) + 4 * _GAP
    for row, width in zip(rows, widths, strict=True):
        left = (right - width) / 2 + _GAP
        for box in row:
            box.x, box.y, left = left, top, left + box.width + _GAP
        top += max(box.height for box in row) + _GAP
    return right, top


def _arrow(svg: Element, start: _Box, end: _Box) -> None:
    x0, y0, x1, y1 = start.x + start.width / 2, start.y + start.height, end.x + end.width / 2, end.y
    # One that skips rows swings out, so that their boxes do not hide it.
    swing = _COLUMNS * _CHARACTER * 0.8 if y1 - y0 > 3 * _GAP else 0
    curve = f"M{x0:g} {y0:g} C{x0 + swing:g} {y0 + _LINE:g} {x1 + swing:g} {y1 - _LINE:g} {x1:g} {y1:g}"
    _add(svg, "path", d=curve, fill="none", stroke="gray", marker_end="url(#tip)")


def _box(svg: Element, step: Step, box: _Box, slowest: float) -> None:
    """Slower kernels are redder, and fallbacks are grey."""
    group = _add(svg, "g")
    _add(group, "title").text = "\n".join(
        "".join(filter(str.isprintable, own)) for own in [step.name, *step.sources]
    )
    heat = (step.seconds or 0) / slowest if isinstance(step, Kernel) and slowest else 0
    fill = (
        "gainsboro"
        if isinstance(step, Fallback)
        else f"rgb(255,{248 - 110 * heat:.0f},{230 - 130 * heat:.0f})"
    )
    _add(group, "rect", x=box.x, y=box.y, width=box.width, height=box.height, rx=4, fill=fill, stroke="black")
    for number, line in enumerate(box.lines, 1):
        _add(group, "text", x=box.x + _PADDING, y=box.y + number * _LINE).text = line
