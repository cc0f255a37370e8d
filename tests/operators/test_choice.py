"""Permutations and draws from categories have the right chances."""

import itertools
import math

import pytest
import torch
from judging import DTYPES, case
from running import check_direct, compiled
from scipy import stats
from test_random import SIGNIFICANCE, assert_independent, assert_share, every_float
from test_samplers import assert_even, draw, drawn

aten = torch.ops.aten


@pytest.mark.parametrize("n", [0, 1, 2, 17, 1023, 1024, 1088, 1089, 100_001, 2**20])
def test_a_permutation_has_each_number_once(n):
    assert torch.equal(draw(aten.randperm.default, n).sort().values, torch.arange(n))


def test_all_permutations_are_equally_likely():
    shuffle = compiled(lambda x: torch.stack([torch.randperm(len(x)) for _ in range(4)]), dynamic=True)
    x = torch.zeros(4)
    assert_even(torch.cat([shuffle(x) for _ in range(2000)]).unique(dim=0, return_inverse=True)[1], 24)


def test_a_long_permutation_has_no_pattern():
    n = 200_000
    order = draw(aten.randperm.default, n).double() / n
    assert_independent(order, torch.arange(n) / n)
    for lag in (1, 2, 448, n // 2):
        assert_independent(order[lag:], order[:-lag])


def test_long_permutations_place_pairs_evenly_and_have_either_parity():
    n, rounds = 1024, 3000
    shuffle = compiled(lambda: torch.randperm(n))
    orders = torch.stack([shuffle() for _ in range(rounds)])
    assert_even(orders[:, :8] // 4, n // 4)
    for lag in (1, 2, 34):
        assert_even((orders[:, lag:] - orders[:, :-lag]) % n - 1, n - 1)
    inversions = torch.stack([(order[:, None] > order).triu().sum() for order in orders[:100]])
    assert_share(inversions % 2, 0.5)


@every_float
def test_with_replacement(dtype):
    weights = torch.tensor([[0, 1, 0, 0, 2, 5, 0], [3, 0.125, 1, 1, 0, 0, 9]], dtype=dtype)
    many = compiled(lambda p: torch.multinomial(p, 50_000, True))(weights)
    single = draw(aten.multinomial.default, weights.repeat(50_000, 1), 1).view(-1, 2).t()
    for sample, row in zip([*many, *single], weights.double().repeat(2, 1), strict=True):
        for category, chance in enumerate(row / row.sum()):
            assert_share(sample == category, chance.item())


@pytest.mark.parametrize("replacement", [False, True])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(torch.float32, 1e-44), (torch.float32, 1e38), (torch.float64, 5e-324), (torch.float64, 5e307)],
)
def test_tiny_and_huge_weights(dtype, scale, replacement):
    weights = torch.tensor([0, scale, 3 * scale], dtype=dtype).repeat(20_000, 1)
    sample = draw(aten.multinomial.default, weights, 2, replacement)
    assert sample.min() == 1
    assert_share(sample[:, 0] == 1, 0.25)


def test_without_replacement():
    weights = [1, 0, 2, 4, 8]
    sample = draw(aten.multinomial.default, torch.tensor(weights).float().repeat(50_000, 1), 3)
    orders, counts = sample.unique(dim=0, return_counts=True)
    assert orders.tolist() == list(map(list, itertools.permutations([0, 2, 3, 4], 3)))
    picked = torch.tensor(weights).double()[orders]
    chances = (picked / (sum(weights) - picked.cumsum(1) + picked)).prod(1)
    assert stats.chisquare(counts, chances * len(sample)).pvalue > SIGNIFICANCE


ones = torch.ones(4, 3).t()

CALLS = {
    "randperm": [
        drawn(aten.randperm.default, n, dtype=dtype) for dtype in DTYPES for n in (5, 127, 128, 256, 2050)
    ]
    + [drawn(aten.randperm.generator, 5, generator=None), case(aten.randperm.default, -1)],
    "multinomial": [
        drawn(aten.multinomial.default, weights, count, replacement)
        for weights in (ones, ones[0], ones[:0], ones[:, :0], ones[0, 0], ones[None], ones.long())
        for count in (0, 1, 4, 5)
        for replacement in (False, True)
    ],
    "bad probabilities": [
        case(aten.multinomial.default, torch.tensor([[1, 1], row]), count, replacement)
        for row in ([0, 0.0], [2, -1.0], [1, math.inf], [1, math.nan])
        for count, replacement in [(1, False), (2, False), (2, True)]
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])
