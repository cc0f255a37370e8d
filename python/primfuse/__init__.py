"""A PyTorch compiler for CPUs. Use it as `torch.compile(model, backend="primfuse")`."""

from primfuse._explain import Explanation, explain
from primfuse._native import UnsupportedOperator
from primfuse._statistics import Statistics, statistics

__all__ = ["Explanation", "Statistics", "UnsupportedOperator", "explain", "statistics"]
