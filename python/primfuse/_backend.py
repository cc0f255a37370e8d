"""The entry point that `torch.compile(backend="primfuse")` finds."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from primfuse._lowering import Lowering
from primfuse._overlap import guarded
from primfuse._partition import partition
from primfuse._second_order import refusing_second_order
from primfuse._split import Boxed
from primfuse._tracing_rules import tracing_rules
from primfuse._view_rules import SPOILT_WRITE, has_spoilt_write
from primfuse._whole_graph import left_to_pytorch


@dataclasses.dataclass(frozen=True)
class Options:
    """What `torch.compile(options=...)` may set."""

    fallback: bool = True
    """Whether operators that primfuse lacks go to PyTorch. Otherwise a call raises `UnsupportedOperator`."""
    verify: bool = False
    """Whether eager runs beside each call of native code. If they differ, the call raises `Mismatch`."""

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "Options":
        known = [option.name for option in dataclasses.fields(cls)]
        for name, value in options.items():
            if name not in known:
                raise ValueError(f"primfuse has no option {name!r}. Its options are: {', '.join(known)}")
            if not isinstance(value, bool):
                raise TypeError(f"primfuse's option {name!r} must be True or False, not {value!r}")
        return cls(**options)


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph from Dynamo. `mode`, which tunes Inductor, and `name` have no effect."""
    return compile_module(module, example_inputs, Options.parse(options or {}), lambda kind, lowering: None)


def compile_module(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Options,
    observe: Callable[[str, Lowering], None],
) -> Callable[..., Any]:
    """`observe` is shown each "forward" and "backward" graph that AOTAutograd makes of the module."""

    spoilt: list[bool] = []

    def split(joint: fx.GraphModule, *inputs: Any, **settings: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
        spoilt.append(has_spoilt_write(joint.graph))
        return partition(joint, *inputs, **settings)

    def compiler(kind: str) -> Callable[[fx.GraphModule, Sequence[Any]], Boxed]:
        def compile_graph(traced: fx.GraphModule, _: Sequence[Any]) -> Boxed:
            _decline_donations()
            spoilt.append(kind == "forward" and has_spoilt_write(traced.graph))
            lowering = Lowering(traced.graph, options.fallback, options.verify)
            observe(kind, lowering)
            return lowering.compile()

        return compile_graph

    trace = aot_autograd(
        fw_compiler=compiler("forward"),
        bw_compiler=compiler("backward"),
        partition_fn=split,
        keep_inference_input_mutations=True,
    )
    with tracing_rules(), refusing_second_order():
        compiled: Callable[..., Any] = trace(module, example_inputs)
    if any(spoilt):
        return left_to_pytorch(module, SPOILT_WRITE, options.fallback)
    context = TracingContext.try_get()
    if context is None or context.fw_metadata is None:
        return compiled
    return guarded(compiled, module, example_inputs, context.fw_metadata, options.fallback)


def _decline_donations() -> None:
    """No saved tensor is overwritten. Otherwise AOTAutograd would refuse a later `retain_graph=True`."""
    context = TracingContext.try_get()
    if context is not None and context.fw_metadata is not None:
        context.fw_metadata.bw_donated_idxs = []
