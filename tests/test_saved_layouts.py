"""A tensor that is saved only for the backward graph may take any layout, and nothing else can tell."""

import pytest
import torch
import torch.nn.functional as F
from against_eager import check, compiled, layouts, leaf, saved_activations


@torch.library.custom_op("primfuse_tests::in_memory_order", mutates_args=())
def in_memory_order(x: torch.Tensor) -> torch.Tensor:
    return by_strides(x).clone()


in_memory_order.register_fake(lambda x: x.new_empty(x.shape))


def by_strides(x):
    """The tensor itself, but only if it is contiguous."""
    return x.as_strided([x.numel()], [1]).view(x.shape)


def scaling_gradient_by(read):
    """A function whose backward reads the saved input in this way."""

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * 2

        @staticmethod
        def backward(context, gradient):
            return read(*context.saved_tensors, gradient)

    return Scale.apply


def network(between):
    return lambda x, first, second: F.conv2d(between(F.conv2d(x, first, padding=1)), second, padding=1)


def arguments(size=6):
    return tuple(
        leaf(*shape, dtype=torch.float64) for shape in [(2, 8, size, 5), (16, 8, 3, 3), (8, 16, 3, 3)]
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_convolutions_save_their_own_layout_and_give_eagers_strides(dynamic):
    f, args = network(torch.relu), arguments()
    fast = compiled(f, dynamic=dynamic)
    saved = saved_activations(fast, *args)
    assert saved and all(x.is_contiguous(memory_format=torch.channels_last) for x in saved)
    ours, eager = (torch.autograd.grad(own(*args).sum(), args) for own in (fast, f))
    torch.testing.assert_close(ours, eager)
    assert layouts(ours) == layouts(eager)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("read", "fallback"),
    [
        pytest.param(lambda x, gradient: by_strides(x) * gradient, False, id="as_strided"),
        pytest.param(lambda x, gradient: by_strides(x * gradient), False, id="as_strided later"),
        pytest.param(lambda x, gradient: in_memory_order(x) * gradient, True, id="foreign"),
        pytest.param(lambda x, gradient: in_memory_order(x * gradient), True, id="foreign later"),
    ],
)
def test_a_backward_that_depends_on_strides(read, fallback, dynamic):
    check(network(scaling_gradient_by(read)), arguments(), arguments(9), fallback=fallback, dynamic=dynamic)


def test_a_forward_that_depends_on_strides():
    def between(x):
        return x.relu() * in_memory_order(x.detach())

    check(network(between), arguments(), fallback=True)


@pytest.mark.parametrize("show", [lambda x: x, lambda x: x[:, 1:], lambda x: x.detach()])
def test_a_saved_tensor_that_the_caller_sees_keeps_its_layout(show):
    def f(x, first, second):
        hidden = F.conv2d(x, first, padding=1).relu()
        return F.conv2d(hidden, second), show(hidden)

    check(f, arguments())


def test_a_backward_that_is_handed_to_pytorch_when_it_runs():
    f, args = network(scaling_gradient_by(lambda x, gradient: by_strides(x) + gradient)), arguments()
    ours, eager = compiled(f, fallback=True)(*args), f(*args)
    # This gradient has no memory for native code to read.
    zeros = torch._efficientzerotensor(eager.shape, dtype=eager.dtype)
    torch.testing.assert_close(
        torch.autograd.grad(ours, args, zeros), torch.autograd.grad(eager, args, torch.zeros_like(eager))
    )
