"""Runs a program under primfuse, compares it with eager, and shrinks it if they differ."""

import dataclasses
import math
from unittest import mock

import primfuse
import torch
from primfuse._lowering import Lowering
from primfuse.conformance.case import Outcome

from random_programs.calls import draw
from random_programs.program import Program

# Directly, primfuse meets the views and writes itself, as in an exported program. That is also quicker.
WAYS = ["direct"] * 11 + ["direct, dynamic"] * 6 + ["compiled"] * 2 + ["compiled, dynamic"]


def run(program, way, backend="primfuse"):
    arguments, is_dynamic = program.arguments(), "dynamic" in way
    if "direct" in way:

        def dynamic_parts(node):
            dims = list(range(node.meta["val"].dim())) * is_dynamic
            return False, dims, dims

        with mock.patch("primfuse._fx.dynamic_parts", dynamic_parts):
            outputs = Lowering(program.graph(), fallback=False).compile()(list(arguments))
    else:
        torch._dynamo.reset()
        module = torch.fx.GraphModule({}, program.graph())
        options = {"fallback": False} if backend == "primfuse" else None
        fast = torch.compile(
            module.forward, backend=backend, fullgraph=True, dynamic=is_dynamic, options=options
        )
        outputs = fast(*arguments)
    return Outcome(list(outputs), arguments, [])


def _distance(a, b):
    is_same = (a == b) | ((a != a) & (b != b))
    gap = (
        (a.double() - b.double()).abs().nan_to_num(math.inf, math.inf) if a.is_floating_point() else math.inf
    )
    return torch.where(is_same, 0.0, gap).double()


def difference(program, ours, eager, traced=None):
    """A float may be off by four times as much as rounding moves eager's own. All else has to be equal.

    If `traced` is given, it takes the place of eager's outcome.
    """
    leaves, expected, unmoved = ours.leaves(), (traced or eager).leaves(), eager.leaves()
    for name, x in expected.items():
        if (leaves[name].dtype, leaves[name].shape) != (x.dtype, x.shape):
            return f"{name} is {leaves[name].dtype} {leaves[name].shape}, but eager's is {x.dtype} {x.shape}"
    errors = {name: _distance(leaves[name], x) for name, x in expected.items()}
    noise = torch.Generator().manual_seed(0)
    for _ in range(40):
        if not (errors := {name: error for name, error in errors.items() if error.any()}):
            break
        moved = program.in_eager(noise).leaves()
        for name, error in errors.items():
            error[error <= 4 * _distance(moved[name], unmoved[name])] = 0
    for name, error in errors.items():
        if (wrong := error > 0).any():
            got, wanted = (own[name][wrong][:4].tolist() for own in (leaves, expected))
            return f"{name} is {got} at {wrong.nonzero()[:4].tolist()}, but eager's is {wanted}"
    if ours.layouts() not in [eager.layouts(), (traced or eager).layouts()]:
        return f"(strides, first sharer, offset) are {ours.layouts()}, but eager's are {eager.layouts()}"
    return None


def verdict(program, way):
    """The status, and what went wrong."""
    eager = program.in_eager()
    try:
        ours = run(program, way)
    except primfuse.UnsupportedOperator as error:
        return "unsupported", str(error)
    except Exception as error:
        if isinstance(cause := getattr(error, "inner_exception", None), primfuse.UnsupportedOperator):
            return "unsupported", str(cause)
        ours = error
    fault = f"raised {ours!r}" if isinstance(ours, Exception) else difference(program, ours, eager)
    if fault is None:
        return "matched", None
    return "mistraced" if "compiled" in way and _tracing_agrees(program, way, ours, eager) else "wrong", fault


def _tracing_agrees(program, way, ours, eager):
    """Whether PyTorch's own `aot_eager` backend makes the same mistake."""
    try:
        traced = run(program, way, "aot_eager")
    except Exception:
        return isinstance(ours, Exception)
    return not isinstance(ours, Exception) and difference(program, ours, eager, traced) is None


def _smaller(program):
    """Each has one output fewer, or a statement's results as inputs in its place."""
    for name in program.outputs[: len(program.outputs) * (len(program.outputs) > 1)]:
        yield dataclasses.replace(program, outputs=[own for own in program.outputs if own != name])
    for number, statement in reversed(list(enumerate(program.statements))):
        values = (
            Program(program.inputs, program.statements[: number + 1], statement.results).in_eager().outputs
        )
        statements = program.statements[:number] + program.statements[number + 1 :]
        outputs = [own for own in program.outputs if own not in statement.results]
        outputs = outputs or [own for own in statement.operands() if own not in program.inputs]
        inputs = program.inputs | dict(zip(statement.results, values, strict=True))
        used = {name for own in statements for name in own.operands()}
        if outputs:
            yield Program({name: x for name, x in inputs.items() if name in used}, statements, outputs)


def shrunk(program, is_wrong):
    while smaller := next(filter(is_wrong, _smaller(program)), None):
        program = smaller
    return program


def check(seed, shrinking=("wrong",)):
    """The status, and a report unless it matched."""
    program, way = draw(seed), WAYS[seed % len(WAYS)]
    status, cause = verdict(program, way)
    if status in shrinking:
        program = shrunk(program, lambda own: verdict(own, way)[0] == status)
        cause = f"{verdict(program, way)[1]}\n{program}"
    rerun = f"make random-programs ARGS='--first {seed} --count 1'"
    return status, cause and f"{status.upper()} ({way}): {cause}\nRerun: {rerun}\n"
