"""Attention takes memory linear in the length, and a linear layer is one kernel."""

import primfuse
import pytest
import torch
import torch.nn.functional as F
from against_eager import leaf

# All operands together are smaller than one head's scores.
BATCH, HEADS, LENGTH, FEATURES = 2, 4, 768, 16

static_and_dynamic = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def operands(make, key_heads=HEADS):
    heads = [make(BATCH, own, LENGTH, FEATURES) for own in (HEADS, key_heads, key_heads)]
    return *heads, torch.arange(LENGTH) < torch.tensor([[LENGTH], [100]])


def dense_mask(kept):
    """Causal and padded, built outside attention as models do."""
    positions = torch.arange(kept.shape[1])
    return (positions <= positions[:, None]) & kept[:, None, None]


def assert_linear_memory(explanation, *kinds):
    assert not explanation.fallbacks, explanation
    for kind in kinds:
        buffers = [buffer for kernel in explanation.kernels(kind) for buffer in kernel.reads + kernel.writes]
        assert max(buffer.elements for buffer in buffers) < LENGTH**2, explanation


OPTIONS = {
    "plain": lambda kept: {},
    "causal": lambda kept: {"is_causal": True},
    "padded": lambda kept: {"attn_mask": kept[:, None, None]},
    "dense_mask": lambda kept: {"attn_mask": dense_mask(kept)},
    "grouped": lambda kept: {"is_causal": True, "enable_gqa": True},
}


@static_and_dynamic
@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("form", OPTIONS)
def test_attention(form, training, dynamic):
    def attention(query, key, value, kept):
        return F.scaled_dot_product_attention(query, key, value, **OPTIONS[form](kept))

    arguments = operands(leaf if training else torch.randn, 2 if form == "grouped" else HEADS)
    explanation = primfuse.explain(attention, *arguments, backward=training, dynamic=dynamic)
    assert_linear_memory(explanation, "forward", *["backward"] * training)


MASKINGS = {
    "plain": lambda scores, kept: scores,
    "causal": lambda scores, kept: scores.masked_fill(~dense_mask(torch.ones_like(kept)), -torch.inf),
    "additive": lambda scores, kept: scores + torch.where(dense_mask(kept), 0, -1e9),
}


@static_and_dynamic
@pytest.mark.parametrize("form", MASKINGS)
def test_attention_written_out(form, dynamic):
    def attention(query, key, value, kept):
        return MASKINGS[form](query @ key.mT * FEATURES**-0.5, kept).softmax(-1) @ value

    assert_linear_memory(primfuse.explain(attention, *operands(torch.randn), dynamic=dynamic), "forward")


@static_and_dynamic
@torch.no_grad()
def test_an_encoder_layer(dynamic):
    layer = torch.nn.TransformerEncoderLayer(HEADS * FEATURES, HEADS, 128, batch_first=True).eval()
    x, padding = torch.randn(BATCH, LENGTH, HEADS * FEATURES), ~operands(torch.randn)[-1]
    assert_linear_memory(primfuse.explain(layer, x, None, padding, dynamic=dynamic), "forward")


@static_and_dynamic
@pytest.mark.parametrize("activation", [F.relu, F.gelu, F.silu])
def test_a_linear_layer_has_its_bias_and_activation_in_the_products_kernel(activation, dynamic):
    x, weight, bias = torch.randn(4, 32, 96), torch.randn(160, 96), torch.randn(160)
    explanation = primfuse.explain(lambda *own: activation(F.linear(*own)), x, weight, bias, dynamic=dynamic)
    assert not explanation.fallbacks, explanation
    # Other kernels may pack a factor, but none holds the product or sees the bias.
    *packing, product = explanation.kernels()
    assert {buffer.name[:6] for buffer in product.writes if buffer.elements >= 4 * 32 * 160} == {"result"}
    assert bias.numel() in [buffer.elements for buffer in product.reads], explanation
    for kernel in packing:
        assert [buffer.elements for buffer in kernel.reads] in ([x.numel()], [weight.numel()]), explanation
