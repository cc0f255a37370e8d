"""An explanation, and its text."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from textwrap import fill, indent

from primfuse._explain.drawing import draw
from primfuse._explain.parts import Break, Graph, Kernel, Segment

_IRS = ("aten", "primitives", "loops", "vectors", "assembly")
_WIDTH = 110


@dataclass(frozen=True, repr=False)
class Explanation:
    """The graphs of one call, in the order in which they were compiled. Print it."""

    graphs: tuple[Graph, ...]
    breaks: tuple[Break, ...]

    def kernels(self, kind: str = "forward") -> list[Kernel]:
        """The kernels of all "forward" or of all "backward" graphs."""
        return [kernel for graph in self.graphs if graph.kind == kind for kernel in graph.kernels]

    @property
    def fallbacks(self) -> list[str]:
        return sorted({operator for graph in self.graphs for operator in graph.fallbacks})

    def text(self, *irs: str) -> str:
        """The summary, with any of "aten", "primitives", "loops", "vectors" and "assembly"."""
        if unknown := [own for own in irs if own not in _IRS]:
            raise ValueError(f"there is no IR {unknown[0]!r}. The IRs are: {', '.join(_IRS)}")
        breaks = [f"  {own.source or 'unknown line'}: {own.reason}" for own in self.breaks]
        lines = [f"graph breaks: {len(breaks) or 'none'}", *breaks]
        for graph in self.graphs:
            lines += ["", f"{graph.kind} graph", *(indent(own, "  ") for own in _graph(graph, irs))]
        return "\n".join(lines if self.graphs else [*lines, "no graph was compiled"])

    def svg(self) -> str:
        """The kernels and the fallbacks as boxes, with an arrow for each result that is passed on."""
        return draw(self.graphs)

    def __repr__(self) -> str:
        return self.text()


def _graph(graph: Graph, irs: Collection[str]) -> Iterator[str]:
    yield _counts("operators", graph.operators)
    yield f"kernels: {len(graph.kernels)}"
    yield f"fallbacks: {', '.join(graph.fallbacks) or 'none'}"
    if "aten" in irs:
        yield _section("aten", graph.aten)
    for number, segment in enumerate(graph.segments):
        yield _section(f"segment {number}, in {segment.instruction_set}", "\n".join(_segment(segment, irs)))


def _segment(segment: Segment, irs: Collection[str]) -> Iterator[str]:
    yield _counts("primitives", segment.primitives)
    yield f"peak memory: {segment.peak_bytes / 2**20:.2f} MiB of temporaries and results"
    for number, kernel in enumerate(segment.kernels):
        reads, writes = (", ".join(map(str, own)) or "nothing" for own in (kernel.reads, kernel.writes))
        yield f"kernel {number} {kernel.name}"
        yield f"  reads {reads}; writes {writes}"
        yield from (f"  at {_shortened(source)}" for source in kernel.sources)
    if total := sum(kernel.seconds or 0 for kernel in segment.kernels):
        yield _section("profile", "\n".join(_profile(segment, total)))
    yield from (_section(ir, segment.text(ir)) for ir in _IRS[1:] if ir in irs)


def _profile(segment: Segment, total: float) -> Iterator[str]:
    """The slowest first."""
    yield f"{'time, µs':>10} {'share':>6} {'GB/s':>7} {'GFLOP/s':>8}  kernel"
    for number, kernel in sorted(enumerate(segment.kernels), key=lambda own: -(own[1].seconds or 0)):
        seconds, rates = kernel.seconds or 0, (kernel.gigabytes_per_second, kernel.gigaflops)
        moved, computed = ("" if rate is None else f"{rate:.1f}" for rate in rates)
        yield f"{seconds * 1e6:10.1f} {seconds / total:6.1%} {moved:>7} {computed:>8}  {number} {kernel.name}"
    yield f"{total * 1e6:10.1f} in all"


def _counts(title: str, counts: Mapping[str, int]) -> str:
    listed = ", ".join(name if count == 1 else f"{name}×{count}" for name, count in counts.items())
    return fill(f"{title}: {listed or 'none'}", _WIDTH, subsequent_indent="  ", break_long_words=False)


def _section(title: str, text: str) -> str:
    return f"{title}\n{indent(text.strip(chr(10)), '  ')}"


def _shortened(source: str) -> str:
    return source.rpartition(f"site-packages{os.sep}")[2].removeprefix(os.getcwd() + os.sep)
