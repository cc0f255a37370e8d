"""The conformance checker's cases and judge, for pytest."""

import os
import shlex

import pytest
from primfuse.conformance.case import Case, Outcome, gradients, tensors
from primfuse.conformance.dtypes import DTYPES, FLOATS, INTEGERS, TOLERANCES, name_of
from primfuse.conformance.judge import judge

__all__ = ["DTYPES", "FLOATS", "INTEGERS", "TOLERANCES", "Case", "Outcome", "gradients", "name_of", "tensors"]


def case(function, *args, values="close", **kwargs):
    return Case(function, args, kwargs, values)


def difference(case, ours):
    """What is wrong with our outcome, or None."""
    return judge(case, ours, Outcome.of_eager(case)).fault


def selected(cases):
    """The cases by number: all, or the one that the variable CASE names."""
    numbered = dict(enumerate(cases))
    assert numbered, "there are no cases"
    return {int(only): numbered[int(only)]} if (only := os.environ.get("CASE")) else numbered


def report(cases, differences):
    """Fails with the first of the differences, which are given by case number."""
    failed = {number: text for number, text in differences.items() if text}
    if failed:
        number, text = next(iter(failed.items()))
        test = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        rerun = f"CASE={number} .venv/bin/pytest {shlex.quote(test)}"
        summary = f"{len(failed)} of {len(cases)} cases fail. Rerun the first with: {rerun}"
        pytest.fail(f"{text}\n{cases[number]}\n{summary}", pytrace=False)
