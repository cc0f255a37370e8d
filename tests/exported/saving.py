"""Exports a function or a module, loads the file, and holds it to eager."""

import copy
import tempfile
from pathlib import Path

import primfuse
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

either_form = pytest.mark.parametrize("decomposed", [False, True], ids=["as exported", "decomposed"])


class Calling(nn.Module):
    """Calls the function with itself and the arguments. It holds the modules and the buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            is_buffer = type(member) is torch.Tensor
            (self.register_buffer if is_buffer else self.__setattr__)(name, member)

    def forward(self, *args):
        return self.function(self, *args)


def save(path, model, *args, decomposed=False, kwargs=None, **settings):
    program = torch.export.export(copy.deepcopy(model), copy.deepcopy(args), kwargs, **settings)
    torch.export.save(program.run_decompositions() if decomposed else program, path)
    return path


def loaded(model, *args, **settings):
    with tempfile.TemporaryDirectory() as folder:
        return primfuse.load(save(Path(folder, "model.pt2"), model, *args, **settings))


def check(model, *calls, **settings):
    """Exports for the first tuple of arguments, and then makes each call of both."""
    program = loaded(model, *calls[0], **settings)
    for call in calls:
        our_args, eager_args = copy.deepcopy(call), copy.deepcopy(call)
        with torch.no_grad():
            ours, eager = tree_leaves(program(*our_args)), tree_leaves(model(*eager_args))
        torch.testing.assert_close([ours, our_args], [eager, eager_args], equal_nan=True)
    return program
