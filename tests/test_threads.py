"""Calls from several threads and processes, and calls that fail."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from against_eager import compiled


def test_threads_share_one_compiled_function():
    def f(x):
        return (x - x.mean(0)).softmax(1)

    fast = torch.compile(f, backend="primfuse", fullgraph=True, dynamic=True, options={"fallback": False})
    inputs = [torch.randn(200 + 10 * (number % 8), 700) for number in range(48)]
    fast(inputs[0])
    with ThreadPoolExecutor(8) as threads:
        torch.testing.assert_close(list(threads.map(fast, inputs)), list(map(f, inputs)))


def test_results_are_the_same_at_any_thread_count():
    fast, x = compiled(lambda x: F.dropout(x, 0.3).sum(0)), torch.randn(1024, 1024)
    original, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            torch.manual_seed(5)
            results.append(fast(x))
    finally:
        torch.set_num_threads(original)
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])


def test_a_forked_child_runs_what_its_parent_compiled():
    fast, x = compiled(lambda x: x.softmax(1)), torch.randn(1024, 1024)
    expected = fast(x).numpy()

    def child():
        assert (fast(x).numpy() == expected).all()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


def test_a_failed_check_raises_and_the_next_call_works():
    fast, logits = compiled(F.cross_entropy), torch.randn(2, 5)
    with pytest.raises(IndexError):
        fast(logits, torch.tensor([1, 5]))
    labels = torch.tensor([1, 4])
    torch.testing.assert_close(fast(logits, labels), F.cross_entropy(logits, labels))


def test_an_impossible_allocation_raises_and_the_next_call_works():
    fast = compiled(lambda x, n: x.expand(n) + 1, dynamic=True)
    with pytest.raises(RuntimeError, match="allocate"):
        fast(torch.ones(1), 2**52)
    torch.testing.assert_close(fast(torch.ones(1), 3), torch.full((3,), 2.0))
