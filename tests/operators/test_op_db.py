"""PyTorch's own samples through torch.compile, forward and gradient."""

import primfuse._backend
import pytest
import torch
from entries import CENTRAL, OTHERS, dtypes_of, entries, samples
from judging import case, name_of
from running import check_compiled

EVERY_DTYPE = [(entry, dtype) for entry in entries(CENTRAL) for dtype in dtypes_of(entry)]
FIRST_DTYPE = [(entry, dtypes_of(entry)[0]) for entry in entries(OTHERS)]


def label(value):
    return name_of(value) if isinstance(value, torch.dtype) else value.full_name


@pytest.mark.parametrize(("entry", "dtype"), EVERY_DTYPE + FIRST_DTYPE, ids=label)
def test_samples(entry, dtype):
    check_compiled(samples(entry, dtype))


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (torch.digamma, "output 0 at"),
        (lambda x: torch.lgamma(x.detach()) + (x - x.detach()), "gradient 0 at"),
        (lambda x: torch.lgamma(x).double(), "float64"),
        (lambda x: torch.lgamma(x.transpose(0, -1).contiguous()).transpose(0, -1), "strides"),
    ],
    ids=["values", "gradient", "dtype", "strides"],
)
def test_a_wrong_decomposition_is_caught(wrong, complaint):
    def sabotaged(module, example_inputs, options):
        for node in module.graph.find_nodes(op="call_function", target=torch.lgamma):
            node.target = wrong
        module.recompile()
        return primfuse._backend.backend(module, example_inputs, options=options)

    x = (torch.rand(3, 4) + 1).requires_grad_()
    with pytest.raises(pytest.fail.Exception, match=rf"(?s){complaint}.*args: .*CASE=\d+ .venv/bin/pytest"):
        check_compiled([case(torch.lgamma, x)], backend=sabotaged)
