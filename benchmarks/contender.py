"""What runs in a contender's own process."""

import importlib
import time
from dataclasses import dataclass
from typing import Any

import dropout
import primfuse
import runtimes
import torch
from primfuse._lowering import Lowering
from torch.fx.experimental.proxy_tensor import make_fx
from workload import Function, Problem, Step, Workload, check

WARM_UP_CALLS = 3

_step: Step


@dataclass(frozen=True)
class Start:
    """What the first result cost."""

    seconds: float
    primfuse_seconds: list[float]
    """primfuse's own share, for the forward graph and for the backward one, if there is one."""


def compiled(function: Function, contender: str, **settings: Any) -> Function:
    """The settings are torch.compile's."""
    if contender == "eager":
        return function
    if contender == "primfuse_direct":
        return _direct(function)
    if contender in runtimes.LOADERS:
        return runtimes.exported(function, contender)
    if contender == "frozen":
        # Dynamo reads this too, so it cannot be one of the backend's options.
        importlib.import_module("torch._inductor.config").freezing = not torch.is_grad_enabled()
    backend = "inductor" if contender == "frozen" else contender
    options: dict[str, Any] | None = {"fallback": False} if contender == "primfuse" else None
    return torch.compile(function, backend=backend, fullgraph=True, options=options, **settings)


def _direct(function: Function) -> Function:
    """Calls primfuse's graph without torch.compile's guards and wrappers. It takes only the arguments."""
    graph = None

    def call(*args: torch.Tensor) -> Any:
        nonlocal graph
        if graph is None:
            traced = make_fx(lambda *inputs: [function(*inputs)], tracing_mode="fake")(*args)
            graph = Lowering(traced.graph, fallback=False).compile()
        return graph(list(args))[0]

    return call


def pose(workload: Workload) -> tuple[Problem, list[torch.Tensor]]:
    """The same problem and upstream gradients in every process. It turns gradients off for inference."""
    # Workloads may share a function, which must not count as a recompilation.
    torch.compiler.reset()
    torch.manual_seed(0)
    problem = workload()
    torch.set_grad_enabled(bool(problem.trained))
    return problem, [torch.randn_like(output) for output in Step(problem).forward()]


def prepare(workload: Workload, contender: str) -> Start:
    """Compiles the workload for the bursts that follow, and checks its first result."""
    global _step
    problem, upstream = pose(workload)

    before = primfuse.statistics()
    start = time.perf_counter()
    _step = Step(problem, upstream, compiled(problem.function, contender))
    outputs = _step.forward()
    between = primfuse.statistics()
    gradients = _step.backward(outputs)
    seconds = time.perf_counter() - start
    after = primfuse.statistics()

    is_primfuse = contender.startswith("primfuse")
    # Inductor's long sums are less accurate than eager's, which is no reason not to time it.
    slack = 4 if is_primfuse else 64
    if not dropout.is_used(problem):
        check(problem, upstream, list(map(torch.as_tensor, outputs + gradients)), slack)
    else:
        dropout.check_draws(problem, _step)
        # This takes a second compilation, which is too slow for the peers.
        if is_primfuse:
            twin = dropout.keeping_everything(problem)
            step = Step(
                twin, upstream, compiled(twin.function, contender, dynamic=False, isolate_recompiles=True)
            )
            check(twin, upstream, step(), slack)
    passes = [(before, between), (between, after)] if gradients else [(before, between)]
    if is_primfuse and any(new.graphs_run == old.graphs_run for old, new in passes):
        raise RuntimeError("primfuse ran no code")
    return Start(seconds, [new.compile_seconds - old.compile_seconds for old, new in passes])


def burst(seconds: float) -> float:
    """The mean seconds of a call."""
    step = _step
    start = time.perf_counter()
    for _ in range(WARM_UP_CALLS):
        step()
        if time.perf_counter() - start > seconds:
            break
    calls, elapsed = 0, 0.0
    start = time.perf_counter()
    while elapsed < seconds:
        step()
        calls += 1
        elapsed = time.perf_counter() - start
    return elapsed / calls
