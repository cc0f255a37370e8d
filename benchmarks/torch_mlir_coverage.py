"""Counts the float32 entries that torch-mlir lowers to linalg, of those that are native in primfuse.

It needs PyPI's `torch-mlir`, and reads the JSON that `make conformance` writes. Both get the same exported
cases. torch-mlir's text is only verified, and not run.
"""

import argparse
import multiprocessing
import os
import sys
from pathlib import Path

import torch
from primfuse.conformance import exporting
from primfuse.conformance.case import Outcome
from primfuse.conformance.checks import expectations
from primfuse.conformance.compiling import tune_for_tracing
from primfuse.conformance.entries import ENTRIES
from primfuse.conformance.results import Result, Results, Status
from torch_mlir import fx  # type: ignore[import-not-found]

SECONDS_FOR_AN_ENTRY = 120


def float32_values(path: Path, backend: str) -> dict[str, Result]:
    results = Results(backend, str(torch.__version__))
    results.load(path)
    return {key.entry: own for key, own in results.by_key.items() if key[1:] == ("float32", "values")}


def lower(name: str, limit: int | None) -> None:
    """It exits with a failure unless all cases are lowered."""
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    chosen = expectations(ENTRIES[name], torch.float32, "values", limit, None, exporting.as_exported)
    # One at a time, so that no case is held against another.
    for case in [own.case for own in chosen if isinstance(own.eager, Outcome)]:
        fx.export_and_import(exporting.export([case], dynamic=False), output_type="linalg-on-tensors")


def is_lowered(name: str, limit: int | None) -> bool:
    """In a process of its own, since a pass may crash."""
    process = multiprocessing.get_context("fork").Process(target=lower, args=(name, limit))
    process.start()
    process.join(SECONDS_FOR_AN_ENTRY)
    process.kill()
    return process.exitcode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cpu", type=Path, help="the checker's results for the backend primfuse")
    parser.add_argument("mlir", type=Path, help="its results for the backend mlir")
    args = parser.parse_args()
    cpu, mlir = float32_values(args.cpu, "primfuse"), float32_values(args.mlir, "mlir")
    native = [name for name, own in cpu.items() if own.status is Status.NATIVE]
    tune_for_tracing()
    # The processes inherit what a first lowering imports.
    fx.export_and_import(torch.nn.ReLU(), torch.ones(2), output_type="linalg-on-tensors")
    lowered = {
        "primfuse lowers, runs and matches": {name for name in native if mlir[name].status is Status.NATIVE},
        "torch-mlir lowers": {name for name in native if is_lowered(name, mlir[name].limit)},
    }
    for claim, names in lowered.items():
        print(f"{claim} {len(names)} of {len(native)} ({len(names) / len(native):.1%}). The others are:")
        print(", ".join(name for name in native if name not in names), end="\n\n")


if __name__ == "__main__":
    main()
