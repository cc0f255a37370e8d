"""Grid sampling: every mode, ties between pixels, and coordinates that are huge or not finite."""

import itertools

import pytest
import torch
from judging import DTYPES, case, tensors
from operands import eighths, formats, ramp
from running import call_directly, check_compiled, check_direct

aten = torch.ops.aten

LINEAR, NEAREST, CUBIC = range(3)
MODES = list(itertools.product(range(3), range(3)))


def sample(x, grid, *settings, mask=(True, True)):
    name = f"grid_sampler_{x.dim() - 2}d"
    grad = eighths(*x.shape[:2], *grid.shape[1:-1], dtype=x.dtype)
    return [
        case(getattr(aten, name).default, x, grid, *settings),
        case(getattr(aten, f"{name}_backward").default, grad, x, grid, *settings, list(mask)),
    ]


def image(rank):
    return ramp(2, 3, *[2, 4, 5][-rank:]) / 8


def points(rank):
    return eighths(2, *[2, 3, 4][-rank:], rank)


def far(rank, *coordinates):
    grid = torch.zeros(2, *[1] * (rank - 1), len(coordinates), rank)
    grid[..., 0] = torch.tensor(coordinates)
    return grid


def each(lists):
    return [call for calls in lists for call in calls]


CALLS = {
    "modes": each(
        sample(image(rank), points(rank), *modes, corners)
        for rank, modes, corners in itertools.product([2, 3], MODES, [False, True])
    ),
    "huge": each(
        sample(image(rank), far(rank, 1e30, -1e30, 3e9, 1e5 + 0.3), *modes, False)
        for rank, modes in itertools.product([2, 3], MODES)
    ),
    # Eager's 2-D backward reads outside the image for these, if it is linear and pads.
    "not_finite": each(
        sample(image(rank), far(rank, torch.nan, torch.inf, -torch.inf), mode, padding, False)[
            : 1 if (rank, mode) == (2, LINEAR) and padding else 2
        ]
        for rank, (mode, padding) in itertools.product([2, 3], MODES)
    ),
    "one_pixel": each(sample(ramp(2, 1, 1, 1), points(2), mode, 2, True) for mode in range(3)),
    "layouts": each(
        sample(x, grid, LINEAR, 0, False, mask=(x.is_contiguous(), True))
        for x, grid in zip(formats(image(2)), formats(points(2)), strict=True)
    ),
    "empty": sample(image(2)[:, :0], points(2), 0, 0, False)
    + sample(image(2), points(2)[:, :0], 0, 0, False),
    "dtypes": [
        case(aten.grid_sampler_2d.default, image(2).to(dtype), (points(2) / 1.3).to(dtype), NEAREST, 2, False)
        for dtype in DTYPES
    ],
    "affine": [
        case(aten.affine_grid_generator.default, eighths(2, len(size), len(size) + 1), [2, 1, *size], corners)
        for size in [(4, 5), (1, 3), (2, 3, 4)]
        for corners in [False, True]
    ],
    "refusals": [
        case(aten.grid_sampler_2d.default, *tensors, 0, 0, False)
        for tensors in [
            (image(2), points(2)[:1]),
            (image(2), points(3)),
            (image(2), points(2)[..., :1]),
            (image(2)[..., :0], points(2)),
            (image(2), points(2).double()),
        ]
    ]
    + [
        case(aten.grid_sampler_2d_backward.default, image(2), image(2), points(2), 0, 0, False, [True, True]),
        case(aten.affine_grid_generator.default, eighths(2, 2, 3), [2, 1, 3], False),
        case(aten.affine_grid_generator.default, eighths(2, 2, 2), [2, 1, 3, 3], False),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


def test_affine_gradients_trace_with_symbolic_sizes():
    def grid_for(theta, x):
        return torch.nn.functional.affine_grid(theta, x.shape, align_corners=x.dim() == 4)

    calls = [case(grid_for, eighths(2, rank, rank + 1).requires_grad_(), image(rank)) for rank in [2, 3]]
    check_compiled(calls, dynamic=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bit_floats_blend_as_float32_does(dtype):
    for rank, mode, padding in itertools.product([2, 3], [LINEAR, CUBIC], range(3)):
        for call in sample(image(rank).to(dtype), (points(rank) / 1.3).to(dtype), mode, padding, False):
            wide = call.with_tensors(torch.Tensor.float)
            expected = tensors(wide.function(*wide.args))
            like = expected if len(expected) > 1 else expected[0]
            results = tensors(call_directly(call.function, call.args, {}, like))
            torch.testing.assert_close(results, [own.to(dtype) for own in expected])
