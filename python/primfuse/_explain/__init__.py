"""Shows what primfuse makes of a function: `gathering` runs it, and `report` and `drawing` present that."""

from primfuse._explain.gathering import explain
from primfuse._explain.report import Explanation

__all__ = ["Explanation", "explain"]
