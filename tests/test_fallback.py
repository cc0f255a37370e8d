"""Operators and tensors that go back to PyTorch."""

import logging
import weakref

import primfuse
import pytest
import torch
import torch.nn.functional as F
from against_eager import check, compiled, leaf
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint


@torch.library.custom_op("primfuse_tests::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


double.register_fake(torch.empty_like)
double.register_autograd(lambda context, gradient: double(gradient))


@torch.library.custom_op("primfuse_tests::increment_", mutates_args=["x"])
def increment_(x: torch.Tensor) -> None:
    x.add_(1)


@torch.library.custom_op("primfuse_tests::misdeclared", mutates_args=())
def misdeclared(x: torch.Tensor) -> torch.Tensor:
    """Its result is transposed in memory, though its fake says that it is contiguous."""
    return x.t().clone(memory_format=torch.contiguous_format).t()


misdeclared.register_fake(lambda x: x.new_empty(x.shape))


class DoubleInBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return double(gradient)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_mixed_graph_trains(dynamic):
    def f(x, weight):
        hidden = F.layer_norm(double(double(x.tanh()).flatten(0, 1) @ weight), weight.shape[1:])
        return torch.linalg.det(hidden[:3, :3]) + hidden.view(*x.shape[:2], -1).softmax(1), x[0]

    calls = [(leaf(2, rows, 6, dtype=torch.float64), leaf(6, 5, dtype=torch.float64)) for rows in (3, 7)]
    check(f, *calls, fallback=True, dynamic=dynamic)


def test_independent_native_work_makes_one_segment_and_views_make_none():
    def f(x, y):
        first = x.exp()
        other = double(double(y.t())[1:].unsqueeze(0))
        return first.sum() + other, other[0]

    arguments = (torch.randn(4), torch.randn(3, 4))
    check(f, arguments, fallback=True)
    (graph,) = primfuse.explain(f, *arguments).graphs
    assert len(graph.segments) == 1
    assert graph.fallbacks == ("primfuse_tests.double.default",)


def test_large_intermediates_are_not_all_kept_for_one_segment():
    made, alive = [], []

    @torch.library.custom_op("primfuse_tests::large", mutates_args=())
    def large(x: torch.Tensor) -> torch.Tensor:
        alive.append(sum(tensor() is not None for tensor in made))
        result = x.repeat(10_000_000)
        made.append(weakref.ref(result))
        return result

    large.register_fake(lambda x: x.new_empty(10_000_000))
    total = compiled(lambda x: sum(large(x[i : i + 1]).amax() for i in range(3)), fallback=True)(
        torch.arange(3.0)
    )
    assert total == 3 and alive == [0, 0, 0]


def test_a_custom_operator_mutates_in_order():
    def f(x):
        before = x * 3
        increment_(x)
        x.mul_(2)
        return before, double(x) + 1

    check(f, (torch.randn(7),), fallback=True)


def test_real_strides_differ_from_the_traced_ones():
    def f(x):
        y = misdeclared(x)
        return (y + 1).reshape(-1) * 2, double(y.reshape(-1)), y.exp()

    x = torch.randn(4, 6)
    outputs = compiled(f, fallback=True)(x)
    torch.testing.assert_close(outputs, f(x))
    assert outputs[2].stride() == f(x)[2].stride()


def test_complex_tensors():
    def f(z, x):
        spectrum = torch.fft.fft(x.tanh()) * z
        return spectrum.conj().imag * 2 + x, spectrum + 1j

    check(f, (leaf(8, dtype=torch.complex64), leaf(8)), fallback=True)


def test_dtypes_and_devices_that_primfuse_lacks():
    def f(x, elsewhere):
        return (x + 1).to(torch.float8_e4m3fn).float() * 2, elsewhere + 1

    x = torch.randn(9)
    rounded, meta = compiled(f, fallback=True)(x, torch.empty(3, device="meta"))
    torch.testing.assert_close(rounded, f(x, 0)[0])
    assert meta.is_meta and meta.shape == (3,)


def test_a_subclass_is_not_read_as_memory():
    class Tagged(torch.Tensor):
        pass

    x = torch.randn(5).as_subclass(Tagged)
    before = primfuse.statistics().graphs_run
    result = torch.compile(lambda x: x * 2 + 1, backend="primfuse", fullgraph=True)(x)
    assert type(result) is Tagged and primfuse.statistics().graphs_run == before
    torch.testing.assert_close(result, x * 2 + 1)


def test_a_lazily_conjugated_input():
    z = torch.randn(8, dtype=torch.complex64)
    check(lambda z: (z * 2).imag.tanh() + z.imag, lambda: (z.clone().conj(),), fallback=True)


def test_a_subclass_that_wraps_tensors():
    a, b = torch.randn(2, 5)
    result = compiled(lambda x: x.sin() * 2)(TwoTensor(a.clone(), b.clone()))
    torch.testing.assert_close((result.a, result.b), (a.sin() * 2, b.sin() * 2))


def test_a_gradient_of_zeros_without_memory():
    x = leaf(5)
    y = compiled(lambda x: x * 3, fallback=True)(x)
    torch.testing.assert_close(torch.autograd.grad(y, x, torch._efficientzerotensor(5))[0], torch.zeros(5))


def test_sizes_that_depend_on_data():
    def f(x, n):
        count = n.sum().item()
        torch._check(count >= 0)
        return x[x > 0].exp() * 2, torch.ones(count) * x[0]

    calls = [(torch.randn(20), torch.tensor(counts)) for counts in ([2, 3], [0, 0], [4, 7])]
    check(f, *calls, fallback=True)


def test_a_condition():
    def f(x):
        return torch.cond(x.sum() > 0, lambda x: x.exp(), lambda x: x - 1, (x * 2,)) + 1

    check(f, (torch.ones(3),), (-torch.ones(3),), fallback=True)


def test_checkpointing_replays_pytorchs_random_operators():
    def f(x):
        return checkpoint(lambda x: x * torch.randn_like(x, dtype=torch.cfloat).real, x, use_reentrant=False)

    x = torch.ones(50, requires_grad=True)
    y = compiled(f, fallback=True)(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_an_operator_is_logged_once(caplog):
    @torch.library.custom_op("primfuse_tests::logged", mutates_args=())
    def logged(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    logged.register_fake(torch.empty_like)
    with caplog.at_level(logging.WARNING, "primfuse"):
        check(lambda x: logged(logged(x) * 2), (torch.randn(3),), (torch.randn(3, 2),), fallback=True)
    assert caplog.messages == ["primfuse leaves primfuse_tests.logged.default to PyTorch"]
    assert "primfuse_tests.logged.default" in primfuse.statistics().fallback_operators


def test_without_fallback_a_call_raises_and_names_the_operators():
    def f(x):
        x.add_(1)
        return torch.linalg.det(double(x))

    x = torch.zeros(2, 2)
    with pytest.raises(primfuse.UnsupportedOperator, match=r"linalg_det.*primfuse_tests\.double"):
        compiled(f)(x)
    assert not x.any()


def test_without_fallback_the_backward_raises():
    y = compiled(DoubleInBackward.apply)(leaf(3))
    with pytest.raises(primfuse.UnsupportedOperator, match=r"primfuse_tests\.double"):
        y.sum().backward()


def test_without_fallback_a_refusal_at_the_first_call_raises():
    with pytest.raises(primfuse.UnsupportedOperator, match=r"aten\.as_strided.*memory outside the tensor"):
        compiled(lambda x: x.as_strided([2, 3], [1, 1]) + 1)(torch.arange(12.0).view(3, 4)[:, :2])
