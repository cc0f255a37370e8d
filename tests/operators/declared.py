"""primfuse's table of operators, as PyTorch's own objects."""

import functools

import torch
import torch._inductor.inductor_prims  # noqa: F401 (defines prims.fma)
from primfuse import _native

PARAMETERS = _native.operators()

OVERLOADS = [
    functools.reduce(getattr, name.split("."), torch.ops)
    for name in sorted(PARAMETERS)
    if name.startswith(("aten.", "prims."))
]

# PyTorch does not tag all that is pointwise, and tags some that is not a function of elements.
_UNTAGGED = """
    floor_divide hardswish hardswish_backward hardsigmoid_backward hardtanh_backward hardshrink_backward
    softshrink_backward leaky_relu_backward elu_backward softplus_backward mish_backward mse_loss_backward
    rsub
""".split()  # noqa: SIM905
_MISTAGGED = ["clone", "convert_element_type", "rrelu"]

POINTWISE = [
    operator
    for operator in OVERLOADS
    if (torch.Tag.pointwise in operator.tags or operator.overloadpacket.__name__ in _UNTAGGED)
    and operator.overloadpacket.__name__ not in _MISTAGGED
    and not operator._schema.is_mutable
]


def in_place_form(operator):
    """The overload of `name_` with the operator's parameters, if PyTorch has one."""

    def parameters(overload):
        return {argument.name: str(argument.type) for argument in overload._schema.arguments}

    packet = getattr(torch.ops.aten, f"{operator.overloadpacket.__name__}_", None)
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    return next((overload for overload in overloads if parameters(overload) == parameters(operator)), None)
