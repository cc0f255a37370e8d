"""What the text is like, and what is refused."""

import inspect
import re
import subprocess
import sys

import primfuse
import pytest
import torch
import torch.nn.functional as F
from lowered import assert_close, check, compiled
from primfuse.conformance.mlir_tools import Stopped
from torch import nn
from torch.export import Dim


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)
        self.turned = nn.Parameter(torch.randn(3, 3).T)
        self.register_buffer("kept", torch.tensor([True, False, True]), persistent=False)

    def forward(self, x):
        return (F.gelu(self.layer(x)) @ self.turned).where(self.kept, 0).sort().values.lgamma()


def test_the_text_is_the_same_each_time_and_has_only_upstream_dialects():
    model, x = Small(), torch.randn(2, 4)
    text = primfuse.to_mlir(model, x)
    assert text == primfuse.to_mlir(model, x) == primfuse.to_mlir(torch.export.export(model, (x,)))
    dialects = set(re.findall(r"(?m)(?:^\s*|= )([a-z]+)\.[a-z_]+ ", text))
    assert {"linalg", "scf"} <= dialects <= {"func", "tensor", "linalg", "arith", "math", "scf", "cf"}
    line = inspect.getsourcelines(Small.forward)[1] + 1
    assert f'loc("aten.gelu.default"("{__file__}":{line}:0))' in text


def test_weights_are_resources_or_arguments():
    model, x = Small(), torch.randn(2, 4)
    text, _ = check(model, (x,))
    assert set(re.findall(r"dense_resource<(.*?)>", text)) == {"layer.weight", "layer.bias", "turned", "kept"}
    text = primfuse.to_mlir(model, x, weights_as_arguments=True)
    code, weights = compiled(text), Small().state_dict()
    assert re.findall(r"dense_resource<(.*?)>", text) == ["kept"]
    assert [name for _, name in code.arguments] == ["x", *weights]
    assert_close(code([x, *weights.values()]), torch.func.functional_call(model, weights, x))


def test_the_users_text_stays_text():
    odd = 'a") {\n"é\\ // #-}'

    def f(named):
        torch._assert_async((named[odd] > 0).all(), odd)
        return {odd: named[odd] + 1}

    code = compiled(primfuse.to_mlir(f, {odd: torch.ones(2)}))
    assert_close(code([torch.ones(2)]), torch.full((2,), 2.0))
    with pytest.raises(Stopped, match=re.escape(odd)):
        code([-torch.ones(2)])


def test_what_exporting_assumed_is_asserted():
    half, calls = Dim("half", min=3, max=9), [(torch.randn(2 * n + 1),) for n in (4, 9)]
    _, code = check(lambda x: x[1:].view(-1, 2).sum(1), *calls, dynamic_shapes=([2 * half + 1],))
    for length, needed in [(8, r"x.size\(0\) == 2\*"), (21, "<= 19"), (5, ">= 7")]:
        with pytest.raises(Stopped, match=f"the program needs .*{needed}"):
            code([torch.ones(length)])


def test_a_constraint_on_floats_is_asserted():
    def f(x):
        return x + 1 if x.shape[0] * 0.7 > 3 else x - 1

    _, code = check(f, (torch.ones(5),), (torch.ones(9),), dynamic_shapes=([Dim.AUTO],))
    with pytest.raises(Stopped, match=r"exported for 0\.7"):
        code([torch.ones(4)])


def test_refusals_name_their_cause():
    x = torch.eye(3)
    with pytest.raises(primfuse.UnsupportedOperator, match="aten.linalg_det"):
        primfuse.to_mlir(torch.linalg.det, x)
    with pytest.raises(ValueError, match="needs an input or a parameter that requires grad"):
        primfuse.to_mlir(torch.sin, x, backward=True)
    with pytest.raises(TypeError, match="pass it alone"):
        primfuse.to_mlir(torch.export.export(nn.ReLU(), (x,)), x)
    with pytest.raises(TypeError, match="not str"):
        primfuse.to_mlir("model.pt2")


def test_the_command_gives_the_same_text(tmp_path):
    exported, model, output = (
        torch.export.export(Small(), (torch.ones(2, 4),)),
        tmp_path / "a.pt2",
        tmp_path / "a.mlir",
    )
    torch.export.save(exported, model)

    def command(*words):
        return subprocess.run(
            [sys.executable, "-m", "primfuse", "mlir", model, *words], capture_output=True, text=True
        )

    assert command().stdout == primfuse.to_mlir(exported) == primfuse.load(model).to_mlir()
    assert command("--weights-as-arguments", "-o", output).returncode == 0
    assert output.read_text() == primfuse.to_mlir(exported, weights_as_arguments=True)
    assert "is the model itself" in command("-o", model).stderr and primfuse.load(model).inputs


def test_an_example_that_is_given_twice_is_two_inputs():
    x = torch.randn(3, 2).T
    check(lambda a, b: a - 2 * b, (x, x), (x, torch.randn(2, 3)))


@pytest.mark.parametrize(
    "dim", [Dim.AUTO, Dim("rows"), Dim("rows", min=2)], ids=["automatic", "named", "bounded"]
)
def test_a_branch_on_size_one_is_asserted(dim):
    _, code = check(
        lambda x: x + 1 if x.shape[0] == 1 else x - 1, (torch.ones(4, 2),), dynamic_shapes=({0: dim},)
    )
    with pytest.raises(Stopped, match=r"needs x.size\(0\) (!= 1|>= 2)"):
        code([torch.ones(1, 2)])


class Writing(nn.Module):
    def __init__(self, alias):
        super().__init__()
        self.alias = alias

    def forward(self, x):
        y = x * 1
        self.alias(y).add_(1)
        return y


def contiguous_without_gradients(y):
    with torch.no_grad():
        return y.t().contiguous()


@pytest.mark.parametrize(
    "alias",
    [
        lambda y: y.t().contiguous(),
        lambda y: y.t().reshape(-1),
        lambda y: y.t().flatten(),
        lambda y: y[:, :2].ravel(),
        contiguous_without_gradients,
    ],
)
def test_a_write_that_tells_a_copy_from_a_view_is_not_lost_at_size_one(alias):
    model, x = Writing(alias), torch.randn(5, 3)
    exported = torch.export.export(model, (torch.zeros(4, 3),), dynamic_shapes=({0: Dim.AUTO},))
    code = compiled(primfuse.to_mlir(exported))
    assert_close(code([x]), model(x))
    with pytest.raises(Stopped, match=r"needs .*x.size\(0\)"):
        code([x[:1]])


def test_a_write_through_a_plain_view_takes_size_one():
    calls = (torch.randn(4, 3),), (torch.randn(1, 3),)
    check(Writing(lambda y: y.t()[1:]), *calls, dynamic_shapes=({0: Dim.AUTO},))


@pytest.mark.parametrize("f", [Writing(torch.Tensor.contiguous), lambda x: x.as_strided([3], [1]) * 2])
def test_an_example_whose_strides_would_show_is_refused(f):
    check(f, (torch.randn(3, 2),))
    for backward in (False, True):
        with pytest.raises(primfuse.UnsupportedOperator, match="example of `x` is not contiguous"):
            primfuse.to_mlir(f, torch.randn(2, 3).T.requires_grad_(), backward=backward)
