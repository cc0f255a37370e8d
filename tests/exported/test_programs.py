"""What exported programs do: state, writes, blocks, branches, loops, dtypes and sizes."""

import itertools

import numpy
import primfuse
import pytest
import torch
import torch.nn.functional as F
from saving import Calling, check, either_form, loaded
from torch import nn
from torch.export import Dim


def batches(*shape, count=3):
    return [(torch.randn(shape),) for _ in range(count)]


@either_form
def test_batch_statistics_persist(decomposed):
    def function(self, x):
        return (
            self.norms(x),
            [norm.running_var * 1 for norm in self.norms],
            self.norms[0].num_batches_tracked + 0,
        )

    norms = nn.Sequential(nn.BatchNorm1d(3), nn.InstanceNorm1d(3, track_running_stats=True))
    check(Calling(function, norms=norms), *batches(4, 3, 5), decomposed=decomposed)


@either_form
def test_a_cache_persists_and_an_output_does_not_change_with_it(decomposed):
    def function(self, row, position):
        self.cache[0].index_copy_(0, position, row)
        self.cache.transpose(1, 2)[1, :, 0].add_(row[0])
        return self.cache

    calls = [(torch.randn(1, 3), torch.tensor([position])) for position in (2, 0, 3)]
    program = check(Calling(function, cache=torch.zeros(2, 4, 3)), *calls, decomposed=decomposed)
    before = program(*calls[0])
    kept = before.clone()
    program.reset()
    assert program(*calls[1]).count_nonzero() == 6
    assert before.equal(kept)


@either_form
def test_buffers_swap_and_inputs_are_written(decomposed):
    def function(self, x):
        old = self.a.clone()
        self.a.copy_(self.b + x)
        self.b.copy_(old)
        with torch.no_grad():
            self.scale.mul_(2)
        return x[1:].relu_().sum() * self.scale, self.a - self.b

    model = Calling(function, a=torch.ones(4), b=torch.arange(4.0), scale=nn.Parameter(torch.ones(()), False))
    check(model, *batches(4), decomposed=decomposed)


@either_form
def test_tied_sliced_and_constant_weights(decomposed):
    def function(self, ids):
        return self.head(self.table(ids) * self.part * self.plain + torch.tensor([1.0, 2, 3, 4])), self.hidden

    model = Calling(function, table=nn.Embedding(9, 4), head=nn.Linear(4, 9), part=torch.randn(5, 6)[1:, 2])
    model.head.weight, model.plain = model.table.weight, None
    model.__dict__["plain"] = torch.randn(4)
    model.register_buffer("hidden", torch.arange(3), persistent=False)
    check(model, (torch.tensor([1, 8, 3]),), decomposed=decomposed)


@either_form
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_precisions(dtype, decomposed):
    layers = nn.Sequential(nn.Conv1d(3, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(48, 5))
    # Sums of sixteenths are exact in any order.
    for parameter in layers.parameters():
        parameter.data = (parameter.data * 16).round() / 16
    x = torch.randint(-2, 3, (2, 3, 5)).to(dtype)
    program = check(layers.to(dtype), (x,), decomposed=decomposed)
    array = x.float().numpy() if dtype is torch.bfloat16 else x.numpy()
    assert program(array).dtype == array.dtype
    assert program(array).tolist() == program(x).tolist()


def test_the_default_dtype_is_that_of_the_export():
    torch.set_default_dtype(torch.float64)
    try:
        model, x = Calling(lambda _, x: (x / 3, torch.ones(2) / 3)), torch.arange(4)
        program, expected = loaded(model, x), model(x)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(program(x), expected, rtol=0, atol=0)


@either_form
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_blocks(dtype, decomposed):
    def function(self, x):
        with torch.autocast("cpu", dtype):
            y = self.linear(x)
            with torch.autocast("cpu", enabled=False):
                exact = x @ x.T
            inside = [torch.cat([y, x]), F.mse_loss(y, x), y.softmax(1), y + x]
            # PyTorch's decomposition of einsum forgets the block, and writes float32 into the file.
            inside += [] if decomposed else [torch.einsum("ij,kj", x, x)]
        return y, exact, inside, x @ x.T

    check(Calling(function, linear=nn.Linear(4, 4)), *batches(3, 4), decomposed=decomposed)


@either_form
def test_branches(decomposed):
    def function(self, x):
        by_value = torch.cond(
            x.sum() > 0, lambda x: (self.linear(x), x * 2), lambda x: (x.sin(), x.t().t() - 1), (x,)
        )
        return by_value, torch.cond(x.shape[0] > 3, torch.cos, torch.neg, (x,))

    calls = [(sign * torch.rand(rows, 4),) for rows, sign in itertools.product([3, 5], [1, -1])]
    check(
        Calling(function, linear=nn.Linear(4, 4)),
        *calls,
        dynamic_shapes=[({0: Dim("rows")},)],
        decomposed=decomposed,
    )


def test_only_the_branch_that_is_taken_can_fail():
    model = Calling(lambda _, x, i: torch.cond(i.max() < 3, lambda x, i: x[i], lambda x, i: i * 1.0, (x, i)))
    check(model, (torch.randn(3), torch.tensor([2, 0])), (torch.randn(3), torch.tensor([7, 0])))


@either_form
def test_loops(decomposed):
    def function(self, x, limit):
        def step(count, x):
            halved = torch.cond(count % 2 == 0, lambda x: x / 2, lambda x: x + 1, (x,))
            return count + 1, self.linear(halved).tanh()

        return torch.while_loop(lambda count, _: count < limit, step, (torch.tensor(0), x))

    calls = [(torch.randn(2, 4), torch.tensor(limit)) for limit in (3, 0, 10)]
    check(Calling(function, linear=nn.Linear(4, 4)), *calls, decomposed=decomposed)


@either_form
def test_sizes_that_depend_on_elements(decomposed):
    def function(self, x):
        self.calls.add_(1)
        count = (x > 1).sum().item()
        return x[x > 0] * self.calls, torch.ones(count), count, x.max().item()

    check(Calling(function, calls=torch.zeros(())), *batches(20), (-torch.ones(20),), decomposed=decomposed)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(3, 5, 2, bidirectional=True, proj_size=2),
        lambda: nn.LSTM(3, 5, bias=False, batch_first=True),
        lambda: nn.GRU(3, 5, 2, bidirectional=True, batch_first=True),
        lambda: nn.RNN(3, 5, 2),
        lambda: nn.RNN(3, 5, nonlinearity="relu"),
    ],
)
def test_recurrent_layers(layer):
    check(layer().eval(), *batches(6, 4, 3))


def test_random_numbers_differ_between_calls_and_follow_the_seed():
    program, x = loaded(nn.Dropout(0.25), torch.ones(4000)), torch.ones(4000)
    program.seed(1)
    first, second = program(x), program(x)
    program.seed(1)
    assert program(x).equal(first) and not first.equal(second)
    assert first.unique().tolist() == [0, pytest.approx(4 / 3)] and 850 < (first == 0).sum() < 1150


def test_constraints_are_checked_as_pytorch_checks_them(tmp_path):
    def function(_, x, y, z):
        return (x.view(-1, 3).sum() if x.shape[0] * 0.5 > 2 else x.sum()) + (y[::2] + z[1:]).sum()

    half = Dim("half", max=6)
    dims = [
        (
            {0: Dim.AUTO},
            {0: 2 * half},
            {0: half + 1},
        )
    ]
    exported = torch.export.export(
        Calling(function), (torch.ones(9), torch.ones(8), torch.ones(5)), dynamic_shapes=dims
    )
    torch.export.save(exported, tmp_path / "model.pt2")
    ours, theirs = primfuse.load(tmp_path / "model.pt2"), torch.export.load(tmp_path / "model.pt2").module()
    verdicts = set()
    for sizes in itertools.product([3, 6, 7, 12], [2, 4, 5, 12, 14], [2, 3, 7, 8]):
        inputs = [torch.randn(size) for size in sizes]
        try:
            expected = theirs(*inputs)
        except (AssertionError, RuntimeError):
            with pytest.raises(ValueError, match="the program (takes|was exported for)"):
                ours(*inputs)
            verdicts.add("refused")
        else:
            torch.testing.assert_close(ours(*inputs), expected)
            verdicts.add("ran")
    assert verdicts == {"ran", "refused"}


def test_a_bad_index_raises_and_the_next_call_works():
    program = loaded(nn.Embedding(3, 2), torch.tensor([0]))
    with pytest.raises(IndexError, match="out of range"):
        program(numpy.array([3]))
    assert program(numpy.array([2])).shape == (1, 2)
