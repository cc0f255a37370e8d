"""Times fused kernels under eager PyTorch, Inductor and primfuse. A _train kernel includes gradients."""

import math
from collections.abc import Sequence

import harness
import torch
import torch.nn.functional as F
from torch import Tensor
from workload import Function, Problem


def trained(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.requires_grad_() for tensor in tensors)


def layer_norm() -> Problem:
    def function(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], weight, bias)

    return Problem(function, (torch.randn(2048, 768), torch.randn(768), torch.randn(768)))


def layer_norm_train() -> Problem:
    inference = layer_norm()
    return Problem(inference.function, trained(*inference.args))


def softmax() -> Problem:
    return Problem(lambda x: x.softmax(-1), (torch.randn(2048, 1024),))


def cross_entropy_train() -> Problem:
    def function(logits: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(logits, target)

    return Problem(function, (*trained(torch.randn(256, 32000)), torch.randint(32000, (256,))))


def lgamma_int() -> Problem:
    return Problem(lambda n: n.lgamma(), (torch.randint(1, 1000, (2**20,)),))


def beta_log_prob_train() -> Problem:
    def function(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        log_beta = a.lgamma() + b.lgamma() - (a + b).lgamma()
        return ((a - 1) * x.log() + (b - 1) * (-x).log1p() - log_beta).sum()

    a, b = (torch.empty(2**18).uniform_(0.5, 5) for _ in range(2))
    return Problem(function, (torch.empty(2**18).uniform_(0.01, 0.99), *trained(a, b)))


def dropout_add_norm_train() -> Problem:
    p = 0.1

    def function(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(F.dropout(x, p) + residual, x.shape[-1:], weight, bias)

    def derandomize(results: Sequence[Tensor]) -> Function:
        # The gradient of x is zero just where x was dropped.
        dropped = results[1] == 0
        for dims in [(0, 1), (0,), (1,)]:
            shares = dropped.double().mean(dims)
            deviation = math.sqrt(p * (1 - p) * shares.numel() / dropped.numel())
            torch.testing.assert_close(shares, torch.full_like(shares, p), rtol=0, atol=6 * deviation)
        return lambda x, residual, *affine: F.layer_norm(
            x * ~dropped / (1 - p) + residual, x.shape[-1:], *affine
        )

    args = trained(torch.randn(2048, 768), torch.randn(2048, 768), torch.randn(768), torch.randn(768))
    return Problem(function, args, derandomize)


def bias_gelu_train() -> Problem:
    return Problem(lambda x, bias: F.gelu(x + bias), trained(torch.randn(512, 3072), torch.randn(3072)))


def softplus_clamp_where() -> Problem:
    def function(x: Tensor, y: Tensor) -> Tensor:
        return torch.where(x > y, F.softplus(x), y.clamp(-1, 1))

    return Problem(function, (torch.randn(2**20), torch.randn(2**20)))


def rms_norm_bf16() -> Problem:
    def function(x: Tensor, weight: Tensor) -> Tensor:
        wide = x.float()
        return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)

    return Problem(function, (torch.randn(1024, 2048).bfloat16(), torch.randn(2048).bfloat16()))


def column_var_mean() -> Problem:
    return Problem(lambda x: torch.var_mean(x, 0), (torch.randn(4096, 512),))


def small_chain() -> Problem:
    def function(x: Tensor, weight: Tensor) -> Tensor:
        return (F.layer_norm(x, x.shape[-1:]) * weight).tanh().softmax(-1)

    return Problem(function, (torch.randn(8, 64), torch.randn(64)))


KERNELS = [
    layer_norm,
    layer_norm_train,
    softmax,
    cross_entropy_train,
    lgamma_int,
    beta_log_prob_train,
    dropout_add_norm_train,
    bias_gelu_train,
    softplus_clamp_where,
    rms_norm_bf16,
    column_var_mean,
    small_chain,
]

if __name__ == "__main__":
    harness.main(KERNELS, __doc__)
