"""Arithmetic on Python numbers in a graph: constants, sizes and numbers that arrive at run time."""

import itertools
import math
import operator

import primfuse
import pytest
import torch
from judging import Case
from running import call_directly, check_direct, compiled

NUMBERS = [7, -3, 2, 2.5, -0.75, 4.0]
BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod]
BINARY += [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
BINARY += [torch.sym_max, torch.sym_min]
UNARY = [operator.neg, operator.abs, math.floor, math.ceil, math.trunc, math.sqrt]
UNARY += [round, operator.pos, torch.sym_float, torch.sym_int, torch._sym_sqrt]
for name in ["log2", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"]:
    UNARY += [getattr(math, name), getattr(torch, f"_sym_{name}")]
TRUTHS = list(itertools.product([False, True], repeat=2))

FUNCTIONS = {
    **dict.fromkeys(BINARY, list(itertools.product(NUMBERS, repeat=2))),
    **dict.fromkeys(UNARY, [(number,) for number in NUMBERS]),
    **dict.fromkeys([operator.and_, operator.or_, operator.xor], [*TRUTHS, (12, 10)]),
    **dict.fromkeys([operator.lshift, operator.rshift], [(13, 2), (-13, 2), (5, 0), (5, -1)]),
    operator.pow: [(7, 2), (-3, 3), (2, -1), (2.5, 2), (4, 0.5), (4.0, -0.75)],
    torch.sym_not: [(True,), (False,)],
    torch.sym_ite: [(True, 2, 3), (False, 2.5, 3.5)],
    torch.sym_sum: [([1, 2, 4],)],
}


@pytest.mark.parametrize("late", [[], [int, float, bool]], ids=["constants", "inputs"])
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_function(function, late):
    check_direct([Case(function, args) for args in FUNCTIONS[function]], late=late, shared={})


@pytest.mark.parametrize("function", [operator.truediv, operator.floordiv, operator.mod])
@pytest.mark.parametrize("zero", [0, 0.0])
def test_a_zero_divisor_raises(function, zero):
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        call_directly(function, (3, zero), {}, late=[int, float])


def test_sizes_stay_symbolic():
    def function(x):
        rows, length = x.shape
        halves = x[:, : length // 2].mean(1) * rows + x.var(1) / math.sqrt(length)
        normalized = torch.nn.functional.layer_norm(x, (length,)).softmax(-1)
        return (
            halves,
            normalized.view(-1)[1:] + torch.arange(rows * length - 1),
            x.new_full((rows + 1,), length % 7),
        )

    fast = compiled(function, dynamic=True)
    plans = []
    for shape in [(3, 70), (4, 81), (5, 96)]:
        x = torch.randn(shape)
        torch.testing.assert_close(fast(x), function(x))
        plans.append(primfuse.statistics().plans_compiled)
    assert len(set(plans)) == 1


def test_a_size_computed_through_floats():
    def function(x):
        return x[: int(len(x) * 0.3)] * round(len(x) / 4), torch.arange(0, len(x) / 2)

    fast = compiled(function, dynamic=True)
    for length in (10, 17, 30):
        x = torch.randn(length)
        torch.testing.assert_close(fast(x), function(x))
