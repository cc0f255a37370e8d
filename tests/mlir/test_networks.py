"""Whole models through MLIR, forward and backward."""

import copy

import architectures
import primfuse
import pytest
import torch
import torch.nn.functional as F
from lowered import assert_close, check, compiled
from torch import nn
from torch.export import Dim


class Running(nn.Module):
    def __init__(self, family):
        super().__init__()
        self.model, self.run = family.model.eval(), family.run

    def forward(self, *inputs):
        return self.run(self.model, *inputs)


def test_bert_with_a_dynamic_batch_and_length():
    family, dims = architectures.bert(), {0: Dim("batch"), 1: Dim("length", max=40)}
    calls = [family.inputs(*shape) for shape in [(3, 16), (1, 7), (2, 40)]]
    check(Running(family), *calls, dynamic_shapes=((dims, dims),))


def test_resnet18():
    family = architectures.resnet18()
    text, _ = check(Running(family), family.inputs(2, 16))
    assert text.count("= linalg.conv_2d") == 20


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(11, 16), nn.Linear(16, 11)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, activation="gelu", batch_first=True)

    def forward(self, ids, targets):
        return F.cross_entropy(self.head(self.layer(self.embedding(ids))).flatten(0, 1), targets.flatten())


def test_a_transformer_follows_eager_through_training_steps():
    model, batch = Transformer(), [torch.randint(11, (3, 6)) for _ in range(2)]
    code = compiled(primfuse.to_mlir(model, *batch, backward=True, weights_as_arguments=True))
    names, weights = zip(*copy.deepcopy(model).named_parameters(), strict=True)
    assert [name for _, name in code.arguments] == ["ids", "targets", *names]
    assert [name for _, name in code.results] == ["output", *(f"grad.{name}" for name in names)]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        loss, *gradients = code([*batch, *weights])
        optimizer.zero_grad()
        (expected := model(*batch)).backward()
        assert_close([loss, *gradients], [expected, *(own.grad for own in model.parameters())])
        weights = [own - 0.1 * gradient for own, gradient in zip(weights, gradients, strict=True)]
        optimizer.step()


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, grad):
        return -3 * grad


def test_the_caller_gives_the_gradients_of_outputs_that_are_no_loss():
    layers = nn.Sequential(nn.Conv2d(2, 4, 3, stride=2, bias=False), nn.BatchNorm2d(4), nn.MaxPool2d(2))
    layers.register_forward_hook(lambda _, inputs, output: Reversal.apply(output))
    example, dims = torch.randn(2, 2, 9, 9, requires_grad=True), ({0: Dim("batch")},)
    code = compiled(primfuse.to_mlir(layers, example, dynamic_shapes=dims, backward=True))
    x, upstream = torch.randn(3, 2, 9, 9, requires_grad=True), torch.randn(3, 4, 2, 2)
    ours = code([x, upstream, *layers.buffers()])
    gradients = torch.autograd.grad(output := layers(x), [x, *layers.parameters()], upstream)
    assert_close(ours, [output, *gradients, *layers.buffers()])


def test_an_exported_program_has_gradients_too():
    layer, x = nn.Linear(3, 2), torch.randn(4, 3, requires_grad=True)
    code = compiled(primfuse.to_mlir(torch.export.export(layer, (x,)), backward=True))
    upstream = torch.randn(4, 2)
    assert_close(
        code([x, upstream]), [layer(x), *torch.autograd.grad(layer(x), [x, *layer.parameters()], upstream)]
    )


class Tied(nn.Module):
    """An input has a parameter's name, and another has that of the outputs' gradients."""

    def __init__(self):
        super().__init__()
        self.weight, self.head = nn.Parameter(torch.randn(3, 3)), nn.Linear(3, 3, bias=False)
        self.head.weight, self.again = self.weight, self.head
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, weight, times, *, grad_output):
        self.calls = self.calls + 1
        return (self.again(self.head(weight @ self.weight)).tanh() * grad_output * times).sum()


@pytest.mark.parametrize("is_loaded", [False, True])
def test_tied_weights_have_one_gradient(is_loaded, tmp_path):
    model, x, scale = Tied(), torch.randn(2, 3, requires_grad=True), torch.randn(3)
    if is_loaded:
        torch.export.save(torch.export.export(model, (x, 3), {"grad_output": scale}), tmp_path / "tied.pt2")
        text = primfuse.to_mlir(torch.export.load(tmp_path / "tied.pt2"), backward=True)
    else:
        with torch.inference_mode():
            text = primfuse.to_mlir(model, x, 3, kwargs={"grad_output": scale}, backward=True)
    ours, loss = compiled(text)([x, scale, model.calls]), model(x, 3, grad_output=scale)
    assert_close(ours, [loss, *torch.autograd.grad(loss, [x, model.weight]), torch.ones(())])


def test_a_function_brings_the_modules_that_it_names():
    norm, x, free = nn.BatchNorm1d(3), torch.randn(4, 3), torch.ones(3, requires_grad=True)
    code = compiled(primfuse.to_mlir(lambda x: norm(x).sin().sum(), x, backward=True))
    assert norm.num_batches_tracked == 0 and code.arguments[1][1] == "norm.running_mean"
    ours, loss = code([x, *norm.buffers()]), norm(x).sin().sum()
    assert_close(ours, [loss, *torch.autograd.grad(loss, list(norm.parameters())), *norm.buffers()])
    with pytest.raises(ValueError, match="neither an input nor a parameter"):
        primfuse.to_mlir(lambda x: (norm(x) * free).sum(), x, backward=True)


def test_a_strided_convolution_takes_odd_and_even_sizes():
    layers, dims = (
        nn.Sequential(nn.Conv2d(2, 3, 3, 2, 1), nn.MaxPool2d(3, 2, 1)),
        ({2: Dim.AUTO, 3: Dim.AUTO},),
    )
    calls = [(torch.randn(2, 2, *size),) for size in [(16, 20), (17, 19), (22, 13)]]
    check(layers, *calls, dynamic_shapes=dims)
    code = compiled(primfuse.to_mlir(layers[0], *calls[0], dynamic_shapes=dims, backward=True))
    for (x,) in calls:
        upstream = torch.randn_like(output := layers[0](x)) / 8
        assert_close(
            code([x, upstream]), [output, *torch.autograd.grad(output, list(layers.parameters()), upstream)]
        )
