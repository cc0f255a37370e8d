"""A backend with one kind of fault for each of some operators, for the conformance checker to find."""

import os
import time

import primfuse._backend
import torch
import torch.nn.functional as F

REPLACEMENTS = {
    torch.lgamma: torch.digamma,
    torch.tanh: lambda x: torch.tanh(x.detach()) + (x - x.detach()),
    torch.exp: lambda x: torch.exp(x).double(),
    torch.tril: lambda x, *args: torch.tril(x, *args).mT.contiguous().mT,
    torch.t: lambda x: torch.t(x).clone(),
    torch.log1p: lambda x: torch.log1p(x).nan_to_num(),
    torch.Tensor.neg_: torch.neg,
    "neg_": torch.neg,
    torch.rand_like: lambda *args, **kwargs: torch.rand_like(*args, **kwargs) ** 1.1,
    F.dropout: lambda x, **kwargs: F.dropout(x.detach(), **kwargs) + F.dropout(x - x.detach(), **kwargs),
    torch.gather: lambda x, dim, index, **kwargs: torch.gather(x, dim, index.clamp(0, 0), **kwargs),
}


def _with_side_effects(compiled, targets):
    def run(*inputs):
        shapes = [tuple(value.shape) for value in inputs if isinstance(value, torch.Tensor)]
        if torch.mm in targets and (0, 5) in shapes:
            os.abort()
        if torch.dot in targets:
            time.sleep(1000)
        if torch.bmm in targets:
            raise ArithmeticError("out of luck")
        if torch.cos in targets:
            torch.cumsum(inputs[0], 0)
        if torch.randn_like in targets:
            torch.default_generator.seed()
        return compiled(*inputs)

    return run


@torch._dynamo.register_backend
def sabotaged(module, example_inputs):
    targets = {node.target for node in module.graph.nodes}
    for node in module.graph.nodes:
        if node.op.startswith("call") and node.target in REPLACEMENTS:
            node.op, node.target = "call_function", REPLACEMENTS[node.target]
    module.recompile()
    return _with_side_effects(primfuse._backend.backend(module, example_inputs), targets)
