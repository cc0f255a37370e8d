"""The corners of the central operators, through torch.compile."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from judging import DTYPES, FLOATS, INTEGERS, case, name_of
from running import call_directly, check_compiled, check_direct, compiled

aten = torch.ops.aten
INF, NAN = math.inf, math.nan
every_float = pytest.mark.parametrize("dtype", FLOATS, ids=name_of)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def given(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, requires_grad=dtype.is_floating_point)


LAYER_NORM_DTYPES = [(dtype, dtype) for dtype in FLOATS] + [(dtype, torch.float32) for dtype in FLOATS[2:]]


@pytest.mark.parametrize(("dtype", "weights"), LAYER_NORM_DTYPES, ids=name_of)
def test_layer_norm(dtype, weights):
    # Eager has no backward for a bias of another dtype without a weight.
    cases, parameters = [], [(0, 0), (1, 0), (1, 1), (0, dtype == weights)]
    for shape, present in itertools.product([(37,), (3, 37), (5, 3, 37)], parameters):
        weight, bias = (leaf(*shape, dtype=weights) if wanted else None for wanted in present)
        cases.append(case(torch.native_layer_norm, leaf(5, 3, 37, dtype=dtype), shape, weight, bias, 1e-5))
    check_compiled(cases)


@pytest.mark.parametrize(("dtype", "weights"), LAYER_NORM_DTYPES, ids=name_of)
def test_layer_norm_backward_with_every_output_mask(dtype, weights):
    x, grad = torch.randn(2, 6, 3, 19).to(dtype)
    weight, bias = torch.randn(2, 3, 19).to(weights)
    _, mean, rstd = torch.native_layer_norm(x, (3, 19), weight, bias, 1e-5)
    backward = aten.native_layer_norm_backward.default
    masks = map(list, itertools.product([False, True], repeat=3))
    check_direct([case(backward, grad, x, [3, 19], mean, rstd, weight, bias, mask) for mask in masks])


def test_layer_norm_does_not_cancel():
    rows = [8192 + torch.arange(64.0).view(2, 32) / 8, torch.full((2, 777), 1000.1), torch.zeros(0, 5)]
    check_compiled([case(torch.native_layer_norm, x, x.shape[1:], None, None, 1e-5) for x in rows])


def test_a_refusal_names_the_operator_and_the_shapes():
    with pytest.raises(
        RuntimeError, match=r"must end in \[3\], in aten.native_layer_norm.default\(float32\[2, 4\]"
    ):
        call_directly(aten.native_layer_norm.default, (torch.ones(2, 4), [3], None, None, 1e-5), {})


@every_float
@pytest.mark.parametrize("softmax", [torch.softmax, torch.log_softmax], ids=["softmax", "log_softmax"])
def test_softmax(softmax, dtype):
    rows = given([[-INF] * 3, [-INF, 0, 1], [INF, 0, 1], [NAN, 0, 1], [6e4, -6e4, 6e4]], dtype)
    cases = [case(softmax, leaf(3, 17, 35, dtype=dtype), dim) for dim in range(-3, 3)]
    cases += [case(softmax, leaf(dtype=dtype), dim) for dim in (0, -1)]
    cases += [case(softmax, leaf(2, 9, dtype=dtype), 1, dtype=other) for other in FLOATS]
    cases += [case(softmax, torch.arange(5), 0, dtype=dtype), case(softmax, leaf(2, 0, dtype=dtype), 1)]
    check_compiled([*cases, case(softmax, rows, 1), case(softmax, rows.detach().t(), 0)])


@pytest.mark.parametrize("dtype", [*INTEGERS, torch.bool], ids=name_of)
def test_gamma_functions_promote_integers(dtype):
    x = torch.arange(-3, 40).to(dtype)
    check_compiled(
        [case(torch.lgamma, x), case(torch.digamma, x), *(case(torch.polygamma, n, x) for n in (0, 2))]
    )
    with pytest.raises(RuntimeError, match="can't be cast"):
        call_directly(aten.lgamma_.default, (x,), {})


@every_float
def test_gamma_functions_at_poles_and_negative_arguments(dtype):
    poles = torch.tensor([0.0, -0.0, -1.0, -4.0, -INF, INF, NAN], dtype=dtype)
    between = given([-7.25, -2.5, -0.75, -0.0625, 0.0625, 1.0, 1.5, 2.0, 30.0], dtype)
    cases = [case(function, x) for function in (torch.lgamma, torch.digamma) for x in (poles, between)]
    check_compiled(
        [*cases, case(torch.polygamma, 2, poles), *(case(torch.polygamma, n, between) for n in range(4))]
    )


@every_float
def test_trigamma_is_infinite_at_its_poles(dtype):
    # At the negative ones, eager gives the square of the reciprocal of its rounding error in sin(πx).
    poles = torch.tensor([0.0, -1.0, -2.0, -9.0], dtype=dtype)
    assert compiled(lambda x: torch.polygamma(1, x))(poles).tolist() == [INF] * 4


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=name_of)
def test_clamp(dtype):
    x, bound = given([0, 1, 2, 3, 9], dtype), given([2], dtype)
    bounds = [(1, 3), (3, 1), (1.25, None), (None, NAN), (-1000, 1000), (bound, None), (given([NAN]), bound)]
    bounds += [(torch.tensor(1.5, dtype=torch.float64), bound), (torch.arange(3)[:, None], bound)]
    check_compiled([case(torch.clamp, x, *pair) for pair in bounds])


def test_where_promotes_and_broadcasts():
    condition, x = torch.tensor([[True], [False]]), torch.arange(3)
    choices = [(x.to(a), x.flip(0).to(b)) for a, b in itertools.combinations(DTYPES, 2)]
    choices += [(x, 0.5), (2, x.half()), (1, 2.5), (True, False), (leaf(3), leaf(2, 1, dtype=torch.float64))]
    check_compiled([case(torch.where, condition, *pair, values="exact") for pair in choices])


def test_cat_promotes_and_skips_legacy_empty_tensors():
    x, empty = leaf(2, 3), leaf(0, dtype=torch.float64)
    lists = [[x, empty], [empty, x, leaf(2, 0), x], [empty, empty], [x, leaf(2, 1, dtype=torch.bfloat16)]]
    lists += [[torch.ones(2, 1, dtype=a), torch.ones(2, 2, dtype=b)] for a, b in itertools.pairwise(DTYPES)]
    check_compiled([case(torch.cat, tensors, -1, values="exact") for tensors in lists])


@every_float
def test_softplus_and_logit(dtype):
    wide = given([-100, -20, -1, 0, 9.5, 10.5, 19.5, 20.5, 100], dtype)
    unit = given([-1, 0, 1e-4, 0.25, 0.5, 0.9375, 1, 2], dtype)
    cases = [case(F.softplus, wide, *settings) for settings in [(), (2, 20), (-0.5, 3)]]
    check_compiled([*cases, *(case(torch.logit, unit, eps) for eps in (None, 1e-3, 0.125))])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=name_of)
def test_every_result_is_rounded_inside_a_fused_kernel(dtype):
    x = torch.randn(256).to(dtype)
    check_compiled([case(lambda x: ((x + 0.1) * 0.1 - x / 3).float() * x, x, values="exact")])


def test_variance_of_huge_and_tiny_rows():
    x = torch.tensor([[1e25, -2e25, 4e25], [1e-27, -2e-27, 4e-27]])
    torch.testing.assert_close(compiled(lambda x: x.std(1))(x), x.std(1), rtol=1e-6, atol=0)


def test_results_share_memory_exactly_where_eagers_do():
    def several(x):
        y = x + 1
        return x * 1, x.clone(), x.t()[1:], y, y[1], y.view(-1)[::2], y.expand(2, 3, 4)

    def written(x, y):
        x[:, 1::2].mul_(2)
        y.t()[0] = x[0, :3]
        return x[1], y.sum()

    def strided(x):
        return (x * 2).as_strided((2, 3), (1, 2), 1).sin()

    x, y = torch.randn(2, 3, 4)
    check_compiled([case(several, x), case(written, x, y), case(strided, leaf(3, 4))])


def test_an_expanded_input_is_not_written_to():
    with pytest.raises(RuntimeError, match="more than one element of the written-to tensor"):
        call_directly(aten.copy_.default, (torch.ones(3).expand(2, 3), torch.ones(2, 3)), {})


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy(reduction):
    def loss(x, target, weight=None):
        return F.cross_entropy(x, target, weight, reduction=reduction, ignore_index=2)

    target, weight = torch.tensor([0, 2, 40, 7]), torch.rand(41)
    cases = [case(loss, leaf(4, 41), target), case(loss, leaf(4, 41), target, weight)]
    check_compiled([*cases, case(loss, leaf(4, 41), torch.full((4,), 2)), case(loss, leaf(0, 3), target[:0])])
    for outside in (-1, 41):
        with pytest.raises(
            IndexError, match=r"out of bounds, in aten.nll_loss_forward.* at .*corners.py:\d+"
        ):
            compiled(loss)(leaf(1, 41), torch.tensor([outside]))


def test_beta_log_density():
    def log_density(a, b, x):
        return torch.distributions.Beta(a, b, validate_args=False).log_prob(x).sum()

    a, b = ((torch.rand(50) * 5 + 0.1).requires_grad_() for _ in range(2))
    check_compiled([case(log_density, a, b, torch.rand(50))])


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=name_of)
def test_16_bit_results_are_rounded_where_eager_rounds(dtype):
    x, rows = torch.tensor([[6.0, 0.3, -1], [0.1, 7.5, 0.7], [3, 2, 5.1]], dtype=dtype), torch.arange(3)
    check_direct([case(aten._log_softmax.default, x, 1, False, values="exact")])
    check_direct([case(aten.embedding_renorm_.default, x, rows, 1.0, 2.0, values="exact")])


def test_softmax_takes_integers_only_if_there_are_none():
    inputs = [torch.ones(shape, dtype=torch.int64) for shape in [(0, 3), (2, 3)]]
    check_direct(
        case(own, x, 1, False) for own in (aten._softmax.default, aten._log_softmax.default) for x in inputs
    )


@pytest.mark.parametrize("operator", [aten.logical_and.default, aten.logical_xor.default])
def test_a_logical_result_is_laid_out_as_in_eager(operator):
    column, turned = torch.ones(5, 1), torch.randn(5, 5).T
    check_direct(
        case(operator, column.to(a).expand(5, 5), turned.to(b))
        for a, b in itertools.product([torch.bool, torch.float32], repeat=2)
    )


@every_float
def test_the_layout_of_a_convolution_of_one_channel(dtype):
    weight, lines = torch.ones(8, dtype=dtype).as_strided((2, 1, 1), (4, 1, 1)), torch.ones(3, dtype=dtype)
    inputs = [lines.as_strided((1, 1, 3), strides) for strides in [(3, 3, 1), (3, 1, 1)]]
    check_direct(
        case(aten.convolution.default, x, weight, None, [2], [0], [1], False, [0], 1) for x in inputs
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=name_of)
def test_float64_is_rounded_to_16_bits_once(dtype):
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).double()
    ties = (every[1:] + every[:-1]) / 2
    extremes = torch.tensor([1e300, -1e300, 1e-300, -1e-300], dtype=torch.float64)
    x = torch.cat([every, ties, ties * (1 + 2**-40), ties * (1 - 2**-40), extremes])
    torch.testing.assert_close(
        compiled(lambda x: x.to(dtype))(x), x.to(dtype), rtol=0, atol=0, equal_nan=True
    )


def test_padding_that_only_crops_takes_any_value():
    x = torch.arange(20, dtype=torch.uint8).view(4, 5)
    check_direct(case(aten.constant_pad_nd.default, x, pad, -3.0) for pad in [[-1, -1, 0, -1], [0, 0]])
