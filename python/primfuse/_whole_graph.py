"""Falls back for a graph that tracing cannot be trusted with."""

from collections.abc import Callable
from typing import Any

from torch import fx

from primfuse import _native
from primfuse._statistics import record_fallbacks


def left_to_pytorch(module: fx.GraphModule, reason: str, fallback: bool) -> Callable[..., Any]:
    """`module` is Dynamo's graph, which runs as in eager."""
    if not fallback:
        raise _native.UnsupportedOperator(f"fallback is off, and primfuse cannot run a graph if {reason}")
    record_fallbacks(["a whole graph"], reason)
    return module.forward
