"""The `_foreach_` forms, which are derived by rule, and the optimizers that use them."""

import copy

import pytest
import torch
from judging import case
from operands import ramp
from primfuse import _native
from running import check_direct, compiled

aten = torch.ops.aten

NAMES = [
    name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if "aten::_foreach_" in name
]
OVERLOADS = [
    operator
    for packet, _, overload in sorted(name.partition(".") for name in NAMES)
    if _native.is_supported(str(operator := getattr(getattr(aten, packet), overload or "default")))
]


def call_of(operator):
    def example(position, argument):
        tensors = [ramp(2, 3).t().abs() / 4 + position + 0.5, ramp(5).abs().double() + position + 1]
        vector = torch.tensor([0.5, 2.0] if argument.name == "scalars" else 1.5)
        examples = {"List[Tensor]": tensors, "number": 1.5, "List[number]": [2, 0.25], "Tensor": vector}
        if argument.name == "out" and "norm" in str(operator):
            return [tensor.sum() for tensor in tensors]
        return examples.get(str(argument.type), argument.default_value)

    schema = list(enumerate(operator._schema.arguments))
    args = [example(position, argument) for position, argument in schema if not argument.kwarg_only]
    kwargs = {
        argument.name: example(position, argument) for position, argument in schema if argument.kwarg_only
    }
    return case(operator, *args, **kwargs)


def test_every_derived_form():
    assert {aten._foreach_addcdiv_.Tensor, aten._foreach_pow.ScalarAndTensor} < set(OVERLOADS)
    check_direct([call_of(operator) for operator in OVERLOADS])


def test_refusals():
    x = ramp(3)
    check_direct(
        [
            case(aten._foreach_neg.default, []),
            case(aten._foreach_add.List, [x, x], [x]),
            case(aten._foreach_add.ScalarList, [x], [1, 2]),
            case(aten._foreach_mul.Tensor, [x], x),
            case(aten._foreach_div_.Scalar, [x.int()], 2),
            case(aten._foreach_addcmul.Tensor, [x], [x], [x], x),
        ]
    )


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [
        (torch.optim.Adam, {"weight_decay": 0.1}),
        (torch.optim.AdamW, {"amsgrad": True}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ],
    ids=["Adam", "AdamW", "SGD"],
)
def test_optimizer_steps(optimizer, settings, foreach):
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in [(5, 7), (9,)]]
    eager = copy.deepcopy(ours)
    our_optimizer, eager_optimizer = (
        optimizer(own, lr=0.1, foreach=foreach, **settings) for own in (ours, eager)
    )
    # An optimizer's step breaks the graph on purpose, before and after the update.
    step = compiled(our_optimizer.step, fullgraph=False)
    for _ in range(3):
        for our_parameter, eager_parameter in zip(ours, eager, strict=True):
            eager_parameter.grad = torch.randn_like(our_parameter)
            our_parameter.grad = eager_parameter.grad.clone()
        step()
        eager_optimizer.step()
        torch.testing.assert_close(ours, eager)
    torch.testing.assert_close(our_optimizer.state_dict()["state"], eager_optimizer.state_dict()["state"])
