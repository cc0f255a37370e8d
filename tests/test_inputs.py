"""Inputs and outputs in every layout: strides, aliasing, mutation, constants and odd shapes."""

import primfuse
import pytest
import torch
from against_eager import check, compiled, leaf


def ramp(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).reshape(shape) / 8


LAYOUTS = {
    "contiguous": lambda: ramp(6, 19),
    "transposed": lambda: ramp(19, 6).t(),
    "sliced": lambda: ramp(13, 60)[1::2, 2:59:3],
    "broadcast rows": lambda: ramp(19).expand(6, 19),
    "broadcast columns": lambda: ramp(6, 1).expand(6, 19),
    "overlapping windows": lambda: ramp(30).as_strided((6, 19), (2, 1)),
    "lazily negated": lambda: torch.complex(ramp(6, 19), ramp(6, 19) + 1).conj().imag,
    "unaligned": lambda: torch.frombuffer(bytearray(457), dtype=torch.float32, offset=1).add_(2).view(6, 19),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read(layout, dynamic):
    def f(x, y):
        return x * y + 1, x.softmax(1), x.sum(0)

    check(f, lambda: (LAYOUTS[layout](), ramp(19)), dynamic=dynamic)


@pytest.mark.parametrize(
    "dtype",
    [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
    + [torch.float16, torch.bfloat16, torch.float32, torch.float64],
    ids=str,
)
def test_every_dtype_goes_in_and_out(dtype):
    x, y = (torch.randint(0, 9, (3, 37)).to(dtype) for _ in range(2))
    check(lambda x, y: torch.where(x > y, x * y, x + y), (x, y))


def test_channels_last_is_kept():
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    check(lambda x, bias: (x + bias).clamp(min=0), (x, torch.randn(3, 1, 1)))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 3), (1,), (1, 1)], ids=str)
def test_scalar_and_empty_tensors(shape):
    check(lambda x: (x * 2, x.sum(), x.softmax(-1)), (leaf(*shape),))


def test_constants_are_fresh_in_each_call():
    def f(x):
        constant = torch.tensor([1.0, 2.0, 4.0])
        return x * constant + torch.tensor(3), constant

    check(f, (ramp(2, 3),))
    fast = compiled(f)
    fast(ramp(2, 3))[1].zero_()
    torch.testing.assert_close(fast(ramp(2, 3)), f(ramp(2, 3)))


def test_a_graph_without_inputs():
    check(lambda: torch.full((2, 3), 1.5) + torch.arange(3), ())


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "sliced", "lazily negated"])
def test_an_input_is_mutated(layout):
    def f(x, y):
        x.mul_(y).add_(1)
        return x.sum(1)

    check(f, lambda: (LAYOUTS[layout](), ramp(19)))


def test_mutation_through_a_view_leaves_the_rest_of_the_storage():
    def f(x):
        x[1:, ::2] += 100

    ours, eager = ramp(5, 8), ramp(5, 8)
    compiled(f)(ours[1:4, 1:6])
    f(eager[1:4, 1:6])
    torch.testing.assert_close(ours, eager)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("size", "step"), [(1, 3), (2, 2), (2, 3), (3, 40)])
def test_a_write_through_windows_leaves_the_gaps(size, step, dynamic):
    def f(x, y):
        x.unfold(1, size, step).mul_(2)
        torch._foreach_neg_([x.unfold(1, size, step)])
        z = y * 3
        z[1:, :17].t()[2:].unfold(dimension=0, size=size, step=step)[-2:].add_(1)
        return z

    check(f, lambda: (ramp(6, 19), ramp(6, 19).requires_grad_()), dynamic=dynamic)
    with torch.inference_mode():
        check(f, lambda: (ramp(6, 19), ramp(6, 19)), dynamic=dynamic)


@pytest.mark.parametrize("size", [(2, 3), (-1, 3), (1, 1, 2, -1)])
def test_a_write_through_an_expand_that_enlarges_nothing(size):
    def f(x):
        y = x * 2
        y.expand(size).fill_(1e-3)
        return y, x.expand(size)

    check(f, lambda: (torch.tensor([[torch.inf, 1e30, 1.0], [torch.nan, -torch.inf, 0.0]]),))


@pytest.mark.parametrize(
    ("part", "requires_grad"),
    [(lambda x: x, False), (lambda x: x.mT[:, :2], False), (lambda x: x[1, 2], True)],
)
def test_a_write_through_an_enlarged_expand_is_left_to_pytorch(part, requires_grad):
    def f(x):
        y = x * 2
        part(y[1:].expand(2, 4, 3)).fill_(1e-3)
        return y

    x = torch.tensor([[0.0, 1.0, 2.0], [torch.inf, 1e30, 1.0]], requires_grad=requires_grad)
    assert torch.equal(torch.compile(f, backend="primfuse")(x), f(x))
    with pytest.raises(Exception, match="writes through an enlarged `expand`"):
        compiled(f)(x)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_write_through_windows_whose_last_gap_is_cut_short_is_left_to_pytorch(requires_grad, dynamic):
    def f(x):
        y = x * 3
        y[1:].unfold(1, 2, 5).add_(1)
        return y

    x = ramp(6, 19).requires_grad_(requires_grad)
    assert torch.equal(torch.compile(f, backend="primfuse", dynamic=dynamic)(x), f(x))
    check(
        lambda x: x.unfold(1, 2, 5) * 2, lambda: (x.detach().requires_grad_(requires_grad),), dynamic=dynamic
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_flow_through_windows_and_expansions(dynamic):
    def f(x):
        windows = [
            x.unfold(1, size, step) for size, step in [(3, 2), (2, 2), (2, 3), (2, 5), (1, 5), (3, 40)]
        ]
        return sum((own * own).sum() for own in [*windows, x.expand(2, -1, -1), x.expand(1, -1, -1)])

    x = torch.ones(6, 19, requires_grad=True)
    assert torch.equal(*(torch.autograd.grad(own(x), x)[0] for own in [compiled(f, dynamic=dynamic), f]))


@pytest.mark.parametrize("size", [1, 2])
def test_windows_of_a_written_input(size):
    check(lambda x: x.fill_(3).unfold(1, size, 5), lambda: (ramp(6, 38)[:, ::2],))


def test_summed_differences_are_not_taken_for_such_a_write():
    check(lambda x, y: x + (y - x).sum(0), lambda: (ramp(19), ramp(6, 19)))


def test_mutation_is_seen_by_autograd():
    x, w = torch.ones(3), leaf(3)
    saved = x * w
    compiled(lambda x: x.add_(1))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


def test_mutation_leaves_a_lazy_clone():
    x = ramp(40)
    clone = x._lazy_clone()
    compiled(lambda x: x.add_(1))(x)
    torch.testing.assert_close((x, clone), (ramp(40) + 1, ramp(40)))


def test_inputs_are_swapped():
    def f(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)

    check(f, (ramp(3, 11), -ramp(3, 11)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_mutated_input_overlaps_another(dynamic):
    def f(a, b):
        a.add_(1)
        return b * 2

    def overlapping():
        x = ramp(50)
        return x[1:41], x[3:43]

    check(f, overlapping, dynamic=dynamic)


def over_one_array(x):
    """They have separate storages, so only their addresses tell."""
    return torch.from_numpy(x.numpy()[:4]), torch.from_numpy(x.numpy()[2:6])


OVERLAPS = {
    "apart": lambda x: (x[:4], x[4:8].clone()),
    "by two": lambda x: (x[:4], x[2:6]),
    "by three": lambda x: (x[:4], x[1:5]),
    "by two, further on": lambda x: (x[1:5], x[3:7]),
    "over one array": over_one_array,
}


@pytest.mark.parametrize("first", OVERLAPS)
def test_overlap_that_tracing_did_not_see(first):
    def f(a, b):
        a.add_(1)
        return b * 2

    fast = torch.compile(f, backend="primfuse")
    for name in [first, *OVERLAPS]:
        ours, eager = ramp(9), ramp(9)
        torch.testing.assert_close((fast(*OVERLAPS[name](ours)), ours), (f(*OVERLAPS[name](eager)), eager))
    with pytest.raises(primfuse.UnsupportedOperator, match="shares memory with another"):
        compiled(f)(*over_one_array(ramp(9)))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_outputs_alias_as_in_eager(requires_grad):
    def f(x):
        y = x * 2
        return x, x[1:].t(), y, y, y.view(-1)[3:], y.t(), x * 1, x.clone()

    check(f, (ramp(4, 5).requires_grad_(requires_grad),))


def test_a_view_of_a_negated_input_stays_negated():
    check(lambda x: (x[1:], x + 1), lambda: (LAYOUTS["lazily negated"](),))


def test_storage_offsets_count_from_the_storage():
    def f(x):
        x[1:].mul_(2)
        return x.as_strided((2,), (2,), 3) + 1

    fast = torch.compile(f, backend="primfuse", fullgraph=True)
    for start in (0, 2):
        ours, eager = ramp(12), ramp(12)
        torch.testing.assert_close(fast(ours[start : start + 8]), f(eager[start : start + 8]))
        torch.testing.assert_close(ours, eager)


def test_outputs_can_be_resized():
    output = compiled(lambda x: x + 1)(ramp(4))
    torch.testing.assert_close(output.resize_(100)[:4], ramp(4) + 1)


def test_a_view_of_the_same_shape_is_another_tensor():
    def f(x):
        y = x + 1
        return y, y.view(y.shape), x.view(x.shape)

    x = ramp(2, 3)
    y, y_view, x_view = compiled(f)(x)
    y_view.unsqueeze_(0)
    x_view.unsqueeze_(0)
    assert x.shape == y.shape == (2, 3)
