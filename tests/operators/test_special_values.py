"""Every overload of every pointwise operator, on the extremes of every dtype and on mixed dtypes."""

import itertools
import math

import pytest
import torch
from declared import POINTWISE, in_place_form
from judging import DTYPES, Case
from running import check_direct

# Their results involve at most one rounding, so they must equal eager's to the bit.
EXACT = """
    add sub rsub mul div neg abs sign sgn copysign floor ceil trunc round fmod signbit nan_to_num where relu
    threshold threshold_backward masked_fill nextafter frexp heaviside angle deg2rad rad2deg
""".split()  # noqa: SIM905

# For large integers, eager rounds their phase to float32 and loses it. The accuracy tests cover those.
WAVES = ["special_airy_ai", *(f"special_bessel_{name}" for name in ("j0", "j1", "y0", "y1"))]

FRACTIONS = [0.0, -0.0, 0.1, -0.3, 0.5, 1.0, -1.5, 2.5, 3.7, -7.25, 20.5, -88.5, 1e3]
OTHER_ARGUMENTS = {
    "rounding_mode": [None, "trunc", "floor"],
    "approximate": ["none", "tanh"],
    "n": [0, 2, 3],
    "p": [2],
    "decimals": [1],
    "reduction": [0, 1],
    "eps": [None, 0.2],
    "is_result": [False, True],
    "self_is_result": [False],
    "min": [-2, 0.1],
    "max": [3, 1.7],
    "max_val": [3],
    "alpha": [1, 2],
}


@pytest.fixture(autouse=True)
def eager_without_onednn():
    """oneDNN, which takes over some calls of gelu, differs from eager's own code at infinity."""
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        yield


def elements(dtype):
    """Sixteen, so that eager computes their pairs in whole vectors."""
    if dtype.is_floating_point:
        return torch.tensor([*FRACTIONS, math.inf, -math.inf, math.nan], dtype=dtype)
    if dtype is torch.bool:
        return torch.tensor([True, False] * 8)
    ends = torch.iinfo(dtype)
    return torch.tensor([0, 1, -1, 2, -2, 3, -3, 5, 7, -8, 31, 33, 64, 100, ends.max, ends.min + 1]).to(dtype)


def calls(operator, dtypes, numbers):
    """The operator's first two tensors take each pair of elements. `dtypes` repeats over its tensors."""
    choices, order = {}, itertools.count()
    for argument in operator._schema.arguments:
        if argument.name in ("condition", "mask"):
            choices[argument.name] = [torch.arange(256) % 3 == 0]
        elif "Tensor" in str(argument.type):
            position = next(order)
            own = elements(dtypes[position % len(dtypes)])
            if operator.overloadpacket.__name__ in WAVES and own.dtype in (
                torch.int16,
                torch.int32,
                torch.int64,
            ):
                own = own.clamp(-100, 100)
            if argument.name == "n":
                # A polynomial's degree multiplies its steps, and the error of a rounded argument.
                own = own.masked_fill(own.isfinite() & (own > 100), 100)
            choices[argument.name] = [
                own.repeat_interleave(16) if position == 1 else own.roll(position).repeat(16)
            ]
        else:
            choices[argument.name] = OTHER_ARGUMENTS.get(argument.name, numbers)
    for chosen in itertools.product(*choices.values()):
        given = list(zip(operator._schema.arguments, chosen, strict=True))
        args = tuple(value for argument, value in given if not argument.kwarg_only)
        kwargs = {argument.name: value for argument, value in given if argument.kwarg_only}
        scaled = dict(zip(choices, chosen, strict=True)).get("alpha", 1) != 1
        exact = operator.overloadpacket.__name__ in EXACT and not scaled
        yield Case(operator, args, kwargs, "exact" if exact else "close")


@pytest.mark.parametrize("operator", POINTWISE, ids=str)
def test_extremes(operator):
    check_direct([case for dtype in DTYPES for case in calls(operator, [dtype], [0.1, 3])])


@pytest.mark.parametrize("operator", POINTWISE, ids=str)
def test_numbers_at_run_time(operator):
    cases = [
        case for dtype in (torch.float32, torch.bfloat16) for case in calls(operator, [dtype], [0.5, 0.3])
    ]
    check_direct(cases, late=[float])


@pytest.mark.parametrize("operator", [form for form in map(in_place_form, POINTWISE) if form], ids=str)
def test_in_place(operator):
    mixes = [[torch.float32], [torch.int32], [torch.int32, torch.float32], [torch.float16, torch.float64]]
    check_direct([case for dtypes in mixes for case in calls(operator, dtypes, [3])])


@pytest.mark.parametrize("name", ["add", "mul", "div", "lt", "maximum"])
def test_promotion(name):
    operator = getattr(torch.ops.aten, name)
    operator = operator.default if name == "maximum" else operator.Tensor
    operands = [elements(dtype)[index] for dtype in DTYPES for index in (slice(2, 10), 3)]
    numbers = [] if name in ("lt", "maximum") else [True, 300, 0.1]
    pairs = itertools.product(operands, operands + numbers)
    check_direct([Case(operator, pair, values="exact") for pair in pairs])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_16_bit_logarithm_is_rounded_before_it_is_multiplied(dtype):
    x, y, aten = torch.linspace(-3, 3, 99).to(dtype), torch.linspace(0.1, 9, 99).to(dtype), torch.ops.aten
    calls = [(aten.xlogy.Tensor, x, y), (aten.special_xlog1py.default, x, y), (aten.special_entr.default, y)]
    check_direct(Case(operator, args, {}, "exact") for operator, *args in calls)


def test_bessel_i_overflows_where_eagers_does():
    aten, edges = (
        torch.ops.aten,
        [torch.tensor([88.72, 88.73, 91]), torch.tensor([709.78, 709.79, 713]).double()],
    )
    operators = [aten.i0, aten.special_i1, aten.special_modified_bessel_i0, aten.special_modified_bessel_i1]
    check_direct(Case(own.default, (torch.cat([x, -x]),)) for own in operators for x in edges)
