"""Results whose dtype is `torch.get_default_dtype()`."""

import pytest
import torch
from judging import FLOATS, case, name_of
from running import check_compiled


@pytest.fixture(params=FLOATS[1:], ids=name_of)
def other_default(request):
    torch.set_default_dtype(request.param)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("other_default")
def test_results_follow_the_default():
    def promoted(n):
        return (
            n.lgamma(),
            n / 3,
            n * 0.1,
            n + 0.1,
            n.clamp(max=2.5),
            n.where(n > 1, 0.3),
            n**0.5,
            n > 4.9999999,
        )

    def made():
        return torch.ones(3), torch.full((2,), 0.1), torch.arange(0, 1, 0.3), torch.scalar_tensor(2)

    drawn = case(lambda: (torch.rand(2), torch.randn(2), torch.empty(2)), values="any")
    check_compiled([case(promoted, torch.tensor([1, 5, 90])), case(made), drawn])
