"""Resizing and its gradients: the pixels that are read, uint8's fixed point, layouts and refusals."""

import pytest
import torch
import torch.nn.functional as F
from judging import DTYPES, case
from operands import eighths, formats, ramp
from running import check_compiled, check_direct

aten = torch.ops.aten

NEAREST = [f"{kind}{rank}d" for kind in ["upsample_nearest", "_upsample_nearest_exact"] for rank in [1, 2, 3]]
PLAIN = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"]
ANTIALIASED = [f"_upsample_{kind}2d_aa" for kind in ["bilinear", "bicubic", "lanczos"]]
AREA = "_upsample_inter_area2d"
NAMES = [*NEAREST, *PLAIN, *ANTIALIASED, AREA]


def rank_of(name):
    return int(name.removesuffix("_aa")[-2])


def pixels(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def resize(name, x, size=None, factor=None, corners=False):
    """The `.vec` overload if there is a factor and else the plain one, and the backward of floats."""
    packet, rank = getattr(aten, name), rank_of(name)
    flag = [corners] if name in PLAIN + ANTIALIASED else []
    if factor:
        forward = case(packet.vec, x, None, *flag, [factor] * rank)
    else:
        forward = case(packet.default, x, list(size[-rank:]), *flag)
    if name == AREA or not x.is_floating_point():
        return [forward]
    output = forward.function(*forward.args)
    grad = output.copy_(eighths(*output.shape))
    backward = getattr(aten, f"{name}_backward").default
    return [forward, case(backward, grad, list(grad.shape[2:]), list(x.shape), *flag, *[factor] * rank)]


def image(name, *sizes, channels=2):
    return ramp(2, channels, *sizes[-rank_of(name) :])


def each(lists):
    return [call for calls in lists for call in calls]


IMAGES = [name for name in NAMES if rank_of(name) == 2]
infinite = ramp(1, 1, 6, 7).index_fill(3, torch.tensor([2]), torch.inf)

CALLS = {
    "factors": each(
        resize(name, image(name, 3, 5, 4), factor=factor) for name in NAMES for factor in [0.6, 1.2, 2.0, 2.2]
    ),
    "sizes": each(
        resize(name, image(name, 3, 9, 7), size, corners=corners)
        for name in NAMES
        for size, corners in [((2, 4, 11), False), ((5, 13, 3), True), ((3, 9, 1), True)]
    ),
    "rounding_of_positions": each(
        resize(name, torch.arange(float(before), dtype=dtype).view(1, 1, 1, -1), (1, after))
        for name in NEAREST[1::3]
        for dtype in [torch.float32, torch.float64]
        for before, after in [(2, 82), (14, 46), (26, 22), (30, 122), (6, 222), (62, 217), (2, 141)]
    ),
    "bytes": each(
        resize(name, pixels(1, channels, 12, 13), size, corners=corners)
        for name in IMAGES
        for channels, size, corners in [(3, (5, 4), False), (5, (17, 30), False), (1, (20, 6), True)]
    ),
    "layouts": each(
        resize(name, x, (4, 3, 6)) for name in NAMES for x in formats(image(name, 2, 4, 5, channels=4))[1:3]
    )
    + each(resize(name, pixels(6, 7, 3).permute(2, 0, 1)[None], (4, 9)) for name in IMAGES),
    "infinities": each(resize(name, infinite, size) for name in IMAGES for size in [(3, 3), (9, 7), (4, 15)]),
    "dtypes": [
        case(getattr(aten, name).default, image(name, 4, 5).abs().to(dtype), [3] * rank_of(name), *flag)
        for name, flag in [
            (NEAREST[0], []),
            (PLAIN[0], [False]),
            (PLAIN[3], [True]),
            (ANTIALIASED[0], [False]),
        ]
        for dtype in DTYPES
    ],
    "empty_batch": each(resize(name, image(name, 2, 4, 5)[:0], (3, 3, 3)) for name in NAMES),
    "refusals": [
        case(aten.upsample_nearest2d.default, ramp(1, 2, 3, 0), [2, 2]),
        case(aten.upsample_nearest2d.default, ramp(1, 0, 3, 3), [2, 2]),
        case(aten.upsample_nearest2d.default, ramp(1, 2, 3), [2, 2]),
        case(aten.upsample_bilinear2d.default, ramp(1, 2, 3, 3), [2, 0], False),
        case(aten.upsample_bilinear2d.vec, ramp(1, 2, 3, 3), None, False, None),
        case(aten.upsample_bilinear2d.vec, ramp(1, 2, 3, 3), [2, 2], False, [2.0, 2.0]),
        case(aten.upsample_bilinear2d.vec, ramp(1, 2, 3, 3), None, False, [2.0]),
        case(aten.upsample_bilinear2d_backward.default, ramp(1, 2, 3, 3), [3, 4], [1, 2, 5, 5], False),
        case(aten._upsample_inter_area2d.default, ramp(1, 2, 4, 4), [2, 2], 0.5, 0.8),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


def test_sizes_are_symbolic():
    check_direct(CALLS["sizes"], late=[int], shared={})


def test_compiled_resizes_are_eagers():
    """PyTorch's own decompositions give other pixels for all of these."""
    calls = [
        case(F.interpolate, pixels(1, 3, 12, 13), (7, 20), mode=mode) for mode in ["bilinear", "bicubic"]
    ]
    calls.append(case(F.interpolate, ramp(1, 1, 4, 4).requires_grad_(), scale_factor=2.2))
    check_compiled(calls, dynamic=True)


def test_gradients_trace_with_symbolic_sizes():
    modes = {1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["nearest", "trilinear"]}
    calls = [
        case(F.interpolate, formats(ramp(2, 2, *[3] * rank))[1].requires_grad_(), scale_factor=1.5, mode=mode)
        for rank in modes
        for mode in modes[rank]
    ]
    check_compiled([*calls, case(F.interpolate, ramp(0, 2, 3, 3), 4)], dynamic=True)


def test_other_compilers_keep_their_decompositions():
    overloads = [aten.upsample_nearest2d.default, aten.upsample_nearest2d.vec]
    before = [dict(overload.py_kernels) for overload in overloads]
    check_compiled([case(F.interpolate, ramp(1, 1, 2, 2), scale_factor=2)])
    assert [overload.py_kernels for overload in overloads] == before
