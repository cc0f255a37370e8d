"""Backward graphs, saved tensors and random numbers."""

import copy
import itertools
import weakref

import pytest
import torch
import torch.nn.functional as F
from against_eager import check, compiled, leaf, saved_activations
from torch.utils.checkpoint import checkpoint


def test_unused_and_constant_inputs_get_no_gradient():
    def f(x, unused, constant):
        return (x * constant).tanh(), unused.detach() + 1

    check(f, (leaf(4, 9), leaf(3), torch.randn(9)))


def test_a_lazily_negated_upstream_gradient():
    x, upstream = leaf(5, 7), torch.randn(5, 7)
    (gradient,) = torch.autograd.grad(compiled(lambda x: x * 3)(x), x, torch._neg_view(upstream))
    torch.testing.assert_close(gradient, upstream * -3)


def test_a_model_follows_eagers_losses():
    layers = [torch.nn.Linear(12, 32), torch.nn.LayerNorm(32), torch.nn.GELU(), torch.nn.Linear(32, 5)]
    x, labels = torch.randn(16, 12), torch.randint(5, (16,))

    def losses(wrap):
        model = copy.deepcopy(torch.nn.Sequential(*layers))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        step = wrap(lambda: F.cross_entropy(model(x), labels))
        for _ in range(5):
            optimizer.zero_grad()
            loss = step()
            loss.backward()
            optimizer.step()
            yield loss.detach()

    ours = list(losses(compiled))
    torch.testing.assert_close(ours, list(losses(lambda step: step)))
    assert ours[-1] < ours[0]


def test_backward_runs_twice_with_retain_graph():
    x = leaf(6, 10)
    loss = compiled(lambda x: x.softmax(1)[:, 0].sum())(x)
    first = torch.autograd.grad(loss, x, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss, x), first, rtol=0, atol=0)


def test_a_saved_tensor_is_freed_during_the_backward():
    saved, alive_at_probe = [], []

    @torch.library.custom_op("primfuse_tests::probe", mutates_args=())
    def probe(x: torch.Tensor) -> torch.Tensor:
        alive_at_probe.append([tensor() is not None for tensor in saved])
        return x.clone()

    probe.register_fake(torch.empty_like)
    probe.register_autograd(lambda context, gradient: probe(gradient))

    def remember(tensor):
        saved.append(weakref.ref(tensor))
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(remember, lambda tensor: tensor):
        loss = compiled(lambda x: probe(x).softmax(1).sum(0), fallback=True)(leaf(8, 16)).sum()
    loss.backward()
    assert saved and alive_at_probe[-1] == [False] * len(saved)


def test_random_numbers_follow_the_default_generator():
    fast, x = compiled(lambda x: F.dropout(x, 0.5)), torch.ones(1000)
    torch.manual_seed(3)
    first, second = fast(x), fast(x)
    torch.manual_seed(3)
    assert torch.equal(fast(x), first) and torch.equal(fast(x), second)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("dynamic", [False, True])
def test_checkpointing_recomputes_the_same_mask(dynamic):
    def f(x):
        return checkpoint(lambda x: F.dropout(x, 0.5) ** 2, x, use_reentrant=False)

    x = torch.ones(1000, requires_grad=True)
    y = compiled(f, dynamic=dynamic)(x)
    assert 400 < y.count_nonzero() < 600
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y)


def test_an_output_and_its_detached_alias_stay_apart():
    def f(x):
        y = x.exp()
        return y, y.detach(), x.detach()

    x = leaf(3, 4)
    outputs = compiled(f)(x)
    assert [output.requires_grad for output in outputs] == [True, False, False]
    torch.testing.assert_close(torch.autograd.grad(outputs[0].sum(), x)[0], x.exp())


@pytest.mark.parametrize("last", [torch.neg, torch.linalg.inv])
def test_an_output_that_only_looks_like_a_view_can_be_changed_in_place(last):
    def f(x):
        return torch.ops.aten._unsafe_view(last(x * 2).mT.contiguous(), [9])

    x = leaf(3, 3, dtype=torch.float64)
    torch.testing.assert_close(compiled(f, fallback=True)(x).add_(1), f(x) + 1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_retain_graph_may_come_after_a_plain_backward(dynamic):
    fast, x = compiled(lambda x: (x @ x).softmax(1)[:, 0].sum(), dynamic=dynamic), leaf(6, 6)
    first = torch.autograd.grad(fast(x), x)
    loss = fast(x)
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(loss, x, retain_graph=True), first, rtol=0, atol=0)


def test_cross_entropy_saves_no_log_probabilities():
    args = leaf(8, 100), torch.randint(100, (8,))
    assert all(x.numel() <= 8 for x in saved_activations(compiled(F.cross_entropy), *args))


def test_an_activation_between_convolutions_is_recomputed():
    def f(x, first, second):
        return F.conv2d(F.hardswish(F.conv2d(x, first)), second)

    args = leaf(2, 3, 8, 8), leaf(16, 3, 1, 1), leaf(4, 16, 3, 3)
    assert [x.shape for x in saved_activations(compiled(f), *args)] == [(2, 16, 8, 8)]


def test_the_backward_frees_saved_tensors_before_it_has_made_all_gradients():
    def f(x, *weights):
        for weight in weights:
            x = (x @ weight).tanh()
        return x.sum()

    fast, args = compiled(f), [leaf(512, 512) for _ in range(7)]
    with torch.profiler.profile(profile_memory=True) as profile:
        torch.autograd.grad(fast(*args), args)
    events = profile.profiler.kineto_results.events()
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    peak = max(itertools.accumulate(change for _, change in changes)) / args[0].nbytes
    # There are 6 saved tensors and 7 gradients.
    assert 7 <= peak < 9
