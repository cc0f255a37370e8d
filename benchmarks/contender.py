"""What runs in a contender's own process."""

import time
from dataclasses import dataclass
from typing import Any

import primfuse
import torch
from workload import Function, Step, Workload, check

BURST_SECONDS = 0.1
WARM_UP_CALLS = 3

_step: Step


@dataclass(frozen=True)
class Start:
    """What the first result cost."""

    seconds: float
    primfuse_seconds: list[float]
    """primfuse's own share, for the forward graph and for the backward one, if there is one."""


def _compiled(function: Function, contender: str) -> Function:
    if contender == "eager":
        return function
    options: dict[str, Any] | None = {"fallback": False} if contender == "primfuse" else None
    return torch.compile(function, backend=contender, fullgraph=True, options=options)


def prepare(workload: Workload, contender: str) -> Start:
    """Compiles the workload for the bursts that follow, and checks its first result."""
    global _step
    # Workloads may share a function, which must not count as a recompilation.
    torch.compiler.reset()
    torch.manual_seed(0)
    problem = workload()
    upstream = [torch.randn_like(output) for output in Step(problem.function, problem.args).forward()]

    before = primfuse.statistics()
    start = time.perf_counter()
    _step = Step(_compiled(problem.function, contender), problem.args, upstream)
    outputs = _step.forward()
    between = primfuse.statistics()
    gradients = _step.backward(outputs)
    seconds = time.perf_counter() - start
    after = primfuse.statistics()

    # Inductor's long sums are less accurate than eager's, which is no reason not to time it.
    check(problem, upstream, outputs + gradients, slack=4 if contender == "primfuse" else 64)
    passes = [(before, between), (between, after)] if gradients else [(before, between)]
    if contender == "primfuse" and any(new.graphs_run == old.graphs_run for old, new in passes):
        raise RuntimeError("primfuse ran no code")
    return Start(seconds, [new.compile_seconds - old.compile_seconds for old, new in passes])


def burst() -> float:
    """The mean seconds of a call."""
    step = _step
    for _ in range(WARM_UP_CALLS):
        step()
    calls, elapsed = 0, 0.0
    start = time.perf_counter()
    while elapsed < BURST_SECONDS:
        step()
        calls += 1
        elapsed = time.perf_counter() - start
    return elapsed / calls
