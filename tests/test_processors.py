"""The choice of an instruction set. Each one's code is tested in `crates/cpu/tests`."""

import os
import platform
import subprocess
import sys

import pytest
import torch

PROGRAM = """
import sys, torch, primfuse

def f(x):
    noisy = torch.nn.functional.dropout(x, 0.3) + torch.randn_like(x)
    return noisy.tanh().lgamma().half(), (x.bfloat16() * 3).long() % 7

x = torch.linspace(-9, 9, 1003)
torch.manual_seed(1)
torch.save(torch.compile(f, backend="primfuse")(x), sys.argv[1])
print(primfuse.explain(f, x))
"""
HERE = {"x86_64": "avx2", "aarch64": "neon"}[platform.machine()]


def run(isa, *arguments):
    environment = os.environ | {"PRIMFUSE_ISA": isa}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def test_the_interpreter_gives_the_same_bits(tmp_path):
    for isa in (HERE, "portable"):
        assert f"segment 0, in {isa}" in run(isa, "-c", PROGRAM, tmp_path / isa).stdout
    torch.testing.assert_close(torch.load(tmp_path / HERE), torch.load(tmp_path / "portable"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("isa", "cause"),
    [("avx2" if HERE == "neon" else "neon", "this processor lacks"), ("sse", "is no instruction set")],
)
def test_one_that_cannot_run_is_refused(isa, cause):
    sample = os.path.join(os.path.dirname(__file__), "../crates/primfuse/tests/samples/classifier.pt2")
    message = run(isa, "-m", "primfuse", "explain", sample).stderr
    assert f'PRIMFUSE_ISA is "{isa}", which {cause}' in message and f"{HERE}, portable" in message
