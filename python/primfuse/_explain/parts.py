"""What is known of each graph that ran."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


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


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    """Its operators, such as `addmm+relu`. Profilers show it after `primfuse::`."""
    sources: tuple[str, ...]
    """The `file:line` of those operators."""
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    bytes: int
    """Each element that it reads counts once, and so does each that it writes."""
    float_operations: int | None
    """A multiply-add is two, and a math function one. Sorts and control flow have no count."""
    seconds: float | None
    """The median of a profile's runs."""

    @property
    def gigabytes_per_second(self) -> float | None:
        return self._rate(self.bytes)

    @property
    def gigaflops(self) -> float | None:
        return self._rate(self.float_operations)

    def _rate(self, count: int | None) -> float | None:
        return count / self.seconds / 1e9 if self.seconds and count is not None else None


@dataclass(frozen=True, eq=False)
class Fallback:
    """A call that PyTorch computes."""

    name: str
    sources: tuple[str, ...]


Step = Kernel | Fallback


@dataclass(frozen=True)
class Segment:
    """A run of native kernels."""

    instruction_set: str
    kernels: tuple[Kernel, ...]
    primitives: Mapping[str, int]
    """How often each occurs."""
    peak_bytes: int
    """Of its temporaries and results."""
    text: Callable[[str], str] = field(repr=False)
    """Gives "primitives", "loops", "vectors" or "assembly"."""


@dataclass(frozen=True)
class Graph:
    kind: str
    """Either "forward" or "backward"."""
    operators: Mapping[str, int]
    """How often each ATen operator occurs."""
    segments: tuple[Segment, ...]
    fallbacks: tuple[str, ...]
    """The operators that PyTorch computes."""
    needs: Mapping[Step, tuple[Step, ...]] = field(repr=False)
    """For each step, those whose results it reads."""
    aten: str = field(repr=False)
    """The graph as Python."""

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for segment in self.segments for kernel in segment.kernels]


@dataclass(frozen=True)
class Break:
    """A place where Dynamo ends a graph, and Python goes on."""

    reason: str
    source: str | None
