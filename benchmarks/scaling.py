"""How primfuse's compile time grows with a model's depth, and what a new sequence length costs it."""

import functools
import random
import time
from statistics import geometric_mean, median

import contender
import harness
import primfuse
import torch
from networks import MiniLM, tokens
from report import markdown
from torch import Tensor
from workload import Function, Problem

DEPTHS = [12, 120]
TRACED_LENGTH = 40
NEW_LENGTHS = random.Random(0).sample([length for length in range(2, 257) if length != TRACED_LENGTH], 100)
COMPARED_LENGTHS = [16, 50, 128, 250]
TURNS = 15


def bert(layers: int) -> Problem:
    return Problem(MiniLM(layers).eval(), (tokens(1, 16),))


def depth() -> str:
    """Each depth has a new process, so that none finds another's machine code."""
    starts = []
    for layers in DEPTHS:
        with harness.started(["primfuse"], None) as processes:
            workload = functools.partial(bert, layers)
            starts.append(processes["primfuse"].submit(contender.prepare, workload, "primfuse").result())
    own = [1000 * start.primfuse_seconds[0] for start in starts]
    return markdown(
        [
            ["BERT's layers", *map(str, DEPTHS)],
            ["first result, s", *(f"{start.seconds:.1f}" for start in starts)],
            ["primfuse compile, ms", *(f"{total:.1f}" for total in own)],
            ["ms per layer", *(f"{total / layers:.2f}" for total, layers in zip(own, DEPTHS, strict=True))],
        ]
    )


def milliseconds(function: Function, ids: Tensor) -> float:
    start = time.perf_counter()
    function(ids)
    return 1000 * (time.perf_counter() - start)


def new_lengths(model: Function, dynamic: Function) -> str:
    """The difference between two calls is what a user sees. primfuse's own clock is far less noisy."""
    differences, own, plans = [], [], primfuse.statistics().plans_compiled
    with torch.compiler.set_stance("fail_on_recompile"):
        for length in NEW_LENGTHS:
            ids, before = tokens(1, length), primfuse.statistics().compile_seconds
            first = milliseconds(dynamic, ids)
            own.append(1000 * (primfuse.statistics().compile_seconds - before))
            differences.append(first - milliseconds(dynamic, ids))
        for length in NEW_LENGTHS:
            ids = tokens(1, length)
            torch.testing.assert_close(dynamic(ids), model(ids))
    plans = primfuse.statistics().plans_compiled - plans
    table = markdown(
        [
            ["Extra for a new length, ms", "By primfuse's clock", "First call less the second"],
            ["median", *(f"{median(times):.3f}" for times in (own, differences))],
            ["worst", *(f"{max(times):.3f}" for times in (own, differences))],
        ]
    )
    traced = f"MiniLM was traced at {TRACED_LENGTH} tokens."
    return f"{traced} {len(NEW_LENGTHS)} other lengths took {plans} more plans.\n\n{table}"


def against_static(model: Function, dynamic: Function) -> str:
    """Both plans run on one pool of threads, so they can take turns in one process."""
    pairs = []
    for length in COMPARED_LENGTHS:
        ids = tokens(1, length)
        static = contender.compiled(model, "primfuse", dynamic=False, isolate_recompiles=True)
        torch.testing.assert_close(static(ids), model(ids))
        turns = [[milliseconds(function, ids) for function in (static, dynamic)] for _ in range(TURNS)]
        pairs.append([median(times) for times in zip(*turns, strict=True)])
    ratios = [dynamic_time / static_time for static_time, dynamic_time in pairs]
    return markdown(
        [
            ["Tokens", *map(str, COMPARED_LENGTHS), "Geometric mean"],
            ["static, ms", *(f"{pair[0]:.2f}" for pair in pairs), ""],
            ["dynamic, ms", *(f"{pair[1]:.2f}" for pair in pairs), ""],
            ["dynamic / static", *(f"{ratio:.2f}" for ratio in [*ratios, geometric_mean(ratios)])],
        ]
    )


@torch.no_grad()
def lengths() -> str:
    torch.manual_seed(0)
    model = MiniLM().eval()
    dynamic = contender.compiled(model, "primfuse", dynamic=True, isolate_recompiles=True)
    dynamic(tokens(1, TRACED_LENGTH))
    return f"{new_lengths(model, dynamic)}\n\n{against_static(model, dynamic)}"


def main() -> None:
    parts = {"depth": depth, "lengths": lengths}
    args = harness.argument_parser(__doc__, list(parts), contenders=()).parse_args()
    harness.print_machine()
    for name in args.only:
        print(f"\n{parts[name]()}")


if __name__ == "__main__":
    main()
