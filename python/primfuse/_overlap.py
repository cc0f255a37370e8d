"""Hands a call to PyTorch if it writes to an input that shares memory otherwise than tracing saw.

Tracing moves all writes to the end of a graph, and no guard of Dynamo's looks at addresses.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch._functorch._aot_autograd.schemas import ViewAndMutationMeta

from primfuse import _native
from primfuse._whole_graph import left_to_pytorch

_REASON = "an input that it writes to shares memory with another, otherwise than when it was traced"


def guarded(
    compiled: Callable[..., Any],
    module: fx.GraphModule,
    examples: Sequence[Any],
    traced: ViewAndMutationMeta,
    fallback: bool,
) -> Callable[..., Any]:
    is_written = [own.mutates_data for own in traced.input_info]
    if not any(is_written):
        return compiled
    if len(is_written) != len(examples):
        # AOTAutograd has merged inputs that share memory.
        is_written = [True] * len(examples)
    overlaps = _native.Overlaps(is_written)

    def sharing(inputs: Sequence[Any]) -> list[tuple[int, ...]] | None:
        """None if two storages meet, which tracing cannot see."""
        found: list[tuple[int, ...]] = []
        for first, second in overlaps(tuple(inputs)):
            a, b = inputs[first], inputs[second]
            if a.untyped_storage()._cdata != b.untyped_storage()._cdata:
                return None
            found.append((first, second, a.storage_offset(), b.storage_offset()))
        return found

    seen = sharing(examples) or []

    def call(*inputs: Any) -> Any:
        if sharing(inputs) == seen:
            return compiled(*inputs)
        return left_to_pytorch(module, _REASON, fallback)(*inputs)

    return call
