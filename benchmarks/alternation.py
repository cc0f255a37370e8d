"""Whether eager and compiled operators slow each other down when they take turns, as around a graph break."""

import time
from collections.abc import Callable
from statistics import median

import contender
import harness
import torch
from report import markdown

SIDES = [64, 256, 1024]
ROUNDS = 15


def microseconds(steps: list[Callable[[], object]], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        for step in steps:
            step()
    return 1e6 * (time.perf_counter() - start) / calls


def times(side: int) -> list[float]:
    """Of eager's operator, of the compiled one, and of both in turn."""
    x = torch.randn(side, side)
    fast = contender.compiled(lambda own: (own @ own).tanh(), "primfuse", dynamic=False)
    eager, compiled = (lambda: x @ x), (lambda: fast(x))
    compiled()
    calls = max(3, min(500, 2**28 // side**3))
    rounds = [
        [microseconds(own, calls) for own in ([eager], [compiled], [eager, compiled])] for _ in range(ROUNDS)
    ]
    return [median(own) for own in zip(*rounds, strict=True)]


def main() -> None:
    harness.argument_parser(__doc__, [], contenders=()).parse_args()
    harness.print_machine()
    rows = list(map(times, SIDES))
    titles = ["eager, µs", "compiled, µs", "in turn, µs"]
    columns = [[title, *(f"{row[number]:.1f}" for row in rows)] for number, title in enumerate(titles)]
    ratios = ["in turn / sum", *(f"{both / (eager + compiled):.2f}" for eager, compiled, both in rows)]
    print(f"\n{markdown([['Side of the matrices', *map(str, SIDES)], *columns, ratios])}")


if __name__ == "__main__":
    main()
