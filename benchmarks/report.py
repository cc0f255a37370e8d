"""A suite's measurements as a Markdown table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from contender import Start


@dataclass(frozen=True)
class Measurement:
    seconds: float
    start: Start


Row = dict[str, Measurement]
"""By contender. One that failed is missing."""


def table(rows: Mapping[str, Row], contenders: Sequence[str]) -> str:
    """The last contender is compared with each of the others."""
    *peers, subject = contenders

    def column(title: str, needed: set[str], figure: Callable[[Row], float], form: str) -> list[str]:
        figures = [figure(row) if needed <= row.keys() else None for row in rows.values()]
        known = [figure for figure in figures if figure is not None]
        mean = geometric_mean(known) if len(known) == len(figures) else None
        return [title, *("failed" if figure is None else form.format(figure) for figure in [*figures, mean])]

    def time(name: str) -> list[str]:
        return column(f"{name}, ms", {name}, lambda row: 1000 * row[name].seconds, "{:.3f}")

    def ratio(peer: str) -> list[str]:
        return column(
            f"vs {peer}", {peer, subject}, lambda row: row[peer].seconds / row[subject].seconds, "{:.2f}x"
        )

    def first(name: str) -> list[str]:
        return column(f"{name} first result, s", {name}, lambda row: row[name].start.seconds, "{:.2f}")

    columns = [["Name", *rows, "Geometric mean"], *map(time, contenders), *map(ratio, peers)]
    columns += [first(name) for name in contenders if name != "eager"]
    if "primfuse" in contenders:
        columns.append(["primfuse compile, ms per graph", *map(_compile_times, rows.values()), ""])
    return markdown(columns)


def _compile_times(row: Row) -> str:
    if "primfuse" not in row:
        return "failed"
    return ", ".join(f"{1000 * seconds:.1f}" for seconds in row["primfuse"].start.primfuse_seconds)


def markdown(columns: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the others right."""
    padded = []
    for position, (title, *cells) in enumerate(columns):
        width = max(map(len, [title, *cells]))
        align, rule = (str.rjust, ":".rjust(width, "-")) if position else (str.ljust, "-" * width)
        padded.append([align(cell, width) for cell in [title, rule, *cells]])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))
