"""Reductions, scans, norms and distances: other overloads, NaN, ties and refusals."""

import itertools

import pytest
import torch
from judging import DTYPES, FLOATS, case
from operands import eighths, ramp
from running import check_direct

aten = torch.ops.aten
T = torch.tensor
INF, NAN = torch.inf, torch.nan
ORDERS = [0.0, 0.5, 1.0, 2.0, 3.0, INF]

x = eighths(5, 6)
specials = T(list(itertools.product([-INF, -0.0, 0.0, 2.0, INF, NAN], repeat=3)))
weight = eighths(4, 3, 5)


def pdist(x, p):
    distances = aten._pdist_forward(x, p)
    grad = ramp(len(distances)) / 4
    return [
        case(aten._pdist_forward.default, x, p),
        case(aten._pdist_backward.default, grad, x, p, distances),
    ]


def weight_norm(v, dim):
    g = (torch.norm_except_dim(v, 1, dim) / 4).contiguous()
    w, norms = aten._weight_norm_interface(v, g, dim)
    return [
        case(aten._weight_norm_interface.default, v, g, dim),
        case(aten._weight_norm_interface_backward.default, ramp(*w.shape, dtype=w.dtype), v, g, norms, dim),
    ]


def group_norm(x):
    return case(aten.native_group_norm.default, x, None, None, *x.shape[:2], x.size(2), 2, 1e-5)


CALLS = {
    "group_statistics": [
        group_norm(rows)
        for length in (3, 40)
        for rows in [8192 + eighths(2, 6, length), torch.full((2, 6, length), 1e6 + 0.1)]
    ],
    "variances": [
        case(overload, x, *settings)
        for packet in [aten.var, aten.std, aten.var_mean, aten.std_mean]
        for overload, settings in [
            (packet.default, []),
            (packet.default, [False]),
            (packet.dim, [[0]]),
            (packet.dim, [None, False, True]),
        ]
    ],
    "norms": [
        case(aten.norm.Scalar, x),
        case(aten.norm.Scalar, x, 0),
        case(aten.norm.ScalarOpt_dtype, x, None, dtype=torch.float64),
        case(aten.norm.ScalarOpt_dim, x, -INF, [1], True),
        case(aten.norm.ScalarOpt_dim_dtype, x.half(), 3, [], False, dtype=torch.float32),
        case(aten.dist.default, x.long(), x[0], 1),
        case(aten.renorm_.default, x.t(), 1, 0, 4.5),
        case(aten.renorm.default, specials, 2, 0, 1),
        *(call for dtype in FLOATS for dim in (0, 2) for call in weight_norm(weight.to(dtype), dim)),
    ],
    "nan_and_ties": [
        case(operator, rows, dim, values="exact")
        for operator in [aten.cummax.default, aten.cummin.default, aten.max.dim, aten.min.dim]
        for rows, dim in [(specials, 1), (specials.t().half(), 0), (specials.flatten(), 0)]
    ]
    + [case(aten.cummax.default, ramp(3, 40).clamp(0, 5).to(dtype), 1) for dtype in DTYPES]
    + [
        case(aten.logcumsumexp.default, specials, 1),
        case(aten._logcumsumexp.default, T([[0, -20, -1e4, 1e4, 1e4], [-1e30, 1e30, 0, 0, 0]]), 1),
        case(aten.aminmax.default, specials, dim=1),
        *(case(aten.var_mean.correction, specials.to(dtype), [1]) for dtype in FLOATS),
        case(aten.nansum.default, specials, [1]),
        case(aten.nansum.default, T([NAN, 1.5, 1.5]), dtype=torch.int64),
        case(aten.count_nonzero.default, specials, 1),
        case(aten.count_nonzero.dim_IntList, specials, []),
    ],
    "long_rows": [
        case(aten.logcumsumexp.default, torch.full((2**18,), 0.1).index_fill(0, T(0), 1), 0),
        case(aten.nansum.default, torch.full((2**21 + 5,), 0.1)),
    ],
    "distances": [
        *(call for p in ORDERS for call in pdist(x.clamp(-0.5, 0.5)[[0, 1, 2, 1, 4]], p)),
        *(call for rows in [1, 2, 3, 8, 67] for call in pdist(eighths(rows, 9), 1.0)),
        *(case(aten._pdist_forward.default, specials[::13].contiguous(), p) for p in ORDERS),
        *(case(aten._cdist_forward.default, specials[::13], x[:, :3], p, None) for p in ORDERS),
        case(aten._cdist_forward.default, eighths(2, 30, 6), x, 2.0, None),
    ],
    "refusals": [
        case(aten.aminmax.default, x[:0]),
        case(aten.amax.default, torch.ones([1] * 65), [-1]),
        case(aten.aminmax.default, x[:0], dim=0),
        case(aten.cummax.default, x[:0], 2),
        case(aten.logcumsumexp.default, x.long(), 0),
        case(aten.norm.Scalar, x.long()),
        case(aten.norm.Scalar, x[:0], -1),
        case(aten.dist.default, x, x.t()),
        case(aten.renorm.default, x, 0, 0, 1),
        case(aten.renorm.default, x, 2, 0, -1),
        case(aten.renorm.default, x[0], 2, 0, 1),
        case(aten._cdist_forward.default, x, x.t(), 1.0, None),
        case(aten._cdist_forward.default, x, x, -1.0, None),
        case(aten._cdist_forward.default, x, x, 1.0, 3),
        case(aten._cdist_forward.default, x.half(), x.half(), 1.0, None),
        case(aten._pdist_forward.default, x.t()),
        case(aten.glu.default, x, 0),
        case(aten.glu.default, x[0, 0]),
        case(aten._prelu_kernel.default, x, x.half()),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


def test_sizes_and_orders_that_arrive_at_run_time():
    check_direct(CALLS["distances"], late=[float], shared={})
