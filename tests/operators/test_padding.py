"""Reflected and repeated edges, and an image's windows as columns."""

import pytest
import torch
from judging import DTYPES, case
from operands import eighths, formats, ramp
from running import check_direct

aten = torch.ops.aten


def padded(x, *padding):
    calls = []
    for edge in ["reflection", "replication"]:
        name = f"{edge}_pad{len(padding) // 2}d"
        forward, backward = getattr(aten, name).default, getattr(aten, f"{name}_backward").default
        grad = eighths(*forward(x, padding).shape)
        calls += [case(forward, x, list(padding)), case(backward, grad, x, list(padding))]
    return calls


def columns(x, *settings):
    unfolded = aten.im2col(x, *settings)
    return [
        case(aten.im2col.default, x, *settings),
        case(aten.col2im.default, unfolded, list(x.shape[-2:]), *settings),
    ]


image = ramp(2, 3, 4, 5)
window = [[2, 3], [1, 1], [1, 0], [1, 2]]

CALLS = {
    "widths": [
        call
        for widths in [(0, 0), (3, 3), (0, 2), (-2, 3), (3, -2), (-4, 3), (3, -5), (-1, -1)]
        for call in padded(ramp(2, 4), *widths) + padded(image, 1, 0, *widths)
    ],
    "layouts": [call for x in formats(image) for call in padded(x, 1, 2, 2, 1) + columns(x, *window)]
    + [call for x in formats(ramp(2, 3, 2, 3, 4))[:3] for call in padded(x, 1, 2, 2, -1, 1, 1)]
    + padded(formats(image)[1], 1, 1, 1, 1, 1, 1)
    + padded(formats(image[0])[1], 1, 1),
    "windows": [
        call
        for x in [ramp(2, 7, 9), ramp(0, 2, 7, 9)]
        for settings in [window, [[3, 2], [2, 3], [2, 1], [3, 1]], [[2, 2], [1, 1], [0, 0], [4, 4]]]
        for call in columns(x, *settings)
    ],
    "empty_batch": padded(image[:0], 1, 2, 2, 1),
    "dtypes": [
        call
        for dtype in DTYPES
        for call in [
            case(aten.reflection_pad2d.default, image.to(dtype), [1, 2, 2, 1]),
            case(aten.im2col.default, image.to(dtype), *window),
            case(aten.col2im.default, ramp(6, 10, dtype=dtype), [4, 5], *window),
        ]
    ],
    "refusals": [
        case(aten.reflection_pad2d.default, image, [5, 0, 0, 0]),
        case(aten.reflection_pad2d.default, image[:, :0], [1, 1, 1, 1]),
        case(aten.replication_pad1d.default, image, [1, 1]),
        case(aten.replication_pad2d.default, image, [1, 1]),
        case(aten.replication_pad2d.default, image, [-3, -2, 0, 0]),
        case(aten.replication_pad2d_backward.default, image, image, [1, 1, 1, 1]),
        case(aten.im2col.default, image, [5, 5], [1, 1], [0, 0], [1, 1]),
        case(aten.im2col.default, image, [2, 2], [1, 1], [0, 0], [0, 1]),
        case(aten.im2col.default, image[:, :0], *window),
        case(aten.col2im.default, ramp(7, 10), [4, 5], *window),
        case(aten.col2im.default, ramp(6, 11), [4, 5], *window),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


def test_sizes_are_symbolic():
    check_direct(CALLS["widths"], late=[int], shared={})
