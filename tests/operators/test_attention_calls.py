"""Scaled dot-product attention and its backward."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from judging import FLOATS, Case, case, name_of
from primfuse.conformance.entries import ENTRIES, samples
from running import call_directly, check_compiled, check_direct, compiled

FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
generator = torch.Generator().manual_seed(0)


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=generator).to(dtype)


def operands(heads=4, key_heads=4, queries=5, keys=7, features=8, batch=2, dtype=torch.float32):
    sizes = [(heads, queries), (key_heads, keys), (key_heads, keys)]
    return [noise(batch, *size, features, dtype=dtype) for size in sizes]


def holed(*shape, dtype=torch.float32):
    """An additive mask that hides some keys, and all from the first query if it tells queries apart."""
    mask = noise(*shape, dtype=dtype)
    mask[..., 1::3] = -torch.inf
    mask[..., : int(shape[-2] > 1), :] = -torch.inf
    return mask


def both_ways(query, key, value, is_causal=False, **options):
    forward = case(FORWARD, query, key, value, 0.0, is_causal, **options)
    results = FORWARD(*forward.args, **options)
    grad = noise(*query.shape, dtype=query.dtype)
    return [forward, case(BACKWARD, grad, query, key, value, *results, 0.0, is_causal, **options)]


def joined(pairs):
    return list(itertools.chain.from_iterable(pairs))


def laid_out(x, order):
    return torch.empty_permuted(x.shape, order).copy_(x)


q, k, v = operands()
MASKS = [(5, 7), (1, 7), (5, 1), (2, 4, 5, 7), (2, 1, 5, 7), (1, 4, 5, 7), (2, 1, 1, 7)]

CALLS = {
    "masks": joined(
        both_ways(*operands(key_heads=key_heads), is_causal, attn_mask=holed(*shape))
        for shape in MASKS
        for key_heads, is_causal in [(4, False), (2, True)]
    ),
    "heads": joined(both_ways(*operands(*heads), scale=0.3) for heads in [(1, 1), (6, 1), (6, 2), (6, 3)]),
    "lengths": joined(
        both_ways(*operands(2, 2, queries, keys, features), is_causal)
        for queries, keys, features in [(1, 1, 1), (1, 37, 16), (37, 1, 3), (9, 4, 8), (70, 130, 24)]
        for is_causal in (False, True)
    ),
    "layouts": joined(
        [
            *(both_ways(*(laid_out(x, order) for x in (q, k, v))) for order in [(0, 2, 1, 3), (2, 0, 1, 3)]),
            both_ways(*noise(2, 9, 3, 4, 8).permute(2, 0, 3, 1, 4)),
            both_ways(q, k[:, :1].expand_as(k), noise(2, 4, 20, 8)[:, :, 3:10]),
            both_ways(q, k, v, attn_mask=holed(5, 7).t().contiguous().t()),
        ]
    ),
    "dtypes": joined(
        both_ways(*operands(4, 2, 20, 33, dtype=dtype), is_causal, attn_mask=mask)
        for dtype in FLOATS
        for is_causal, mask in [(True, None), (False, holed(20, 33, dtype=dtype))]
    )
    + [case(FORWARD, *operands(dtype=dtype), attn_mask=holed(5, 7)) for dtype in FLOATS],
    "extremes": joined(
        [
            both_ways(q, k, v, attn_mask=holed(5, 7).clamp(min=torch.finfo().min)),
            both_ways(q, k, v, attn_mask=torch.full((5, 7), -torch.inf)),
            both_ways(q, k, v, scale=0.0),
            both_ways(q, k, v, scale=-2.0),
            both_ways(q.round() * 64, k.round(), v, scale=1.0)[:1],
            both_ways(q, k.index_fill(2, torch.tensor(3), torch.nan), v, True)[:1],
        ]
    ),
    "refusals": [
        case(FORWARD, q.int(), k.int(), v.int()),
        case(FORWARD, q, k.double(), v),
        case(FORWARD, q[0], k[0], v[0]),
        case(FORWARD, q, k, v[..., :4]),
        case(FORWARD, q, k, v, 0.5),
        case(FORWARD, q, k, v, attn_mask=holed(5, 7) > 0),
        case(FORWARD, q, k, v, attn_mask=holed(5, 7).double()),
        case(FORWARD, q, k, v, attn_mask=holed(4, 5, 7)),
        case(FORWARD, q, k, v, attn_mask=holed(5, 6)),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])
    check_direct(CALLS[group], late=[float], shared={})


def samples_without_dropout(dtype):
    entry = ENTRIES["nn.functional.scaled_dot_product_attention"]
    certain = [own for own in samples(entry, dtype, gradients=True) if not own.kwargs.get("dropout_p")]
    return [Case(F.scaled_dot_product_attention, own.args, own.kwargs) for own in certain]


# In bfloat16, one element of this sample's gradients magnifies the output's last digit.
CANCELLING_SAMPLE = 7


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_samples_without_dropout(dtype):
    cases = samples_without_dropout(dtype)
    if dtype is torch.bfloat16:
        del cases[CANCELLING_SAMPLE]
    check_compiled(cases)


@pytest.mark.xfail(reason="Eager rounds the weights to bfloat16, and primfuse does not.", strict=True)
def test_the_cancelling_sample():
    check_compiled([samples_without_dropout(torch.bfloat16)[CANCELLING_SAMPLE]])


@pytest.mark.parametrize("dynamic", [False, True])
def test_boolean_masks_and_grouped_queries(dynamic):
    leaves = [x.requires_grad_() for x in operands(6, 2)]
    masks = [holed(5, 7).isfinite(), holed(2, 1, 5, 7).isfinite()]
    cases = [case(F.scaled_dot_product_attention, *leaves, mask, enable_gqa=True) for mask in masks]
    check_compiled(cases, dynamic=dynamic)


@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [(k[:, :3], v[:, :3], "multiple"), (k[:1], v[:1], "batch"), (k, v[:, :, :6], "one size")],
)
def test_operands_that_do_not_fit(key, value, complaint):
    """Eager leaves this to `scaled_dot_product_attention`."""
    with pytest.raises(RuntimeError, match=complaint):
        call_directly(FORWARD, (q, key, value), {})


@pytest.mark.parametrize("dtype", FLOATS[:1] + FLOATS[2:], ids=name_of)
def test_a_saturated_softmax_is_as_accurate_as_eagers(dtype):
    """Single elements are a matter of luck there, so the errors are compared in the mean."""
    inputs = [(torch.rand(2000, 4, length, 8) * 18 - 9).to(dtype) for length in (3, 6, 6)]
    upstream = torch.randn(2000, 4, 3, 8).to(dtype)

    def results(function, dtype):
        leaves = [own.to(dtype, copy=True).requires_grad_() for own in inputs]
        output = function(*leaves)
        return output, *torch.autograd.grad(output, leaves, upstream.to(dtype))

    attend = F.scaled_dot_product_attention
    runs = results(compiled(attend), dtype), results(attend, dtype), results(attend, torch.float64)
    for ours, eager, truth in zip(*runs, strict=True):
        assert (ours - truth).norm() <= 1.25 * (eager - truth).norm()
