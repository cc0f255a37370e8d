"""What a suite is made of, and how its results are checked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

Function = Callable[..., Tensor | tuple[Tensor, ...]]


@dataclass(frozen=True)
class Problem:
    """A function and its arguments. If any of them requires a gradient, the backward pass is timed too."""

    function: Function
    args: tuple[Tensor, ...]
    derandomize: Callable[[Sequence[Tensor]], Function] | None = None
    """For a random function: checks the draws behind these results, and returns a function that uses them."""


Workload = Callable[[], Problem]
"""Its name is the workload's. It draws its data from PyTorch's default generator."""


class Step:
    """The timed work. It gives the function's outputs, then the gradients of its arguments."""

    def __init__(self, function: Function, args: Sequence[Tensor], upstream: Sequence[Tensor] = ()) -> None:
        self.function = function
        self.args = args
        self.trained = [arg for arg in args if arg.requires_grad]
        self.upstream = upstream

    def forward(self) -> tuple[Tensor, ...]:
        outputs = self.function(*self.args)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    def backward(self, outputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(outputs, self.trained, self.upstream) if self.trained else ()

    def __call__(self) -> tuple[Tensor, ...]:
        outputs = self.forward()
        return outputs + self.backward(outputs)


def check(problem: Problem, upstream: Sequence[Tensor], results: Sequence[Tensor], slack: int) -> None:
    """Raises unless each result is close to eager's, or has at most `slack` times its error against float64."""
    function = problem.derandomize(results) if problem.derandomize else problem.function
    eager = Step(function, problem.args, upstream)()
    precise = Step(function, _in_float64(problem.args), _in_float64(upstream))()
    for result, expected, truth in zip(results, eager, precise, strict=True):
        # The usual absolute tolerance would pass anything for a tiny result, such as a mean's gradient.
        scale = 2.0 ** min(0, math.frexp(expected.detach().abs().mean())[1])
        try:
            torch.testing.assert_close(result / scale, expected / scale)
        except AssertionError:
            alike = (result.dtype, result.shape) == (expected.dtype, expected.shape)
            if not (alike and (result - truth).abs().max() <= slack * (expected - truth).abs().max()):
                raise


def _in_float64(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.double() if tensor.is_floating_point() else tensor for tensor in tensors]
