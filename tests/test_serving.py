"""Calls from several threads and processes, calls that fail or are interrupted, and very many calls."""

import multiprocessing
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import primfuse
import pytest
import torch
import torch.nn.functional as F
from against_eager import compiled
from torch import nn


def loaded(function, *args, folder):
    module = nn.Module()
    module.forward = function
    torch.export.save(torch.export.export(module, args), folder / "model.pt2")
    return primfuse.load(folder / "model.pt2")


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


def test_data_loader_workers_compile_and_run():
    fast, x = compiled(lambda x: x.softmax(-1).amax()), torch.randn(4, 512, 1024)
    fast(x[0])
    # The last batch has a new shape.
    loader = torch.utils.data.DataLoader(
        x,
        3,
        collate_fn=lambda rows: fast(torch.stack(rows)),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    torch.testing.assert_close(list(loader), [own.softmax(-1).amax() for own in x.split(3)])


def busy_threads(work):
    """How many of this process's threads get CPU time during the work."""

    def ticks():
        fields = {
            task: (task / "stat").read_text().rpartition(")")[2].split()
            for task in Path("/proc/self/task").iterdir()
        }
        return {task: int(own[11]) + int(own[12]) for task, own in fields.items()}

    before = ticks()
    work()
    return sum(count > before.get(task, 0) + 1 for task, count in ticks().items())


def test_the_number_of_threads_is_obeyed_and_idle_ones_rest(tmp_path):
    def f(x):
        return (x @ x).tanh()

    fast, x, original = compiled(f), torch.randn(1024, 1024), torch.get_num_threads()
    program = loaded(f, x, folder=tmp_path)
    fast(x)
    try:
        for threads in (3, 1):
            torch.set_num_threads(threads)
            time.sleep(0.5)
            assert busy_threads(lambda: [fast(x) for _ in range(20)]) == threads
    finally:
        torch.set_num_threads(original)
    fast(x), program(x.numpy())
    time.sleep(0.5)
    assert busy_threads(lambda: time.sleep(0.5)) == 0


@pytest.fixture
def interrupt_soon():
    """As Ctrl-C does, once this process has computed for a moment."""
    usual = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    yield lambda: signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    signal.signal(signal.SIGVTALRM, usual)


def test_ctrl_c_stops_a_graph_between_kernels(interrupt_soon):
    def f(x, done):
        y = x
        for _ in range(60):
            y = (y @ x).tanh()
        done.copy_(y[0, 0].abs() + 1)

    fast, done = compiled(f, dynamic=True), torch.zeros(())
    fast(torch.randn(300, 300), done.clone())
    x = torch.randn(1500, 1500)
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        fast(x, done)
    assert done == 0
    fast(torch.randn(300, 300), done)
    assert done >= 1


def test_ctrl_c_stops_a_loaded_program_that_would_never_end(interrupt_soon, tmp_path):
    def f(x):
        return torch.while_loop(lambda own: own.sum() < 8, lambda own: (own * 2,), (x,))[0]

    program = loaded(f, torch.ones(2), folder=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        program(torch.zeros(2))
    assert program(torch.ones(2)).tolist() == [4, 4]


@pytest.mark.parametrize("length", [2, 500_000])
@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, numbers: F.cross_entropy(x.float().expand(len(numbers), 5), numbers - 1), IndexError),
        (lambda x, numbers: x[numbers - 6], IndexError),
        (lambda x, numbers: x.index_add(0, 5 - numbers, numbers), (IndexError, RuntimeError)),
        (lambda x, numbers: x[1] // numbers, RuntimeError),
        (lambda x, numbers: x[1] % numbers, RuntimeError),
    ],
)
def test_a_failed_check_raises_and_the_next_call_works(function, error, length):
    fast, x, numbers = compiled(function), torch.arange(5), torch.randint(1, 6, (length,))
    with pytest.raises(error):
        fast(x, torch.cat([numbers[1:], torch.tensor([0])]))
    torch.testing.assert_close(fast(x, numbers), function(x, numbers))


def test_an_impossible_allocation_raises_and_the_next_call_works():
    fast = compiled(lambda x, n: x.expand(n) + 1, dynamic=True)
    with pytest.raises(RuntimeError, match="allocate"):
        fast(torch.ones(1), 2**52)
    torch.testing.assert_close(fast(torch.ones(1), 3), torch.full((3,), 2.0))


@pytest.mark.parametrize(
    ("last", "error", "message"),
    [
        (lambda y: y.flip(0).cumsum(0)[-1], torch.OutOfMemoryError, "cannot allocate"),
        (lambda y: y.sort().values.sum(), primfuse.UnsupportedOperator, "longer than"),
    ],
)
def test_an_impossible_temporary_raises_and_the_next_call_works(last, error, message):
    fast = compiled(lambda x, n: last(x.expand(n).cumsum(0)), dynamic=True)
    with pytest.raises(error, match=message):
        fast(torch.ones(1), 2**52)
    assert fast(torch.ones(1), 3) == 6


SERVER = """
import os, sys, torch, primfuse

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

def growth(call, count):
    for number in range(count):
        call(number)
        if number == count // 4:
            warm = resident()
    return resident() - warm

class Model(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).softmax(-1).sum(0)

model, x = Model(16, 16).requires_grad_(False), torch.randn(5002, 16)
torch.export.save(torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},)), sys.argv[1])
for fast in [torch.compile(model, backend="primfuse", dynamic=True), primfuse.load(sys.argv[1])]:
    print(growth(lambda number: fast(x[:8]), 100_000))
    print(growth(lambda number: fast(x[: 5001 - number]), 5000))

# A slice's step is compiled in, so each has machine code of its own.
stepping = torch.compile(lambda x, step: x[::step] + 1, backend="primfuse", dynamic=True)
before = primfuse.statistics().kernels_generated
print(growth(lambda number: stepping(x.flatten(), number + 2), 5000))
assert primfuse.statistics().kernels_generated > before + 4000, primfuse.statistics()
"""


def test_memory_stays_flat_over_many_calls_and_shapes(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", SERVER, tmp_path / "model.pt2"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    mebibytes = list(map(float, run.stdout.split()))
    assert len(mebibytes) == 5 and max(mebibytes) < 1, mebibytes
