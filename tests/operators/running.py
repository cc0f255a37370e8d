"""Two ways to hold cases to eager, both with fallback off."""

import contextlib
from unittest import mock

import primfuse
import torch
from judging import Outcome, difference, gradients, report, selected, tensors
from primfuse._lowering import Lowering
from torch.utils._pytree import tree_leaves, tree_map, tree_structure, tree_unflatten


@contextlib.contextmanager
def natively():
    before = primfuse.statistics().graphs_run
    yield
    assert primfuse.statistics().graphs_run > before, "primfuse did not run"


def compiled(function, backend="primfuse", dynamic=False, fullgraph=True):
    fast = torch.compile(
        function, backend=backend, fullgraph=fullgraph, dynamic=dynamic, options={"fallback": False}
    )
    return natively()(fast)


def check_compiled(cases, **settings):
    """Through torch.compile, with gradients. All cases share one graph, since each compile is slow."""
    cases = selected(cases)
    functions = [case.function for case in cases.values()]
    arguments = [case.arguments() for case in cases.values()]

    def run_all(arguments, witness):
        # The witness gives primfuse some work even if every case is a no-op.
        return [f(*args, **kwargs) for f, (args, kwargs) in zip(functions, arguments, strict=True)], -witness

    outputs, _ = compiled(run_all, **settings)(arguments, torch.ones(()))
    all_gradients = iter(gradients(outputs, arguments))
    differences = {}
    for (number, case), own, output in zip(cases.items(), arguments, outputs, strict=True):
        own_gradients = [next(all_gradients) for tensor in tensors(own) if tensor.requires_grad]
        differences[number] = difference(case, Outcome(output, own, own_gradients))
    report(cases, differences)


def _opened(result, like):
    return (
        [_opened(result[n], own) for n, own in enumerate(like)]
        if isinstance(like, list | tuple)
        else result.node
    )


def _lowered(operator, args, kwargs, like, is_input, dynamic):
    graph, examples = torch.fx.Graph(), {}

    def placeholder(value):
        if not is_input(value):
            return value
        node = graph.placeholder(f"input{len(examples)}")
        examples[node] = node.meta["val"] = value
        return node

    def dynamic_parts(node):
        dims = list(range(examples[node].dim())) if isinstance(examples[node], torch.Tensor) else []
        return (type(examples[node]) is int, dims, dims) if dynamic else (False, [], [])

    result = graph.call_function(operator, *tree_map(placeholder, (args, kwargs)))
    graph.output(tree_leaves(_opened(torch.fx.Proxy(result), like)))
    with mock.patch("primfuse._fx.dynamic_parts", dynamic_parts):
        return Lowering(graph, fallback=False).compile()


def call_directly(operator, args, kwargs, like=(), late=(), shared=None):
    """One call in a graph of its own, with no tracing to decompose or refuse it first.

    `like` has the structure of the result. Numbers of the types in `late` arrive at run time. Given a dict as
    `shared`, sizes and strides are symbolic, and calls that differ in nothing else use one graph from there.
    """

    def is_input(value):
        return isinstance(value, torch.Tensor) or type(value) in late

    def outline(value):
        if isinstance(value, torch.Tensor):
            return value.dtype, value.dim()
        return type(value) if is_input(value) else value

    graphs, structure = {} if shared is None else shared, tree_structure(like)
    key = repr((operator, tree_map(outline, (args, kwargs)), structure))
    if key not in graphs:
        graphs[key] = _lowered(operator, tuple(args), kwargs, like, is_input, dynamic=shared is not None)
    with natively():
        return tree_unflatten(graphs[key](list(filter(is_input, tree_leaves((args, kwargs))))), structure)


def direct_difference(case, **settings):
    """Where eager refuses the call, primfuse has to raise what a handler of eager's error catches."""
    try:
        expected, refusal = Outcome.of_eager(case).outputs, None
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        expected, refusal = (), error
    arguments = case.arguments()
    try:
        outputs = call_directly(case.function, *arguments, expected, **settings)
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        deliberate = not isinstance(error, primfuse.UnsupportedOperator) and "a bug in" not in str(error)
        alike = deliberate and isinstance(error, type(refusal))
        return None if alike else f"raised {error!r}, but eager: {refusal!r}"
    return f"did not raise {refusal!r}" if refusal else difference(case, Outcome(outputs, arguments, []))


def check_direct(cases, **settings):
    cases = selected(cases)
    report(cases, {number: direct_difference(case, **settings) for number, case in cases.items()})
