"""`primfuse.explain`, and the names of kernels in profilers."""

import inspect
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import primfuse
import pytest
import torch
import torch.nn.functional as F
from against_eager import compiled, leaf


def mixed(x, weight):
    hidden = F.relu(F.linear(x, weight))
    torch._dynamo.graph_break()
    return torch.linalg.det(hidden[:8, :8].softmax(1)).exp()


def line_of(function, offset):
    return f"{inspect.getsourcefile(function)}:{inspect.getsourcelines(function)[1] + offset}"


@pytest.fixture
def arguments():
    return torch.randn(48, 32), torch.randn(64, 32)


def test_the_summary(arguments):
    explanation = primfuse.explain(mixed, *arguments)
    first, second = explanation.graphs
    assert first.operators == {"aten.t.default": 1, "aten.mm.default": 1, "aten.relu.default": 1}
    assert first.segments[0].primitives["dot"] == 1 and first.segments[0].peak_bytes >= 48 * 64 * 4
    assert (first.kernels[-1].name, first.kernels[-1].sources) == ("mm+relu", (line_of(mixed, 1),))
    assert second.fallbacks == ("aten._linalg_det.default",)
    assert [(own.source, "graph_break" in own.reason) for own in explanation.breaks] == [
        (line_of(mixed, 2), True)
    ]
    text = str(explanation)
    for shown in ["graph breaks: 1", "aten.relu.default", "dot", "MiB", "mm+relu", "writes result0[3072]"]:
        assert shown in text
    assert "fallbacks: aten._linalg_det.default" in text and "GFLOP/s" not in text


@pytest.mark.parametrize(
    ("ir", "shown"),
    [
        ("aten", "torch.ops.aten.sqrt.default("),
        ("primitives", "= sqrt %"),
        ("loops", "for vector"),
        ("vectors", "Sqrt.F32"),
        ("assembly", "vsqrtps " if platform.machine() == "x86_64" else "fsqrt "),
    ],
)
def test_each_ir_comes_on_request(ir, shown):
    explanation = primfuse.explain(lambda x: x.sort().values.sqrt(), torch.rand(64))
    assert shown in explanation.text(ir) and shown not in str(explanation)


def test_an_unknown_ir_is_refused():
    with pytest.raises(ValueError, match="no IR 'llvm'. The IRs are: aten, primitives, loops"):
        primfuse.explain(torch.sin, torch.ones(2)).text("llvm")


def test_the_work_before_a_measured_size_is_shown():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        (graph,) = primfuse.explain(
            lambda x: (torch.rand_like(x) < 0.5).nonzero() * 2, torch.ones(999), profile=True
        ).graphs
    assert len(graph.segments) == 3


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_profile_counts_the_work(dynamic):
    def f(a, b, table, rows):
        return a @ b, table[rows] * 2 + 1

    arguments = torch.randn(96, 200), torch.randn(200, 64), torch.randn(1000, 16), torch.tensor([3, 5, 7])
    explanation = primfuse.explain(f, *arguments, profile=True, dynamic=dynamic)
    product = max(explanation.kernels(), key=lambda kernel: kernel.float_operations)
    (lookup,) = [kernel for kernel in explanation.kernels() if "mul" in kernel.name]
    assert (product.float_operations, product.bytes) == (
        2 * 96 * 200 * 64,
        4 * (96 * 200 + 200 * 64 + 96 * 64),
    )
    assert (lookup.float_operations, lookup.bytes) == (2 * 3 * 16, 2 * 3 * 16 * 4 + 3 * 8)
    assert product.gigaflops == pytest.approx(product.float_operations / product.seconds / 1e9)
    assert re.search(
        rf"% +{product.gigabytes_per_second:.1f} +{product.gigaflops:.1f}  \d mm", str(explanation)
    )


def test_the_drawing_follows_results_through_a_fallback(arguments):
    explanation = primfuse.explain(mixed, arguments[0], leaf(64, 32), backward=True, profile=True)
    needs = {step.name: [own.name for own in needed] for step, needed in explanation.graphs[1].needs.items()}
    assert needs["_softmax"] == [] and needs["aten._linalg_det.default"] == ["_softmax"]
    assert needs["exp"] == ["aten._linalg_det.default"]
    svg = ElementTree.fromstring(explanation.svg())
    labels = {own.text for own in svg.iterfind(".//{*}text")}
    assert {"forward graph", "backward graph", "mm + relu", "in PyTorch"} <= labels
    arrows = sum(len(needed) for graph in explanation.graphs for needed in graph.needs.values())
    assert len(svg.findall("{*}path")) == arrows


def test_a_file_name_stays_text_in_the_drawing():
    name, defined = "<script>&'\x01.py", {}
    exec(compile("def f(x):\n    return x + 1", name, "exec"), defined)
    svg = ElementTree.fromstring(primfuse.explain(defined["f"], torch.ones(2)).svg())
    assert svg.find(".//{*}title").text == "add\n<script>&'.py:2"


def test_the_callers_autograd_graph_is_left_alone():
    weight = leaf(4)
    given, captured = weight.exp(), weight.tanh()
    given.retain_grad()
    primfuse.explain(lambda x: x.sin() * captured, given, backward=True, profile=True)
    assert given.grad is None and weight.grad is None
    (given + captured).sum().backward()
    torch.testing.assert_close(weight.grad, given + 1 - captured.square())


def test_a_module_that_is_compiled_in_place():
    class Wave(torch.nn.Module):
        def forward(self, x):
            return x.sin()

    (model := Wave()).compile(backend="primfuse")
    assert [kernel.name for kernel in primfuse.explain(model, torch.ones(3)).kernels()] == ["sin"]


def test_a_function_can_be_explained_many_times():
    for length in range(2, 4 + torch._dynamo.config.recompile_limit):
        assert len(primfuse.explain(lambda x: x + 1, torch.ones(length)).kernels()) == 1


def test_kernels_have_names_in_pytorchs_profiler():
    fast, x = compiled(lambda x: x.sin().cos()), leaf(100)
    fast(x).sum().backward()
    with torch.profiler.profile() as profile:
        fast(x).sum().backward()
    names = [event.name for event in profile.events() if event.name.startswith("primfuse::")]
    assert len(names) == 2 and names[0] == "primfuse::sin+cos" and "mul" in names[1]


@pytest.mark.parametrize("wanted", [False, True])
def test_kernels_have_names_for_perf_on_request(wanted):
    sample = Path(__file__).parents[1] / "crates/primfuse/tests/samples/classifier.pt2"
    command = [sys.executable, "-m", "primfuse", "explain", sample]
    environment = os.environ | {"PRIMFUSE_PERF_MAP": str(int(wanted))}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        path = Path(f"/tmp/perf-{process.pid}.map")
    assert (process.returncode, path.exists()) == (0, wanted)
    if wanted:
        lines = path.read_text().splitlines()
        path.unlink()
        assert all(re.fullmatch(r"[0-9a-f]+ [0-9a-f]+ primfuse::\S+", line) for line in lines)
        assert any("linear" in line for line in lines)
