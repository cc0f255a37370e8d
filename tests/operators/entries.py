"""The entries of PyTorch's `op_db` that primfuse runs natively, and their samples as cases."""

import dataclasses
import random

import torch
from judging import DTYPES, Case
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map_only

# These go through torch.compile in every dtype.
CENTRAL = """
    native_layer_norm layer_norm softmax log_softmax _softmax_backward_data lgamma digamma polygamma
    uniform randn rand_like randn_like bernoulli dropout native_dropout_backward
    fill full zeros ones empty empty_strided full_like zeros_like ones_like empty_like
    clamp where cat broadcast_tensors softplus logit
""".split()  # noqa: SIM905

OTHERS = """
    add sub rsub mul div floor_divide remainder fmod pow neg abs sign sgn copysign reciprocal addcmul
    addcdiv lerp floor ceil trunc round frac square
    sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tanh erf logaddexp mvlgamma xlogy
    special.xlog1py __rpow__ __rmod__
    relu relu6 threshold leaky_relu elu celu selu hardtanh hardsigmoid hardswish hardshrink softshrink
    sigmoid logsigmoid silu mish gelu torch.ops.aten._safe_softmax.default rms_norm
    eq ne lt le gt ge isnan isinf isfinite signbit nan_to_num maximum minimum fmax fmin clamp_min clamp_max
    masked_fill
    logical_not logical_and logical_or logical_xor bitwise_not bitwise_and bitwise_or bitwise_xor
    bitwise_left_shift bitwise_right_shift
    mm bmm addmm baddbmm addbmm mv addmv dot vdot addr matmul linear bilinear
    nll_loss cross_entropy mse_loss
    sum mean var std var_mean std_mean amax amin max.reduction_no_dim min.reduction_no_dim any all logsumexp
    view reshape flatten expand permute transpose t squeeze unsqueeze slice slice_scatter select
    select_scatter unbind split unsafe_split split_with_sizes chunk as_strided_scatter
    clone contiguous bool byte long half bfloat16 double stack flip repeat constant_pad_nd
    arange scalar_tensor new_full new_zeros new_ones new_empty new_empty_strided empty_permuted zero_ normal
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
    adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d
    batch_norm native_batch_norm _native_batch_norm_legit _batch_norm_with_update group_norm
    gather scatter scatter_add scatter_reduce index_select index_add index_copy index_fill index_reduce
    embedding index_put max_pool1d max_pool2d max_pool3d native_group_norm instance_norm
    cumsum cumprod prod argmax argmin max.reduction_with_dim min.reduction_with_dim tril triu isin
    linalg.vector_norm normalize
""".split()  # noqa: SIM905

# Eager's elements are random or uninitialised.
ARBITRARY = """
    uniform randn rand_like randn_like bernoulli dropout normal empty empty_strided empty_like new_empty
    new_empty_strided empty_permuted
""".split()  # noqa: SIM905

# These have up to a thousand samples, or slow ones. Each dtype takes a different few.
THINNED = """
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d max_pool1d max_pool2d max_pool3d
    adaptive_max_pool2d adaptive_max_pool3d native_group_norm group_norm instance_norm linalg.vector_norm
""".split()  # noqa: SIM905


def short_name(entry):
    return entry.name.removeprefix("nn.functional.")


def entries(names):
    found = [entry for entry in op_db if short_name(entry) in names or entry.full_name in names]
    missing = set(names) - {name for entry in found for name in (short_name(entry), entry.full_name)}
    assert not missing, f"op_db has no {missing}"
    return [entry for entry in found if dtypes_of(entry)]


def dtypes_of(entry):
    return [dtype for dtype in DTYPES if dtype in entry.supported_dtypes("cpu")]


def _function(entry):
    """The entry's function, without the reseeding that wraps a random one."""
    name = short_name(entry)
    if name == "uniform" or entry.full_name == "normal.in_place":
        return lambda x, *args, **kwargs: getattr(x.clone(), f"{name}_")(*args, **kwargs)
    if name in ARBITRARY and not name.startswith("new_"):
        return getattr(torch.nn.functional if name == "dropout" else torch, name)
    return entry.op


def _input(entry, sample):
    """At trigamma's negative poles eager gives rounding noise and primfuse +inf, as test_corners shows."""
    on_poles = entry.name == "polygamma" and sample.args == (1,) and not sample.input.is_floating_point()
    return sample.input.clamp(min=0).to(sample.input.dtype) if on_poles else sample.input


def _depends_on_data(entry, sample):
    """Sizes do, for the elements that a mask selects and for the gradient of `index_fill`'s value."""
    if entry.name == "index_put":
        return any(index.dtype == torch.bool for index in sample.args[0])
    return entry.name == "index_fill" and getattr(sample.args[2], "requires_grad", False)


def _summed_exactly(case):
    """Where a long sum cancels, any two orders differ by more than the tolerance. Eighths add up exactly."""

    def rounded(tensor):
        return (tensor.detach() * 8).round().div(8).to(tensor.dtype).requires_grad_(tensor.requires_grad)

    return dataclasses.replace(case, args=tree_map_only(torch.Tensor, rounded, case.args))


def samples(entry, dtype):
    """With gradients wherever eager has them."""
    differentiable = dtype.is_floating_point and dtype in entry.supported_backward_dtypes("cpu")
    requires_grad = entry.supports_autograd and differentiable
    values = "any" if short_name(entry) in ARBITRARY else "close"
    torch.manual_seed(0)
    cases = [
        Case(_function(entry), (_input(entry, sample), *sample.args), sample.kwargs, values)
        for sample in entry.sample_inputs("cpu", dtype, requires_grad=requires_grad)
        if not getattr(sample.kwargs.get("dtype"), "is_complex", False)
        and not _depends_on_data(entry, sample)
    ]
    if short_name(entry) in THINNED:
        cases = random.Random(str(dtype)).sample(cases, min(len(cases), 8))
    return list(map(_summed_exactly, cases)) if short_name(entry).startswith("conv") else cases
