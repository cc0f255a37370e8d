"""Tensors for cases that are written out."""

import itertools

import torch


def ramp(*shape, dtype=torch.float32):
    return (torch.arange(torch.Size(shape).numel()) * 5 % 17 - 6).view(shape).to(dtype)


def layouts(*shape):
    """Every order of the dims, and some with gaps or repeats."""
    for order in itertools.permutations(range(len(shape))):
        yield torch.empty_permuted(shape, order).copy_(ramp(*shape))
    yield ramp(*shape, 2)[..., 1]
    yield ramp(*reversed(shape), 2)[..., 0].permute(*reversed(range(len(shape))))
    yield ramp(shape[0], 1, *shape[2:]).expand(shape)


def eighths(*shape, dtype=torch.float32):
    """Sums of their products are exact in float32, in whatever order they are added."""
    return (torch.randint(-16, 17, shape, generator=torch.Generator().manual_seed(sum(shape))) / 8).to(dtype)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def formats(tensor):
    """Contiguous, channels-last, the same with gaps, and column-major."""
    backward = list(reversed(range(tensor.dim())))
    gapped = channels_last(torch.cat([tensor, tensor], 1))[:, : tensor.size(1)]
    return [tensor, channels_last(tensor), gapped, tensor.permute(backward).contiguous().permute(backward)]
