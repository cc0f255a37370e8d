"""Composite overloads that only exported programs have, and that no sample of `op_db` reaches."""

import pytest
import torch
from judging import case
from operands import eighths
from running import check_direct

aten = torch.ops.aten
x, cube, mask = eighths(3, 4), eighths(2, 3, 4), eighths(3, 4) > 0
classes = torch.tensor([1, 0, 3])


def weights(gates, inputs, biased=True):
    return [eighths(2 * gates, *shape) / 2 for shape in [(inputs,), (2,), (), ()][: 4 if biased else 2]]


def states(gates, *shape):
    return [eighths(*shape), eighths(*shape)] if gates == 4 else eighths(*shape)


def stack(operator, gates, biased, directions, batch_first):
    layers = [weights(gates, inputs, biased) for inputs in [4] * directions + [2 * directions] * directions]
    state = states(gates, 2 * directions, 2 if batch_first else 3, 2)
    flat = [weight for layer in layers for weight in layer]
    return case(operator, cube, state, flat, biased, 2, 0.0, False, directions == 2, batch_first)


GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}

CALLS = {
    "recurrent": [
        stack(getattr(aten, name).input, gates, *settings)
        for name, gates in GATES.items()
        for settings in [(True, 1, False), (False, 2, True)]
    ],
    "cells": [
        case(getattr(aten, f"{name}_cell").default, x, states(gates, 3, 2), *weights(gates, 4, biased))
        for name, gates in GATES.items()
        for biased in [False, True]
    ],
    "layers": [
        *(case(aten._weight_norm.default, x, x.sum(1 - dim, True), dim) for dim in [0, 1]),
        *(
            case(operator.default, cube, 0.5, False)
            for operator in [
                aten.dropout_,
                aten.feature_dropout_,
                aten.alpha_dropout_,
                aten.feature_alpha_dropout_,
            ]
        ),
        *(case(operator.default, 8 * x) for operator in [aten.relu6_, aten.rrelu_, aten.selu_, aten.square_]),
        *(case(operator.default, x, 0) for operator in [aten.special_softmax, aten.special_log_softmax]),
        *(
            case(aten.embedding_bag.default, x.T, classes, torch.tensor([0, 2]), False, mode)
            for mode in [0, 1, 2]
        ),
        *(case(aten.nll_loss.default, x, classes, x[0].abs(), reduction, 0) for reduction in [0, 1, 2]),
        case(aten.nll_loss2d.default, eighths(1, 4, 1, 3), classes.view(1, 1, 3)),
    ],
    "layouts": [
        case(aten.adjoint.default, cube),
        case(aten.contiguous.default, x.T),
        case(aten.movedim.int, cube, 0, -1),
        case(aten.swapaxes.default, cube, 0, 2),
        case(aten.split.sizes, x, [1, 3], 1),
        case(aten.meshgrid.default, [x[0], x[:, 0]]),
        *(
            case(aten.fill_diagonal_.default, own, 9, wrap)
            for own in [x, eighths(7, 2)]
            for wrap in [False, True]
        ),
    ],
    "conversions": [
        case(aten.to.dtype_layout, x, dtype=torch.int32),
        case(aten.to.other, x, classes),
        case(aten.type_as.default, classes, x),
        case(aten.where.Scalar, mask, 1, 2.5),
        case(aten.where.ScalarOther, mask, x, 2),
        case(aten.where.ScalarSelf, mask, 2.5, x.long()),
        *(case(aten.special_round.default, x, decimals=decimals) for decimals in [0, 1]),
        case(aten.float_power_.Scalar, x.double(), 3),
        case(aten.float_power.Scalar, 2, x),
        case(aten.float_power.Tensor_Scalar, classes, 0.5),
    ],
    "algebra": [
        *(case(aten.matrix_power.default, x[:, :3], power) for power in [0, 1, 5]),
        case(aten.gradient.array, x, dim=[1, 0]),
        case(aten.gradient.scalararray, x, spacing=0.5, dim=[1], edge_order=2),
        case(aten.gradient.tensorarrayint, x, spacing=[torch.tensor([0.0, 1, 3, 7])], dim=1),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])
