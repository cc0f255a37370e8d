"""The random operators have eager's distributions, independent draws and reproducible streams."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from judging import DTYPES, FLOATS, case, name_of
from running import call_directly, check_compiled, compiled
from scipy import stats
from torch.utils.checkpoint import checkpoint

aten = torch.ops.aten
every_float = pytest.mark.parametrize("dtype", FLOATS, ids=name_of)

# The seed is fixed, so a test passes or fails for good. A sound stream fails a check with this chance.
SIGNIFICANCE = 1e-6
SHAPE = (300, 333)


def assert_share(events, p):
    assert stats.binomtest(int(events.sum()), events.numel(), p).pvalue > SIGNIFICANCE


def assert_follows(sample, distribution):
    """By counts between eighths, moved by at most half a step of the dtype, which is far below the noise."""
    edges = torch.tensor(distribution.ppf([n / 8 for n in range(1, 8)]))
    counts = torch.bucketize(sample.double().flatten(), edges, right=True).bincount(minlength=8)
    assert stats.chisquare(counts).pvalue > SIGNIFICANCE
    if sample.element_size() > 2:
        assert stats.kstest(sample.flatten().numpy(), distribution.cdf).pvalue > SIGNIFICANCE


def assert_independent(a, b):
    """Of two uniform samples on [0, 1): their pairs fill a grid evenly."""
    cells = (a * 8).long() * 8 + (b * 8).long()
    assert stats.chisquare(cells.flatten().bincount(minlength=64)).pvalue > SIGNIFICANCE


@every_float
def test_uniform(dtype):
    def draw(x):
        return torch.rand(SHAPE, dtype=dtype), torch.rand_like(x), x.clone().uniform_(-3, 5)

    samples = compiled(draw)(torch.zeros(SHAPE, dtype=dtype))
    for sample, (low, high) in zip(samples, [(0, 1), (0, 1), (-3, 5)], strict=True):
        assert low <= sample.min() and sample.max() < high
        assert_follows(sample, stats.uniform(low, high - low))


@every_float
@pytest.mark.parametrize(("low", "high"), [(0.7, 0.71), (-0.71, -0.7), (255.0, 256.0), (-1e-3, 0.0)])
def test_uniform_stays_in_its_range_after_rounding(low, high, dtype):
    for late in ([], [float]):
        x = torch.zeros(SHAPE, dtype=dtype)
        sample = call_directly(aten.uniform.default, (x, low, high), {}, x, late).double()
        assert low <= sample.min() and sample.max() < high


def test_float64_has_all_its_bits():
    sample = compiled(lambda: torch.rand(SHAPE, dtype=torch.float64))()
    assert_share((sample * 2**53).long() % 2, 0.5)


@every_float
def test_normal(dtype):
    def draw(x):
        return (
            torch.randn(SHAPE, dtype=dtype),
            torch.randn_like(x),
            x.clone().normal_(2, 3),
            torch.normal(x, x),
        )

    samples = compiled(draw)(torch.full(SHAPE, 0.5, dtype=dtype))
    for sample, moments in zip(samples, [(0, 1), (0, 1), (2, 3), (0.5, 0.5)], strict=True):
        assert_follows(sample, stats.norm(*moments))
    assert_share(samples[0].abs() > 3, 2 * stats.norm.sf(3))


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_bernoulli_with_a_number(dtype):
    chances = [0.0, 1e-3, 0.3, 0.5, 0.999, 1.0]
    samples = compiled(lambda x: [torch.bernoulli(x, p) for p in chances])(torch.zeros(SHAPE, dtype=dtype))
    for sample, p in zip(samples, chances, strict=True):
        assert sample.dtype == dtype and ((sample == 0) | (sample == 1)).all()
        assert_share(sample == 1, p)


@every_float
def test_bernoulli_with_a_tensor(dtype):
    chances = torch.tensor([0, 0.125, 0.75, 1], dtype=dtype)
    draw = compiled(lambda p: (torch.bernoulli(p), torch.empty_like(p).bernoulli_(p[0])))
    for sample in draw(chances.repeat(20000, 1)):
        for column, p in zip(sample.t(), chances.tolist(), strict=True):
            assert_share(column == 1, p)
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        draw(chances.repeat(20000, 1) * 2)


@pytest.mark.parametrize("shape", [(100_000,), (400, 256), (3000, 33), (20_000, 5), (50, 40, 7, 7)], ids=str)
@pytest.mark.parametrize("normal", [False, True], ids=["uniform", "normal"])
def test_elements_are_independent(normal, shape):
    sample = compiled(lambda: (torch.randn if normal else torch.rand)(shape))()
    flat = (torch.special.ndtr(sample) if normal else sample).flatten().clamp(max=0.999)
    # Neighbours in both directions, and the words of one Philox block, which lie a quarter of a row apart.
    row = next(math.prod(shape[dim:]) for dim in reversed(range(len(shape))) if math.prod(shape[dim:]) >= 32)
    for lag in {1, 2, 8, shape[-1], row, *(-(-row // 4) * words for words in (1, 2, 3))} - {len(flat)}:
        assert_independent(flat[:-lag], flat[lag:])


def test_operators_calls_and_seeds_are_independent():
    draw = compiled(lambda: [torch.rand(SHAPE) for _ in range(3)])
    samples = draw() + draw()
    torch.manual_seed(1)
    for a, b in itertools.combinations(samples + draw(), 2):
        assert_independent(a, b)


def test_a_seed_gives_the_same_draws_at_any_thread_count_and_layout():
    def draw(x):
        return torch.rand(x.shape), torch.randn_like(x), F.dropout(x, 0.3), torch.bernoulli(x / 2)

    fast, x, runs, threads = compiled(draw), torch.ones(700, 900), [], torch.get_num_threads()
    try:
        for count, layout in [(1, x), (2, x), (5, x), (2, x.t().contiguous().t())]:
            torch.set_num_threads(count)
            torch.manual_seed(7)
            runs.append(fast(layout))
    finally:
        torch.set_num_threads(threads)
    for run in runs[1:]:
        torch.testing.assert_close(run, runs[0], rtol=0, atol=0)


@every_float
def test_dropout_scales_what_it_keeps(dtype):
    x = (torch.rand(SHAPE) + 1).to(dtype).requires_grad_()
    y = compiled(lambda x: F.dropout(x, 0.2))(x)
    kept = y != 0
    assert_share(kept, 0.8)
    upstream = torch.randn_like(x)
    assert torch.equal(y, x * kept * 1.25)
    assert torch.equal(torch.autograd.grad(y, x, upstream)[0], upstream * kept * 1.25)


@every_float
def test_dropout_of_nothing_or_everything(dtype):
    x = torch.tensor([1.5, -2.0, math.inf, math.nan], dtype=dtype, requires_grad=True)
    cases = [case(F.dropout, x, p, training) for p, training in [(0.0, True), (1.0, True), (0.5, False)]]
    cases += [
        case(torch.native_dropout, x, p, train) for p, train in [(0.0, True), (1.0, True), (0.5, False)]
    ]
    check_compiled(cases)


def test_dropout_with_a_probability_that_arrives_at_run_time():
    x = torch.ones(SHAPE)
    for p in (0.0, 0.25, 1.0):
        y, mask = call_directly(aten.native_dropout.default, (x, p, True), {}, (x, x), late=[float])
        assert_share(mask, 1 - p)
        torch.testing.assert_close(y, mask / (1 - p) if p < 1 else x * 0)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_checkpointing_repeats_each_draw_in_the_backward(dynamic):
    def block(x):
        return F.dropout(F.dropout(x * x, 0.5), 0.5) * torch.rand_like(x)

    fast = compiled(lambda x: checkpoint(block, x, use_reentrant=False), dynamic=dynamic)
    x = (torch.rand(SHAPE) + 1).requires_grad_()
    first, second = fast(x), fast(x)
    assert_share((first != 0) & (second != 0), 1 / 16)
    for y in (first, second):
        assert_share(y != 0, 1 / 4)
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y / x)
