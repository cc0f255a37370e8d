"""The conformance checker finds each kind of fault, and says how to see it again."""

import contextlib
import io
import json
import multiprocessing
import shlex
from concurrent.futures import ProcessPoolExecutor

import pytest
import sabotaged  # noqa: F401 (registers the backend)
import torch
from primfuse.conformance.case import Case, Outcome
from primfuse.conformance.command import main
from primfuse.conformance.judge import judge
from primfuse.conformance.ties import Ties, without_ties


def run_main(arguments):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.redirect_stderr(text):
        try:
            return main(arguments), text.getvalue()
        except SystemExit as stop:
            return stop.code, text.getvalue()


@pytest.fixture(scope="module")
def checker():
    """Runs a command line in one other process, since workers cannot fork from where autograd has run."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda line: pool.submit(run_main, ["--dtypes", "float32", *shlex.split(line)]).result()


@pytest.fixture
def results_of(checker, tmp_path):
    def run(line):
        code, text = checker(f"{line} --json {tmp_path}/results.json")
        return code, text, json.loads((tmp_path / "results.json").read_text())["results"]

    return run


@pytest.mark.parametrize(
    ("entry", "check", "status", "complaint"),
    [
        ("lgamma", "values", "wrong", "output 0 at"),
        ("lgamma", "dynamic", "wrong", "float64: "),
        ("tanh", "gradients", "wrong", "gradient 0 at"),
        ("exp", "values", "wrong", "is torch.float64"),
        ("tril", "references", "wrong", "strides"),
        ("t", "values", "wrong", "first sharer"),
        ("log1p", "ranges", "wrong", "extremal values"),
        ("neg", "variants", "wrong", "in place"),
        ("gather", "errors", "wrong", "raised nothing"),
        ("rand_like", "random", "wrong", "distribution of output 0"),
        ("nn.functional.dropout", "random", "wrong", "times gradient"),
        ("randn_like", "random", "wrong", "the same seed"),
        ("bmm", "values", "raised", "ArithmeticError: out of luck"),
    ],
)
def test_a_fault_is_found(results_of, entry, check, status, complaint):
    limit = "--cases 4" if check == "random" else ""
    code, text, [result] = results_of(f"--backend sabotaged --ops {entry} --checks {check} {limit}")
    assert (code, result["status"]) == (1, status)
    assert any(complaint in finding["detail"] for finding in result["findings"])
    assert "args: " in text


def test_a_crash_is_pinned_to_its_case_and_can_be_rerun(results_of):
    code, text, [result] = results_of("--backend sabotaged --ops mm --checks values")
    [finding] = result["findings"]
    assert (code, result["status"], len(finding["cases"])) == (1, "crashed", 1)
    assert result["cases"] > 1 and "SIGABRT" in finding["detail"] and "size [0, 5]" in finding["detail"]
    rerun = text.split("Rerun: python -m primfuse.conformance ")[1].splitlines()[0]
    _, _, [again] = results_of(rerun)
    assert (again["cases"], again["findings"]) == (1, [finding])


def test_a_hang_is_survived(results_of):
    _, _, [result] = results_of("--backend sabotaged --ops dot --checks values --cases 1 --timeout 2")
    assert result["status"] == "crashed" and "no answer in 2 s" in result["findings"][0]["detail"]


@pytest.mark.parametrize(
    ("line", "status", "operators"),
    [
        ("--backend sabotaged --ops cos --checks values", "fallback", ["aten.cumsum.default"]),
        ("--backend aot_eager --ops sin --checks values", "fallback", ["aten.sin.default"]),
        ("--backend aot_eager --ops transpose --checks gradients", "native", []),
        ("--ops sin --checks gradients", "native", []),
        ("--ops rand_like --checks random --cases 2", "native", []),
        ("--ops linalg.inv_ex --checks values --cases 2", "fallback", ["aten.linalg_inv_ex.default"]),
        ("--ops to_sparse --checks values", "untraceable", []),
        ("--ops gather --checks errors --cases 3", "refused", []),
    ],
)
def test_native_means_that_no_aten_kernel_ran(results_of, line, status, operators):
    code, _, [result] = results_of(line)
    assert (code, result["status"], result["operators"]) == (0, status, operators)


def test_kernels_of_the_backward_pass_count(results_of):
    _, _, [result] = results_of("--backend aot_eager --ops sin --checks gradients")
    assert "aten.cos.default" in result["operators"]


@pytest.mark.parametrize(
    ("backend", "entry", "code", "remark"),
    [
        ("sabotaged", "lgamma", 0, "Unexpected results: 0"),
        ("sabotaged", "sin", 1, "UNEXPECTED PASS sin float32 values: a reason"),
        ("primfuse", "lgamma", 1, "WRONG lgamma"),
    ],
)
def test_expected_failures(checker, tmp_path, backend, entry, code, remark):
    (tmp_path / "expected.toml").write_text(
        f'[[failure]]\nbackend = "{backend}"\nentries = ["{entry}"]\ndtypes = ["float32"]\n'
        'checks = ["values"]\nstatus = "wrong"\nreason = "a reason"\n'
    )
    got, text = checker(
        f"--backend sabotaged --ops {entry} --checks values --expected {tmp_path}/expected.toml"
    )
    assert got == code and remark in text


def test_shares_merge_into_one_page(checker, tmp_path):
    selection = "--ops sin cos --dtypes float32 int64 --checks values --cases 1"
    for share in (1, 2):
        checker(f"{selection} --share {share}/2 --json {tmp_path}/{share}.json")
    code, text = checker(
        f"{selection} --load {tmp_path}/1.json {tmp_path}/2.json --resume --page {tmp_path}/page"
    )
    page = (tmp_path / "page").read_text()
    assert code == 0 and "0check" in text
    assert "4 cases of 2 entries" in page and "for each entry and dtype: values" in page
    assert page.count("2/2 (100.0%)") == 4
    code, text = checker(f"--backend aot_eager --load {tmp_path}/1.json --report-only")
    assert code == 2 and "it is of primfuse" in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--ops sine", "op_db has no entry sine"),
        ("--backend none", "no backend 'none'"),
        ("--share 3/2", "no share 3 of 2"),
        ("--ops sin --checks values --case 99", "no case matches"),
    ],
)
def test_bad_options_are_refused(checker, line, message):
    code, text = checker(line)
    assert code == 2 and message in text


def judged(case, outputs):
    return judge(case, Outcome(outputs, case.arguments(), []), Outcome.of_eager(case))


def test_being_nearer_to_float64_passes_and_is_counted():
    x = torch.tensor([100.0, 200.0])
    case = Case(lambda x: x + 0.1 - x + 0.9, (x * 10,))
    judgement = judged(case, torch.ones(2))
    assert judgement.fault is None and judgement.by_float64
    assert judged(case, torch.ones(2) + 1e-3).fault


@pytest.mark.parametrize(
    ("function", "x"),
    [(lambda x: x * x / x, [1e30]), (lambda x: torch.floor(x - 1e-9), [1.0, 2.0])],
    ids=["overflow", "jump"],
)
def test_float64_is_no_excuse_where_eager_is_far_from_it(function, x):
    x = torch.tensor(x)
    assert judged(Case(function, (x,)), function(x.double()).float()).fault


def test_errors_of_large_elements_excuse_no_small_one():
    x = torch.tensor([1e20, 3e20, 7e20, 1.0])
    assert judged(Case(lambda x: x * 1.1, (x,)), x * 1.1 + 1e-3).fault


@pytest.mark.parametrize(
    ("indices", "valid"), [([1, 2], True), ([3, 1], True), ([1, 1], False), ([0, 1], False)]
)
def test_any_of_the_tied_indices_will_do(indices, valid):
    args = torch.tensor([0.0, 5.0, 5.0, 5.0]), 2
    case = Case(torch.topk, args, ties=Ties.of_call("topk", args, {}))
    assert (judged(case, (torch.full((2,), 5.0), torch.tensor(indices))).fault is None) == valid


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_inputs_without_ties(dtype):
    assert without_ties(torch.ones(50, 100, dtype=dtype)).unique().numel() == 5000
