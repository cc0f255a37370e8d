"""The `verify` option. Eager's Bessel J loses its phase at large arguments, which makes a real mismatch."""

import inspect
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import architectures
import primfuse
import pytest
import torch
import torch.nn.functional as F
from against_eager import leaf
from primfuse._lowering import Lowering
from torch.special import bessel_j1
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def scripts_in_the_tests_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def verified(function, **settings):
    return torch.compile(function, backend="primfuse", fullgraph=True, options={"verify": True}, **settings)


def waves(x):
    far = F.dropout(x.softmax(1), 0.5) * 1e8
    return (bessel_j1(far) * 1e3).sum(0)


def test_a_mismatch_names_the_first_operator_and_can_be_reproduced():
    with pytest.raises(primfuse.Mismatch) as caught:
        verified(waves)(torch.rand(5, 7))
    message, line = str(caught.value), inspect.getsourcelines(waves)[1] + 2
    assert message.startswith(f"aten.special_bessel_j1.default at {__file__}:{line} differs from eager")
    assert "torch.float32 of size [5, 7] and strides [7, 1]" in message
    ours, eager = map(float, re.findall(r"largest error against float64 (\S+)", message))
    assert ours < 1e-7 and eager > 1e-5
    run = subprocess.run([sys.executable, message.split()[-1]], capture_output=True, text=True)
    assert "Tensor-likes are not close" in run.stderr


def test_a_mismatch_that_only_reaches_an_input():
    with pytest.raises(primfuse.Mismatch, match="special_bessel_j1"):
        verified(lambda x, out: out.copy_(bessel_j1(x) * 1e3).shape)(torch.rand(40) * 1e8, torch.zeros(40))


@pytest.mark.parametrize(
    ("is_spoiled", "culprit"),
    [
        (lambda outputs: len(outputs) == 1, "aten.sin.default .* when it is fused"),
        (
            lambda outputs: outputs[0].target is torch.ops.aten.mul.Tensor,
            "aten.mul.Tensor .* when all are fused",
        ),
    ],
)
def test_a_fault_of_fusion(monkeypatch, is_spoiled, culprit):
    class Spoiled:
        make = Lowering._native_segment

        def __init__(self, lowering, region):
            self.segment, self.error = Spoiled.make(lowering, region), 1000 * is_spoiled(region.outputs)

        def call_with_seed(self, *arguments):
            outputs, *rest = self.segment.call_with_seed(*arguments)
            return [output + self.error for output in outputs], *rest

    monkeypatch.setattr(Lowering, "_native_segment", lambda *arguments: Spoiled(*arguments))
    with pytest.raises(primfuse.Mismatch, match=culprit):
        verified(lambda x: x.sin() * 2)(torch.rand(9))


def random_work(x):
    noisy = checkpoint(lambda own: F.dropout(own.tanh(), 0.3), x, use_reentrant=False) + torch.randn_like(x)
    return noisy[torch.randperm(x.shape[0])] * torch.bernoulli(x.detach().sigmoid())


@pytest.mark.parametrize("dynamic", [False, True])
def test_random_draws_are_shared_and_unchanged(dynamic):
    x, results = leaf(6, 20), []
    for fast in [verified(random_work, dynamic=dynamic), torch.compile(random_work, backend="primfuse")]:
        torch.manual_seed(3)
        output = fast(x)
        results.append((output, torch.autograd.grad(output.square().sum(), x), torch.rand(2)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_other_threads_keep_their_random_numbers():
    fast, x = verified(lambda x: F.dropout(x, 0.5).sin()), torch.randn(50)
    fast(x)

    def work(_):
        return [(fast(x), int(torch.randint(2**62, ())))[1] for _ in range(40)]

    with ThreadPoolExecutor(4) as threads:
        assert len({own for drawn in threads.map(work, range(4)) for own in drawn}) == 160


def test_only_the_arguments_own_elements_are_saved():
    data = torch.rand(1000, 3) * 1e8
    with pytest.raises(primfuse.Mismatch) as caught:
        verified(lambda x: bessel_j1(x) * 1e3)(data[5:13, 1])
    (saved,) = torch.load(Path(str(caught.value).split()[-1]).with_name("arguments.pt"))
    memory = torch.empty(0).set_(saved.untyped_storage())
    assert saved.stride() == (3,) and memory[memory != 0].equal(data[5:13, 1])


def test_tensors_over_one_array_raise_no_alarm():
    x = torch.randn(500)
    verified(lambda a, b: a.sum() + b)(torch.from_numpy(x.numpy()[:4]), torch.from_numpy(x.numpy()))


def test_writes_ties_fallbacks_and_measured_sizes_raise_no_alarm():
    def f(x, y, ties):
        x[1:].add_(y[1:])
        best = ties.topk(3, sorted=False).indices
        return torch.linalg.det(x).sin(), x[x > 0], y.flatten()[best], ties.median(0)

    x, y = torch.randn(4, 4), torch.randn(4, 4)
    expected = torch.cat([x[:1], x[1:] + y[1:]])
    verified(f)(x, y, torch.tensor([1.0, 2, 2, 2, 2, 2, 1, 2, 2, 2, 1, 1]))
    torch.testing.assert_close(x, expected)


def test_rounding_that_an_operator_makes_much_of_raises_no_alarm():
    def f(x):
        return (x.sum(1) * 1e6).sin(), x.mean(1).view(torch.int32)

    x = torch.randn(64, 1000)
    assert not torch.equal(verified(f)(x)[1], f(x)[1])


@pytest.mark.parametrize("make", [architectures.gpt2, architectures.resnet18])
def test_training_a_model_raises_no_alarm(make):
    architecture = make()
    outputs = verified(architecture.run)(architecture.model.train(), *architecture.inputs(3, 16))
    sum(output.sum() for output in tree_leaves(outputs)).backward()
    assert all(parameter.grad is not None for parameter in architecture.model.parameters())
