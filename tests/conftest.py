import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_compiler_and_seed():
    torch._dynamo.reset()
    torch.manual_seed(0)
