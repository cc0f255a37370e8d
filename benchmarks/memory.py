"""Measures the peak memory of a step beside eager PyTorch's. It needs Linux and glibc.

PyTorch's profiler does not see primfuse's temporaries, so a peak is the rise of the process's resident
high-water mark during a warm step. What earlier steps keep for later ones, such as scratch, would escape
that, so it is added. Weights and inputs are not counted, and results are.
"""

import ctypes
import functools
import gc
import os
import re
from pathlib import Path

import contender
import harness
import models
import primfuse
import torch
from networks import MiniLM, classifier, tokens
from report import markdown
from workload import Problem, Step, Workload

MIB = 2**20
LENGTHS = [512, 1024, 2048, 4096]
# glibc then maps each block of this size or more on its own, and returns it as soon as it is freed.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_MMAP_MAX_": str(2**20)}


class _MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [
        ("_before", ctypes.c_size_t * 4),
        ("mapped_bytes", ctypes.c_size_t),
        ("_after", ctypes.c_size_t * 5),
    ]


def minilm_8x128_train() -> Problem:
    return Problem(MiniLM().train(), (tokens(8, 128),))


def resnet18_8x224() -> Problem:
    return Problem(classifier("resnet18").eval(), (torch.randn(8, 3, 224, 224),))


def minilm_padded(length: int) -> Problem:
    mask = (torch.arange(length) < length * 7 // 8).long()[None]
    return Problem(MiniLM(positions=length).eval(), (tokens(1, length), mask))


WORKLOADS: dict[str, Workload] = {
    **{
        own.__name__: own
        for own in [models.minilm_8x128, minilm_8x128_train, resnet18_8x224, models.resnet18_train]
    },
    **{f"minilm_padded_{length}": functools.partial(minilm_padded, length) for length in LENGTHS},
}


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])


def _settle() -> int:
    """Returns freed memory to the system, and gives the bytes in large blocks that are still allocated."""
    gc.collect()
    libc = ctypes.CDLL(None)
    libc.malloc_trim(0)
    libc.mallinfo2.restype = _MallocInfo
    return libc.mallinfo2().mapped_bytes


def measure(workload: Workload, name: str) -> tuple[int, int]:
    """The bytes at the peak, and how many of them stay allocated between steps."""
    torch.manual_seed(0)
    problem = workload()
    torch.set_grad_enabled(bool(problem.trained))
    step = Step(problem, compiled=contender.compiled(problem.function, name))
    cold = _settle()
    step.upstream = [torch.randn_like(output) for output in step.forward()]
    step()
    kept = max(_settle() - cold - sum(gradient.nbytes for gradient in step.upstream), 0)

    graphs_run = primfuse.statistics().graphs_run
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    resting = _status_bytes("VmRSS")
    step()
    rise = _status_bytes("VmHWM") - resting
    if name == "primfuse" and primfuse.statistics().graphs_run == graphs_run:
        raise RuntimeError("primfuse ran no code")
    return rise + kept, kept


def main() -> None:
    args = harness.argument_parser(__doc__, list(WORKLOADS), ["eager", "primfuse"]).parse_args()
    os.environ.update(ALLOCATOR)
    results: dict[str, list[tuple[int, int]]] = {name: [] for name in args.contenders}
    for title in args.only:
        # In new processes, no workload finds scratch that another has left.
        with harness.started(args.contenders, args.inductor_cache) as processes:
            for name, process in processes.items():
                results[name].append(process.submit(measure, WORKLOADS[title], name).result())

    *peers, subject = results
    columns = [["Name", *args.only]]
    for name, own in results.items():
        columns.append([f"{name} peak, MiB", *(f"{peak / MIB:.1f}" for peak, _ in own)])
        columns.append(["of which kept", *(f"{kept / MIB:.1f}" for _, kept in own)])
    for peer in peers:
        pairs = zip(results[subject], results[peer], strict=True)
        columns.append([f"{subject} / {peer}", *(f"{ours[0] / theirs[0]:.2f}" for ours, theirs in pairs)])
    harness.print_machine()
    print(f"\n{markdown(columns)}")


if __name__ == "__main__":
    main()
