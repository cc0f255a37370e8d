"""The samplers follow their distributions, at extreme parameters too, and refuse what eager refuses."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from judging import DTYPES, FLOATS, case, name_of
from operands import ramp
from running import call_directly, check_direct, compiled
from scipy import special, stats
from test_random import SHAPE, SIGNIFICANCE, assert_follows, assert_independent, assert_share, every_float

aten = torch.ops.aten
wide_floats = pytest.mark.parametrize("dtype", FLOATS[:2], ids=name_of)


def draw(operator, *args, late=(), **kwargs):
    return call_directly(operator, args, kwargs, torch.empty(0), late)


def columns(values, dtype=torch.float64, rows=100_000):
    """Different parameters side by side, so that the lanes of a vector take different paths."""
    return torch.tensor(values, dtype=dtype).repeat(rows, 1)


def assert_counts_follow(sample, distribution):
    """By bins that reach far into both tails. A bin of a narrow distribution holds a single count."""
    levels = [2e-4, 2e-3, *np.linspace(0.02, 0.98, 25), 1 - 2e-3, 1 - 2e-4]
    edges = np.unique(np.floor(distribution.ppf(levels)))
    edges = edges[distribution.sf(edges) > 1e-4]
    assert torch.equal(sample, sample.floor())
    counts = torch.bucketize(sample.double().flatten(), torch.tensor(edges)).bincount(
        minlength=len(edges) + 1
    )
    chances = np.diff([0, *distribution.cdf(edges), 1])
    assert stats.chisquare(counts, chances * sample.numel()).pvalue > SIGNIFICANCE, distribution.args


def assert_even(cells, count):
    counts = cells.flatten().long().bincount()
    assert len(counts) == count and stats.chisquare(counts).pvalue > SIGNIFICANCE


@every_float
def test_continuous_distributions(dtype):
    def fill(x):
        return x.clone().cauchy_(0.5, 2), x.clone().exponential_(3), x.clone().log_normal_(0.5, 1.5)

    distributions = [stats.cauchy(0.5, 2), stats.expon(scale=1 / 3), stats.lognorm(1.5, scale=math.exp(0.5))]
    for sample, distribution in zip(
        compiled(fill)(torch.zeros(SHAPE, dtype=dtype)), distributions, strict=True
    ):
        assert_follows(sample, distribution)
        assert_share(sample > distribution.isf(1e-3), 1e-3)
        assert_share(sample < distribution.ppf(1e-3), 1e-3)


def test_exponential_never_rounds_to_zero():
    x = torch.zeros(SHAPE, dtype=torch.float16)
    assert draw(aten.exponential.default, x, 1e5, late=[float]).min() > 0


@pytest.mark.parametrize("p", [1e-12, 0.01, 0.5, 0.99])
def test_geometric(p):
    sample = draw(aten.geometric.default, torch.zeros(SHAPE, dtype=torch.int64), p, late=[float])
    assert sample.min() >= 1
    assert_counts_follow(sample, stats.geom(p))


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_small_integers(dtype):
    low, high = {torch.bool: (0, 2), torch.uint8: (3, 256)}.get(dtype, (-100, 127))
    assert_even(draw(aten.randint.low, low, high, SHAPE, dtype=dtype).long() - low, high - low)


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (-(2**30) + 1, 2**29),
        (0, 3 * 2**30),
        (0, 2**32),
        (5, 5 + 3 * 2**61),
        (-(2**63), 2**62),
        (-(2**63), None),
    ],
)
def test_wide_ranges_have_no_bias(low, high):
    sample = draw(getattr(aten.random_, "from"), torch.zeros(SHAPE, dtype=torch.int64), low, high)
    width = (high or 2**63) - low
    assert low <= sample.min().item() and sample.max().item() < low + width
    assert_follows(sample, stats.uniform(float(low), float(width)))
    assert_even(sample % 48, 48)


def test_bounds_that_arrive_at_run_time():
    x = torch.zeros(SHAPE)
    assert_even(draw(aten.randint_like.Tensor, x, torch.tensor(7)), 7)
    fast = compiled(lambda x: torch.randint(len(x), SHAPE), dynamic=True)
    for length in (5, 11):
        assert_even(fast(x[:length]), length)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=name_of)
def test_integers_do_not_round_out_of_their_range(dtype):
    gapless = round(2 / torch.finfo(dtype).eps)
    for low, high in [(4 * gapless + 1, 4 * gapless + 40), (-4 * gapless - 39, -4 * gapless)]:
        sample = draw(aten.randint.low, low, high, SHAPE, dtype=dtype).long()
        assert sample.unique().tolist() == [n for n in range(low, high) if n % 8 == 0]


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_random_covers_the_dtype(dtype):
    sample = draw(aten.random_.default, torch.zeros(SHAPE, dtype=dtype)).double()
    if dtype.is_floating_point:
        count = round(2 / torch.finfo(dtype).eps) + 1
    else:
        count = 2 if dtype is torch.bool else torch.iinfo(dtype).max + 1
    assert_even(*((sample, count) if count < 5000 else (sample / count * 64, 64)))


@wide_floats
def test_gamma(dtype):
    shapes = [0.1, 0.5, 0.999, 1, 1.5, 7, 300, 1e7, *([0.02, 1e20] if dtype is torch.float64 else [])]
    sample = draw(aten._standard_gamma.default, columns(shapes, dtype))
    for column, shape in zip(sample.t().contiguous(), shapes, strict=True):
        assert_follows(column, stats.gamma(shape) if shape < 1e6 else stats.norm(shape, shape**0.5))
    ranks = torch.special.gammainc(columns(shapes, dtype), sample)[:, :7].clamp(max=0.999)
    assert_independent(ranks[:, 1:], ranks[:, :-1])
    assert_independent(ranks[1:], ranks[:-1])


@wide_floats
def test_gamma_that_underflows_stays_positive(dtype):
    tiny = torch.finfo(dtype).tiny
    sample = draw(aten._standard_gamma.default, columns([0, 1e-5, math.inf, math.nan], dtype))
    assert (sample[:, 0] == tiny).all() and sample[:, 2].isposinf().all() and sample[:, 3].isnan().all()
    assert sample[:, 1].min() == tiny
    assert_share(sample[:, 1] > tiny, special.gammaincc(1e-5, tiny))


@wide_floats
def test_dirichlet(dtype):
    concentrations = [0.3, 1, 4, 20]
    sample = draw(aten._sample_dirichlet.default, columns(concentrations, dtype))
    torch.testing.assert_close(sample.sum(1), torch.ones(len(sample), dtype=dtype))
    for column, own in zip(sample.t().contiguous(), concentrations, strict=True):
        assert_follows(column, stats.beta(own, sum(concentrations) - own))
    corners = draw(aten._sample_dirichlet.default, columns([1e-12, 3e-12], dtype))
    assert corners.min() > 0 and corners.max() < 1
    assert_share(corners[:, 0] > 0.99, 0.25)
    assert_share(corners[:, 1] > 0.99, 0.75)


def test_poisson():
    rates = [1e-3, 0.7, 4, 9.99, 10, 13.5, 60, 1e4, 1e9, 4e15, 0, 1e-300, 1e300]
    sample = draw(aten.poisson.default, columns(rates)).t()
    for column, rate in zip(sample[:8], rates, strict=False):
        assert_counts_follow(column, stats.poisson(rate))
    for column, rate in zip(sample[8:10], rates[8:], strict=False):
        assert_follows(column, stats.norm(rate, rate**0.5))
    assert (sample[10:12] == 0).all() and (sample[12] == 1e300).all()


def test_binomial():
    small = [(1, 0.3), (7, 0.5), (19, 0.5), (20, 0.5), (40, 0.9), (100, 0.1), (300, 0.8), (1e6, 0.37)]
    count, prob = map(columns, zip(*small, (1e18, 3e-18), (1e18, 4e-17), (4e15, 0.25), strict=True))
    distributions = [*(stats.binom(int(n), p) for n, p in small), stats.poisson(3), stats.poisson(40)]
    sample = draw(aten.binomial.default, count, prob)
    assert ((sample >= 0) & (sample <= count)).all()
    for column, distribution in zip(sample.t(), distributions, strict=False):
        assert_counts_follow(column, distribution)
    assert_follows(sample[:, -1], stats.norm(1e15, (1e15 * 0.75) ** 0.5))


def test_rrelu_keeps_its_slopes_for_the_backward():
    x = torch.randn(SHAPE, requires_grad=True)
    y = compiled(lambda x: F.rrelu(x, 0.1, 0.4, training=True))(x)
    (slope,) = torch.autograd.grad(y.sum(), x)
    assert torch.equal(y, x * slope) and (slope[x > 0] == 1).all()
    assert_follows(slope[x < 0], stats.uniform(0.1, 0.3))


def test_dropout_variants():
    def drop(x):
        return F.alpha_dropout(x, 0.3, True), F.feature_alpha_dropout(x, 0.3, True), F.dropout2d(x, 0.3)

    x = torch.ones(100, 100, 2, 2)
    for whole_channels, ours, eager in zip([False, True, True], compiled(drop)(x), drop(x), strict=True):
        torch.testing.assert_close(ours.unique(), eager.unique())
        assert torch.equal(ours[..., 0, 0], ours[..., 1, 1]) == whole_channels
        assert_share(ours[..., 0, 0] == ours.min(), 0.3)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_compiled_draws_have_eagers_layout_and_follow_the_seed(dynamic):
    def sample(x):
        filled = [x.clone().geometric_(0.3), aten.random(x), aten.random.to(x, 50)]
        filled += [torch.randint_like(x, 50), torch.randint_like(x, 3, 50, dtype=torch.int8)]
        drawn = [torch.poisson(x * 30), torch._standard_gamma(x)]
        drawn += [torch.normal(x, 2.0), torch.normal(2.0, x)]
        chosen = [torch.multinomial(x, 5), torch.multinomial(x, len(x), True), torch.randperm(x.numel())]
        return [*filled, *drawn, *chosen, F.rrelu(-x.contiguous(), training=True), F.gumbel_softmax(x)]

    fast, x = compiled(sample, dynamic=dynamic), torch.rand(37, 50).t()
    runs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        runs.append(fast(x))
    for first, again, other, eager in zip(*runs, sample(x), strict=True):
        assert (first.dtype, first.shape, first.stride()) == (eager.dtype, eager.shape, eager.stride())
        assert torch.equal(first, again) and not torch.equal(first, other)


def around(means, deviations, dtype):
    steps = torch.tensor([-3, -1, -0.3, -0.05, 0, 0.05, 0.3, 1, 3, 6], dtype=torch.float64)
    return (means + deviations * steps[:, None]).to(dtype)


def slopes(dtype):
    # Below this, eager's float32 series cancels, and strays by several percent from its float64 one.
    least = 1e-3 if dtype is torch.float64 else 0.05
    shapes = torch.tensor([least, 0.1, 0.7, 1, 3, 5.9, 6.5, 8, 8.5, 30, 1e3], dtype=dtype)
    fixed = torch.tensor([0, 1e-30, 1e-3, 0.1, 0.5, 0.79, 0.81, 0.9, 0.999, 1], dtype=dtype)[:, None]
    for x in (fixed, around(shapes, shapes.sqrt(), dtype)):
        yield case(aten._standard_gamma_grad.default, *torch.broadcast_tensors(shapes, x))
    alpha, beta = torch.cartesian_prod(shapes, shapes).unbind(1)
    total = alpha + beta
    typical = around(alpha / total, (alpha * beta / (total + 1)).sqrt() / total, dtype).clamp(1e-6, 0.99)
    for x in (fixed, typical):
        yield case(aten._dirichlet_grad.default, *torch.broadcast_tensors(x, alpha, total))


def drawn(operator, *args, **kwargs):
    return case(operator, *args, values="any", **kwargs)


RANDOM_FROM = [getattr(packet, "from") for packet in (aten.random, aten.random_)]
FILLS = [
    *(
        (getattr(aten, name + suffix).default, *args)
        for suffix in ("", "_")
        for name, *args in [("cauchy",), ("exponential",), ("log_normal",), ("geometric", 0.3), ("random",)]
    ),
    *((packet.to, 2) for packet in (aten.random, aten.random_)),
    *((overload, *bounds) for overload in RANDOM_FROM for bounds in [(0, 2), (1, None), (-(2**63), None)]),
    (aten.normal_functional.default,),
    (aten.randint_like.default, 2),
    (aten.randint_like.low_dtype, -1, 2),
    (aten.randint_like.Tensor, torch.tensor(2.5)),
    (aten.poisson.default,),
    (aten._standard_gamma.default,),
    (aten._sample_dirichlet.default,),
]
ones, signed = torch.ones(4, 3).t(), ramp(4, 3).t()

CALLS = {
    "dtypes": [drawn(operator, ones.to(dtype), *args) for operator, *args in FILLS for dtype in DTYPES],
    "shapes": [drawn(operator, x, *args) for operator, *args in FILLS for x in (ones[0, 0], ones[:0])]
    + [drawn(operator, ones[:0].int(), *args) for operator, *args in FILLS],
    "default generator": [
        drawn(operator, *args, generator=None)
        for operator, *args in [
            (aten.randint.generator, 5, [3]),
            (aten.randint.low_generator, 2, 5, [3]),
            (aten.randint_like.generator, ones, 5),
            (aten.randint_like.low_generator_dtype, ones, 2, 5),
            (aten.randint_like.Tensor_generator, ones, torch.tensor(5)),
            (aten.rand_like.generator, ones),
            (aten.randn_like.generator, ones),
        ]
    ]
    + [drawn(aten.normal.float_Tensor, 2.0, ones), drawn(aten.bernoulli.Tensor, ones, ones)]
    + [drawn(aten.randint.default, 5, [3], **options) for options in ({}, {"dtype": None})],
    "binomial": [drawn(aten.binomial.default, ones.to(dtype), ones[0].to(dtype) / 2) for dtype in DTYPES[:5]]
    + [
        case(
            aten.binomial.default,
            torch.tensor([0, -1, 5, 5, 5, 5, 5, 2.5, 0, math.inf]),
            torch.tensor([0.5, 0.5, 0, 1, -1, 2, math.nan, 1, math.nan, 1]),
        )
    ],
    "rrelu": [
        case(operator.default, signed.to(dtype), ones.to(dtype), *settings)
        for operator in (aten.rrelu_with_noise, aten.rrelu_with_noise_functional)
        for dtype in DTYPES[:5]
        for settings in [(0.25, 0.25, True), (0.1, 0.4), (0.4, 0.1, True)]
    ]
    + [case(aten.rrelu_with_noise_.default, ramp(5), ramp(5), 0.25, 0.25, mode) for mode in (False, True)]
    + [
        case(aten.rrelu_with_noise_backward.default, signed, ramp(3, 4), ones / 4, lower, 0.3, *flags)
        for lower in (0.1, -0.5)
        for flags in itertools.product([False, True], repeat=2)
    ],
    "slopes": [each for dtype in FLOATS[:2] for each in slopes(dtype)],
    "refusals": [
        *(case(aten.cauchy.default, ones, 0.0, bad) for bad in (0.0, math.nan)),
        *(case(aten.exponential.default, ones, bad) for bad in (0.0, math.nan)),
        *(case(aten.log_normal.default, ones, 0.0, bad) for bad in (0.0, math.nan)),
        *(case(aten.geometric.default, ones, bad) for bad in (0.0, 1.0, math.nan)),
        *(case(aten.poisson.default, ones * bad) for bad in (-1, math.nan)),
        case(aten.randint.low, 3, 3, [2]),
        case(aten.randint.default, 3, [-2]),
        case(aten.randint.default, 257, [2], dtype=torch.uint8),
        case(aten.randint.default, 3, [2], dtype=torch.bool),
        case(aten.randint.default, 70_000, [2], dtype=torch.float16),
        case(aten.randint.low, 1025, 1028, [2], dtype=torch.bfloat16),
        case(aten.randint_like.Tensor, ones, torch.tensor([2, 3])),
        case(aten.randint_like.Tensor, ones, torch.tensor(0)),
        case(aten.binomial.default, ones, ones.double()),
        case(aten.binomial.default, ones, ones.t()),
        case(aten._standard_gamma_grad.default, ones, ones.double()),
        case(aten._dirichlet_grad.default, ones.half(), ones.half(), ones.half()),
        case(aten.rrelu_with_noise.default, ones, ones[0]),
        case(aten.rrelu_with_noise.default, ones, ones.double(), 0.1, 0.3, True),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])
