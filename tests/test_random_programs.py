"""A quick run of the random programs, and a check that it would notice a fault."""

import primfuse._fx
import pytest
import torch
from random_programs.checking import check


@pytest.mark.filterwarnings("ignore")
def test_random_programs_match_eager():
    results = list(map(check, range(400)))
    assert not [report for status, report in results if status == "wrong"]
    assert sum(status == "matched" for status, _ in results) > 390


@pytest.mark.parametrize(("right", "wrong"), [("amax", "amin"), ("expm1", "tanh"), ("flip", "permute")])
def test_a_fault_is_found_and_shrunk(monkeypatch, right, wrong):
    usual, swapped = (
        primfuse._fx.target_of,
        {getattr(torch.ops.aten, right).default: getattr(torch.ops.aten, wrong).default},
    )
    monkeypatch.setattr("primfuse._fx.target_of", lambda node: swapped.get(node.target) or usual(node))
    report = next(report for status, report in map(check, range(0, 4000, 20)) if status == "wrong")
    assert f"aten.{right}.default(" in report and report.count(" = aten.") <= 2, report
