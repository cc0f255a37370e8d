"""Batch norm and group norm: each form, layouts and mixed dtypes."""

import pytest
import torch
from judging import case
from operands import eighths, formats, ramp
from running import check_direct

aten = torch.ops.aten
weight, bias, mean, var = eighths(4), ramp(4), ramp(4) / 4, ramp(4).abs() + 1
everything = [True] * 3


def batch_norms(x):
    statistics = [x, weight, bias, mean, var]
    saved = aten.native_batch_norm(x, weight, bias, None, None, True, 0.1, 1e-5)[1:]
    grad = eighths(*x.shape, dtype=x.dtype)
    return [
        call
        for training in [True, False]
        for call in [
            case(aten._native_batch_norm_legit_functional.default, *statistics, training, 0.25, 1e-5),
            case(
                aten.native_batch_norm_backward.default,
                grad,
                x,
                weight,
                mean,
                var,
                *saved,
                training,
                1e-5,
                everything,
            ),
        ]
    ]


def group_norms(x):
    sizes = [x.size(0), 4, x[0, 0].numel(), 2]
    _, *saved = aten.native_group_norm(x, weight, bias, *sizes, 1e-5)
    grad = torch.empty_like(x).copy_(eighths(*x.shape))
    return [
        case(aten.native_group_norm.default, x, weight, bias, *sizes, 1e-5),
        case(aten.native_group_norm_backward.default, grad, x, *saved, weight, *sizes, everything),
    ]


x = ramp(3, 4, 5, 2)
shapes = [(3, 4, 9), (3, 4, 5, 2), (1, 4, 3, 3), (2, 4, 2, 3, 2)]
statistics = [x, weight, bias, mean, var]

CALLS = {
    "forms": [
        case(aten._native_batch_norm_legit_no_training.default, *statistics, 0.1, 1e-5),
        case(aten._native_batch_norm_legit.no_stats, x, None, bias, True, 0.1, 1e-5),
        case(aten._batch_norm_with_update_functional.default, *statistics, 0.1, 1e-5),
        case(aten._batch_norm_no_update.default, *statistics, 0.1, 1e-5),
        case(aten.native_batch_norm.default, torch.ones(2, 4), None, None, None, None, True, 0.1, 0.0),
        case(aten.native_batch_norm.default, x + 1000, *statistics[1:], True, 0.1, 1e-5),
        case(aten.native_batch_norm.default, x[:0], *statistics[1:], False, 0.1, 1e-5),
    ],
    "batch_layouts": [call for shape in shapes for x in formats(ramp(*shape)) for call in batch_norms(x)],
    "expanded_statistics": [
        case(aten.native_batch_norm.default, image, weight, bias, given, var, False, 0.1, 1e-5)
        for image in [ramp(3, 3, 4).permute(2, 0, 1)[None]]
        for given in [mean, mean[:1].expand(4)]
    ],
    "group_layouts": [
        call for shape in shapes[1:] for x in formats(ramp(*shape))[:2] for call in group_norms(x)
    ],
    "float32_parameters": [
        call
        for dtype in [torch.bfloat16, torch.float16]
        for call in batch_norms(x.to(dtype)) + group_norms(x.to(dtype))
    ],
    "refusals": [
        case(aten.native_batch_norm.default, x[:0], *statistics[1:], True, 0.1, 1e-5),
        case(aten.native_batch_norm.default, x.int(), None, None, None, None, True, 0.1, 1e-5),
        case(aten.native_batch_norm.default, x, weight.double(), None, None, None, True, 0.1, 1e-5),
        case(aten.native_batch_norm.default, x, None, None, mean, None, True, 0.1, 1e-5),
        case(aten.native_group_norm.default, x, None, None, 3, 4, 10, 3, 1e-5),
        case(aten.native_group_norm.default, x, weight[:3], None, 3, 4, 10, 2, 1e-5),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])
