"""The backend is found, and works, with nothing but the installed package."""

import os
import subprocess
import sys

import pytest
import torch

PROGRAM = """
import os, shutil, sys, torch

assert not any(map(shutil.which, ["cc", "c++", "gcc", "g++", "clang", "clang++"]))
assert "primfuse" not in sys.modules

def f(x, w):
    return torch.nn.functional.layer_norm(x, w.shape, w).softmax(-1)

x, w = torch.randn(512, 1024, requires_grad=True), torch.randn(1024, requires_grad=True)
upstream = torch.randn(512, 1024)
fast = torch.compile(f, backend="primfuse", fullgraph=True, options={"fallback": False})
ours, eager = fast(x, w), f(x, w)
torch.testing.assert_close(ours, eager)
torch.testing.assert_close(*(torch.autograd.grad(y, (x, w), upstream) for y in (ours, eager)))
with torch.no_grad():
    torch.testing.assert_close(fast(x, w), eager)
print(sys.modules["primfuse"].statistics().graphs_run)
"""


def test_inference_and_training_need_no_import_and_no_c_compiler(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name not in ("CC", "CXX")}
    environment["PATH"] = str(tmp_path)
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.split() == ["3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fall_back": False}, "no option 'fall_back'. Its options are: fallback, verify"),
        ({"fallback": "no"}, "must be True or False"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(lambda x: x + 1, backend="primfuse", options=options)(torch.ones(2))
