"""Kinds of fault that tensor compilers are known for, across operators and dtypes, through torch.compile."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from judging import DTYPES, FLOATS, INTEGERS, case, name_of
from operands import ramp
from running import check_compiled, compiled

INF, NAN = math.inf, math.nan
every_float = pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
every_integer = pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)


def floor_divide(a, b):
    return torch.div(a, b, rounding_mode="floor")


DIVISIONS = [floor_divide, torch.floor_divide, torch.remainder, torch.fmod]


def test_every_operand_has_a_say_in_the_dtype():
    pairs = [(torch.half, torch.float), (torch.int32, torch.half), (torch.bfloat16, torch.half)]
    functions = [torch.ldexp, torch.atan2, torch.copysign, torch.xlogy, torch.fmax, torch.pow, torch.clamp]
    operands = [(ramp(5, dtype=a).abs(), ramp(5, dtype=b).flip(0) + 7) for a, b in pairs]
    check_compiled([case(f, *pair) for f in functions for pair in operands])


def test_constants_of_no_dims_along_a_dim():
    def along(function):
        return lambda x: function(torch.full((), 3.0), -1)

    scans = [torch.cumsum, torch.cumprod, torch.cummax, torch.logcumsumexp, torch.sort, torch.softmax]
    folds = [torch.sum, torch.prod, torch.argmax, torch.median, torch.mode, torch.logsumexp, torch.nansum]
    check_compiled([case(along(function), torch.ones(1)) for function in scans + folds])


@pytest.mark.parametrize(
    "function",
    [
        *(
            lambda x, mode=mode: F.interpolate(x, (2, 2), mode=mode)
            for mode in ("nearest", "bilinear", "bicubic")
        ),
        *(lambda x, mode=mode: F.pad(x, (1, 1, 0, 0), mode=mode) for mode in ("reflect", "replicate")),
        lambda x: F.adaptive_max_pool2d(x, 2),
        lambda x: F.grid_sample(x, torch.zeros(1, 1, 1, 2), align_corners=False),
        lambda x: x.take(torch.zeros(1, dtype=torch.int64)),
        lambda x: x.index_select(3, torch.zeros(1, dtype=torch.int64)),
    ],
)
def test_nothing_is_read_from_an_empty_dim(function):
    for own in (function, compiled(function)):
        with pytest.raises((RuntimeError, IndexError)):
            own(torch.zeros(1, 2, 3, 0))


@every_float
def test_a_term_that_is_ignored_spreads_no_nan(dtype):
    poison, matrix = torch.tensor([NAN, INF, 1], dtype=dtype), ramp(3, 3, dtype=dtype)
    factors = {
        torch.addmm: (matrix, matrix),
        torch.addmv: (matrix, matrix[0]),
        torch.addr: (matrix[0], matrix[1]),
        torch.addbmm: (matrix[None], matrix[None]),
        torch.baddbmm: (matrix[None], matrix[None]),
    }
    check_compiled([case(function, poison, *own, beta=0) for function, own in factors.items()])


@every_float
def test_a_finite_result_has_no_step_that_overflows(dtype):
    greatest = torch.finfo(dtype).max
    past_exp = torch.tensor([math.log(greatest) + 0.3, -math.log(greatest) - 0.3, 1e-4]).to(dtype)
    huge = torch.tensor([greatest / 2, greatest / 4], dtype=dtype)
    unary = [torch.tanh, torch.sigmoid, F.softplus, F.logsigmoid, F.mish, torch.special.i0e]
    cases = [case(function, past_exp) for function in unary]
    cases += [case(function, huge) for function in (torch.asinh, torch.acosh, torch.log1p, torch.atan)]
    cases += [case(function, huge, huge) for function in (torch.hypot, torch.logaddexp, torch.atan2)]
    check_compiled(cases)
    # Eager's vector code overflows early here, so the answer is that of its scalar code.
    for function, scalar in [(torch.sinh, math.sinh), (torch.cosh, math.cosh)]:
        expected = torch.tensor([scalar(x) for x in past_exp.tolist()], dtype=dtype)
        torch.testing.assert_close(compiled(function)(past_exp), expected)


@every_integer
def test_integers_wrap_before_they_widen(dtype):
    ends = torch.iinfo(dtype)
    x = torch.tensor([ends.max, ends.min, ends.max // 2 + 1, 5], dtype=dtype)
    steps = [lambda x: x * 3, lambda x: x + x, torch.neg, torch.abs, torch.square, lambda x: x << 2]
    check_compiled([case(lambda x, step=step: (step(x).double(), step(x) > 9), x) for step in steps])


@every_integer
def test_integer_division(dtype):
    # 19 elements leave a tail, whose unused lanes are no zero divisors.
    signed = dtype is not torch.uint8
    a, b = ramp(3, 19, dtype=dtype), (torch.arange(19) % 4 + 2).to(dtype)
    cases = [case(divide, a, divisor) for divide in DIVISIONS for divisor in (b, -b if signed else b + 9)]
    check_compiled(cases)
    if signed:
        least, minus_one = (
            torch.full((3,), torch.iinfo(dtype).min, dtype=dtype),
            torch.tensor(-1, dtype=dtype),
        )
        results = compiled(lambda a, b: [divide(a, b) for divide in DIVISIONS])(least, minus_one)
        assert [result[0] for result in results] == [least[0], least[0], 0, 0]
    for divide in DIVISIONS:
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            compiled(divide)(a, b * (torch.arange(19) != 18))


def test_a_cast_down_and_up_again_rounds():
    x = torch.tensor([2049.0, 257.0, 1001.3, 7e4, 2.0**24 + 1], dtype=torch.float64)
    narrower = [(a, b) for a, b in itertools.permutations(FLOATS, 2) if b.itemsize <= a.itemsize]
    check_compiled(
        [case(lambda x, b=b: x - x.to(b).to(x.dtype), x.to(a), values="exact") for a, b in narrower]
    )


def test_a_large_mean_does_not_swamp_the_spread():
    x = 8192 + torch.arange(256.0).view(2, 4, 32) % 32 / 8
    functions = [torch.var, torch.std_mean, F.instance_norm, lambda x: F.group_norm(x, 2)]
    functions += [lambda x: F.batch_norm(x, None, None, training=True), lambda x: F.layer_norm(x, (32,))]
    for function in functions:
        torch.testing.assert_close(
            compiled(function)(x), function(x.double()), rtol=1e-5, atol=1e-5, check_dtype=False
        )


@pytest.mark.parametrize("dtype", DTYPES[:-1], ids=name_of)
def test_ties_and_nans_in_different_lanes(dtype):
    x = torch.ones(3, 37, dtype=dtype)
    x[0, [7, 16, 36]], x[1, [9, 10, 33]] = 0, 2
    if dtype.is_floating_point:
        x[2, [3, 12, 35]] = torch.tensor([INF, NAN, NAN], dtype=dtype)
    along = [torch.min, torch.max, torch.argmin, torch.argmax, torch.cummax, torch.cummin]
    cases = [case(function, own, dim) for function in along for own, dim in [(x, 1), (x.t().contiguous(), 0)]]
    check_compiled([*cases, case(torch.sort, x, stable=True), case(torch.argmax, x)])


@pytest.mark.parametrize("dropout", [F.dropout, F.dropout1d, F.alpha_dropout, F.feature_alpha_dropout])
def test_dropping_everything(dropout):
    check_compiled([case(dropout, ramp(2, 3, 4, dtype=dtype), 1.0, training=True) for dtype in FLOATS])


@pytest.mark.parametrize("dtype", DTYPES[:-1], ids=name_of)
def test_a_result_that_equals_its_input_is_new_memory(dtype):
    functions = [lambda x: x * 1, lambda x: x - 0, lambda x: x**1, lambda x: x.roll(0), lambda x: x.repeat(1)]
    functions += [
        lambda x: torch.cat([x]),
        lambda x: F.pad(x, (0, 0)),
        lambda x: x.flip(()),
        lambda x: x.neg().neg(),
    ]
    check_compiled([case(function, ramp(5, dtype=dtype), values="exact") for function in functions])


def test_a_copy_is_taken_before_its_source_changes():
    def snapshot(change):
        def function(previous, current):
            previous[:] = current
            change(current)
            return current.sum()

        return function

    changes = [
        lambda x: x.mul_(-2),
        lambda x: x.cumsum_(1),
        lambda x: x.tril_(),
        lambda x: x.copy_(x.flip(1)),
    ]
    changes += [lambda x: x.diagonal().zero_(), lambda x: x.index_fill_(1, torch.tensor([1]), 7)]
    check_compiled([case(snapshot(change), torch.zeros(2, 5), ramp(2, 5)) for change in changes])


INDEXED = {
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "index_select": lambda x, i: x.index_select(0, i),
    "gather": lambda x, i: x.gather(0, i[:, None]),
    "scatter": lambda x, i: x.scatter(0, i[:, None], 1.0),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:2]),
    "index_fill": lambda x, i: x.index_fill(0, i, 1),
    "index": lambda x, i: x[i],
    "index_put": lambda x, i: x.index_put([i], x[0]),
    "take": lambda x, i: x[:, 0].take(i),
    "put": lambda x, i: x[:, 0].put(i, x[0, :2]),
    "one_hot": lambda x, i: F.one_hot(i, 4),
    "nll_loss": lambda x, i: F.nll_loss(x.t()[:2], i),
}


@pytest.mark.parametrize("name", INDEXED)
def test_an_index_wraps_or_fails_as_in_eager(name):
    function, x = INDEXED[name], ramp(4, 3)
    fast = compiled(function)
    for index in (-5, -4, -1, 3, 4, 2**32 + 1):
        indices = torch.tensor([1, index])
        try:
            expected = function(x, indices)
        except (IndexError, RuntimeError) as error:
            with pytest.raises(type(error)):
                fast(x, indices)
        else:
            torch.testing.assert_close(fast(x, indices), expected)


@every_float
def test_a_tail_follows_the_same_formula(dtype):
    a, b = (torch.tensor(own * 15).to(dtype) for own in ([2.25, 3e4, -9.0], [INF, 7.0, 4.0]))
    binary = [*DIVISIONS, torch.pow, torch.atan2, torch.logaddexp, torch.igamma]
    for result in compiled(lambda a, b: [function(a, b) for function in binary])(a, b):
        torch.testing.assert_close(result, result[:3].repeat(15), rtol=0, atol=0, equal_nan=True)


def test_a_float_that_changes_is_never_stale():
    def function(x, cap):
        return (x * cap).clamp(-cap, cap), F.hardtanh(x, -cap, cap), F.huber_loss(x, -x, delta=cap), x**cap

    fast, x = compiled(function, dynamic=True), ramp(9).abs() / 2
    for cap in (0.75, 1.5, 3.25, 0.75):
        torch.testing.assert_close(fast(x, cap), function(x, cap))


@pytest.mark.parametrize("dynamic", [False, True])
def test_long_sums_do_not_drift_even_in_one_kernel(dynamic):
    def sums(x):
        losses = F.huber_loss(x, x * 0), F.binary_cross_entropy(x, x), F.mse_loss(x, x * 0)
        return (
            x.sum(),
            x.nansum(),
            x.mean(),
            x.norm(1),
            x.dist(x * 0),
            x.logsumexp(0),
            x.cumsum(0)[-1],
            *losses,
        )

    x = torch.full((2**21 + 5,), 0.1)
    expected = [total.float() for total in sums(x.double())]
    torch.testing.assert_close(list(compiled(sums, dynamic=dynamic)(x)), expected)
