"""`primfuse run` from the wheel, on files that NumPy and safetensors wrote."""

import json
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from saving import Calling, save
from torch import nn

IDS, SCALE = numpy.arange(6).reshape(2, 3), numpy.float32([0.5, 2, numpy.inf])
PRODUCT = (IDS * SCALE).astype(numpy.float32)


class Scaling(nn.Module):
    def forward(self, ids, scale):
        return {"product": ids * scale, "odd": ids % 2 == 1}


@pytest.fixture(autouse=True)
def in_a_folder_with_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("model.pt2", Scaling(), torch.tensor(IDS), torch.tensor(SCALE))
    numpy.save("ids.npy", IDS)
    numpy.save("scale.npy", SCALE)


def primfuse(words, status=0):
    done = subprocess.run(
        [Path(sys.executable).with_name("primfuse"), *words.split()], capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def test_inputs_in_each_format():
    numpy.save("columns.npy", numpy.asfortranarray(IDS.astype(">i8")))
    numpy.savez("ordered.npz", IDS, SCALE)
    numpy.savez_compressed("named.NPZ.npz", scale=SCALE, ids=IDS)
    numpy.savez("reversed.npz", arr_1=SCALE, arr_0=IDS)
    safetensors.numpy.save_file({"ids": IDS, "scale": SCALE}, "both.safetensors")
    choices = [
        "ids.npy scale.npy",
        "scale=scale.npy columns.npy",
        "ordered.npz",
        "reversed.npz",
        "named.NPZ.npz",
        "both.safetensors",
    ]
    for inputs in choices:
        assert json.loads(primfuse(f"run model.pt2 {inputs} --json --threads 1"))["outputs"] == [
            {
                "name": "product",
                "dtype": "float32",
                "shape": [2, 3],
                "elements": [0, 2, "inf", 1.5, 8, "inf"],
            },
            {"name": "odd", "dtype": "bool", "shape": [2, 3], "elements": [False, True] * 3},
        ]


@pytest.mark.parametrize(
    ("name", "load"), [("out.npz", numpy.load), ("out.safetensors", safetensors.numpy.load_file)]
)
def test_outputs_in_each_format(name, load):
    assert "product: float32[2, 3] 0.0 2.0 inf" in primfuse(f"run model.pt2 ids.npy scale.npy -o {name}")
    numpy.testing.assert_equal(dict(load(name)), {"product": PRODUCT, "odd": IDS % 2 == 1})


def test_an_older_output_keeps_its_links_and_permissions():
    Path("private.npz").touch(0o600)
    Path("link.npz").symlink_to("private.npz")
    primfuse("run model.pt2 ids.npy scale.npy -o link.npz")
    assert Path("private.npz").stat().st_mode & 0o777 == 0o600
    numpy.testing.assert_equal(numpy.load("private.npz")["product"], PRODUCT)


def test_outputs_with_one_path_are_both_written():
    save("twice.pt2", Calling(lambda _, x: {"a.b": x * 2, "a": {"b": x + 1}}), torch.tensor(IDS))
    primfuse("run twice.pt2 ids.npy -o out.safetensors")
    numpy.testing.assert_equal(
        safetensors.numpy.load_file("out.safetensors"), {"a.b": IDS * 2, "a.b_": IDS + 1}
    )


def test_keyword_inputs_go_by_name():
    save("named.pt2", Scaling(), kwargs={"scale": torch.tensor(SCALE), "ids": torch.tensor(IDS)})
    assert "`scale` was exported by name" in primfuse("run named.pt2 ids.npy scale.npy", status=1)


def test_16_bit_floats():
    for dtype, stand_in in [(torch.bfloat16, numpy.float32), (torch.float16, numpy.float16)]:
        x = torch.tensor([1.5, -3]).to(dtype)
        save("half.pt2", Calling(lambda _, x: x * 2), x)
        numpy.save("x.npy", stand_in([1.5, -3]))
        primfuse("run half.pt2 x.npy -o y.npy")
        primfuse("run half.pt2 x.npy -o y.safetensors")
        assert numpy.load("y.npy").dtype == stand_in and numpy.load("y.npy").tolist() == [3, -6]
        torch.testing.assert_close(safetensors.torch.load_file("y.safetensors"), {"output": x * 2})


def test_a_refusal_names_its_cause_and_leaves_older_files_alone():
    numpy.save("doubles.npy", SCALE.astype(float))
    numpy.save("objects.npy", numpy.array([{}]))
    Path("short.npy").write_bytes(Path("ids.npy").read_bytes()[:-9])
    Path("old.npy").write_text("old")
    Path("old.npz").write_text("old")
    for words, cause in [
        ("ids.npy doubles.npy", "is float64[3], but the program takes float32[3]"),
        ("objects.npy", "has no dtype"),
        ("short.npy", "cannot read short.npy: it is truncated"),
        ("ids.npy scale.npy scale.npy", "too many inputs"),
        ("ids=ids.npy ids=ids.npy", "given twice"),
    ]:
        assert cause in primfuse(f"run model.pt2 {words} -o old.npz", status=1)
    refusal = primfuse("run model.pt2 ids.npy scale.npy -o old.npy", status=1)
    assert "a .npy file holds one array, and the model gives 2" in refusal
    assert Path("old.npy").read_text() == Path("old.npz").read_text() == "old"
    assert "cannot write absent/out.npz" in primfuse(
        "run model.pt2 ids.npy scale.npy -o absent/out.npz", status=1
    )


def test_explain_lists_unsupported_operators():
    save("inverse.pt2", Calling(lambda _, x: x.inverse()), torch.eye(2))
    assert "lacks aten.inverse.default" in primfuse("explain inverse.pt2", status=1)
