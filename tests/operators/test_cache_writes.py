"""A write to a static KV cache touches only its row."""

import math
import re

import primfuse
import pytest
import torch
from judging import case
from operands import eighths, ramp
from running import check_compiled

WRITES = {
    "index_copy": lambda cache, row, position: cache.index_copy_(3, position, row),
    "subscript": lambda cache, row, position: cache.__setitem__((..., position, slice(None)), row),
    "slice": lambda cache, row, position: cache[:, :, :, 7:8].copy_(row),
    "select": lambda cache, row, position: cache[:, :, :, 7].copy_(row[:, :, :, 0]),
    "slice_of_a_layer": lambda cache, row, position: cache[1, :, :, 7:8].copy_(row[0]),
    "slice_of_some_samples": lambda cache, row, position: cache[1, 1:, :, 7:8].copy_(row[0, 1:]),
    "index_copy_in_a_layer": lambda cache, row, position: cache[1].index_copy_(2, position, row[0]),
    "index_copy_in_some_samples": lambda cache, row, position: cache[:, 1:].index_copy_(
        3, position, row[:, 1:]
    ),
    "index_copy_in_a_range": lambda cache, row, position: cache[..., 5:40, :].index_copy_(3, position, row),
}


def step(write):
    def write_and_read(cache, row, position):
        write(cache, row, position)
        return cache.sum(3)

    return case(write_and_read, ramp(2, 3, 2, 50, 16), eighths(2, 3, 2, 1, 16), torch.tensor([7]))


def elements_stored(explanation):
    """How many stores the printed loops make, other than to results."""
    total, trips = 0, {}
    for line in explanation.text("loops").splitlines():
        depth = len(line) - len(line.lstrip())
        trips = {outer: count for outer, count in trips.items() if outer < depth}
        if re.match(r"\s*(parallel|for) ", line):
            trips[depth] = re.findall(r"s\d+ < ([^,]+)", line)
        elif re.match(r"\s*(input|temporary|scratch)\d+\[.*\] = ", line):
            total += math.prod(int(extent) for extents in trips.values() for extent in extents)
    return total


@pytest.mark.parametrize("name", WRITES)
def test_only_the_row_is_stored(name):
    _, row, _ = arguments = step(WRITES[name]).args

    def write(*arguments):
        WRITES[name](*arguments)

    explanation = primfuse.explain(write, *arguments)
    assert not explanation.fallbacks, explanation
    assert 0 < elements_stored(explanation) <= row.numel(), explanation


@pytest.mark.parametrize("dynamic", [False, True])
def test_later_reads_see_the_row(dynamic):
    check_compiled([step(write) for write in WRITES.values()], dynamic=dynamic)
