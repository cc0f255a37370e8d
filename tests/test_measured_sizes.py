"""Whole graphs in which sizes depend on data."""

import primfuse
import pytest
import torch
from against_eager import check, compiled


def with_positives(count, shape=(6, 8)):
    """Exactly `count` elements are positive, and all differ in magnitude."""
    magnitudes = (torch.randperm(torch.Size(shape).numel()) + 1.0) / 8
    signs = torch.where(torch.randperm(len(magnitudes)) < count, 1, -1)
    return (magnitudes * signs).view(shape).requires_grad_()


def assigned(x):
    y = x.clone()
    y[x > 0] = x[x > 0].exp()
    return y


def twice_selected(x):
    positive = x[x > 0]
    return positive[positive > 2].sum() + x[x[:, 0] > 0].sin().sum(0), (x < -3).nonzero()


def counted(x):
    count = (x > 0).sum().item()
    return x.flatten().narrow(0, 0, count).cos(), torch.ones(count, 2), torch.arange(count)


def grouped(x):
    sizes = torch.stack([(x > 0).sum(), (x <= 0).sum()]).tolist()
    return [part.softmax(0) for part in x.flatten().split(sizes)]


def routed(x):
    """As a mixture of experts sends each row to one of them."""
    chosen, total = x[:, :3].topk(1).indices[:, 0], torch.zeros_like(x)
    for expert in range(3):
        (rows,) = torch.where(chosen == expert)
        total = total.index_add(0, rows, x[rows].tanh() * (expert + 1))
    return total


def filled(x):
    return x.index_fill(1, (x[0] > 0).long(), x.sum())


PROGRAMS = {
    "mask": lambda x: x[x > 0].square(),
    "masked_select": lambda x: x.masked_select(x > 0).softmax(0),
    "columns": lambda x: x[:, x[0] > 0].exp().sum(1),
    "assigned": assigned,
    "twice selected": twice_selected,
    "counted": counted,
    "sliced": lambda x: x.flatten()[: (x > 0).sum().item()] * 2,
    "grouped": grouped,
    "routed": routed,
    "filled": filled,
    "repeated": lambda x: x.repeat_interleave((x > 0).sum(1), 0),
    "unique": lambda x: x.detach().relu().unique(return_inverse=True, return_counts=True),
    "unique rows": lambda x: (x > 0).unique(dim=0, return_counts=True),
    "bincount": lambda x: (x > 0).sum(1).bincount(minlength=2) + 1,
    "sorted selection": lambda x: x[x > 0].sort().values,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    check(PROGRAMS[name], *[(with_positives(count),) for count in (20, 0, 1, 48, 7)])


@pytest.mark.parametrize("name", ["assigned", "twice selected", "grouped", "unique"])
def test_dynamic_shapes(name):
    calls = [(with_positives(count, shape),) for count, shape in [(9, (5, 7)), (0, (4, 9)), (1, (3, 2))]]
    check(PROGRAMS[name], *calls, dynamic=True)


@pytest.mark.parametrize("name", ["mask", "counted", "unique", "repeated"])
def test_plans_do_not_grow_with_the_counts(name):
    fast, before = compiled(PROGRAMS[name]), primfuse.statistics().plans_compiled
    for count in range(0, 400, 3):
        x = with_positives(count, (20, 20)).detach()
        torch.testing.assert_close(fast(x), PROGRAMS[name](x))
    assert primfuse.statistics().plans_compiled - before <= 10


def test_a_mutation_before_a_measurement_happens_once():
    def step(x, steps):
        steps += 1
        x.sub_(1)
        x[x < -2] = 9
        return x[x > 0], x.flatten()[: (x > 1).sum().item()] + steps

    check(step, *[(with_positives(count).detach(), torch.zeros(())) for count in (30, 0, 9)])


def test_a_draw_before_a_measurement_happens_once():
    def sample(x):
        noise = torch.rand_like(x)
        return noise, noise[noise < 0.5], torch.ones((noise < 0.25).sum().item())

    fast = compiled(sample)
    for _ in range(3):
        noise, low, ones = fast(torch.empty(500))
        assert torch.equal(low, noise[noise < 0.5]) and len(ones) == (noise < 0.25).sum()


def test_writing_through_a_mask_needs_no_measurement():
    def write(x, values):
        x[x > 0] = values
        x[x < -3] = 0.5
        return x * 2

    fast, before = compiled(write), primfuse.statistics().plans_compiled
    x, values = with_positives(5).detach(), torch.arange(5.0)
    assert torch.equal(fast(x.clone(), values), write(x.clone(), values))
    assert primfuse.statistics().plans_compiled == before + 1
    x = with_positives(6).detach()
    original = x.clone()
    with pytest.raises(RuntimeError, match="a value for each element"):
        fast(x, values)
    assert torch.equal(x, original)


def test_a_failed_assumption_about_a_count_raises():
    def pairs(x):
        positive = x[x > 0]
        torch._check(positive.size(0) == 4)
        return positive.view(2, 2) + 1

    check(pairs, (with_positives(4),))
    with pytest.raises(RuntimeError, match="Runtime assertion failed"):
        compiled(pairs)(with_positives(5))
