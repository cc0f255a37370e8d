"""Times float32 matrix products of many shapes and layouts beside eager PyTorch.

A case is named rows x terms x columns, with a `t` for each transposed factor and an `n` for each other.
primfuse_direct calls the compiled graph without torch.compile, whose cost per call every backend pays.
"""

import random
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import harness
import torch
from report import Row, markdown
from torch import Tensor
from workload import Problem

BURST_SECONDS = 0.03
LAYOUTS = ["nn", "nt", "tn", "tt"]
LONGEST = 4096
FEW_ROWS = range(4, 65)
# From here on in every dim, a product should be bound by arithmetic.
LARGE = 1000


def product(a: Tensor, b: Tensor) -> Tensor:
    return torch.mm(a, b)


@dataclass(frozen=True)
class Case:
    rows: int
    terms: int
    columns: int
    layout: str

    def __call__(self) -> Problem:
        shapes = [(self.rows, self.terms), (self.terms, self.columns)]
        factors = (
            torch.randn(shape[::-1]).T if letter == "t" else torch.randn(shape)
            for shape, letter in zip(shapes, self.layout, strict=True)
        )
        return Problem(product, tuple(factors))

    def __str__(self) -> str:
        return f"{self.rows}x{self.terms}x{self.columns}{self.layout}"

    @property
    def gigaflop(self) -> float:
        return 2e-9 * self.rows * self.terms * self.columns

    @property
    def is_large(self) -> bool:
        return min(self.rows, self.terms, self.columns) >= LARGE


def sweep() -> list[Case]:
    generator = random.Random(0)

    def extent(least: int = 1, most: int = LONGEST) -> int:
        """Evenly spread on a logarithmic scale, and half of the time a round number."""
        drawn = round(least * (most / least) ** generator.random())
        grain = 1 << max(drawn.bit_length() - 2, 0)
        return generator.choice([drawn, drawn // grain * grain])

    shapes = [(extent(), extent(), extent()) for _ in range(36)]
    shapes += [(extent(FEW_ROWS[0], FEW_ROWS[-1]), extent(128), extent(128)) for _ in range(24)]
    shapes += [(1, extent(256), extent(256)) for _ in range(4)]
    shapes += [(1, 1, 1), (LONGEST, LONGEST, 1), (LONGEST, 1, LONGEST), (1, LONGEST, 1)]
    shapes += [(extent(128, 768), extent(128, 768), extent(128, 768)) for _ in range(4)]
    shapes += [(1024, 1024, 1024)] * len(LAYOUTS)
    shapes += [(2048, 2048, 2048), (1024, LONGEST, 1024), (1999, 1001, 3003), (LONGEST, 1024, LONGEST)]
    return [Case(*shape, LAYOUTS[number % len(LAYOUTS)]) for number, shape in enumerate(shapes)]


def fma_peak() -> float:
    """In GFLOP/s, on as many threads as PyTorch uses."""
    command = ["cargo", "run", "--quiet", "--release", "--package=primfuse-cpu", "--example=fma_peak", "--"]
    return float(subprocess.check_output([*command, str(torch.get_num_threads())], cwd=Path(__file__).parent))


def speedup(row: Row, name: str) -> float:
    return row["eager"].seconds / row[name].seconds


def case_table(rows: Mapping[Case, Row], contenders: Sequence[str]) -> str:
    columns = [["Case", *map(str, rows)]]
    for name in contenders:
        columns.append([f"{name}, µs", *(f"{1e6 * row[name].seconds:.1f}" for row in rows.values())])
        if name != "eager":
            columns.append(["vs eager", *(f"{speedup(row, name):.2f}x" for row in rows.values())])
    return markdown(columns)


def ratio_table(rows: Mapping[Case, Row], contenders: Sequence[str]) -> str:
    def mean(name: str, is_counted: Callable[[Case], bool]) -> str:
        ratios = [speedup(row, name) for case, row in rows.items() if is_counted(case)]
        return f"{geometric_mean(ratios):.2f}x" if ratios else ""

    def column(name: str) -> list[str]:
        worst = min(rows, key=lambda case: speedup(rows[case], name))
        means = [mean(name, lambda case: True), mean(name, lambda case: case.rows in FEW_ROWS)]
        return [name, f"{speedup(rows[worst], name):.2f}x at {worst}", *means]

    titles = [
        "Against eager",
        "Worst",
        "Geometric mean",
        f"The same, for {FEW_ROWS[0]} to {FEW_ROWS[-1]} rows",
    ]
    return markdown([titles, *(column(name) for name in contenders if name != "eager")])


def peak_table(rows: Mapping[Case, Row], contenders: Sequence[str], peak: float) -> str:
    def column(name: str) -> list[str]:
        rates = (case.gigaflop / row[name].seconds for case, row in rows.items())
        return [name, *(f"{rate:.0f} ({rate / peak:.0%})" for rate in rates)]

    return markdown([[f"GFLOP/s, of a peak of {peak:.0f}", *map(str, rows)], *map(column, contenders)])


def main() -> None:
    cases = {str(case): case for case in sweep()}
    args = harness.argument_parser(
        __doc__, list(cases), ["eager", "primfuse", "primfuse_direct"]
    ).parse_args()
    with harness.started(["eager", *args.contenders], args.inductor_cache) as processes:
        rows = {
            cases[name]: harness.measure(name, cases[name], processes, BURST_SECONDS) for name in args.only
        }
    contenders = list(processes)
    complete = {case: row for case, row in rows.items() if len(row) == len(contenders)}

    harness.print_machine()
    print(f"Times are the median of {harness.ROUNDS} rounds. Above 1x is faster than eager.")
    if complete:
        print(f"\n{case_table(complete, contenders)}\n\n{ratio_table(complete, contenders)}")
    if large := {case: row for case, row in complete.items() if case.is_large}:
        print(f"\n{peak_table(large, contenders, fma_peak())}")
    if failed := [str(case) for case in rows if case not in complete]:
        raise SystemExit(f"These cases failed, and are left out above: {', '.join(failed)}")


if __name__ == "__main__":
    main()
