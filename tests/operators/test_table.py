"""The table of operators agrees with PyTorch's schemas, and none of it goes untested."""

import pytest
import test_attention_calls
import test_channel_norms
import test_fused_layers
import test_indexing
import test_other_calls
import test_products
import torch
from declared import OVERLOADS, PARAMETERS, POINTWISE, in_place_form
from entries import CENTRAL, OTHERS, dtypes_of, entries
from primfuse._fx import _name
from recording import recorded_calls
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


def test_every_operator_is_held_to_eager():
    recorded = [
        case for entry in entries(CENTRAL + OTHERS) for case in recorded_calls(entry, dtypes_of(entry)[:1])
    ]
    families = [test_other_calls, test_products, test_attention_calls, test_fused_layers]
    families += [test_channel_norms, test_indexing]
    listed = [case for family in families for cases in family.CALLS.values() for case in cases]
    tested = [*POINTWISE, *filter(None, map(in_place_form, POINTWISE)), *FUNCTIONS]
    tested += test_fused_layers.RECURRENT
    tested += [case.function for case in recorded + listed]
    # Every call with several results goes through getitem, and the gradient of sgn is a zero tensor.
    assert set(PARAMETERS) - set(map(_name, tested)) == {
        "operator.getitem",
        "aten._efficientzerotensor.default",
    }
