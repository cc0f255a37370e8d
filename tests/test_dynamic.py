"""Sizes and numbers that change between calls."""

import math

import primfuse
import torch
import torch.nn.functional as F
from against_eager import check, compiled, leaf


def test_softmax_generates_code_once_for_lengths_65_to_128():
    fast = compiled(lambda x: x.softmax(-1), dynamic=True)
    start = primfuse.statistics()
    after = []
    for length in range(65, 129):
        x = torch.randn(7, length)
        torch.testing.assert_close(fast(x), x.softmax(-1))
        after.append(primfuse.statistics())
    assert after[-1].plans_compiled == start.plans_compiled + 1
    assert after[-1].kernels_generated == after[0].kernels_generated > 0


def test_a_repeated_call_compiles_nothing():
    fast, x = compiled(lambda x: x * 3 - 1), torch.randn(5, 3)
    start = primfuse.statistics()
    fast(x)
    first = primfuse.statistics()
    fast(x)
    assert first.compile_seconds > start.compile_seconds
    assert primfuse.statistics().compile_seconds == first.compile_seconds


def test_training_over_changing_shapes():
    def f(x, weight, bias):
        return F.layer_norm(x, weight.shape, weight, bias).log_softmax(1)

    shapes = [(3, 5, 9), (4, 4, 4), (2, 17, 33), (1, 6, 9), (0, 5, 9), (3, 5, 9)]
    check(f, *[(leaf(*shape), leaf(shape[-1]), leaf(shape[-1])) for shape in shapes], dynamic=True)


def test_sizes_that_were_equal_come_apart():
    def arguments(rows, columns):
        x, y = torch.randn(rows), torch.randn(columns)
        torch._dynamo.mark_dynamic(x, 0)
        torch._dynamo.mark_dynamic(y, 0)
        return x, y

    fast = compiled(lambda x, y: x[:, None] * y)
    for sizes in [(4, 4), (3, 9), (9, 3), (6, 6)]:
        x, y = arguments(*sizes)
        torch.testing.assert_close(fast(x, y), x[:, None] * y)


def test_strides_change_apart_from_sizes():
    calls = [
        (torch.randn(rows, width)[:, :columns],)
        for rows, columns, width in [(3, 5, 8), (4, 9, 20), (2, 7, 9)]
    ]
    check(lambda x: (x - x.mean(1, keepdim=True), x[1:, 2:]), *calls, dynamic=True)


def test_arithmetic_on_sizes():
    def f(x):
        rows, columns = x.shape
        flat = x.reshape(rows * columns)[: columns // 2 + rows % 3]
        return flat / math.sqrt(columns) + (rows - 1) / columns, rows * 2 + 1

    check(f, *[(torch.randn(shape),) for shape in [(4, 10), (5, 7), (9, 31)]], dynamic=True)


def test_an_integer_argument_changes():
    check(lambda x, n: x * n + n, *[(torch.arange(9), n) for n in (3, 7, -4, -9, 0, 1, 2**40)], dynamic=True)


def test_a_float_argument_changes():
    def f(x, scale):
        return (x * scale + 0.5).clamp(-scale, scale), x / scale

    check(f, *[(torch.randn(9), scale) for scale in (0.75, 1.5, 3.25, 0.75)], dynamic=True)


def test_a_changing_float_is_an_input_and_not_a_constant():
    fast, x = compiled(lambda x, scale: x * scale, dynamic=True), torch.randn(9)
    fast(x, 0.5)
    before = primfuse.statistics().plans_compiled
    for scale in (0.1, -2.5, 1e30):
        torch.testing.assert_close(fast(x, scale), x * scale)
    assert primfuse.statistics().plans_compiled == before


def test_more_shapes_than_the_caches_hold():
    fast = compiled(lambda x: x.sum(1) + 1, dynamic=True)
    for length in [*range(2, 80), 2, 40, 79]:
        x = torch.randn(3, length)
        torch.testing.assert_close(fast(x), x.sum(1) + 1)
