"""The ATen calls behind PyTorch's samples, each on its own, so that tracing cannot stand in for a rule."""

import pytest
from judging import report, selected
from primfuse.conformance.entries import ENTRIES, dtypes_of
from recording import recorded_calls, refused_calls
from running import direct_difference

WITHOUT_NATIVE_CALLS = """
    broadcast_shapes conj view_as_complex sparse.mm.reduce geqrf to_sparse jiterator_unary jiterator_binary
    jiterator_4inputs_with_extra_args jiterator_binary_return_by_ref jiterator_2inputs_2outputs hash_tensor
    linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if dtypes_of(entry)])
def test_calls(name):
    """In every dtype, then the error inputs, and then with symbolic sizes.

    Symbolic calls share plans wherever the guards allow, so that a missing guard shows.
    """
    entry = ENTRIES[name]
    first, *others = (recorded_calls(entry, dtype) for dtype in dtypes_of(entry))
    static = [*first, *(case for cases in others for case in cases), *refused_calls(entry)]
    assert bool(static) != (name in WITHOUT_NATIVE_CALLS)
    if not static:
        return
    cases, symbolic = selected(static + first), {"late": [int], "shared": {}}
    differences = {
        number: direct_difference(case, **({} if number < len(static) else symbolic))
        for number, case in cases.items()
    }
    report(cases, differences)
