"""Pooling and its gradients: layouts, ties, NaN and windows that stick out."""

import itertools

import pytest
import torch
from judging import DTYPES, case
from operands import eighths, formats, ramp
from running import check_compiled, check_direct

aten = torch.ops.aten


def operators(name, rank):
    name = name.format(f"{rank}d")
    return getattr(aten, name).default, getattr(aten, f"{name}_backward").default


def maximum(x, rank, kernel, stride, padding=0, dilation=1, ceil_mode=False):
    forward, backward = operators("max_pool{}_with_indices", rank)
    settings = [*([each] * rank for each in (kernel, stride, padding, dilation)), ceil_mode]
    values, indices = forward(x, *settings)
    return [
        case(forward, x, *settings),
        case(backward, eighths(*values.shape).to(x.dtype), x, *settings, indices),
    ]


def average(x, rank, kernel, stride, padding=0, ceil_mode=False, count_include_pad=True, divisor=None):
    forward, backward = operators("avg_pool{}", rank)
    settings = [*([each] * rank for each in (kernel, stride, padding)), ceil_mode, count_include_pad, divisor]
    return [case(forward, x, *settings), case(backward, forward(x, *settings), x, *settings)]


def adaptive(x, *size):
    forward, backward = operators("adaptive_max_pool{}", len(size))
    calls = [
        case(forward, x, list(size)),
        case(backward, forward(x, size)[0].nan_to_num(1, 2, 3), x, forward(x, size)[1]),
    ]
    forward, backward = operators("_adaptive_avg_pool{}", len(size))
    return [*calls, case(forward, x, list(size)), case(backward, forward(x, size), x)]


def fractional(x, kernel, *size):
    forward, backward = operators("fractional_max_pool{}", len(size))
    settings = [[kernel] * len(size), list(size)]
    samples = eighths(2, x.size(-len(size) - 1), len(size)).abs() / 2.1
    values, indices = forward(x, *settings, samples)
    return [
        case(forward, x, *settings, samples),
        case(backward, eighths(*values.shape), x, *settings, indices),
    ]


def each(lists):
    return [call for calls in lists for call in calls]


image = ramp(2, 3, 7, 9)
specials = [
    image.clamp(max=0),
    image.where(image < 6, torch.nan),
    image.where(image > 8, -torch.inf),
    torch.full_like(image, -torch.inf),
]
geometries = [(3, 2, 1), (2, 3, 1), (3, 1, 0), (4, 4, 2)]

CALLS = {
    "long uneven bins": [
        case(aten.adaptive_max_pool2d.default, x, size)
        for x in formats(ramp(2, 3, 5, 130) % 7)
        for size in ([2, 3], [1, 7])
    ],
    "ties_and_nan": each(
        maximum(x, 2, *geometry, dilation, True)
        for x, geometry, dilation in itertools.product(specials, geometries[:2], [1, 2])
    )
    + each(adaptive(x, 3, 4) for x in specials),
    "overhang": each(
        average(image, 2, *geometry, ceil_mode, counted, divisor)
        for geometry, ceil_mode in itertools.product(geometries, [False, True])
        for counted, divisor in [(True, None), (False, None), (True, 5)]
    ),
    "layouts": each(
        calls
        for rank, tensors in [
            (2, formats(ramp(2, 3, 4, 5)) + formats(ramp(3, 4, 5))[1:2]),
            (3, formats(ramp(2, 3, 4, 5, 4)) + formats(ramp(3, 4, 5, 4))[3:]),
        ]
        for x in tensors
        for calls in [maximum(x, rank, 2, 2), average(x, rank, 2, 2), adaptive(x, *[2] * rank)]
    ),
    "dtypes": [
        case(function, image.to(dtype), [3, 3], [2, 2], [1, 1])
        for function in [aten.max_pool2d_with_indices.default, aten.avg_pool2d.default]
        for dtype in DTYPES
    ],
    "sizes": each(
        calls
        for shape in [(2, 3, 8, 8), (2, 3, 9, 7), (3, 2, 4, 12), (2, 3, 2, 3), (1, 3, 5, 5), (0, 3, 8, 8)]
        for x in [ramp(*shape)]
        for calls in [maximum(x, 2, 3, 2, 1, 1, True), average(x, 2, 3, 2, 1, True), adaptive(x, 4, 4)]
    ),
    "fractional": each(fractional(x, 3, 4, 5) for x in [*specials, formats(image)[1], image[0], image[:0]])
    + fractional(image, 2, 1, 8)
    + fractional(formats(ramp(2, 3, 5, 6, 7))[1], 2, 2, 3, 4)
    + [
        case(aten.fractional_max_pool2d.default, image, [3, 3], [6, 2], torch.zeros(2, 3, 2)),
        case(aten.fractional_max_pool2d.default, image, [3, 3], [2, 2], torch.zeros(2, 2, 2)),
        case(aten.fractional_max_pool3d.default, image, [2, 2, 2], [2, 2, 2], torch.zeros(1, 2, 3)),
    ],
    "one_dim": [
        call
        for x in [*formats(image[0]), image[0, 0], image[0, :0]]
        for call in [
            case(aten.avg_pool1d.default, x, [3], [2], [1], True, False),
            case(aten.avg_pool1d.default, x, [2]),
            case(aten.adaptive_avg_pool1d.default, x, [4]),
            case(aten.adaptive_avg_pool1d.default, x, [1]),
        ]
    ],
    "unpooling": [
        case(aten.max_unpool2d.default, x, torch.arange(63).view(7, 9).expand(2, 3, 7, 9) + shift, [8, 8])
        for x in formats(image)
        for shift in [-1, 1, 2]
    ]
    + [
        case(
            aten.max_unpool3d.default, x, torch.arange(120).view(x.shape) % 60, [4, 4, 4], [step] * 3, [0] * 3
        )
        for x in formats(ramp(1, 2, 3, 4, 5))[:2]
        for step in [0, 1]
    ],
    "refusals": [
        case(function, *args)
        for function in [aten.max_pool2d_with_indices.default, aten.avg_pool2d.default]
        for args in [
            (image, [0]),
            (image, [2, 2, 2]),
            (image, [2], [0]),
            (image, [2], [2], [2]),
            (image, [2], [2], [-1]),
            (image, [8]),
            (image[None], [2]),
            (image[:, :0], [2]),
        ]
    ]
    + [
        case(aten.avg_pool2d.default, image, [2], [2], [0], False, True, 0),
        case(aten.avg_pool2d_backward.default, image, image, [2], [2], [0], False, True, None),
        case(aten._adaptive_avg_pool2d.default, image[..., :0], [2, 2]),
        case(aten.adaptive_max_pool2d.default, image[..., :0], [2, 2]),
        case(aten._adaptive_avg_pool2d.default, image, [2, -1]),
        case(aten.adaptive_max_pool2d.default, image, [2]),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


def test_one_graph_serves_every_size():
    check_direct(CALLS["sizes"], shared={})


def test_fractional_gradients_trace_with_symbolic_sizes():
    volume, samples = ramp(2, 3, 5, 6, 7).requires_grad_(), torch.full((2, 3, 3), 0.25)
    pool = torch.nn.functional.fractional_max_pool3d
    check_compiled([case(pool, volume, 2, (2, 3, 4), _random_samples=samples)], dynamic=True)
