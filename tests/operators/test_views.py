"""Views that are copied, rebound, resized or of another dtype, and writes through views."""

import itertools
import random

import primfuse
import pytest
import torch
from judging import INTEGERS, Outcome, case, difference
from operands import channels_last, layouts, ramp
from primfuse._lowering import Lowering
from running import call_directly, check_compiled, check_direct, natively

aten = torch.ops.aten

matrix, image = ramp(4, 6), ramp(2, 3, 4, 5)
octets = (torch.arange(96) * 37 % 101).byte().view(2, 3, 16)
gapped = [ramp(4, 3, 8)[:, :, ::2], ramp(8, 3, 4)[::2], ramp(4, 1, 4).expand(4, 3, 4)]

VIEWS = {
    "alias": (),
    "as_strided": ([2, 2], [1, 2]),
    "detach": (),
    "diagonal": (1,),
    "expand": ([2, -1, -1],),
    "lift_fresh": (),
    "narrow": (1, -3, 2),
    "permute": ([1, 0],),
    "select.int": (1, -1),
    "slice.Tensor": (1, 1, None, 2),
    "split.Tensor": (3,),
    "split_with_sizes": ([1, 3], 1),
    "squeeze": (),
    "squeeze.dim": (0,),
    "squeeze.dims": ([0, 1],),
    "t": (),
    "transpose.int": (0, 1),
    "unbind.int": (1,),
    "unfold": (0, 2, 1),
    "unsqueeze": (1,),
    "view": ([-1, 2],),
    "view.dtype": (torch.int32,),
    "_reshape_alias": ([8], [1]),
}


def copying(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, f"{packet}_copy"), overload or "default")


CALLS = {
    "copies": [
        case(copying(name), x, *args) for name, args in VIEWS.items() for x in (matrix.t(), ramp(2, 4))
    ]
    + [
        case(aten._reshape_copy.default, matrix.t(), [-1]),
        case(aten._reshape_alias.default, matrix, [24], [1]),
    ],
    "narrow": [
        case(aten.narrow.default, x, *args)
        for x in (matrix, ramp())
        for args in [(1, 6, 0), (1, 7, 0), (1, -7, 1), (0, -2, 3), (0, 1, -1), (2, 0, 1), (-1, 2, 3)]
    ],
    "dtypes": [
        case(operator, x, to, values="exact")
        for operator in (aten.view.dtype, aten.view_copy.dtype)
        for x in [octets.view(dtype) for dtype in (torch.int8, torch.half, torch.float, torch.int64)]
        for to in (torch.uint8, torch.bfloat16, torch.int32, torch.float64)
    ]
    + [case(aten.view_copy.dtype, octets > 50, to) for to in (torch.uint8, torch.int32)]
    + [case(aten.view.dtype, x, torch.float64) for x in (matrix.t(), ramp(), ramp(3), ramp(2, 5)[:, :4])],
    "strides among gaps": [
        case(aten.as_strided_copy.default, x, size, stride)
        for x, size, stride in [
            (gapped[0], [48], [2]),
            (gapped[0], [3, 3], [26, 4]),
            (gapped[1], [12, 4], [1, 24]),
            (gapped[2], [5, 3], [2, 3]),
        ]
    ]
    + [
        case(aten.as_strided_scatter.default, x, -ramp(*size), size, stride)
        for x, size, stride in [
            (gapped[0], [3, 3], [26, 2]),
            (gapped[1], [2, 6], [48, 2]),
            (matrix, [3, 2], [2, 3]),
        ]
    ],
    "resize": [
        case(aten.resize.default, x, size, memory_format=memory_format)
        for x in (image, channels_last(image), image[:, 1:])
        for size in ([2, 2, 2, 3], [0], [-1], [7])
        for memory_format in (None, torch.channels_last, torch.preserve_format)
    ]
    + [
        case(aten.resize_as.default, image, channels_last(ramp(2, 2, 2, 3)), memory_format=memory_format)
        for memory_format in (None, torch.preserve_format)
    ]
    + [case(aten.resize_.default, matrix, [4, 6]), case(aten.resize_as_.default, matrix.t(), ramp(6, 4))],
    "contiguity": [
        case(aten.sym_is_contiguous.default, x, *memory_format)
        for x in (image, channels_last(image), matrix.t(), channels_last(ramp(2, 3, 2, 2, 2)), image[:0])
        for memory_format in [(), (torch.channels_last,), (torch.channels_last_3d,)]
    ],
    "windows": [
        call
        for x, dim in [(ramp(3, 11, 2), 1), (ramp(37), 0), (ramp(2, 11, dtype=torch.bfloat16), -1)]
        for size, step in itertools.product([0, 1, 3, 4, 10], [1, 2, 4, 20])
        for call in [
            case(aten.unfold_copy.default, x, dim, size, step),
            case(
                aten.unfold_backward.default,
                ramp(*x.unfold(dim, size, step).shape, dtype=x.dtype),
                list(x.shape),
                dim,
                size,
                step,
            ),
        ]
    ]
    + [case(aten.unfold.default, matrix, *args) for args in [(0, 5, 1), (0, 2, 0), (0, -1, 1), (2, 1, 1)]],
}


@pytest.mark.parametrize("family", CALLS)
def test_calls(family):
    check_direct(CALLS[family])


def check_as_written(program, x):
    """The program's own ATen calls, with nothing made functional."""
    graph = torch.fx.Graph()
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)

    class Recording(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, operator, types, args=(), kwargs=None):
            return tracer.create_proxy("call_function", operator, args, kwargs or {})

    source = tracer.create_proxy("placeholder", "x", (), {})
    with Recording():
        graph.output([result.node for result in program(source)])
    call = case(program, x)
    arguments = call.arguments()
    with natively():
        outputs = Lowering(graph, fallback=False).compile()(list(arguments[0]))
    assert difference(call, Outcome(outputs, arguments, [])) is None


def rebinds(x):
    y = aten.clone.default(x)
    row = aten.select.int(y, 0, 1)
    aten.unsqueeze_.default(y, 1)
    aten.transpose_.default(y, 0, 2)
    aten.squeeze_.dim(y, 1)
    aten.add_.Tensor(aten.select.int(y, 0, 2), 10)
    aten.t_.default(aten.detach_.default(y))
    aten.as_strided_.default(row, [2], [2])
    return [y, row, aten.neg.default(y)]


def grows(x):
    y = aten.clone.default(x)
    old = aten.alias.default(y)
    aten.resize_.default(y, [5, 7])
    aten.fill_.Scalar(aten.slice.Tensor(y, 0, 3), 9)
    return [y, old, aten.neg.default(old)]


def shrinks(x):
    y = aten.resize_as_.default(aten.neg.default(x), aten.empty.memory_format([3, 2]))
    return [y, aten.neg.default(y)]


def fills_an_empty_out(x):
    out = aten.empty.memory_format([0], dtype=torch.float64)
    aten.mul.out(x, x, out=out)
    return [out, aten.neg.default(out)]


def fills_a_list(x):
    rows = [aten.empty.memory_format([0]) for _ in range(4)]
    aten.unbind_copy.int_out(x, out=rows)
    return rows


def writes_a_diagonal(x):
    column = aten.select.int(x, 1, 1)
    aten.mul_.Tensor(aten.diagonal.default(x, -1), 3)
    return [aten.neg.default(column)]


def writes_other_dtypes(x):
    y = aten.clone.default(x, memory_format=torch.contiguous_format)
    views = [aten.view.dtype(y, dtype) for dtype in (torch.uint8, torch.int16, torch.int32, torch.int64)]
    for number, view in enumerate(views):
        aten.add_.Tensor(aten.select.int(view, 0, number), 3)
    return [aten.clone.default(view) for view in [y, *views]]


@pytest.mark.parametrize(
    "program",
    [rebinds, grows, shrinks, fills_an_empty_out, fills_a_list, writes_a_diagonal, writes_other_dtypes],
)
def test_programs_that_are_not_functional(program):
    """As when exported. Later calls use the tensors that were changed, and not the changers' results."""
    for x in list(layouts(4, 6))[:-1]:
        check_as_written(program, x)


def random_view(x, rng):
    """An operator, and its arguments after `x`."""
    dim, other = rng.randrange(x.dim()), rng.randrange(x.dim())
    extent = x.size(dim)
    choices = [
        (aten.transpose.int, dim, other),
        (aten.slice.Tensor, dim, rng.randrange(extent), None, rng.choice([1, 2])),
        (aten.unfold.default, dim, (size := rng.randint(1, extent)), size + rng.randrange(2)),
        (aten.unsqueeze.default, dim),
        (aten.view.dtype, rng.choice([torch.int32, torch.float32])),
    ]
    if dim != other:
        choices += [(aten.select.int, dim, rng.randrange(extent)), (aten.diagonal.default, 0, dim, other)]
    return rng.choice(choices)


@pytest.mark.parametrize("seed", range(25))
def test_a_write_through_any_view_shows_in_the_others(seed):
    rng = random.Random(seed)
    x = rng.choice(list(layouts(4, 6, 5))[:-1] + gapped[:2])
    examples, steps = [x], []
    for _ in range(7):
        source = rng.randrange(len(examples))
        operator, *args = random_view(examples[source], rng)
        examples.append(operator(examples[source], *args))
        steps.append((operator, source, args))
    written = rng.sample(range(len(examples)), 3)

    def program(x):
        views = [x]
        for operator, source, args in steps:
            views.append(operator(views[source], *args))
        before = aten.clone.default(views[-1])
        for number in written:
            aten.add_.Tensor(views[number], 1)
        return [before, *views[1:], *map(aten.clone.default, views)]

    check_as_written(program, x)


@pytest.mark.parametrize(
    ("operator", "args"),
    [(aten.t_.default, ()), (aten.resize_.default, ([30],)), (aten.resize_.default, ([3],))],
)
def test_the_sizes_of_an_input_are_left_to_pytorch(operator, args):
    with pytest.raises(primfuse.UnsupportedOperator, match="an input's"):
        call_directly(operator, (ramp(4, 6), *args), {}, like=matrix)


def test_other_dtypes_through_torch_compile():
    def bump(x, dtype):
        x.view(dtype)[1:].add_(1)
        return x.view(dtype), (x + 1).view(dtype)[1]

    check_compiled([case(bump, matrix, dtype) for dtype in INTEGERS])


def test_the_lengths_of_many_pieces_are_no_shape():
    """Their product is far beyond the limit on a tensor's elements."""
    x = ramp(160)
    check_direct(
        [case(torch.ops.aten.split.Tensor, x, 2), case(torch.ops.aten.split_with_sizes.default, x, [2] * 80)]
    )
