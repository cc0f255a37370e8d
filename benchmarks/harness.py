"""Times a suite of workloads under each contender.

Each contender has a process of its own, because idle thread pools spin. They take turns in short bursts, so
that a noisy spell hits all of them, and a time is the median of the rounds.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import contender
import torch
from report import Measurement, Row, table
from workload import Workload

CONTENDERS = ["eager", "inductor", "primfuse"]
ROUNDS = 5
# Long enough for the last contender's threads to stop spinning.
PAUSE_SECONDS = 0.05
# primfuse's widest vectors are AVX2's.
HELD_TO_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def main(suite: Sequence[Workload], description: str | None) -> None:
    workloads = {workload.__name__: workload for workload in suite}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=workloads,
        default=list(workloads),
        metavar="NAME",
        help="any of: %(choices)s",
    )
    parser.add_argument("--contenders", nargs="+", choices=[*CONTENDERS, "aot_eager"], default=CONTENDERS)
    parser.add_argument(
        "--inductor-cache", type=Path, metavar="FOLDER", help="reuse Inductor's compiled code"
    )
    args = parser.parse_args()

    held = torch.backends.cpu.get_cpu_capability() == "AVX512"
    with ExitStack() as stack:
        cache = args.inductor_cache or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cache.mkdir(parents=True, exist_ok=True)
        # Inductor keeps precompiled headers in the temporary folder, wherever the rest of its cache is.
        os.environ.update(dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "TMPDIR"], str(cache.resolve())))
        if held:
            os.environ.update(HELD_TO_AVX2)
        spawn = multiprocessing.get_context("spawn")
        processes = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn))
            for name in dict.fromkeys(args.contenders)
        }
        rows = {name: measure(workloads[name], processes) for name in args.only}

    processor = torch.cpu.get_capabilities()["cpu_name"]
    print(f"{processor}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}.")
    if held:
        print("This processor has AVX-512, and PyTorch was held to AVX2.")
    print(f"Times are the median of {ROUNDS} rounds. Above 1x, {list(processes)[-1]} is faster.")
    caches = "Inductor's cache was reused" if args.inductor_cache else "Compile caches started empty"
    print(f"{caches}, and the first row's first result includes each compiler's start-up.\n")
    print(table(rows, list(processes)))
    if any(len(row) < len(processes) for row in rows.values()):
        sys.exit("Some workloads failed.")


def measure(workload: Workload, processes: Mapping[str, Executor]) -> Row:
    """A contender that fails, or whose result is wrong, is left out of the row."""
    print(f"{workload.__name__} ...", file=sys.stderr)
    starts = {}
    for name, process in processes.items():
        time.sleep(PAUSE_SECONDS)
        prepared = process.submit(contender.prepare, workload, name)
        if error := prepared.exception():
            print(f"{name} failed: {error.__cause__ or error}", file=sys.stderr)
        else:
            starts[name] = prepared.result()
    bursts: dict[str, list[float]] = {name: [] for name in starts}
    for _ in range(ROUNDS):
        for name, seconds in bursts.items():
            time.sleep(PAUSE_SECONDS)
            seconds.append(processes[name].submit(contender.burst).result())
    return {name: Measurement(statistics.median(bursts[name]), start) for name, start in starts.items()}
