"""The table of operators agrees with PyTorch's schemas, and none of it goes untested."""

import importlib
from pathlib import Path

import pytest
import torch
from declared import OVERLOADS, PARAMETERS, POINTWISE, in_place_form
from primfuse import _native
from primfuse._fx import _name
from primfuse.conformance.entries import ENTRIES
from recording import recorded_operators
from test_fused_layers import RECURRENT
from test_python_numbers import FUNCTIONS

# A schema gives these defaults by their numbers.
NUMBERED = {("dtype", "4"): torch.int64, ("memory_format", "0"): "contiguous_format"}


@pytest.mark.parametrize("operator", OVERLOADS, ids=str)
def test_signature(operator):
    declared, schema = dict(PARAMETERS[str(operator)]), operator._schema.arguments
    positional = [argument.name for argument in schema if not argument.kwarg_only]
    assert list(declared)[: len(positional)] == positional
    for argument in schema:
        default = declared.pop(argument.name)
        if argument.has_default_value():
            named = NUMBERED.get((argument.name, repr(argument.default_value)), argument.default_value)
            assert default == [named], argument.name
    assert all(declared.values()), "a parameter that only other overloads have needs a default"


def test_all_of_core_aten_is_native_but_the_fourier_transforms():
    names = [name.removeprefix("aten::").partition(".") for name in torch._C._dispatch_get_all_op_names()]
    overloads = [
        getattr(getattr(torch.ops.aten, packet), overload or "default")
        for packet, _, overload in names
        if "::" not in packet
    ]
    core = [str(overload) for overload in overloads if torch.Tag.core in overload.tags]
    assert len(core) >= 193
    assert {name for name in core if not _native.is_supported(name)} == {
        "aten._fft_c2r.default",
        "aten._fft_r2c.default",
    }


def test_every_operator_is_held_to_eager():
    families = [importlib.import_module(path.stem) for path in Path(__file__).parent.glob("test_*.py")]
    groups = [group for family in families for group in getattr(family, "CALLS", {}).values()]
    tested = [*POINTWISE, *filter(None, map(in_place_form, POINTWISE)), *FUNCTIONS, *RECURRENT]
    tested += [case.function for group in groups for case in group]
    tested += [operator for entry in ENTRIES.values() for operator in recorded_operators(entry)]
    # Every call with several results goes through getitem, and the gradient of sgn is a zero tensor.
    assert set(PARAMETERS) - set(map(_name, tested)) == {
        "operator.getitem",
        "aten._efficientzerotensor.default",
    }
