"""Tensors of more than 2³¹ elements. Their zeros are never written, so they take little memory."""

import numpy
import pytest
import torch
import torch.nn.functional as F
from against_eager import compiled

ROWS, WIDTH = 2**21 + 3, 1024
MARKS = {5: 1, 2**31 - 1: 2, 2**31 + 7: 9, ROWS * WIDTH - 1: 4}


@pytest.fixture
def huge():
    x = torch.from_numpy(numpy.zeros(ROWS * WIDTH, numpy.uint8))
    x[list(MARKS)] = torch.tensor(list(MARKS.values()), dtype=torch.uint8)
    return x


@pytest.mark.parametrize("dynamic", [False, True])
def test_reductions(huge, dynamic):
    def f(x):
        return x.argmax(), x.sum(), x.view(-1, WIDTH).max(0), x.view(-1, WIDTH).amax(1)

    place, total, columns, rows = compiled(f, dynamic=dynamic)(huge)
    assert (place, total) == (2**31 + 7, 16)
    assert (columns.values[[7, -1]].tolist(), columns.indices[[7, -1]].tolist()) == (
        [9, 4],
        [2**21, ROWS - 1],
    )
    assert rows.nonzero().flatten().tolist() == [own // WIDTH for own in MARKS]


@pytest.mark.parametrize("dynamic", [False, True])
def test_reads_and_writes_by_index(huge, dynamic):
    def read(x, places):
        table = x.view(-1, WIDTH)
        picked = x[places], x.take(places), x.gather(0, places), table[places // WIDTH, places % WIDTH]
        padded = F.pad(x, (3, 3))[-9:] + 1
        return *picked, F.embedding(places // WIDTH, table), table[:: 2**20, 7] + 1, padded

    def write(x, places):
        x.index_add_(0, places, x.new_ones(places.shape))

    places = torch.tensor(list(MARKS))
    *picked, rows, column, padded = compiled(read, dynamic=dynamic)(huge, places)
    assert [own.tolist() for own in picked] == [list(MARKS.values())] * 4
    assert rows.amax(1).tolist() == list(MARKS.values()) and column.tolist() == [1, 1, 10]
    assert padded.tolist() == [1, 1, 1, 1, 1, 5, 1, 1, 1]
    compiled(write, dynamic=dynamic)(huge, places)
    assert huge[places].tolist() == [own + 1 for own in MARKS.values()]


@pytest.mark.large
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * 3 + 1,
        lambda x: x.flip(0),
        lambda x: x.roll(9),
        lambda x: x.view(-1, WIDTH).t().contiguous(),
        lambda x: x.cumsum(0, dtype=torch.uint8),
        lambda x: x.nonzero(),
    ],
)
def test_whole_results(huge, f, dynamic):
    assert compiled(f, dynamic=dynamic)(huge).equal(f(huge))
