"""Process-wide counts of what was compiled, run and handed back to PyTorch."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from primfuse import _native

_log = logging.getLogger("primfuse")
_fallback_operators: set[str] = set()
_import_seconds = 0.0


@dataclass(frozen=True)
class Statistics:
    """Totals since the process started."""

    graphs_run: int
    """Runs of native code. A graph with fallbacks counts once for each native segment."""
    plans_compiled: int
    kernels_generated: int
    """Kernels whose machine code was not found in the cache."""
    compile_seconds: float
    """primfuse's own share, from FX graph to machine code. PyTorch's tracing is not included."""
    fallback_operators: frozenset[str]


def statistics() -> Statistics:
    """What primfuse has done in this process so far."""
    graphs_run, plans_compiled, kernels_generated, seconds = _native.statistics()
    return Statistics(
        graphs_run,
        plans_compiled,
        kernels_generated,
        seconds + _import_seconds,
        frozenset(_fallback_operators),
    )


def record_fallbacks(operators: Iterable[str], reason: str | None) -> None:
    for operator in operators:
        if operator not in _fallback_operators:
            _fallback_operators.add(operator)
            _log.warning("primfuse leaves %s to PyTorch%s", operator, f": {reason}" if reason else "")


@contextmanager
def counted_as_compile_time() -> Iterator[None]:
    global _import_seconds
    start = time.perf_counter()
    yield
    _import_seconds += time.perf_counter() - start
