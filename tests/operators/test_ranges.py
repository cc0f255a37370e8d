"""Evenly spaced numbers and window functions."""

import itertools

import pytest
import torch
from judging import DTYPES, FLOATS, case
from running import check_direct

aten = torch.ops.aten

ENDS = [(0, 1), (-3.7, 100.1), (90, 7), (0, 1e6)]

CALLS = {
    "linspace": [
        case(aten.linspace.default, *ends, steps, dtype=dtype, values="exact")
        for ends, steps, dtype in itertools.product(ENDS, [1, 2, 301], DTYPES)
    ]
    + [case(aten.linspace.default, 0, 1, steps) for steps in (0, -1)]
    + [case(aten.linspace.Tensor_Scalar, start, 1, 5) for start in (torch.ones(1), torch.tensor(3).half())],
    "logspace": [
        case(aten.logspace.default, *ends, steps, base, dtype=dtype)
        for ends, base in [((0, 2), 10.0), ((6, 0), 2.0), ((-1.5, 3.3), 3.0)]
        for steps, dtype in itertools.product([0, 1, 3, 19], DTYPES)
    ]
    + [case(aten.logspace.default, 0, 15, 16, base, dtype=torch.int64) for base in (10.0, 3.0, 7.0, -2.0)],
    "windows": [
        case(operator, length, *settings, dtype=dtype)
        for operator, *settings in [
            (aten.hann_window.default,),
            (aten.hann_window.periodic, False),
            (aten.hamming_window.default,),
            (aten.hamming_window.periodic, False),
            (aten.hamming_window.periodic_alpha, True, 0.3),
            (aten.hamming_window.periodic_alpha_beta, False, 0.3, 0.9),
            (aten.bartlett_window.default,),
            (aten.bartlett_window.periodic, False),
            (aten.blackman_window.default,),
            (aten.blackman_window.periodic, False),
        ]
        for length, dtype in [
            *((n, None) for n in (-1, 0, 1, 2, 7)),
            *((400, each) for each in FLOATS),
            (3, torch.int32),
        ]
    ],
}


@pytest.mark.parametrize("family", CALLS)
def test_calls(family):
    check_direct(CALLS[family])


def test_ends_and_steps_that_arrive_at_run_time():
    cases = [case(aten.linspace.default, -0.3, 7.1, steps, values="exact") for steps in (5, 8, 41, 1)]
    bounds = [(0.5, 7.0, 0.25), (3.0, -1.0, -0.3), (1.0, 0.0, 1.0), (0.0, 1.0, 0.0), (0.0, torch.inf, 1.0)]
    cases += [case(aten.arange.start_step, *each) for each in bounds]
    check_direct(cases, late=[int, float], shared={})
