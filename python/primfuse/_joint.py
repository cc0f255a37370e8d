"""Exports a module's forward and backward passes as one program."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.export._trace import _export
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_unflatten

from primfuse._image_tracing import image_rules


def with_gradients(module: nn.Module, forward: ExportedProgram) -> ExportedProgram:
    """`forward` is the module's exported forward pass, which says what it takes and gives.

    The module itself is traced again, since exporting drops the backward of an `autograd.Function`.
    """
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
    if forward.example_inputs:
        for example, original in zip(examples, tree_leaves(forward.example_inputs), strict=True):
            if isinstance(example, Tensor):
                example.requires_grad_(original.requires_grad)
    arguments = tree_unflatten(examples, forward.call_spec.in_spec)
    joint = _joint(module, forward, arguments)
    flat = (*examples, list(map(_example, upstream)))
    dims = (*map(_dims, inputs), list(map(_dims, upstream)))
    with image_rules():
        exported: ExportedProgram = _export(
            joint, flat, dynamic_shapes=dims, strict=False, pre_dispatch=False
        )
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
    return Dim.AUTO(min=least if least and least > 2 else None, max=most)


def _input_names(forward: ExportedProgram) -> list[str]:
    specs = forward.graph_signature.input_specs
    return [spec.arg.name for spec in specs if spec.kind is InputKind.USER_INPUT]


def _joint(module: nn.Module, forward: ExportedProgram, arguments: Any) -> nn.Module:
    """It takes the leaves of the arguments, and then the list of the outputs' gradients."""
    names = _input_names(forward)
    is_wanted = [getattr(leaf, "requires_grad", False) for leaf in tree_leaves(arguments)]

    def both_passes(*flat: Any) -> dict[str, Any]:
        *leaves, upstream = flat
        wanted = {name: leaf for name, leaf, own in zip(names, leaves, is_wanted, strict=True) if own}
        wanted |= {name: own for name, own in joint.named_parameters() if own.requires_grad}
        if not wanted:
            raise ValueError("backward=True needs an input or a parameter that requires grad")
        args, kwargs = tree_unflatten(leaves, forward.call_spec.in_spec)
        with torch.enable_grad():  # type: ignore[no-untyped-call, unused-ignore]
            outputs = tree_flatten_with_path(module(*args, **kwargs))[0]
        floats = [own for _, own in outputs if _is_float(own)]
        pairs = zip(floats, upstream or map(torch.ones_like, floats), strict=True)
        pairs_used = [(output, gradient) for output, gradient in pairs if output.requires_grad]
        if not pairs_used:
            raise ValueError("backward=True needs an output that requires grad")
        roots, seeds = zip(*pairs_used, strict=True)
        found = torch.autograd.grad(roots, list(wanted.values()), seeds, allow_unused=True)
        results = {"output" + keystr(path): own for path, own in outputs}
        for (name, leaf), gradient in zip(wanted.items(), found, strict=True):
            results[f"grad.{name}"] = torch.zeros_like(leaf) if gradient is None else gradient
        return {name: own.detach() if isinstance(own, Tensor) else own for name, own in results.items()}

    parameters = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in [*names, "grad_output"]
    ]
    both_passes.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    # It shares the module's members, so that they keep their names.
    joint = nn.Module()
    for members in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"):
        setattr(joint, members, getattr(module, members))
    joint.forward = both_passes
    return joint
