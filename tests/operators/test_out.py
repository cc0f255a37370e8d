"""The `out=` overloads, which are derived from the functional ones."""

import pytest
import torch
from declared import OVERLOADS
from judging import case
from operands import ramp
from primfuse import _native
from running import check_direct
from torch.utils._pytree import tree_map

aten = torch.ops.aten

x, y = ramp(3, 4) / 4, ramp(4, 3).t()
OPTIONS = ("dtype", "layout", "device", "pin_memory")


def out_form(operator):
    """The overload that has the operator's parameters, and then tensors for its results."""

    def parameters(overload):
        arguments = overload._schema.arguments
        dropped = OPTIONS if any(argument.name == "pin_memory" for argument in arguments) else ()
        return [
            (each.name, str(each.type)) for each in arguments if not each.is_out and each.name not in dropped
        ]

    packet = operator.overloadpacket
    forms = [getattr(packet, name) for name in packet.overloads()]
    forms = [form for form in forms if any(argument.is_out for argument in form._schema.arguments)]
    return next((form for form in forms if parameters(form) == parameters(operator)), None)


def test_every_operator_has_its_out_form():
    forms = [str(form) for form in map(out_form, OVERLOADS) if form]
    assert len(forms) > 300
    assert [form for form in forms if not _native.is_supported(form)] == []


def into(dtype, operator, /, *args, **kwargs):
    """The first `out` has the dtype, if one is given. All have gaps, and are named in reverse order."""
    form, results = out_form(operator), operator(*args, **kwargs)
    names = [argument.name for argument in form._schema.arguments if argument.is_out]
    outs = tree_map(
        lambda result: result.new_zeros(*result.shape, 2), [results] if len(names) == 1 else list(results)
    )
    outs[0] = tree_map(lambda out: out.to(dtype or out.dtype), outs[0])
    named = reversed(list(zip(names, tree_map(lambda out: out[..., 1], outs), strict=True)))
    return case(form, *args, **kwargs, **dict(named))


FUNCTIONAL = [
    (aten.add.Tensor, x, y),
    (aten.add.Scalar, x, 2),
    (aten.lt.Scalar, x, 1),
    (aten.neg.default, y),
    (aten.clamp.default, x, -1, 1),
    (aten.clamp.Tensor, x, y),
    (aten.xlogy.Scalar_Other, x, 1),
    (aten.threshold_backward.default, x, y, 0),
    (aten.mm.default, x, y.t()),
    (aten.sum.default, x),
    (aten.sum.dim_IntList, x, [1]),
    (aten.cumsum.default, x, 1),
    (aten.any.dim, x, 0),
    (aten.maximum.default, x, y),
    (aten.max.dim, x, 1),
    (aten.aminmax.default, x),
    (aten.max_pool2d_with_indices.default, x[None], [2, 2]),
    (aten.native_layer_norm.default, x, [4], None, None, 1e-5),
    (aten.full.default, [2], 0.1),
    (aten.ones_like.default, x),
    (aten.linspace.default, 0, 9, 4),
    (aten.tril_indices.default, 3, 3),
    (aten.t_copy.default, x),
]

CALLS = {
    "dtypes": [into(dtype, *call) for call in FUNCTIONAL for dtype in (None, torch.float64, torch.uint8)],
    "others": [
        into(torch.float64, aten.cat.default, [x, y]),
        into(torch.int32, aten.bernoulli.default, (x > 0).float()),
        into(None, aten.div.Tensor_mode, x, y + 9, rounding_mode="floor"),
        into(torch.float64, aten.sum.dim_IntList, x, [1], dtype=torch.float32),
        case(aten.neg.out, x, out=ramp(4).expand(3, 4)),
    ],
}


@pytest.mark.parametrize("family", CALLS)
def test_calls(family):
    check_direct(CALLS[family])
