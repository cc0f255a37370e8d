"""Times every native entry of PyTorch's `op_db` at one large size, beside eager.

Both run in one process, where they share PyTorch's threads, and take turns.
"""

import argparse
import contextlib
import functools
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import enlarge
import harness
import primfuse
import torch
from enlarge import Call, Function
from primfuse.conformance.case import tensors
from primfuse.conformance.entries import ENTRIES
from report import markdown
from torch.testing._internal.opinfo.core import OpInfo
from torch.utils._pytree import tree_map_only

ROUNDS = 5
SAMPLES_TRIED = 3
BURST_SECONDS = 0.004


@dataclass(frozen=True)
class Timing:
    name: str
    arguments: str
    eager: float
    primfuse: float

    @property
    def ratio(self) -> float:
        return self.eager / self.primfuse


def touches_nothing(entry: OpInfo, call: Call) -> bool:
    """Whether the results are views or uninitialised. They are then copied, to have something to time."""
    with contextlib.suppress(RuntimeError, AssertionError, NotImplementedError):
        results = tensors(entry.op(*call.args, **call.kwargs))
        shared = [any(torch._C._is_alias_of(result, own) for own in call.tensors()) for result in results]
        return "empty" in entry.name or all(shared)
    return False


def copied(operator: Function, *args: Any, **kwargs: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.clone, operator(*args, **kwargs))


def seconds(step: Callable[[], Any]) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < BURST_SECONDS:
        step()
        calls += 1
    return elapsed / calls


def step_of(function: Function, call: Call) -> Callable[[], Any]:
    """With the backward pass, if an argument requires a gradient."""

    def forward() -> Any:
        return function(*call.args, **call.kwargs)

    def differentiable(tree: Any) -> list[torch.Tensor]:
        return [tensor for tensor in tensors(tree) if tensor.requires_grad]

    upstream, leaves = list(map(torch.rand_like, differentiable(forward()))), differentiable(call.tensors())
    if not upstream:
        return forward
    return lambda: torch.autograd.grad(differentiable(forward()), leaves, upstream, allow_unused=True)


def measure(entry: OpInfo, dtype: torch.dtype, backward: bool) -> Timing | str:
    """The timing, or the reason why there is none."""
    torch.manual_seed(0)
    samples = entry.sample_inputs("cpu", dtype, requires_grad=backward)
    calls = [Call((own.input, *own.args), own.kwargs) for own in samples]
    function = entry.op
    if all(touches_nothing(entry, call) for call in calls[:SAMPLES_TRIED]):
        function = functools.partial(copied, entry.op)
    call = enlarge.enlarged(function, calls)
    if call is None:
        return "has no large form"
    eager = step_of(function, call)
    torch.compiler.reset()
    try:
        options = {"fallback": False}
        ours = step_of(
            torch.compile(function, backend="primfuse", fullgraph=True, dynamic=False, options=options), call
        )
        ours()
    except primfuse.UnsupportedOperator:
        return "is not native"
    except torch._dynamo.exc.TorchDynamoException:
        return "cannot be traced"
    except RuntimeError as error:
        # Stretching can make indices that eager takes unchecked.
        return f"is refused when stretched ({error})"
    eager()
    rounds = [(seconds(eager), seconds(ours)) for _ in range(ROUNDS)]
    return Timing(entry.full_name, str(call), *map(statistics.median, zip(*rounds, strict=True)))


def report(timings: list[Timing], omitted: dict[str, list[str]], worst: int) -> None:
    timings = sorted(timings, key=lambda timing: timing.ratio)
    ratios = [timing.ratio for timing in timings]
    print(f"{len(ratios)} entries: {statistics.geometric_mean(ratios):.2f}x eager in the geometric mean.")
    slower, much_slower = (sum(ratio < bound for ratio in ratios) for bound in (1, 0.5))
    print(f"{slower} are slower than eager, {much_slower} by over 2x.\n")
    shown = timings[:worst]
    columns = [
        ["Slowest entries", *(f"{timing.name}({timing.arguments})" for timing in shown)],
        ["eager, ms", *(f"{1000 * timing.eager:.3f}" for timing in shown)],
        ["primfuse, ms", *(f"{1000 * timing.primfuse:.3f}" for timing in shown)],
        ["vs eager", *(f"{timing.ratio:.2f}x" for timing in shown)],
    ]
    print(markdown(columns))
    for reason, names in omitted.items():
        print(f"\nEach of these {len(names)} {reason}: {', '.join(names)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="entries, by their full names")
    parser.add_argument("--dtype", help="by default float32, or int64 for an entry that lacks it")
    parser.add_argument("--backward", action="store_true", help="time the gradients too")
    parser.add_argument("--worst", type=int, default=15, help="how many entries to list")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every timing there")
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    timings: list[Timing] = []
    omitted: dict[str, list[str]] = {}
    for entry in ENTRIES.values():
        known = entry.supported_backward_dtypes("cpu") if args.backward else entry.supported_dtypes("cpu")
        wanted = [getattr(torch, args.dtype)] if args.dtype else [torch.float32, torch.int64]
        dtype = next((dtype for dtype in wanted if dtype in known), None)
        if (
            dtype is None
            or args.backward
            and not entry.supports_autograd
            or args.only
            and entry.full_name not in args.only
        ):
            continue
        outcome = measure(entry, dtype, args.backward)
        if isinstance(outcome, Timing):
            timings.append(outcome)
        else:
            omitted.setdefault(outcome, []).append(entry.full_name)
        print(
            entry.full_name, outcome if isinstance(outcome, str) else f"{outcome.ratio:.2f}x", file=sys.stderr
        )
    harness.print_machine()
    report(timings, omitted, args.worst)
    if args.json:
        args.json.write_text(json.dumps(list(map(asdict, timings)), indent=1))


if __name__ == "__main__":
    main()
