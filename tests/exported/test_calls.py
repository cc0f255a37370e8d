"""Calling a loaded program from Python: arguments, results and refusals."""

import collections
import dataclasses
import pickle
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import architectures
import numpy
import primfuse
import pytest
import torch
from saving import Calling, check, either_form, loaded, save
from torch import nn
from torch.export import Dim
from torch.utils._pytree import _register_namedtuple

Pair = collections.namedtuple("Pair", ["first", "second"])
_register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Box:
    inside: torch.Tensor


torch.export.register_dataclass(Box, serialized_type_name="tests.Box")


class Nested(nn.Module):
    def forward(self, x, pair, *rest, table, mode="sum", **others):
        total = x + pair.second + rest[0][1] + table["b"][0] + others["box"].inside
        return {"total": total, 3: [x.shape[0], (None, 2.5)], "pair": Pair(x, pair.first), "box": Box(-x)}


def nested_arguments(make):
    x = [make([n, n + 1.0]) for n in range(8)]
    return (x[0], Pair(x[1], x[2]), [x[3], x[4]]), {
        "table": {"a": x[5], "b": [x[6]]},
        "mode": "sum",
        "box": Box(x[7]),
    }


def test_nested_and_keyword_arguments_and_results():
    args, kwargs = nested_arguments(torch.tensor)
    program = loaded(Nested(), *args, kwargs=kwargs)
    assert list(program.inputs) == [
        "x",
        "pair.first",
        "pair.second",
        "rest_0.0",
        "rest_0.1",
        "table.a",
        "table.b.0",
        "mode",
        "box.inside",
    ]
    for make, kind in [(torch.tensor, torch.Tensor), (numpy.float32, numpy.ndarray), (list, numpy.ndarray)]:
        (x, pair, rest), kwargs = nested_arguments(make)
        kwargs["table"] = dict(reversed(kwargs["table"].items()))
        for results in (program(x, pair, rest, **kwargs), program(**kwargs, rest_0=rest, pair=pair, x=x)):
            assert type(results) is dict and type(results["total"]) is kind
            assert results["total"].tolist() == [19, 24] and results[3] == [2, (None, 2.5)]
            assert results["pair"].second.tolist() == [1, 2] and results["box"].inside.tolist() == [0, -1]

    for change, error, message in [
        ({"mode": "mean"}, ValueError, 'is "mean", but the program takes "sum"'),
        ({"table": {"a": x}}, ValueError, "`table` is not nested as it was"),
        ({"x": x}, TypeError, "`x` is given twice"),
        ({"other": 1}, TypeError, "no argument `other`. The program takes: x, pair"),
    ]:
        with pytest.raises(error, match=message):
            program(x, pair, rest, **kwargs | change)
    with pytest.raises(TypeError, match="`pair.first` is missing"):
        program(x)


class Optional(nn.Module):
    def forward(self, x, a=None, b=None, flag=False, scale=1.0):
        return (x + a - b) * scale


def test_keyword_arguments_never_bind_in_the_order_of_the_export():
    x, a, b = torch.tensor([[1.0], [10], [2]])
    program = loaded(Optional(), x, kwargs={"b": b, "a": a, "flag": True, "scale": 0.5})
    assert program(x, a=a, b=b, flag=numpy.True_, scale=numpy.float32(0.5)).tolist() == [4.5]
    with pytest.raises(TypeError, match="`b` was exported by name"):
        program(x, a, b)


def test_hugging_face_outputs_keep_their_fields():
    bert = architectures.bert().model.eval()
    inputs = dict(zip(["input_ids", "attention_mask"], architectures.padded_tokens(2, 9), strict=True))
    results, expected = loaded(bert, kwargs=inputs)(**inputs), bert(**inputs)
    assert list(results) == ["last_hidden_state", "pooler_output"]
    torch.testing.assert_close([results.pooler_output, results[0]], [expected.pooler_output, expected[0]])
    assert results[1:] == (results.pooler_output,)
    assert list(pickle.loads(pickle.dumps(results))) == list(results)


@pytest.fixture(scope="module")
def doubling():
    dims = [({0: Dim("rows"), 1: Dim("columns")},)]
    return loaded(Calling(lambda _, x: x.view(-1) * 2), torch.ones(2, 3), dynamic_shapes=dims)


def test_arrays_in_any_layout(doubling):
    x = numpy.arange(24, dtype=numpy.float32).reshape(4, 6)
    unaligned = numpy.frombuffer(b"." + x.tobytes(), numpy.float32, offset=1).reshape(4, 6)
    broadcast = numpy.broadcast_to(x[0], (3, 6))
    for own in (x, x.T, x[1:, ::2], x[::-1], x.astype(">f4"), unaligned, broadcast, x[:0], numpy.ma.array(x)):
        assert doubling(own).tolist() == (numpy.asarray(own).ravel() * 2).tolist()
    for own in (torch.tensor(x).T, nn.Parameter(torch.tensor(x)), torch._neg_view(torch.tensor(x))):
        assert doubling(own).equal(own.flatten() * 2)


def test_inputs_are_not_copied_and_a_write_is_never_lost():
    program = loaded(Calling(lambda _, x, y: x.add_(y).sum()), torch.ones(4), torch.ones(4))
    array, tensor, ones = numpy.zeros(8, numpy.float32), torch.zeros(4), numpy.ones(4, numpy.float32)
    program(array[::2], ones), program(tensor, ones)
    assert array.tolist() == [1, 0] * 4 and tensor.tolist() == [1] * 4
    for own in (array[::-2], [0, 0, 0, 0], numpy.broadcast_to(ones, (4,))):
        with pytest.raises(ValueError, match="writes to the input `args_0`"):
            program(own, ones)
    with pytest.raises(ValueError, match="shares memory with another"):
        program(array[:4], array[2:6])


def _through_the_view(x):
    return x.view(-1).add_(1).sum() + x


def _into_the_base(x):
    flat = x.view_as(torch.empty(6))
    x.add_(1)
    return flat * 2


def _inside_a_block(x):
    with torch.no_grad():
        flat = x.view(-1)[1:]
    flat.add_(1)
    return x * 2


@pytest.mark.parametrize("write", [_through_the_view, _into_the_base, _inside_a_block])
@pytest.mark.parametrize("source", [lambda x: x, torch.neg], ids=["input", "intermediate"])
def test_a_view_that_meets_a_write_is_no_copy(write, source):
    program = check(Calling(lambda _, x: write(source(x))), (torch.randn(2, 3),))
    with pytest.raises(RuntimeError, match="not compatible with the strides"):
        program(torch.zeros(3, 2).T)


@either_form
def test_a_view_that_is_dead_before_a_write_takes_any_layout(decomposed):
    model = Calling(lambda _, x: (x.reshape(-1) * 2, x.add_(1).sum()))
    check(model, (torch.randn(2, 3),), (torch.randn(3, 2).T,), decomposed=decomposed)


def test_a_view_of_what_is_not_used_again_takes_any_layout():
    model = Calling(lambda _, x: (x * 2).contiguous().view(-1).relu_())
    check(model, (torch.randn(2, 3),), (torch.randn(3, 2).T,))


def test_autograd_knows_of_a_write():
    program = loaded(Calling(lambda _, x: x.add_(1)), torch.ones(2))
    weight, x = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * x).sum()
    program(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(RuntimeError, match="`args_0`, which requires grad"):
        program(weight)


def test_as_strided_sees_the_layout_of_the_example():
    model = Calling(lambda _, x: (x * 2).contiguous().as_strided((2, 2), (1, 2)))
    x = torch.arange(6.0).view(3, 2).T
    assert loaded(model, x.contiguous())(x).equal(model(x))


def test_a_write_through_einsum_reaches_its_operand():
    def function(self, x):
        torch.einsum("ii->i", self.table).add_(1)
        torch.einsum("ij->ji", y := x * 1)[0].zero_()
        return y + self.table

    check(Calling(function, table=torch.zeros(2, 2)), (torch.ones(2, 2),), (torch.ones(2, 2),))


def test_lists_never_lose_their_values():
    program = loaded(Calling(lambda _, x: x + 1), torch.ones(2, dtype=torch.uint8))
    assert program([True, numpy.int64(7)]).tolist() == [2, 8]
    for wrong in ([None, 1], ["1", "2"], [numpy.int64(300), 1], [-1, 1], [0.5, 1], [2**70, 1]):
        with pytest.raises((TypeError, OverflowError), match="`args_0`"):
            program(wrong)


def test_wrong_inputs(doubling):
    for x, error, message in [
        (numpy.ones((2, 3)), TypeError, r"is float64\[2, 3\].*Convert it to float32"),
        (numpy.ones((2, 3), numpy.complex64), TypeError, "is complex64. Convert it to float32"),
        (torch.ones(2, 3, device="meta"), TypeError, "must be a dense CPU tensor"),
        (numpy.ones(3, numpy.float32), ValueError, r"has shape \[3\]"),
        ("text", TypeError, "must be an array"),
    ]:
        with pytest.raises(error, match=message):
            doubling(x)


def test_threads_share_a_program():
    layer = nn.Linear(256, 256)
    program = loaded(layer, torch.ones(2, 256), dynamic_shapes=[{0: Dim("rows")}])
    inputs = [torch.randn(rows, 256) for rows in range(1, 200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: torch.from_numpy(program(x.numpy())), inputs))
    torch.testing.assert_close(results, list(map(layer, inputs)))


def test_numpy_alone_is_enough_and_the_file_may_be_renamed(tmp_path):
    path = save(tmp_path / "model.pt2", Calling(lambda _, x: (x + 1, x.sum())), torch.ones(2))
    script = """
import sys
sys.modules["torch"] = None
import numpy, primfuse
print(primfuse.load(sys.argv[1])(numpy.float32([1, 2])))
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script, path.rename(tmp_path / "öther name")], text=True
    )
    assert output == "(array([2., 3.], dtype=float32), array(3., dtype=float32))\n"


class Exploding:
    def __reduce__(self):
        return pytest.fail, ("something was unpickled",)


def zip_of(*names):
    """The layout of a file that would take an older PyTorch or a C++ compiler to write."""

    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            for name in names:
                archive.writestr(f"model/{name}", "")

    return write


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: torch.save(Exploding(), path), "a torch.save checkpoint"),
        (lambda path: torch.save(Exploding(), path, _use_new_zipfile_serialization=False), "a pickle"),
        (zip_of("data.pkl", "code/__torch__.py", "constants.pkl"), "a TorchScript model"),
        (zip_of("archive_format", "data/aotinductor/model/model.wrapper.so"), "an AOTInductor package"),
    ],
)
def test_other_files_of_pytorchs_are_named(write, message, tmp_path):
    write(tmp_path / "model.pt2")
    with pytest.raises(ValueError, match=rf"it is {message}.*torch\.export\.save"):
        primfuse.load(tmp_path / "model.pt2")


def test_loading_lists_all_that_is_missing(tmp_path):
    def function(_, x):
        with torch.no_grad():
            return torch.linalg.inv(x), torch.linalg.det(x)

    with pytest.raises(primfuse.UnsupportedOperator, match=r"linalg_det\.default, aten\.linalg_inv\.default"):
        loaded(Calling(function), torch.eye(2))
    with pytest.raises(primfuse.UnsupportedOperator, match="has no data"):
        loaded(nn.Linear(2, 2, device="meta"), torch.ones(2, device="meta"))
    with pytest.raises(FileNotFoundError, match="absent.pt2"):
        primfuse.load(tmp_path / "absent.pt2")
