"""Times the `primfuse` binary from its start to its first result, and measures its memory and its size."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import numpy
import torch
from models import minilm_16, mobilenetv3, resnet18
from report import markdown

BINARY = Path(__file__).parents[1] / "target" / "release" / "primfuse"
RUNS = 9

# A child's peak memory starts from its parent's, so the parent has to be small.
LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024)
sys.exit(status != 0)
"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(model: Path, inputs: Path) -> list[str]:
    command = [sys.executable, "-S", "-c", LAUNCHER, BINARY, "run", model, inputs]
    seconds, peaks = zip(*(map(float, output_of(*command).split()) for _ in range(RUNS)), strict=True)
    weights = json.loads(output_of(BINARY, "explain", model, "--json"))["memory"]["weights_bytes"]
    sizes = [f"{size / 2**20:.1f}" for size in (weights, max(peaks))]
    return [f"{1000 * statistics.median(seconds):.0f}", *sizes, f"{max(peaks) / weights:.2f}"]


def main() -> None:
    harness.argument_parser(__doc__, [], []).parse_args()
    rows = [["Name", "first result, ms", "weights, MiB", "peak memory, MiB", "peak / weights"]]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for workload in (minilm_16, resnet18, mobilenetv3):
            problem = workload()
            torch.export.save(torch.export.export(problem.function, problem.args), folder / "model.pt2")
            numpy.savez(folder / "inputs.npz", *(arg.numpy() for arg in problem.args))
            rows.append([workload.__name__, *measure(folder / "model.pt2", folder / "inputs.npz")])
        output_of("strip", shutil.copy(BINARY, folder))
        stripped = (folder / BINARY.name).stat().st_size
    harness.print_machine()
    print(f"The median of {RUNS} runs, with the file in the page cache.\n")
    print(markdown([list(column) for column in zip(*rows, strict=True)]))
    print(f"\nThe stripped binary has {stripped / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
