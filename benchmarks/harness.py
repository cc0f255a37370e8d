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
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import contender
import torch
from report import Measurement, Row, table
from workload import Workload

CONTENDERS = ["eager", "inductor", "primfuse"]
ROUNDS = 5
BURST_SECONDS = 0.1
# Long enough for the last contender's threads to stop spinning.
PAUSE_SECONDS = 0.05


def argument_parser(
    description: str | None, names: Sequence[str], contenders: Sequence[str] = CONTENDERS
) -> argparse.ArgumentParser:
    """Without names, or without contenders, there is no option to choose among them."""
    parser = argparse.ArgumentParser(description=description)
    if names:
        parser.add_argument(
            "--only", nargs="+", choices=names, default=names, metavar="NAME", help="any of: %(choices)s"
        )
    if contenders:
        choices = list(dict.fromkeys([*contenders, *CONTENDERS, "frozen", "aot_eager"]))
        parser.add_argument("--contenders", nargs="+", choices=choices, default=contenders)
        parser.add_argument(
            "--inductor-cache", type=Path, metavar="FOLDER", help="reuse Inductor's compiled code"
        )
    return parser


@contextmanager
def started(contenders: Sequence[str], inductor_cache: Path | None) -> Iterator[dict[str, Executor]]:
    """A new process for each contender."""
    with ExitStack() as stack:
        cache = inductor_cache or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes: dict[str, Executor] = {}
        for name in dict.fromkeys(contenders):
            # Frozen Inductor must not find what the other has compiled.
            own = (cache / name if name == "frozen" else cache).resolve()
            own.mkdir(parents=True, exist_ok=True)
            # Inductor keeps precompiled headers in the temporary folder, wherever the rest of its cache is.
            settings = dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "TMPDIR"], str(own))
            with mock.patch.dict(os.environ, settings):
                processes[name] = stack.enter_context(
                    ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
                )
                processes[name].submit(os.getpid).result()
        yield processes


def print_machine() -> None:
    processor = torch.cpu.get_capabilities()["cpu_name"]
    print(f"{processor}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}.")


def main(
    suite: Sequence[Workload], description: str | None, contenders: Sequence[str] = CONTENDERS
) -> dict[str, Row]:
    workloads = {workload.__name__: workload for workload in suite}
    args = argument_parser(description, list(workloads), contenders).parse_args()
    with started(args.contenders, args.inductor_cache) as processes:
        rows = {name: measure(name, workloads[name], processes) for name in args.only}

    print_machine()
    print(f"Times are the median of {ROUNDS} rounds. Above 1x, {list(processes)[-1]} is faster.")
    caches = "Inductor's cache was reused" if args.inductor_cache else "Compile caches started empty"
    print(f"{caches}, and the first row's first result includes each compiler's start-up.\n")
    print(table(rows, list(processes)))
    if any(len(row) < len(processes) for row in rows.values()):
        sys.exit("Some workloads failed.")
    return rows


def measure(
    title: str, workload: Workload, processes: Mapping[str, Executor], burst_seconds: float = BURST_SECONDS
) -> Row:
    """A contender that fails, or whose result is wrong, is left out of the row."""
    print(f"{title} ...", file=sys.stderr)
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
            seconds.append(processes[name].submit(contender.burst, burst_seconds).result())
    return {name: Measurement(statistics.median(bursts[name]), start) for name, start in starts.items()}
