"""The `verify` option: `search` runs eager beside a segment, `comparing` judges, and `script` reproduces."""

from primfuse._verify.search import Verified

__all__ = ["Verified"]
