"""The orthogonal polynomials, at the degrees and arguments where their method changes."""

import math

import pytest
import torch
from judging import case
from running import check_direct

CHEBYSHEV = [f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"]
OTHERS = ["hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"]

ARGUMENTS = [-3, -1.01, -1, -0.99, -0.4, 0, 1e-3, 0.3, 0.5, 0.99, 1, 1.01, 7]
DEGREES = [-1, -0.5, 0, 1, 1.9, *range(2, 12), 30, 128, 129, 512, 513, 1e30, math.nan]

# Where eager does not take as many steps as the degree.
QUICK = {
    "chebyshev": [1, -1, 5],
    "shifted": [0, 1, 5],
    "hermite": [0, 0.5, 5],
    "laguerre": [0, -5e3],
    "legendre": [1, -1, 5],
}


def cases(name):
    operator = getattr(torch.ops.aten, f"special_{name}")
    for dtype in (torch.float32, torch.float64):
        x, n = torch.tensor(ARGUMENTS, dtype=dtype), torch.tensor(DEGREES, dtype=dtype)
        yield case(operator.default, x, n[:, None])
        yield case(operator.x_scalar, 0.3, n)
        yield case(operator.n_scalar, x, 9)
        quick = torch.tensor([*QUICK[name.split("_")[0]], math.nan], dtype=dtype)
        yield case(operator.n_scalar, quick, 2**40)
    yield case(operator.default, x.half(), n[:1].half())


CALLS = {name: list(cases(name)) for name in CHEBYSHEV + OTHERS}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])
