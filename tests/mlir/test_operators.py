"""Operators through MLIR, compiled and run."""

import itertools
import re

import primfuse
import pytest
import torch
import torch.nn.functional as F
from lowered import all_dynamic, assert_close, check, compiled
from primfuse.conformance.mlir_tools import Stopped
from torch import nn
from torch.export import Dim

aten = torch.ops.aten
MASKS = list(itertools.product([False, True], repeat=3))


def layer_norm(x, weight, bias):
    return aten.native_layer_norm(x, weight.shape, weight, bias, 1e-5)


def norm_arguments(*shape, normalized=1):
    return torch.randn(shape), torch.randn(shape[-normalized:]), torch.randn(shape[-normalized:])


def test_layer_norm_gives_its_statistics_their_shapes():
    text, _ = check(layer_norm, norm_arguments(2, 3, 4, 5, normalized=2))
    assert text.count("tensor<2x3x1x1xf32>, //") + text.count("tensor<2x3x1x1xf32> //") == 2
    calls = [norm_arguments(3, 4, 5), norm_arguments(1, 7, 33), norm_arguments(2, 1, 1)]
    text, _ = check(layer_norm, *calls, dynamic_shapes=all_dynamic(*calls[0]))
    assert "%x: tensor<?x?x?xf32>" in text and 'tensor<?x?x1xf32> // "output.2"' in text


def layer_norm_backwards(grad, x, mean, rstd, weight, bias):
    backward = aten.native_layer_norm_backward
    return [backward(grad, x, x.shape[-1:], mean, rstd, weight, bias, mask) for mask in MASKS]


def backward_arguments(*shape):
    x, weight, bias = norm_arguments(*shape)
    return torch.randn(shape), x, *layer_norm(x, weight, bias)[1:], weight, bias


def test_layer_norm_backward_with_each_mask():
    _, code = check(layer_norm_backwards, backward_arguments(2, 3, 8))
    assert len(code.results) == sum(map(sum, MASKS))


def test_layer_norm_backward_with_dynamic_sizes_asserts_that_they_match():
    calls = [backward_arguments(2, 3, 8), backward_arguments(5, 4, 19)]
    _, code = check(layer_norm_backwards, *calls, dynamic_shapes=all_dynamic(*calls[0]))
    needs = r"norm_backward.default at \S+test_operators.py:\d+ needs weight.size\(0\) == \w+.size\(2\)"
    with pytest.raises(Stopped, match=needs):
        code([*calls[0][:4], torch.ones(7), calls[0][5]])


def test_softmax_and_special_functions():
    def f(x, counts, wide):
        return (
            x.softmax(-1),
            x.log_softmax(0),
            counts.lgamma(),
            x.digamma(),
            torch.special.i0e(x),
            wide.lgamma(),
        )

    x = torch.randn(5, 9)
    x[0, :3] = -torch.inf
    check(f, (x, torch.arange(-3, 200), torch.linspace(-4.3, 30, 17).double()))


def test_random_numbers_are_those_of_the_cpu_back_end(tmp_path):
    class Noisy(nn.Module):
        def forward(self, x):
            return F.dropout(x, 0.3), torch.rand_like(x), torch.randint(1000, x.shape), torch.randn_like(x)

    x = torch.randn(6, 50)
    exported = torch.export.export(Noisy(), (x,), dynamic_shapes=({0: Dim("rows")},))
    torch.export.save(exported, tmp_path / "noisy.pt2")
    program, code = primfuse.load(tmp_path / "noisy.pt2"), compiled(primfuse.to_mlir(exported))
    assert code.arguments[-1] == ("tensor<i64>", "seed")
    for seed, own in [(7, x), (-(2**60), torch.randn(11, 50))]:
        program.seed(seed)
        ours, cpu = code([own, torch.tensor(seed)]), program(own)
        assert_close(ours[:3], cpu[:3], rtol=0, atol=0)
        assert_close(ours[3:], cpu[3:])
        assert 0.15 < (ours[0] == 0).float().mean() < 0.45


def test_what_is_written_comes_back_after_the_outputs():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x, y):
            self.total += x[0]
            y[1:].mul_(2)
            return y.sum()

    model, x, y = Counting(), torch.randn(2, 3), torch.randn(4)
    code = compiled(primfuse.to_mlir(model, x, y.clone()))
    assert [name for _, name in code.arguments] == ["x", "y", "total"]
    assert [name for _, name in code.results] == ["output", "updated y", "updated total"]
    ours = code([x, y, model.total.fill_(5)])
    assert_close(ours, [model(x, y), y, model.total])


def test_integers_where_mlir_has_no_answer():
    def f(a, b, small, real):
        divisor = b.where(b != 0, 1)
        shifts = a << b, a >> b, small >> small.flip(0)
        return (
            *shifts,
            a.div(divisor, rounding_mode="trunc"),
            a % divisor,
            small // 7,
            small.float(),
            real.int(),
        )

    a, b = torch.tensor([7, -7, 2**31 - 1, -5, 9, 1]).int(), torch.tensor([2, 31, 32, -1, 0, 100]).int()
    check(f, (a, b, torch.tensor([0, 1, 3, 128, 200, 255]).byte(), torch.tensor([-1.9, 2.9, 0.0])))


def test_16_bit_floats():
    x = torch.randn(4, 8)
    check(lambda *both: [(own @ own.T).softmax(-1) * 0.1 + 3 for own in both], (x.half(), x.bfloat16()))


def test_steps_that_have_an_order():
    def f(x, index):
        placed = x.scatter_add(1, index, x), x.index_add(0, index[:, 0] % 3, x)
        return x.sort(stable=True, descending=True), x.cumsum(1), x.cummax(0), x.flip(1)[:, ::2], *placed

    calls = [(torch.randint(6, shape).float(), torch.randint(5, shape)) for shape in [(4, 11), (3, 16)]]
    check(f, *calls, dynamic_shapes=all_dynamic(*calls[0]))


def test_branches_and_loops():
    def f(x):
        chosen = torch.cond(x.sum() > 0, lambda own: own.sin(), lambda own: own * 2, (x,))
        return torch.while_loop(lambda own: own.abs().max() < 50, lambda own: (own * 3 + 1,), (chosen,))

    check(f, (torch.ones(4),), (-torch.ones(4),))


def test_sizes_that_depend_on_elements():
    lone = torch.zeros(4, 5)
    lone[2, 3] = 1
    check(lambda x: (x[x > 0], x.nonzero()), (torch.randn(4, 5),), (torch.randn(4, 5),), (lone,))


def test_a_bad_index_stops_the_code():
    table = torch.randn(5, 3)
    _, code = check(lambda table, ids: F.embedding(ids, table), (table, torch.tensor([4, 0])))
    with pytest.raises(Stopped, match="an index is out of range, in aten.embedding.default"):
        code([table, torch.tensor([5, 0])])


def test_products_are_named_operations():
    def f(x, image, weight):
        return {
            "matmul": x @ weight.flatten(1)[:, :6],
            "batch_matmul": x @ x.mT,
            "conv_1d_nwc_wcf": F.conv1d(image[:, :, 0], weight[:, :, 0], dilation=2),
            "conv_2d_nhwc_hwcf": F.conv2d(image, weight, stride=(2, 1), padding=1),
            "conv_3d_ndhwc_dhwcf": F.conv3d(image[:, None], weight[:, None, :2]),
            "depthwise_conv_2d_nhwc_hwc": F.conv2d(image, weight[:, :1], groups=4),
            "conv_2d_nhwgc_gfhwc": F.conv2d(image, weight[:, :2], groups=2),
        }

    call = torch.randn(2, 3, 4), torch.randn(2, 4, 7, 8), torch.randn(4, 4, 3, 3)
    text, _ = check(f, call)
    assert sorted(re.findall(r"= linalg\.(\w*(?:conv|matmul)\w*)", text)) == sorted(f(*call))


def test_the_backward_of_a_write_through_windows():
    def f(x):
        y = x * 1
        y.unfold(0, 2, 3).mul_(-1)
        return y

    x, upstream = torch.randn(9, requires_grad=True), torch.randn(9)
    code = compiled(primfuse.to_mlir(f, x, backward=True))
    assert_close(code([x.detach(), upstream]), [f(x), f(upstream)])
    with pytest.raises(primfuse.UnsupportedOperator, match="`unfold` with gaps"):
        primfuse.to_mlir(f, torch.randn(8, requires_grad=True), backward=True)


def test_the_backward_of_overlapping_windows_and_expansions():
    def f(x):
        return (x.unfold(0, 3, 2).expand(2, -1, -1) ** 2).sum()

    x = torch.randn(9, requires_grad=True)
    code = compiled(primfuse.to_mlir(f, x, backward=True))
    assert_close(code([x.detach()]), [f(x), *torch.autograd.grad(f(x), x)])
