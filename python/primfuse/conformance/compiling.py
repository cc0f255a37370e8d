"""How cases get compiled: many in one graph, through `torch.compile`."""

import contextlib
import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
import torch._dynamo
from torch import Tensor, fx
from torch._dynamo.guards import CheckFunctionManager

from primfuse.conformance.case import Arguments, Case, Outcome, differentiable, gradients
from primfuse.conformance.watching import KernelWatch


def tune_for_tracing() -> None:
    """Switches off, for the whole process, what costs time and bears on no result."""
    torch.set_num_threads(1)
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    torch._dynamo.config.run_gc_after_compile = False  # type: ignore[attr-defined, unused-ignore]
    mock.patch("torch._dynamo.utils._scrubbed_inductor_config_for_logging", lambda: None).start()
    mock.patch("torch._dynamo.guards.profile_guard_manager", lambda *_: 0.0).start()
    # A graph only ever gets the arguments that it was traced for, so it needs no guards.
    build_guards = CheckFunctionManager.build_guards

    def build_none(manager: CheckFunctionManager, guards: Any, *args: Any, **kwargs: Any) -> Any:
        return build_guards(manager, [], *args, **kwargs)

    mock.patch.object(CheckFunctionManager, "build_guards", build_none).start()


class Batch:
    """The functions of some cases as one graph, since each graph has a high fixed cost."""

    def __init__(self, cases: Sequence[Case], backend: str, dynamic: bool) -> None:
        self.reached_backend = False
        self.runs = 0
        self._watch: AbstractContextManager[Any] = contextlib.nullcontext()
        self._backend = backend
        functions = [case.function for case in cases]

        def run_all(arguments: list[Arguments], witness: Tensor) -> tuple[list[Any], Tensor]:
            outputs = []
            for number, (args, kwargs) in enumerate(arguments):
                outputs.append(functions[number](*args, **kwargs))
            # With this view there is a graph, even if every case does nothing.
            return outputs, witness.unsqueeze(0)

        torch._dynamo.reset()
        self._compiled = torch.compile(run_all, backend=self._compile, fullgraph=True, dynamic=dynamic)

    def _compile(self, module: fx.GraphModule, example_inputs: list[Tensor]) -> Callable[..., Any]:
        self.reached_backend = True
        compiled = torch._dynamo.lookup_backend(self._backend)(module, example_inputs)

        # The watch starts in here, since Dynamo steps aside for a dispatch mode.
        def run(*inputs: Any) -> Any:
            self.runs += 1
            with self._watch:
                return compiled(*inputs)

        return run

    def run(self, cases: Sequence[Case]) -> list[Outcome]:
        """The cases may differ from the first ones in their elements."""
        arguments = [case.arguments() for case in cases]
        runs = self.runs
        outputs, _ = self._compiled(arguments, torch.ones(()))
        if self.runs != runs + 1:
            raise RuntimeError("the backend did not run")
        remaining = iter(gradients(outputs, arguments, within=self._watch))
        return [
            Outcome(output, own, [next(remaining) for _ in differentiable(own)])
            for output, own in zip(outputs, arguments, strict=True)
        ]

    def kernels(self, cases: Sequence[Case]) -> set[str]:
        """The ATen operators that compute in a run. An earlier `run` must have compiled everything."""
        self._watch = watch = KernelWatch()
        try:
            self.run(cases)
        finally:
            self._watch = contextlib.nullcontext()
        return watch.operators
