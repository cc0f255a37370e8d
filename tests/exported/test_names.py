"""The tables of names that only exported programs use: operators' aliases, and autocast's lists."""

import pytest
import torch
from primfuse import _native
from primfuse.conformance.entries import ENTRIES, samples
from saving import Calling, check
from torch.utils._pytree import tree_flatten, tree_unflatten


def check_calls(calls, dtype=None):
    """Each call is a function and a sample. With a dtype, they are made in an autocast block."""
    leaves, structure = tree_flatten([(sample.args, sample.kwargs) for _, sample in calls])

    def run_all(_, *tensors):
        remaining = iter(tensors)
        given = [next(remaining) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            pairs = zip(calls, tree_unflatten(given, structure), strict=True)
            return [function(*args, **kwargs) for (function, _), (args, kwargs) in pairs]

    check(Calling(run_all), tuple(leaf.clone() for leaf in leaves if torch.is_tensor(leaf)))


def ordinary_sample(entry, dtype):
    return next(
        own for own in samples(entry, dtype) if all(t.numel() > 1 for t in own.args[:1] if torch.is_tensor(t))
    )


def test_aliases():
    native = [
        entry
        for entry in ENTRIES.values()
        if any(_native.is_supported(f"aten.{entry.name}.{own}") for own in ["default", "Tensor", "int"])
    ]
    calls = [(alias.op, ordinary_sample(entry, torch.float32)) for entry in native for alias in entry.aliases]
    assert len(calls) > 40
    check_calls(calls)


PRODUCTS = ["addmm", "baddbmm", "bmm", "matmul", "mm", "linalg.vecdot", "tensordot"]
OTHERS = ["cdist", "prod", "trace", "quantile", "cat", "stack", "sum"]
LAYERS = ["linear", "conv1d", "conv_transpose2d", "prelu", "layer_norm", "gelu"]
WINDOWS = ["avg_pool2d", "avg_pool3d", "max_pool3d", "pad.reflect"]
LOSSES = ["l1_loss", "huber_loss", "kl_div", "nll_loss", "cross_entropy"]
AUTOCAST = PRODUCTS + OTHERS + [f"nn.functional.{name}" for name in LAYERS + WINDOWS + LOSSES]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast_converts_as_eager_does(dtype):
    calls = [(ENTRIES[name].op, ordinary_sample(ENTRIES[name], dtype)) for name in AUTOCAST]
    # Eager rounds a convolution's partial sums to 16 bits. Those of signs are exact.
    calls = [(f, sample.with_tensors(torch.sign) if "conv" in str(f) else sample) for f, sample in calls]
    check_calls(calls, torch.bfloat16)
