"""Softmax and the norms pass over their large operands once."""

import primfuse
import pytest
import torch
import torch.nn.functional as F
from against_eager import leaf

ROWS, WIDTH = 1024, 768


def built_in_norm(x, weight, bias):
    return F.layer_norm(x, (WIDTH,), weight, bias)


def hand_written_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    variance = (centred * centred).mean(-1, keepdim=True)
    return centred * torch.rsqrt(variance + 1e-5) * weight + bias


def hand_written_norm_with_var(x, weight, bias):
    variance = x.var(-1, keepdim=True, correction=0)
    return (x - x.mean(-1, keepdim=True)) / (variance + 1e-5).sqrt() * weight + bias


def large(buffers):
    return [buffer for buffer in buffers if buffer.elements >= ROWS * WIDTH]


def assert_one_pass(explanation, kind, *, reads):
    """One kernel touches all large buffers: it reads that many inputs, and writes one result."""
    assert not explanation.fallbacks, explanation
    kernels = [kernel for kernel in explanation.kernels(kind) if large(kernel.reads + kernel.writes)]
    assert len(kernels) == 1, explanation
    assert [buffer.name[:5] for buffer in large(kernels[0].reads)] == ["input"] * reads, explanation
    assert [buffer.name[:6] for buffer in large(kernels[0].writes)] == ["result"], explanation


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("softmax", [F.softmax, F.log_softmax])
def test_softmax_and_its_backward(softmax, dynamic):
    explanation = primfuse.explain(
        lambda x: softmax(x, -1), leaf(ROWS, WIDTH), backward=True, dynamic=dynamic
    )
    assert_one_pass(explanation, "forward", reads=1)
    assert_one_pass(explanation, "backward", reads=2)


@pytest.mark.parametrize("norm", [built_in_norm, hand_written_norm, hand_written_norm_with_var])
def test_layer_norm(norm):
    explanation = primfuse.explain(norm, torch.randn(ROWS, WIDTH), torch.randn(WIDTH), torch.randn(WIDTH))
    assert_one_pass(explanation, "forward", reads=1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("norm", [built_in_norm, hand_written_norm, hand_written_norm_with_var])
def test_layer_norm_and_its_backward(norm, dynamic):
    arguments = leaf(ROWS, WIDTH), leaf(WIDTH), leaf(WIDTH)
    explanation = primfuse.explain(norm, *arguments, backward=True, dynamic=dynamic)
    assert_one_pass(explanation, "forward", reads=1)
    assert_one_pass(explanation, "backward", reads=2)
    assert all(argument.grad is None for argument in arguments)
