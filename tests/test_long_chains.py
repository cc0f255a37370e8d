"""Programs whose size or shape could make the compiler itself fail."""

import primfuse
import pytest
import torch
from against_eager import check, compiled


def test_a_long_chain_of_reshapes_that_do_not_divide():
    def f(x):
        for _ in range(40):
            x = x.view(6, 35).t().reshape(10, 21).t().reshape(-1)
        return x + 1

    check(f, (torch.randn(210),))


@pytest.mark.parametrize("steps", [93, 94, 95, 96])
def test_a_long_chain_is_not_cut_at_a_broadcast_factor(steps):
    def f(a, b):
        for _ in range(steps):
            a = a * 1.001
        return a @ b

    loops = primfuse.explain(f, torch.randn(64, 64), torch.randn(64, 64)).text("loops")
    assert "at once" in next(line for line in loops.splitlines() if "fold" in line), loops


def test_a_gathered_row_beside_a_softmax():
    def f(x, rows, y):
        return y.softmax(-1) + x.gather(1, rows.expand(-1, 1, 256)).squeeze(1)

    check(f, (torch.randn(512, 5, 256), torch.randint(5, (512, 1, 1)), torch.randn(512, 256)))


def test_the_first_of_two_failed_checks_is_raised():
    def f(table, rows):
        return torch.nn.functional.embedding(rows, table), 7 % (rows - 9)

    with pytest.raises(IndexError, match="out of range"):
        compiled(f)(torch.randn(5, 3), torch.tensor([1, 9, 2]))
