"""Writes the sample files here. An older PyTorch writes the classifier, with its version in the name."""

import zipfile
from pathlib import Path

import torch
from torch import nn
from torch.export import Dim

FOLDER = Path(__file__).parent


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)
        self.linear.weight.data = torch.arange(12.0).view(3, 4) % 5 / 4
        self.linear.bias.data = torch.tensor([0.5, 0.0, -0.5])

    def forward(self, features):
        probabilities = self.linear(features).softmax(-1)
        return {"probabilities": probabilities, "label": probabilities.argmax(-1)}


class Tally(nn.Module):
    """Adds to a buffer, and clears its second input."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, pair, count, mode):
        self.total.add_(pair[0] * count + pair[1])
        pair[1].zero_()
        return self.total, count + 1


class Mixture(nn.Module):
    """Many kinds of call, for the tests that corrupt it."""

    def __init__(self):
        super().__init__()
        self.table, self.convolution = nn.Embedding(5, 8), nn.Conv2d(2, 4, 3, padding=1)
        self.norm, self.linear = nn.BatchNorm2d(4), nn.Linear(8, 8)
        self.register_buffer("cache", torch.zeros(6, 8))
        self.register_buffer("mask", torch.tensor([True, False, True, True]))

    def forward(self, ids, image):
        x = nn.functional.layer_norm(self.linear(self.table(ids)), [8])
        self.cache.index_copy_(0, ids[0], x[0])
        heads = x.view(-1, 4, 2, 4).transpose(1, 2)
        x = nn.functional.scaled_dot_product_attention(heads, heads, heads, self.mask[None])
        y = nn.functional.max_pool2d(self.norm(self.convolution(image)).relu_(), 2)
        y = torch.cond(y.sum() > 0, lambda y: y[:, 1:3].flip(1) + 1, lambda y: y[:, ::2] * 2, (y,))
        windows = self.cache.as_strided([3, 4], [9, 2], 1).unfold(1, 2, 1).cumsum(0)
        return torch.cat(x.chunk(2, -1), 1).topk(2, 1), nn.functional.pad(y, [1, 2]), windows, ids.nonzero()


def save(name, model, *args, **settings):
    program = torch.export.export(model.eval(), args, **settings)
    for module in program.graph_module.modules():
        for node in module.graph.nodes if hasattr(module, "graph") else []:
            # It holds the paths of the machine.
            node.meta.pop("stack_trace", None)
    torch.export.save(program, FOLDER / name)
    with zipfile.ZipFile(FOLDER / name) as archive:
        assert not any(str(FOLDER).encode() in archive.read(entry) for entry in archive.namelist())


torch.manual_seed(0)
version = ".".join(torch.__version__.split(".")[:2])
is_current = torch.__version__ >= "2.16"
name = "classifier.pt2" if is_current else f"classifier-{version}.pt2"
save(name, Classifier(), torch.ones(2, 4), dynamic_shapes=[{0: Dim("batch", max=100)}])
if is_current:
    save(
        "tally.pt2",
        Tally(),
        [torch.ones(2), torch.ones(2)],
        3,
        "sum",
        dynamic_shapes=[[None, None], Dim.DYNAMIC, None],
    )
    ids = torch.tensor([[0, 1, 2, 4], [3, 0, 1, 1]])
    save("mixture.pt2", Mixture(), ids, torch.ones(1, 2, 4, 4), dynamic_shapes=[{0: Dim("batch")}, None])
