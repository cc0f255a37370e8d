"""Weights that are packed, folded or transformed once."""

import json
import subprocess
import sys

import primfuse
import pytest
import torch
from saving import Calling, check, loaded, save
from torch import nn
from torch.export import Dim


def in_eighths(model):
    """Sums of products of these are exact in any order, and through Winograd's transforms."""
    for parameter in model.parameters():
        parameter.data = torch.randint(-8, 9, parameter.shape) / 8
    return model


def images(channels, *shapes):
    return [(torch.randint(-8, 9, (batch, channels, *rest)) / 8,) for batch, *rest in shapes]


@pytest.mark.parametrize(
    ("channels", "settings"),
    [
        ((32, 48, 3), {"padding": 1}),
        ((40, 33, 3), {}),
        ((64, 32, 3), {"padding": (2, 0)}),
        ((32, 32, 3), {"padding": 1, "padding_mode": "reflect"}),
        ((3, 64, 7), {"stride": 2, "padding": 3}),
        ((24, 72, 1), {}),
        ((48, 48, 5), {"groups": 48, "padding": 2}),
        ((32, 64, 3), {"groups": 2}),
        ((16, 300, (1, 3)), {"dilation": 2}),
    ],
    ids=str,
)
@pytest.mark.parametrize("layer", [nn.Conv2d, nn.ConvTranspose2d])
def test_convolutions(layer, channels, settings):
    if layer is nn.ConvTranspose2d:
        settings = {name: value for name, value in settings.items() if name != "padding_mode"}
    calls = images(channels[0], (2, 12, 14), (1, 9, 7), (3, 6, 21), (1, 5, 5))
    dims = [{dim: Dim.DYNAMIC for dim in (0, 2, 3)}]
    model = in_eighths(layer(*channels, **settings))
    check(model, *calls[:1], calls[2], dynamic_shapes=dims)
    for call in (calls[1], calls[3]):
        check(model, call)


def test_winograd_keeps_to_its_stated_error():
    layer, x = nn.Conv2d(256, 256, 3, padding=1).requires_grad_(False), torch.randn(1, 256, 14, 14)
    ours, eager = loaded(layer, x)(x), layer(x)
    truth = layer.double()(x.double())
    our_error, eager_error = (float((own - truth).norm() / truth.norm()) for own in (ours, eager))
    print(f"relative errors: {our_error:.2g}, and {eager_error:.2g} in eager")
    assert our_error < 1e-6


@pytest.mark.parametrize("columns", [1, 16, 40, 320, 301])
def test_matrices_in_either_layout(columns):
    def function(self, x):
        return (
            x @ self.by_term,
            x @ self.by_column.T,
            self.by_column @ x.T,
            x @ (self.by_term * 2),
            self.by_term[3],
        )

    weights = {
        "by_term": nn.Parameter(torch.empty(24, columns)),
        "by_column": nn.Parameter(torch.empty(columns, 24)),
    }
    calls = [(torch.randint(-8, 9, (rows, 24)) / 8,) for rows in (5, 1, 2, 40, 300)]
    check(in_eighths(Calling(function, **weights)), *calls, dynamic_shapes=[({0: Dim("rows")},)])


def test_constants_that_differ_only_in_how_they_are_folded_stay_apart():
    def function(self, x):
        return [
            x + fold(self.table, 0)
            for fold in (torch.amax, torch.amin, torch.argmax, torch.argmin, torch.sum)
        ]

    check(Calling(function, table=torch.randn(5, 3)), (torch.randn(3),))


RESIDENT = """
import json, sys, numpy, primfuse

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096

before, program = resident(), primfuse.load(sys.argv[1])
sizes = [resident() - before]
for rows in (1, 4, 30, 300):
    program(numpy.ones((rows, 2048), numpy.float32))
    sizes.append(resident() - before)
print(json.dumps(sizes))
"""


def test_packed_weights_are_resident_once_for_all_plans(tmp_path):
    weights = nn.ParameterList(torch.randn(2048, 2048) for _ in range(8))
    model = Calling(lambda self, x: sum(x @ weight for weight in self.weights), weights=weights)
    path = save(tmp_path / "model.pt2", model, torch.ones(2, 2048), dynamic_shapes=[({0: Dim("rows")},)])
    after_loading, *after_calls = json.loads(subprocess.check_output([sys.executable, "-c", RESIDENT, path]))
    assert after_loading < 0.1 * path.stat().st_size
    assert max(after_calls) < 1.4 * path.stat().st_size


@pytest.mark.large
def test_a_file_of_over_four_gibibytes(tmp_path):
    table = torch.zeros(2**22 + 1024, 1024, dtype=torch.uint8)
    table[-1] = 7
    model = Calling(lambda self, ids: self.table[ids].sum(1) + self.last, table=table, last=torch.tensor(5))
    torch.export.save(torch.export.export(model, (torch.tensor([0, 1]),)), tmp_path / "model.pt2")
    assert (tmp_path / "model.pt2").stat().st_size > 2**32
    assert primfuse.load(tmp_path / "model.pt2")([len(table) - 1, 3]).tolist() == [7 * 1024 + 5, 5]


@pytest.mark.parametrize("length", range(1, 14))
def test_the_saved_name_may_have_any_length(tmp_path, length):
    """It begins each entry's name, and so moves the zip directory's records."""
    model, x = nn.Linear(2, 2), torch.ones(2)
    program = primfuse.load(save(tmp_path / f"{'m' * length}.pt2", model, x))
    torch.testing.assert_close(program(x), model(x))
