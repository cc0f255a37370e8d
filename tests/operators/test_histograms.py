"""Histograms: elements on edges and outside them, and ranges without width."""

import pytest
import torch
from judging import FLOATS, INTEGERS, case
from operands import eighths, ramp
from running import call_directly, check_direct

aten = torch.ops.aten
INF, NAN = float("inf"), float("nan")

tenths = torch.arange(-12, 113) / 10
odd = torch.tensor([NAN, -INF, INF, -0.0, 1, 10])
points, edges, whole = ramp(5, 8, 2), torch.tensor([-3, 0, 0, 1, 10.0]), ramp(30).abs().long()

CALLS = {
    "edges": [
        call
        for x in (torch.cat([tenths, odd]).to(dtype) for dtype in FLOATS)
        for call in [
            case(aten.histc.default, x, 30, 0.1, 9.1, values="exact"),
            case(aten.histogram.bin_ct, x, 30, range=[0.1, 9.1]),
            case(aten.histogram.bins_tensor, x, edges.to(x.dtype), density=True),
        ]
    ],
    "ranges": [
        case(operator, x, 4)
        for operator in (aten.histc.default, aten.histogram.bin_ct)
        for x in (tenths, ramp(0), torch.tensor(2.0), torch.full((3,), 1e10), torch.tensor([0, 1e38, 3e38]))
    ]
    + [case(aten.histc.default, tenths, 3, 2, 2), case(aten.histogram.bin_ct, tenths, 3, range=[2, 2])],
    "points": [
        case(aten._histogramdd_bin_edges.default, points, [2, 3]),
        case(aten._histogramdd_from_bin_cts.default, points, [2, 3], weight=eighths(5, 8), density=True),
        case(aten._histogramdd_from_bin_cts.default, points.mT[..., :2], [4, 1], range=[0, 4, -9, 3]),
        case(aten._histogramdd_from_bin_cts.default, ramp(3, 0), []),
        case(aten._histogramdd_from_bin_tensors.default, points, [edges, edges[2:]], weight=eighths(5, 8)),
    ],
    "bincount": [case(aten.bincount.default, whole.to(dtype), minlength=20) for dtype in INTEGERS]
    + [case(aten.bincount.default, whole, eighths(30, dtype=dtype)) for dtype in [*FLOATS, torch.int32]]
    + [case(aten.bincount.default, whole[:0], ramp(0), 2), case(aten.bincount.default, whole * 0)],
    "refusals": [
        case(aten.histc.default, whole),
        case(aten.histc.default, tenths, 0),
        case(aten.histc.default, odd),
        case(aten.histc.default, tenths, 3, 2, 1),
        case(aten.histogram.bin_ct, tenths.half()),
        case(aten.histogram.bin_ct, tenths, 0),
        case(aten.histogram.bin_ct, tenths, range=[0, INF]),
        case(aten.histogram.bin_ct, tenths, range=[0]),
        case(aten.histogram.bin_ct, tenths, weight=tenths.double()),
        case(aten.histogram.bins_tensor, tenths, edges[:1]),
        case(aten.histogram.bins_tensor, tenths, edges.double()),
        case(aten._histogramdd_from_bin_cts.default, points, [2]),
        case(aten._histogramdd_from_bin_tensors.default, edges, [edges]),
        case(aten.bincount.default, tenths),
        case(aten.bincount.default, whole - 1),
        case(aten.bincount.default, torch.tensor([2**63 - 1])),
        case(aten.bincount.default, whole, edges),
        case(aten.bincount.default, whole, minlength=-1),
        case(aten.bincount.default, whole.view(5, 6)),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


def test_a_count_is_rounded_once():
    """Eager adds in float16, and so stops at 2048 for each thread."""
    x = torch.ones(5000, dtype=torch.float16)
    assert call_directly(aten.histc.default, (x, 1), {}, like=x).tolist() == [5000]
