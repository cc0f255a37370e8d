"""Facts about the nodes of an FX graph from AOTAutograd, in the terms that the extension module takes."""

import functools
import operator
import os
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses import FakeTensor
from torch.fx import Node

from primfuse import _native

aten = torch.ops.aten

# A key in the `meta` of an output of a forward graph: the backward graph takes it in any layout.
ANY_LAYOUT = "primfuse_any_layout"

_DTYPES = frozenset(
    [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
    + [torch.float16, torch.bfloat16, torch.float32, torch.float64]
)
_NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)
_SEQUENCES = (list, tuple)
_OPERATORS = (OpOverload, HigherOrderOperator)
_ENUMERATED = (torch.layout, torch.memory_format, OpOverload)
# The arguments that the extension module takes as they are.
_PLAIN = frozenset([Node, int, float, bool, str, type(None), torch.dtype])
_FRAME = re.compile(r'^  File "(.*)", line (\d+)', re.MULTILINE)
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


def target_of(node: Node) -> Any:
    """A real tensor can have other strides than its tracing assumed, and then only a reshape is possible."""
    is_view = node.target is aten.view.default or node.target is aten._unsafe_view.default
    return aten.reshape.default if is_view else node.target


@functools.cache
def _name(target: Any) -> str:
    if isinstance(target, OpOverload):
        return str(target)
    if isinstance(target, HigherOrderOperator):
        return str(target.name())
    return f"{target.__module__.removeprefix('_')}.{target.__name__}"


def _wrapped_operators(node: Node) -> list[OpOverload]:
    if not isinstance(node.target, HigherOrderOperator):
        return []
    return [argument for argument in node.args[:2] if isinstance(argument, OpOverload)]


def operator_name(node: Node) -> str:
    """The name for users. A wrapper, as around a custom operator that mutates, has its operator's."""
    return _name(next(iter(_wrapped_operators(node)), node.target))


def is_operator(node: Node) -> bool:
    """Whether the node calls PyTorch, and is no constant, list item or arithmetic on Python numbers."""
    return isinstance(node.target, _OPERATORS)


def is_view(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and bool(target_of(node).is_view)


def reads_no_elements(node: Node) -> bool:
    """Whether the node only works on metadata and numbers, so that it is free to repeat."""
    queries = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)
    return not is_operator(node) or is_view(node) or node.target in queries


def measures(node: Node) -> bool:
    """Whether the node gives a size that depends on elements."""
    bindings = node.meta.get("unbacked_bindings")
    return bool(bindings) and any(symbol.is_integer for symbol in bindings or ())


def producer(node: Node) -> Node:
    """The node itself, or the call that made the list which it is an item of."""
    while node.target is operator.getitem:
        node = node.all_input_nodes[0]
    return node


def owns_its_storage(node: Node) -> bool:
    """Whether the node is a native call's result in new memory, which holds nothing else."""
    call = producer(node)
    return is_operator(call) and not _keeps_offset(call) and is_native_call(call)


def _leaves(value: Any) -> list[Any]:
    if not isinstance(value, _SEQUENCES):
        return [value]
    leaves = []
    for item in value:
        if isinstance(item, _SEQUENCES):
            leaves += _leaves(item)
        else:
            leaves.append(item)
    return leaves


def _tensors(node: Node) -> list[torch.Tensor]:
    return [value for value in _leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]


def has_native_value(node: Node) -> bool:
    """Whether all that the node gives is numbers, and strided CPU tensors of dtypes that primfuse has."""
    return all(
        value is None or isinstance(value, _NUMBERS) or is_native_tensor(value)
        for value in _leaves(node.meta.get("val"))
    )


def is_native_tensor(value: Any) -> bool:
    return (
        type(value) in (FakeTensor, torch.Tensor, torch.nn.Parameter)
        and value.dtype in _DTYPES
        and value.device.type == "cpu"
        and value.layout is torch.strided
    )


def is_native_call(node: Node) -> bool:
    """Whether primfuse has the operator and can be given its arguments."""
    arguments = _leaves((*node.args, *node.kwargs.values()))
    return (
        _is_supported(target_of(node))
        and all(map(_is_supported, _wrapped_operators(node)))
        and all(map(is_native_argument, arguments))
    )


@functools.cache
def _is_supported(target: Any) -> bool:
    return _native.is_supported(_name(target))


def is_native_argument(argument: Any) -> bool:
    if isinstance(argument, int):
        return -(2**63) <= argument < 2**63
    if isinstance(argument, torch.dtype):
        return argument in _DTYPES
    return type(argument) in _PLAIN or isinstance(argument, (Node, float, str, torch.device, *_ENUMERATED))


def _plain(argument: Any) -> Any:
    if isinstance(argument, _SEQUENCES):
        return [item if type(item) in _PLAIN else _plain(item) for item in argument]
    if isinstance(argument, torch.device):
        return argument.type
    if isinstance(argument, _ENUMERATED):
        return str(argument).removeprefix("torch.")
    return argument


def plain_call(node: Node) -> tuple[str, list[Any], list[tuple[str, Any]], str | None]:
    named = [(name, _plain(argument)) for name, argument in node.kwargs.items()]
    return _name(target_of(node)), _plain(node.args), named, source_line(node)


def source_line(node: Node) -> str | None:
    return _source_line(node.meta.get("stack_trace"))


@functools.lru_cache(maxsize=1024)
def _source_line(stack_trace: str | None) -> str | None:
    """The innermost line outside PyTorch."""
    frames = [frame for frame in _FRAME.findall(stack_trace or "") if not frame[0].startswith(_TORCH_FOLDER)]
    return ":".join(frames[-1]) if frames else None


def constant(node: Node) -> Any:
    assert isinstance(node.target, str)
    return operator.attrgetter(node.target)(node.graph.owning_module)


def _varies(number: Any) -> bool:
    return isinstance(number, torch.SymInt) and not number.node.expr.is_number


def _hints(numbers: Iterable[Any]) -> list[int]:
    """The values during tracing. One that depends on data counts as 0."""
    return [int(number.node.hint or 0) if isinstance(number, torch.SymInt) else number for number in numbers]


def dynamic_parts(node: Node) -> tuple[bool, list[int], list[int]]:
    """Whether the node is an integer that varies, and the dims whose sizes and whose strides do."""
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor):
        return _varies(value), [], []
    if not value._has_symbolic_sizes_strides:
        return False, [], []
    sizes, strides = (
        [dim for dim, number in enumerate(numbers) if _varies(number)]
        for numbers in (value.shape, value.stride())
    )
    return False, sizes, strides


def traced_bytes(node: Node) -> int:
    return sum(torch.Size(_hints(tensor.shape)).numel() * tensor.dtype.itemsize for tensor in _tensors(node))


def anchored_nodes(nodes: Iterable[Node]) -> set[Node]:
    """The tensors whose storage offsets some operator depends on. Native code takes an input's to be 0."""
    anchored: set[Node] = set()
    for node in reversed(list(nodes)):
        if _counts_from_storage(node) or (node in anchored and _keeps_offset(node)):
            anchored.update(node.all_input_nodes[:1])
    return {node for node in anchored if isinstance(node.meta.get("val"), torch.Tensor)}


def _counts_from_storage(node: Node) -> bool:
    if not isinstance(node.target, OpOverload) or "as_strided" not in node.target.__name__:
        return node.target is aten.sym_storage_offset.default
    names = [argument.name for argument in node.target._schema.arguments]
    return dict(zip(names, node.args, strict=False), **node.kwargs).get("storage_offset") is not None


def _keeps_offset(node: Node) -> bool:
    """Views do, and so do the functional forms of writes through them."""
    if node.target is operator.getitem or node.target is aten.copy.default or is_view(node):
        return True
    return isinstance(node.target, OpOverload) and "_scatter." in node.target.__name__
