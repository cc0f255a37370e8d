"""What a suite is made of, and how its results are checked."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

Function = Callable[..., Tensor | tuple[Tensor, ...]]

# In ResNet-18, kinks move eager's own gradients by up to 1% of their norm from those in float64.
KINK_ERROR = 0.03


@dataclass(frozen=True)
class Problem:
    """A function and its arguments. The backward pass is timed too if an argument requires a gradient, or
    if the function is a module in training mode.
    """

    function: Function
    args: tuple[Tensor, ...]
    derandomize: Callable[[Sequence[Tensor]], Function] | None = None
    """For a random function: checks the draws behind these results, and returns a function that uses them."""
    has_kinks: bool = False
    """Whether it has so many ReLUs that rounding puts a few on the other side of zero."""

    @property
    def trained(self) -> list[Tensor]:
        is_training = isinstance(self.function, nn.Module) and self.function.training
        parameters = self.function.parameters() if is_training else ()
        return [tensor for tensor in (*self.args, *parameters) if tensor.requires_grad]


Workload = Callable[[], Problem]
"""Its name is the workload's. It draws its data from PyTorch's default generator."""


class Step:
    """The timed work. It gives the function's outputs, then the gradients of what is trained."""

    def __init__(
        self, problem: Problem, upstream: Sequence[Tensor] = (), compiled: Function | None = None
    ) -> None:
        self.function = problem.function if compiled is None else compiled
        self.args = problem.args
        self.trained = problem.trained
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
    """Raises unless each result is close to eager's, or has at most `slack` times its true error."""
    function = problem.derandomize(results) if problem.derandomize else problem.function
    eager = Step(Problem(function, problem.args), upstream)()
    in_float64 = copy.deepcopy(function).double() if isinstance(function, nn.Module) else function
    precise = Step(Problem(in_float64, _in_float64(problem.args)), _in_float64(upstream))()
    outputs = len(upstream)
    for number, (result, expected, truth) in enumerate(zip(results, eager, precise, strict=True)):
        # The usual absolute tolerance would pass anything for a tiny result, such as a mean's gradient.
        scale = 2.0 ** min(0, math.frexp(expected.detach().abs().mean())[1])
        try:
            torch.testing.assert_close(result / scale, expected / scale)
        except AssertionError:
            alike = (result.dtype, result.shape) == (expected.dtype, expected.shape)
            if not alike:
                raise
            if problem.has_kinks and number >= outputs:
                is_accurate = (result - truth).norm() <= KINK_ERROR * truth.norm()
            else:
                is_accurate = (result - truth).abs().max() <= slack * (expected - truth).abs().max()
            if not is_accurate:
                raise


def _in_float64(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(tensor.double() if tensor.is_floating_point() else tensor for tensor in tensors)
