"""Each ATen call behind PyTorch's samples, on its own and in every dtype."""

import pytest
from entries import CENTRAL, OTHERS, dtypes_of, entries
from recording import recorded_calls
from running import check_direct

every_entry = pytest.mark.parametrize("entry", entries(CENTRAL + OTHERS), ids=lambda entry: entry.full_name)


@every_entry
def test_calls(entry):
    check_direct(recorded_calls(entry))


@every_entry
def test_calls_with_symbolic_sizes(entry):
    """Calls share plans wherever the guards allow, so that a missing guard shows."""
    check_direct(recorded_calls(entry, dtypes_of(entry)[:1]), late=[int], shared={})
