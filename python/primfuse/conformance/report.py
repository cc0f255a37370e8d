"""Results as text: failures and tables for the terminal, and the coverage page."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from primfuse.conformance import exporting
from primfuse.conformance.checks import CHECKS
from primfuse.conformance.dtypes import BY_NAME
from primfuse.conformance.expected import ExpectedFailure
from primfuse.conformance.results import Key, Result, Results, Status, Verdict, worst

_HEADLINE_CHECKS = ["values", "gradients", "dynamic", "random"]
_TITLES = {"pt2": " of exported programs", "mlir": " of MLIR", "iree": " of MLIR under IREE"}
_PASSED = (Status.NATIVE, Status.REFUSED)


def rerun_command(backend: str, key: Key, cases: Sequence[int]) -> str:
    words = ["--backend", backend, "--ops", key.entry, "--dtypes", key.dtype, "--checks", key.check]
    words += ["--case", *map(str, cases)] if cases else []
    return f"python -m primfuse.conformance {shlex.join(words)}"


def finding(backend: str, key: Key, verdicts: Sequence[Verdict]) -> str:
    """The first of the verdicts in full."""
    first = verdicts[0]
    others = f" (and {len(verdicts) - 1} more)" if len(verdicts) > 1 else ""
    rerun = rerun_command(backend, key, first.cases)
    return f"{first.status.upper()} {' '.join(key)}{others}: {first.detail}\nRerun: {rerun}\n"


def _table(head: Sequence[str], rows: Iterable[Sequence[object]], aligned: bool = True) -> str:
    cells = [list(head), *([str(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) if aligned else 3 for column in range(len(head))]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def _ran(results: Results) -> list[Result]:
    return [result for _, result in sorted(results.by_key.items()) if result.status is not Status.EMPTY]


def _grouped(results: Results) -> dict[tuple[str, str], list[Result]]:
    groups: dict[tuple[str, str], list[Result]] = {
        (check, dtype): [] for check in CHECKS for dtype in BY_NAME
    }
    for result in _ran(results):
        groups[result.key.check, result.key.dtype].append(result)
    return {group: members for group, members in groups.items() if members}


def _share(members: Sequence[Result]) -> str:
    """Refusals alone say nothing of whether an entry is native."""
    traceable = [
        result
        for result in members
        if result.status is not Status.UNTRACEABLE
        and (result.status is not Status.REFUSED or result.key.check == "errors")
    ]
    passed = sum(result.status in _PASSED for result in traceable)
    return f"{passed}/{len(traceable)} ({passed / len(traceable):.1%})" if traceable else ""


def summary(results: Results) -> str:
    """Entries by status, for each check and dtype."""
    # Only a loaded program has nothing to fall back on.
    absent = Status.FALLBACK if results.backend in exporting.BACKENDS else Status.UNSUPPORTED
    others = [status for status in Status if status not in (Status.EMPTY, absent, *_PASSED)]
    rows = []
    for (check, dtype), members in _grouped(results).items():
        counts = Counter(result.status for result in members)
        cases, by_float64 = sum(own.cases for own in members), sum(own.by_float64 for own in members)
        rows.append(
            [check, dtype, _share(members), *(counts[status] for status in others), cases, by_float64]
        )
    return _table(["check", "dtype", "native", *others, "cases", "by float64"], rows)


def _scope(results: Results) -> str:
    ran = _ran(results)
    limits = defaultdict(set)
    for result in ran:
        limits[result.key.check, result.key.dtype].add(result.limit)
    # Expected failures run in full, so the smallest limit is the one to state.
    by_limit = defaultdict(list)
    for check in CHECKS:
        own = {
            dtype: min(filter(None, limits[check, dtype]), default=0)
            for dtype in BY_NAME
            if limits[check, dtype]
        }
        for limit in sorted(set(own.values())):
            dtypes = [dtype for dtype in own if own[dtype] == limit]
            by_limit[limit].append(check if len(dtypes) == len(own) else f"{check} ({', '.join(dtypes)})")
    entries = len({result.key.entry for result in ran})
    lines = [
        f"This run of `{results.backend}` under PyTorch {results.torch_version} took "
        f"{sum(result.cases for result in ran):,} cases of {entries} entries.",
        "",
    ]
    for limit, checks in sorted(by_limit.items()):
        extent = f"At most {limit} cases for each entry and dtype" if limit else "Every case"
        lines.append(f"- {extent}: {', '.join(checks)}.")
    return "\n".join(lines)


def _exceptions(results: Results) -> str:
    by_entry = defaultdict(list)
    for result in _ran(results):
        if result.status not in _PASSED:
            by_entry[result.key.entry].append(result)
    rows = []
    for entry, members in by_entry.items():
        for status in reversed(Status):
            if own := [result for result in members if result.status is status]:
                checks = [check for check in CHECKS if any(result.key.check == check for result in own)]
                dtypes = [dtype for dtype in BY_NAME if any(result.key.dtype == dtype for result in own)]
                kernels = {name.split(".")[1] if "." in name else name for r in own for name in r.operators}
                shown = " ".join(f"`{kernel}`" for kernel in sorted(kernels))
                rows.append([f"`{entry}`", status, ", ".join(checks), ", ".join(dtypes), shown])
    return _table(["entry", "status", "checks", "dtypes", "ATen kernels"], rows, aligned=False)


def page(results: Results, expected: Mapping[Key, ExpectedFailure]) -> str:
    groups, ran = _grouped(results), _ran(results)
    dtypes = [dtype for dtype in BY_NAME if any(dtype == own for _, own in groups)]
    checks = [check for check in _HEADLINE_CHECKS if any(check == own for own, _ in groups)]
    shares = [[dtype, *(_share(groups.get((check, dtype), [])) for check in checks)] for dtype in dtypes]
    reasons = defaultdict(set)
    for key, failure in expected.items():
        reasons[" ".join(failure.reason.split())].add(f"`{key.entry}`")
    statuses = defaultdict(list)
    for result in ran:
        statuses[result.key.entry].append(result.status)
    native = [f"`{entry}`" for entry, own in statuses.items() if worst(own) is Status.NATIVE]
    is_exported = results.backend in exporting.BACKENDS
    whole = "PyTorch exports, saves and loads" if is_exported else "`aot_eager` traces whole"
    sections = [
        "# Coverage" + _TITLES.get(results.backend, ""),
        "`make conformance` writes this page. [Conformance](conformance.md) explains its terms.",
        _scope(results),
        "## Native entries",
        f"Of the entries that {whole}. Cases that draw numbers count only as `random`.",
        _table(["dtype", *checks], shares),
        "## Every check",
        "The last two columns count cases, and the others entries. For `errors`, native means refused.",
        summary(results),
        f"In {sum(result.off_reference for result in ran)} cases of `ranges`, the backend follows eager "
        "where that differs from NumPy or SciPy.",
        "## Expected failures",
        "\n".join(f"- {', '.join(sorted(own))}: {reason}" for reason, own in reasons.items()) or "None.",
        "## Entries that are not native throughout",
        _exceptions(results),
        "## Entries that are native throughout",
        ", ".join(native) or "None.",
    ]
    return "\n\n".join(sections) + "\n"
