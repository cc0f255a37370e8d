"""Convolution and its gradients, over geometries, layouts and dtypes that PyTorch's samples leave out."""

import itertools
import random

import primfuse
import pytest
import torch
from judging import DTYPES, case
from operands import channels_last, eighths, formats
from running import call_directly, check_compiled, check_direct

aten, functional = torch.ops.aten, torch.nn.functional


def forward(x, weight, bias=None, stride=1, padding=0, dilation=1, transposed=False, extra=0, groups=1):
    stride, padding, dilation, extra = (
        [each] * (x.dim() - 2) if isinstance(each, int) else each
        for each in (stride, padding, dilation, extra)
    )
    return case(
        aten.convolution.default, x, weight, bias, stride, padding, dilation, transposed, extra, groups
    )


def backward(call, mask=(True, True, True), arrange=lambda grad: grad):
    x, weight, _, *settings = call.args
    output = call.function(*call.args)
    grad = arrange(eighths(*output.shape, dtype=x.dtype))
    return case(aten.convolution_backward.default, grad, x, weight, [output.size(1)], *settings, list(mask))


def both(call):
    return [call, backward(call)]


def drawn(seed):
    draw = random.Random(seed)
    rank, transposed = draw.choice([1, 2, 2, 3]), draw.random() < 0.4
    groups, inputs, outputs = draw.choice([(1, 3, 10), (1, 9, 2), (2, 2, 3), (9, 1, 1), (3, 1, 2), (1, 1, 1)])
    kernel, stride, dilation = ([draw.randint(1, most) for _ in range(rank)] for most in (4, 6 - rank, 3))
    padding = [draw.randint(0, 3) for _ in range(rank)]
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    least = [2 * p + 1 if transposed else max(r - 2 * p, 1) for r, p in zip(reach, padding, strict=True)]
    extra = [draw.randrange(max(s, d)) * transposed for s, d in zip(stride, dilation, strict=True)]
    x = eighths(draw.randint(1, 3), groups * inputs, *(extent + draw.randint(0, 5) for extent in least))
    weight = eighths(*((groups * inputs, outputs) if transposed else (groups * outputs, inputs)), *kernel)
    bias = draw.choice([None, eighths(groups * outputs)])
    return forward(x, weight, bias, stride, padding, dilation, transposed, extra, groups)


image, kernel = eighths(2, 4, 6, 7), eighths(4, 4, 3, 3)

CALLS = {
    "geometries": [call for seed in range(40) for call in both(drawn(seed))],
    "patches": [
        call
        for size, transposed in itertools.product([(8, 12), (9, 14)], [False, True])
        for call in both(
            forward(eighths(2, 4, *size), eighths(4, 2, 4, 3), None, [4, 3], 0, 1, transposed, 0, 2)
        )
    ],
    "empty_output": both(forward(eighths(2, 2, 1, 3), eighths(2, 2, 2, 2), padding=1, transposed=True))
    + [forward(eighths(1, 2, 1, 3), eighths(2, 2, 2, 2), padding=1, transposed=True)],
    "weight_of_one_column": [
        call
        for groups, strides in itertools.product([1, 4], [(3, 1, 2), (2, 1, 1)])
        for call in both(
            forward(eighths(1, groups, 5), eighths(12).as_strided((4, 1, 1), strides), groups=groups)
        )
    ],
    "runs_of_phases": [
        call
        for rank, (size, stride, padding) in itertools.product(
            [1, 2, 3], [(6, 3, 0), (6, 3, 1), (5, 3, 0), (2, 4, 0), (5, 4, 2)]
        )
        for call in both(
            forward(eighths(2, 4, *[3] * rank), eighths(4, 3, *[size] * rank), None, stride, padding, 1, True)
        )
    ],
    "layouts": [
        call
        for rank, (batch, dtype, transposed) in itertools.product(
            [1, 2, 3], [(2, torch.float32, False), (1, torch.float32, True), (2, torch.float64, False)]
        )
        for xs in [formats(eighths(batch, 4, *[4] * rank, dtype=dtype))]
        for weights in [formats(eighths(4, 4, *[2] * rank, dtype=dtype))]
        for x, weight in [(xs[0], weights[1]), *((x, weights[0]) for x in xs[1:])]
        for call in both(forward(x, weight, transposed=transposed))
    ],
    "one_channel_last": both(forward(eighths(2, 9, 1).mT, eighths(3, 1, 3))),
    "channels_last_gradient": [backward(forward(image, kernel), arrange=channels_last)],
    # In float32, eager also returns a weight gradient that was not asked for.
    "masks": [
        backward(forward(image.double(), kernel.double(), stride=2, transposed=transposed), mask)
        for transposed in [False, True]
        for mask in itertools.product([False, True], repeat=3)
    ],
    "dtypes": [
        forward(*((tensor * 8).to(dtype) for tensor in (image, kernel, eighths(4))), 2, 1) for dtype in DTYPES
    ],
    "empty": [call for flag in [False, True] for call in both(forward(image[:0], kernel, transposed=flag))],
    "refusals": [
        forward(image[0], kernel),
        forward(image[:, :3], kernel),
        forward(image[:, :, :2], kernel),
        forward(image[:, :, :0], kernel, padding=2),
        forward(image, kernel.double()),
        forward(image, kernel, eighths(3)),
        forward(image, kernel, eighths(4).double()),
        forward(image, kernel, stride=0),
        forward(image, kernel, stride=[1, 1, 1]),
        forward(image, kernel, padding=-1),
        forward(image, kernel, dilation=0),
        forward(image, kernel, groups=0),
        forward(image, kernel, groups=3),
        forward(image, kernel, transposed=True, extra=1),
        forward(image, kernel, transposed=True, padding=5),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


@pytest.mark.parametrize(("size", "products"), [(16, 1), (32, 1), (17, 4)])
def test_phases_that_share_their_windows_are_one_product(size, products):
    def enlarged(x, weight):
        return functional.conv_transpose2d(x, weight, stride=16)

    explanation = primfuse.explain(enlarged, eighths(2, 32, 4, 4), eighths(32, 3, size, size))
    assert 1 <= explanation.text("loops").count("= dot(") <= products


def test_one_graph_serves_every_size():
    calls = [
        forward(eighths(batch, 4, height, 9 - height // 2), kernel, None, 2, 1, 1, transposed)
        for batch, height in [(2, 6), (3, 7), (2, 8), (1, 1), (4, 13), (2, 2)]
        for transposed in [False, True]
    ]
    check_direct([each for call in calls for each in both(call)], shared={})


@pytest.mark.parametrize("dynamic", [False, True])
def test_layers_in_a_row(dynamic):
    def block(x, first, depthwise, last):
        x = functional.max_pool2d(functional.conv2d(x, first, None, 2, 1).relu(), 3, 2, 1)
        return functional.conv_transpose2d(functional.conv2d(x, depthwise, None, 1, 1, 1, 9), last, None, 2)

    shapes = [(2, 3, 13, 18), (9, 3, 3, 3), (9, 1, 3, 3), (9, 4, 2, 2)]
    cases = [
        case(block, *(arrange(eighths(*shape).round()).requires_grad_() for shape in shapes))
        for arrange in [torch.clone, channels_last]
    ]
    check_compiled(cases, dynamic=dynamic)


def test_long_sums_are_as_accurate_as_eagers():
    """The other cases' sums are exact, so they say nothing of rounding."""
    x, weight, grad = torch.randn(8, 64, 20, 20), torch.randn(32, 64, 3, 3), torch.randn(8, 32, 20, 20)
    settings = [[1, 1], [1, 1], [1, 1], False, [0, 0], 1]

    def results(run, x, weight, grad):
        gradients = run(
            aten.convolution_backward.default, (grad, x, weight, [32], *settings, [True] * 3), [0] * 3
        )
        return [run(aten.convolution.default, (x, weight, None, *settings), 0), *gradients]

    def eagerly(operator, args, _):
        return operator(*args)

    ours = results(lambda operator, args, like: call_directly(operator, args, {}, like), x, weight, grad)
    eager, truth = (
        results(eagerly, x, weight, grad),
        results(eagerly, x.double(), weight.double(), grad.double()),
    )
    for got, expected, exact in zip(ours, eager, truth, strict=True):
        assert (got - exact).norm() <= 2 * (expected - exact).norm()
