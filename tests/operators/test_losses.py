"""Losses: extreme inputs, mixed dtypes, layouts and refusals."""

import itertools

import pytest
import torch
import torch.nn.functional as F
import torch.nn.modules.linear_cross_entropy  # Defines the chunked operators.
from judging import FLOATS, case
from operands import eighths, ramp
from running import check_compiled, check_direct

aten = torch.ops.aten
T = torch.tensor
REDUCTIONS = range(3)

x, y = eighths(4, 6), ramp(4, 6) / 8
p, q = x.sigmoid(), y.sigmoid()
specials = T([0.0, -0.0, 1, -1, 0.5, 30, -30, 200, -200, torch.inf, -torch.inf, torch.nan])
edges = T([0, 1e-30, 0.25, 1 - 2**-24, 1])
classes = T([5, 0, 2, 2])
labels = T([[3, 0, -1, 1, 1, 1], [-1, 2, 2, 2, 2, 2], [4, 4, 1, -1, 0, 0], [5, 4, 3, 2, 1, 0]])


def grid(first, second):
    return [each.contiguous() for each in torch.meshgrid(first, second, indexing="ij")]


def with_backward(name, x, target, *settings):
    forward, backward = getattr(aten, name).default, getattr(aten, f"{name}_backward").default
    loss = forward(x, target, *settings)
    grad = (ramp(*loss.shape) / 4).to(loss.dtype)
    return [case(forward, x, target, *settings), case(backward, grad, x, target, *settings)]


def elementwise(x, target, reduction):
    return [
        *with_backward("smooth_l1_loss", x, target, reduction, 0.5),
        *with_backward("huber_loss", x, target, reduction, 0.5),
        *with_backward("soft_margin_loss", x, target, reduction),
        case(aten.binary_cross_entropy_with_logits.default, x, target, None, None, reduction),
    ]


def multilabel(x, target, reduction):
    loss, is_target = aten.multilabel_margin_loss_forward(x, target, reduction)
    return [
        case(aten.multilabel_margin_loss.default, x, target, reduction),
        case(aten.multilabel_margin_loss_forward.default, x, target, reduction),
        case(aten.multilabel_margin_loss_backward.default, loss, x, target, reduction, is_target),
    ]


def chunked(x, target, reduction, rows, weight=None, ignored=-100, wanted=(True, True, True)):
    operands = x, (eighths(5, 6) / 2).to(x.dtype), target, eighths(5).to(x.dtype), weight
    precision = "accurate", torch.promote_types(x.dtype, torch.float32)
    if reduction == "none":
        operator = torch.ops.torch_nn._linear_cross_entropy_batch_chunked_no_reduction.default
        return case(operator, *operands, ignored, rows, *precision)
    operator = torch.ops.torch_nn._linear_cross_entropy_batch_chunked.default
    return case(operator, *operands, reduction, ignored, 0.0, rows, *precision, False, *wanted)


def each(lists):
    return [call for calls in lists for call in calls]


features, words, shares = eighths(7, 6), T([4, 0, -100, 2, 2, 1, 3]), eighths(7, 5).softmax(1)

CALLS = {
    "extremes": elementwise(*grid(specials, specials), 0)
    + elementwise(*grid(specials[:7].half(), specials[:4].half()), 0)
    + each(with_backward("binary_cross_entropy", *grid(edges, edges), None, r) for r in REDUCTIONS)
    + with_backward("smooth_l1_loss", x, x.clamp(-1, 1), 0, 0.0),
    "layouts": elementwise(x.t(), y.t().contiguous(), 0)
    + elementwise(x.t().contiguous(), y.t(), 0)
    + with_backward("binary_cross_entropy", p.t(), q.t().contiguous(), q[0, :4], 0)
    + with_backward("binary_cross_entropy", p[:, None], q, None, 1),
    "mixed_dtypes": elementwise(x.half(), y, 0) + elementwise(x, y.double(), 0),
    "empty": each(elementwise(x[:0], y[:0], reduction) for reduction in REDUCTIONS),
    "margins": each(
        with_backward("multi_margin_loss", *operands, power, 0.75, weight, reduction)
        for operands in [(x, classes), (x[0], classes[0]), (x.where(x < 1.5, torch.nan), classes)]
        for power, weight, reduction in [(1, None, 0), (2, y[0], 1), (1, y[1], 2)]
    )
    + each(multilabel(x, labels, reduction) for reduction in REDUCTIONS)
    + multilabel(x[2], labels[2], 0)
    + multilabel(x[1], labels[1], 1),
    "chunks": [
        chunked(features, target, reduction, rows, weight)
        for target, reduction in itertools.product([words, shares], ["none", "mean", "sum"])
        for rows, weight in [(3, None), (2, q[0, :5]), (9, None)]
    ]
    + [chunked(features.to(dtype), words, "mean", 3) for dtype in FLOATS]
    + [chunked(features, words.clamp(min=0), "mean", 3, None, 2, (False, True, False))]
    + [chunked(features, words * 0 - 100, "mean", 3)]
    + [chunked(features[:0], words[:0], reduction, 3) for reduction in ["none", "mean", "sum"]],
    "refusals": [
        case(aten.binary_cross_entropy.default, x, q),
        case(aten.binary_cross_entropy.default, p, y),
        case(aten.binary_cross_entropy.default, p, q.double()),
        case(aten.binary_cross_entropy.default, p, q, q[:2]),
        case(aten.binary_cross_entropy_with_logits.default, x, y.long()),
        case(aten.binary_cross_entropy_with_logits.default, x, y[0]),
        case(aten.soft_margin_loss.default, x.long(), y),
        case(aten.soft_margin_loss.default, x[0], y),
        case(aten.huber_loss.default, x, y, 1, 0.0),
        case(aten.smooth_l1_loss.default, x, y, 1, -1.0),
        case(aten.smooth_l1_loss.default, x.long(), y.long()),
        case(aten.multi_margin_loss.default, x, classes + 1),
        case(aten.multi_margin_loss.default, x, classes, 3),
        case(aten.multi_margin_loss.default, x, classes[:3]),
        case(aten.multi_margin_loss.default, x, classes, 1, 1, y[0, :5]),
        case(aten.multilabel_margin_loss.default, x, labels + 1),
        case(aten.multilabel_margin_loss.default, x, labels.t()),
        chunked(features, words + 1, "sum", 3),
        chunked(features, words.int(), "sum", 3),
        chunked(features, shares[:, :4], "sum", 3),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


def test_one_graph_serves_every_number_of_chunks():
    cases = [chunked(features[:n], words[:n], "mean", rows) for n, rows in [(7, 3), (6, 3), (5, 2), (2, 4)]]
    check_direct(cases, late=[int], shared={})


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_chunked_gradients(reduction):
    options = torch.nn.LinearCrossEntropyOptions(
        batch_chunk_size=3, chunking_method=None, allow_retain_graph=True
    )

    def loss(x, weight):
        return F.linear_cross_entropy(x, weight, words, reduction=reduction, options=options)

    check_compiled([case(loss, features.clone().requires_grad_(), eighths(5, 6).requires_grad_())])
