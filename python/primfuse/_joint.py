"""Exports a module's forward and backward passes as one program."""

import inspect
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.export._trace import _export
from torch.export.graph_signature import InputKind, OutputKind
from torch.func import functional_call
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_unflatten

from primfuse._exporting import export_for_all_sizes
from primfuse._native import UnsupportedOperator
from primfuse._tracing_rules import tracing_rules
from primfuse._view_rules import SPOILT_WRITE, has_spoilt_write


@torch.inference_mode(False)
def with_gradients(module: nn.Module, forward: ExportedProgram) -> ExportedProgram:
    """`forward` is the module's exported forward pass, which says what it takes and gives.

    The module itself is traced again, since exporting drops the backward of an `autograd.Function`.
    """
    if any(getattr(own, "requires_grad", False) for own in forward.constants.values()):
        raise ValueError(
            "backward=True met a tensor that requires grad, and is neither an input nor a parameter. "
            "Pass it as an input, or pass a module that holds it"
        )
    specs, graph = forward.graph_signature, forward.graph
    given = zip(graph.find_nodes(op="placeholder"), specs.input_specs, strict=True)
    inputs = [node.meta["val"] for node, spec in given if spec.kind is InputKind.USER_INPUT]
    results = zip(tree_leaves(graph.output_node().args), specs.output_specs, strict=True)
    outputs: list[Any] = [
        getattr(own, "meta", {}).get("val") for own, spec in results if spec.kind is OutputKind.USER_OUTPUT
    ]
    floats = [own for own in outputs if _is_float(own)]
    # As for `backward()`, a lone scalar needs no gradient from the caller.
    upstream = [] if len(floats) == 1 and floats[0].dim() == 0 else floats

    examples = list(map(_example, inputs))
    originals = tree_leaves(forward.example_inputs) if forward.example_inputs else inputs
    for example, original in zip(examples, originals, strict=True):
        if isinstance(example, Tensor):
            example.requires_grad_(original.requires_grad)
    varying = [number for number, own in enumerate(inputs) if isinstance(own, Tensor | torch.SymInt)]
    joint = _joint(module, forward, examples, varying)
    flat = (*(examples[number] for number in varying), list(map(_example, upstream)))
    dims = (*(_dims(inputs[number]) for number in varying), list(map(_dims, upstream)))
    with tracing_rules():
        exported = export_for_all_sizes(
            lambda: _export(joint, flat, dynamic_shapes=dims, strict=False, pre_dispatch=False)
        )
    if has_spoilt_write(exported.graph):
        raise UnsupportedOperator(f"the backward pass cannot be traced: it may be that {SPOILT_WRITE}")
    _locate_backward(exported.graph)
    return exported


def _locate_backward(graph: torch.fx.Graph) -> None:
    """Gives each call of the backward pass the source line of the call that it differentiates."""
    lines: dict[int, str] = {}
    for node in graph.nodes:
        if (number := node.meta.get("seq_nr")) is None:
            continue
        if trace := node.meta.get("stack_trace"):
            lines.setdefault(number, trace)
        elif number in lines:
            node.meta["stack_trace"] = lines[number]


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _hint(size: int | torch.SymInt) -> int:
    """One that depends on elements has no example."""
    hint = size if isinstance(size, int) else size.node.hint
    return 2 if hint is None else int(hint)


def _example(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.empty([_hint(size) for size in value.shape], dtype=value.dtype)
    return _hint(value) if isinstance(value, torch.SymInt) else value


def _dims(value: Any) -> Any:
    """The value's dynamic sizes, with their ranges, as `dynamic_shapes` takes them."""
    if isinstance(value, Tensor):
        return [_dims(size) or Dim.STATIC for size in value.shape]
    if not isinstance(value, torch.SymInt) or value.node.expr.is_number:
        return None
    node: Any = value.node
    bounds = node.shape_env.bound_sympy(node.expr)
    least, most = (int(bound) if bound.is_Integer else None for bound in (bounds.lower, bounds.upper))
    return Dim.AUTO(min=least or None, max=most)


def _distinct(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _holder(module: nn.Module) -> tuple[nn.Module, dict[str, str]]:
    """A module with each parameter and buffer once, and for each of their names the one that it has there.

    Those of a loaded program are tied only by their memory.
    """
    holder, homes = nn.Module(), {}
    by_memory: dict[Any, str] = {}
    # A layer that is used twice is listed once, or `functional_call` would not put its tensors back.
    named = [
        pair
        for members in (nn.Module.named_parameters, nn.Module.named_buffers)
        for prefix, layer in module.named_modules()
        for pair in members(layer, prefix, recurse=False, remove_duplicate=False)
    ]
    persistent = module.state_dict().keys()
    for name, tensor in named:
        memory = tensor.data_ptr() or id(tensor), tensor.dtype, tensor.shape, tensor.stride()
        homes[name] = by_memory.setdefault(memory, name)
        if homes[name] != name:
            continue
        *path, last = name.split(".")
        owner: Any = holder
        for part in path:
            owner = owner._modules.setdefault(part, nn.Module())
        if isinstance(tensor, nn.Parameter):
            owner.register_parameter(last, tensor)
        else:
            owner.register_buffer(last, tensor, persistent=name in persistent)
    return holder, homes


def _joint(module: nn.Module, forward: ExportedProgram, examples: list[Any], varying: list[int]) -> nn.Module:
    """It takes the leaves of the arguments that vary, and then the list of the outputs' gradients."""
    specs = forward.graph_signature.input_specs
    names = [spec.arg.name for spec in specs if spec.kind is InputKind.USER_INPUT]
    joint, homes = _holder(module)

    def both_passes(*flat: Any) -> dict[str, Any]:
        given, upstream = dict(zip(varying, flat, strict=False)), flat[-1]
        held = dict([*joint.named_parameters(), *joint.named_buffers()])
        wanted = {
            _distinct(names[number], held): leaf
            for number, leaf in given.items()
            if getattr(examples[number], "requires_grad", False)
        }
        wanted |= {name: own for name, own in joint.named_parameters() if own.requires_grad}
        if not wanted:
            raise ValueError("backward=True needs an input or a parameter that requires grad")
        args, kwargs = tree_unflatten(
            [given.get(*pair) for pair in enumerate(examples)], forward.call_spec.in_spec
        )
        state = {name: held[home] for name, home in homes.items()}
        with torch.enable_grad():  # type: ignore[no-untyped-call, unused-ignore]
            returned = functional_call(module, state, args, kwargs, tie_weights=False)
            outputs, _ = tree_flatten_with_path(returned)
            gradients = _gradients(
                [own for _, own in outputs if _is_float(own)], upstream, list(wanted.values())
            )
        # The module may have assigned to a buffer.
        for name, home in homes.items():
            if state[name] is not held[home]:
                held[home].copy_(state[name].detach())
        results = {"output" + keystr(path): own for path, own in outputs}
        results |= {f"grad.{name}": own for name, own in zip(wanted, gradients, strict=True)}
        return {name: own.detach() if isinstance(own, Tensor) else own for name, own in results.items()}

    parameters = [*(names[number] for number in varying), _distinct("grad_output", names)]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    both_passes.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in parameters])  # type: ignore[attr-defined]
    joint.forward = both_passes
    return joint


def _gradients(outputs: list[Tensor], upstream: list[Tensor], leaves: list[Tensor]) -> list[Tensor]:
    pairs = zip(outputs, upstream or map(torch.ones_like, outputs), strict=True)
    used = [(output, gradient) for output, gradient in pairs if output.requires_grad]
    if not used:
        raise ValueError("backward=True needs an output that requires grad")
    roots, seeds = zip(*used, strict=True)
    found = torch.autograd.grad(roots, leaves, seeds, allow_unused=True)
    return [torch.zeros_like(leaf) if own is None else own for leaf, own in zip(leaves, found, strict=True)]
