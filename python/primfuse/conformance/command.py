"""The command line."""

import argparse
import fnmatch
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch._dynamo.exc import InvalidBackend
from tqdm import tqdm  # type: ignore[import-untyped]

from primfuse.conformance import expected, exporting, report
from primfuse.conformance.checks import CHECKS
from primfuse.conformance.dtypes import BY_NAME
from primfuse.conformance.entries import ENTRIES, dtypes_of
from primfuse.conformance.results import Key, Result, Results
from primfuse.conformance.sweep import sweep
from primfuse.conformance.worker import Task

_USUAL_DTYPES = [name for name in BY_NAME if name not in ("int16", "int8")]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _share(text: str) -> tuple[int, int]:
    part, _, whole = text.partition("/")
    if _positive(part) > _positive(whole):
        raise argparse.ArgumentTypeError(f"there is no share {part} of {whole}")
    return int(part), int(whole)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m primfuse.conformance", description="Holds a torch.compile backend to eager on op_db."
    )
    add = parser.add_argument
    add(
        "--backend",
        default="primfuse",
        metavar="NAME",
        help="any backend of torch.compile, or pt2, mlir or iree",
    )
    add("--ops", nargs="+", default=["*"], metavar="ENTRY", help="names or patterns, such as 'special.*'")
    add("--dtypes", nargs="+", default=_USUAL_DTYPES, choices=BY_NAME, metavar="DTYPE", help="%(choices)s")
    add("--checks", nargs="+", default=list(CHECKS), choices=CHECKS, metavar="CHECK", help="%(choices)s")
    add("--cases", type=_positive, metavar="N", help="at most N cases for each entry, dtype and check")
    add("--case", type=int, nargs="+", metavar="NUMBER", help="only the cases with these numbers")
    add("--share", type=_share, default=(1, 1), metavar="K/N", help="the Kth of N shares of the work")
    add("--jobs", type=_positive, default=os.cpu_count(), metavar="N", help="worker processes")
    add("--timeout", type=_positive, default=300, metavar="SECONDS", help="for one graph")
    add("--load", type=Path, nargs="+", default=[], metavar="FILE", help="start from these JSON results")
    add("--resume", action="store_true", help="run only what the loaded results lack")
    add("--report-only", action="store_true", help="run nothing")
    add("--json", type=Path, metavar="FILE", help="write the results, also when interrupted")
    add("--page", type=Path, metavar="FILE", help="write the coverage page, in Markdown")
    add("--expected", type=Path, default=expected.FILE, metavar="FILE", help="the expected failures")
    add("--verbose", action="store_true", help="also print fallbacks and PyTorch's own faults")
    return parser


def _matching(pattern: str) -> list[str]:
    """An entry also goes by its name without `nn.functional.`, or without its variant."""
    if pattern in ENTRIES:
        return [pattern]
    return [
        name
        for name, entry in ENTRIES.items()
        if fnmatch.filter([name, entry.name, name.removeprefix("nn.functional.")], pattern)
    ]


def _tasks(options: argparse.Namespace, failures: Mapping[Key, expected.ExpectedFailure]) -> list[Task]:
    names = {name for pattern in options.ops for name in _matching(pattern)}
    part, whole = options.share
    tasks = []
    for number, (name, entry) in enumerate(ENTRIES.items()):
        dtypes = [dtype for dtype in options.dtypes if BY_NAME[dtype] in dtypes_of(entry)]
        for turn, dtype in enumerate(dtypes, start=number):
            if name in names and turn % whole == part - 1:
                keys = [Key(name, dtype, check) for check in CHECKS if check in options.checks]
                # A choice of cases might miss the one that is expected to fail.
                tasks += [Task(key, None if key in failures else options.cases, options.case) for key in keys]
    return tasks


def _remarks(
    result: Result, failure: expected.ExpectedFailure | None, options: argparse.Namespace
) -> list[str]:
    remarks = []
    failed = [verdict for verdict in result.findings if verdict.status.is_failure]
    if failed and (options.verbose or options.case or expected.is_surprise(result, failure)):
        remarks.append(report.finding(options.backend, result.key, failed))
    elif failure and not failed and not options.case:
        rerun = report.rerun_command(options.backend, result.key, [])
        remarks.append(f"UNEXPECTED PASS {' '.join(result.key)}: {failure.reason}\nRerun: {rerun}\n")
    if options.verbose or options.case:
        if others := [verdict for verdict in result.findings if not verdict.status.is_failure]:
            remarks.append(report.finding(options.backend, result.key, others))
        if result.operators:
            remarks.append(f"FALLBACK {' '.join(result.key)}: {' '.join(result.operators)}\n")
    return remarks


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 after a failure that is not expected, or an expected one that did not happen."""
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        if options.backend not in exporting.BACKENDS:
            torch._dynamo.lookup_backend(options.backend)
    except InvalidBackend:
        parser.error(f"torch.compile has no backend {options.backend!r}")
    if unknown := [pattern for pattern in options.ops if not _matching(pattern)]:
        parser.error(f"op_db has no entry {', '.join(unknown)}")
    for path in filter(None, [options.json, options.page]):
        if not path.parent.is_dir():
            parser.error(f"cannot write {path}: its folder does not exist")
    results = Results(options.backend, str(torch.__version__))
    try:
        failures = expected.expected_failures(path := options.expected, options.backend)
        for path in options.load:
            results.load(path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot use {path}: {error!r}")

    tasks = [] if options.report_only else _tasks(options, failures)
    tasks = [task for task in tasks if not (options.resume and task.key in results.by_key)]
    for key in sorted(results.by_key.keys() - {task.key for task in tasks}):
        for remark in _remarks(results.by_key[key], failures.get(key), options):
            print(remark)
    try:
        # In a log, the bar is redrawn seldom.
        with tqdm(total=len(tasks), unit="check", mininterval=0.2 if sys.stderr.isatty() else 30) as progress:
            for result in sweep(tasks, options.backend, options.jobs, options.timeout):
                results.by_key[result.key] = result
                progress.set_postfix_str(result.key.entry, refresh=False)
                progress.update()
                for remark in _remarks(result, failures.get(result.key), options):
                    progress.write(remark)
    finally:
        if options.json:
            results.save(options.json)
    if not any(result.cases or result.findings for result in results.by_key.values()):
        parser.error("no case matches these options")
    if options.page:
        options.page.write_text(report.page(results, failures))
    listed = {} if options.case else failures
    surprises = sum(expected.is_surprise(result, listed.get(key)) for key, result in results.by_key.items())
    print(f"{report.summary(results)}\n\nUnexpected results: {surprises}")
    return 1 if surprises else 0
