"""The kinds of call that programs are made of. Each gets the drawing `d`, and an operand's name and value."""

import math

import torch
from torch.utils._pytree import tree_map_only

from random_programs.drawing import Drawing, Invalid, relative, require
from random_programs.program import Program

aten = torch.ops.aten
KINDS = {}


def kind(weight, exact=False, least_rank=0):
    def register(function):
        KINDS[function] = weight, exact, least_rank
        return function

    return register


def operator_named(d, names, overload="default"):
    return getattr(getattr(aten, d.choice(names.split())), overload)


def of_sum(operator):
    """A sum's error follows the sizes of its terms. Eager's own can be larger, if it adds them one by one."""

    def in_float64(change, args, kwargs):
        args = tree_map_only(torch.Tensor, lambda x: change(x.double()) if x.is_floating_point() else x, args)
        return operator(*args, **kwargs).double()

    def scale(result, *args, **kwargs):
        limits = torch.finfo(args[0].dtype if args[0].is_floating_point() else torch.float32)
        sizes = in_float64(lambda x: x.abs().nan_to_num(0, 0), args, kwargs).abs()
        own_error = (in_float64(lambda x: x, args, kwargs) - result).abs().nan_to_num(0, 0)
        # Whether it overflows on the way depends on the order.
        return torch.where(sizes > limits.max / 2, math.inf, sizes + own_error / (4 * limits.eps))

    return scale


def of_operands(result, *args, **kwargs):
    """The formula subtracts numbers as large as the operands."""
    sizes = [
        x.double().abs().nan_to_num(0, 0).max() for x in args if isinstance(x, torch.Tensor) and x.numel()
    ]
    return relative(result) + 1 + sum(sizes)


def is_moderate(x, bound=1e3):
    return bool((x.double().abs().nan_to_num(0, 0) < bound).all())


def some_dims(d, x):
    return d.sample(range(x.dim()), d.randint(1, x.dim()))


def some_dim(d, x):
    return d.randrange(-x.dim(), x.dim())


@kind(5)
def exact_unary(d, name, x):
    d.call(
        operator_named(d, "neg abs relu bitwise_not clone hardtanh" + " nan_to_num" * d.is_exact(name)), name
    )


@kind(3, exact=True)
def stepping_unary(d, name, x):
    d.call(operator_named(d, "floor ceil round trunc frac sign isnan isinf logical_not"), name)


@kind(5)
def math_function(d, name, x):
    require(is_moderate(x, 80))
    if d.chance(0.3):
        d.call(operator_named(d, "gelu silu softplus mish hardswish elu"), name, scale=of_operands)
    else:
        names = "exp expm1 tanh sigmoid erf atan" + " sin cos log log1p sqrt rsqrt" * d.is_exact(name)
        # The sign of a zero is not compared, so nothing may depend on it.
        operator = operator_named(d, names)
        require(operator is not aten.rsqrt.default or x.all())
        d.call(operator, name, scale=relative)


@kind(10)
def arithmetic(d, name, x):
    other = d.number() if d.chance(0.25) else d.like(x.shape)
    operands = [other, name] if other in d.values and d.chance(0.3) else [name, other]
    if other in d.values and d.chance(0.25):
        d.call(operator_named(d, "maximum minimum"), *operands)
    else:
        d.call(operator_named(d, "add sub mul", "Tensor"), *operands)


@kind(2)
def outer_arithmetic(d, name, x):
    column = d.call(aten.unsqueeze.default, name, d.randint(0, x.dim()))
    shape = [d.choice([2, 3, 8, 17]) if size == 1 else 1 for size in d.values[column].shape]
    require(math.prod(shape) * x.numel() <= d.most_elements)
    d.call(operator_named(d, "add mul", "Tensor"), column, d.new_input(shape))


@kind(3)
def division(d, name, x):
    divisor = d.like(x.shape, exact=True)
    values = d.values[divisor]
    if d.chance(0.5):
        require(values.all())
        d.call(aten.div.Tensor, name, divisor, scale=relative)
        return
    # Eager dies of the least integer over -1.
    require(d.is_exact(name) and values.all() and not (values == -1).any())
    require(not x.is_floating_point() and not values.is_floating_point())
    if mode := d.choice([None, "floor", "trunc"]):
        d.call(aten.div.Tensor_mode, name, divisor, rounding_mode=mode)
    else:
        d.call(operator_named(d, "remainder fmod", "Tensor"), name, divisor)


@kind(4, exact=True)
def comparison(d, name, x):
    if d.chance(0.3):
        d.call(operator_named(d, "eq ne lt le gt ge", "Scalar"), name, d.number())
    elif d.chance(0.6):
        d.call(
            operator_named(d, "eq ne lt le gt ge bitwise_and bitwise_or bitwise_xor", "Tensor"),
            name,
            d.like(x.shape, exact=True),
        )
    else:
        d.call(operator_named(d, "logical_and logical_or logical_xor"), name, d.like(x.shape, exact=True))


@kind(4)
def selection(d, name, x):
    match d.randrange(4):
        case 0:
            d.call(aten.where.self, d.like(x.shape, torch.bool), name, d.like(x.shape))
        case 1:
            d.call(aten.masked_fill.Scalar, name, d.like(x.shape, torch.bool), d.number())
        case 2:
            d.call(aten.clamp.default, name, *d.choice([(-1, 2), (None, 0.5), (0, None), (3, 1)]))
        case 3:
            d.call(operator_named(d, "tril triu"), name, d.randint(-3, 3))


@kind(4)
def conversion(d, name, x):
    dtype = d.dtype()
    if x.is_floating_point() and not dtype.is_floating_point:
        # Out of range, C++ leaves the result open.
        require(
            d.is_exact(name)
            and (dtype is torch.bool or ((x > -dtype.is_signed * 127 - 0.5) & (x < 127)).all())
        )
    d.call(aten._to_copy.default, name, dtype=dtype)


@kind(14, least_rank=1)
def view(d, name, x):
    dim = some_dim(d, x)
    size = x.shape[dim]
    match d.randrange(10):
        case 0:
            d.call(aten.permute.default, name, d.sample(range(x.dim()), x.dim()))
        case 1:
            d.call(aten.transpose.int, name, dim, some_dim(d, x))
        case 2 | 3:
            start, end = d.randint(-size - 1, size // 2), d.choice([None, None, -1, size, d.randint(0, size)])
            d.call(aten.slice.Tensor, name, dim, start, end, d.choice([1, 1, 1, 2, 3, 5]))
        case 4:
            d.call(aten.select.int, name, dim, d.randint(-size, max(size - 1, 0)))
        case 5:
            inserted = d.call(aten.unsqueeze.default, name, dim)
            sizes = [d.choice([1, 2, 5, 9]) if own == 1 else own for own in d.values[inserted].shape]
            d.call(aten.expand.default, inserted, sizes)
        case 6:
            d.call(aten.squeeze.dim, name, dim)
        case 7:
            d.call(aten.diagonal.default, name, d.randint(-2, 2), dim, some_dim(d, x))
        case 8:
            d.call(aten.unfold.default, name, dim, d.randint(1, 4), d.randint(1, 4))
        case 9:
            d.call(aten.split.Tensor, name, max(1, size // d.randint(2, 3)), dim)


@kind(6)
def reshape(d, name, x):
    rest, sizes = x.numel(), []
    for _ in range(d.randint(0, 3)):
        sizes.append(d.choice([own for own in range(1, 70) if rest % own == 0]))
        rest //= sizes[-1]
    sizes.insert(d.randint(0, len(sizes)), rest)
    d.call(aten.reshape.default, name, sizes)


@kind(8, least_rank=1)
def rearrangement(d, name, x):
    dim = some_dim(d, x)
    match d.randrange(6):
        case 0:
            d.call(aten.flip.default, name, some_dims(d, x))
        case 1:
            d.call(aten.roll.default, name, [d.randint(-9, 9)], [dim])
        case 2:
            widths = [d.randint(-1, 4) for _ in range(2 * d.randint(1, min(2, x.dim())))]
            d.call(aten.constant_pad_nd.default, name, widths, d.number())
        case 3:
            shape = list(x.shape)
            shape[dim] = d.choice([shape[dim], 1, 3, 8])
            parts = [
                name,
                *(d.of_shape(shape, d.choice([x.dtype, d.dtype()])) for _ in range(d.randint(1, 2))),
            ]
            d.call(aten.cat.default, d.sample(parts, len(parts)), dim)
        case 4:
            d.call(aten.stack.default, [name, d.of_shape(x.shape, x.dtype)], dim)
        case 5:
            require(x.numel() * 2 ** x.dim() <= 4 * d.most_elements)
            d.call(aten.repeat.default, name, [d.randint(1, 2) for _ in x.shape])


@kind(10, least_rank=1)
def reduction(d, name, x):
    dims, keep = some_dims(d, x), d.chance(0.5)
    match d.randrange(8):
        case 0 | 1 | 2:
            operator = d.choice([aten.sum.dim_IntList, aten.sum.dim_IntList, aten.mean.dim])
            d.call(operator, name, dims, keep, scale=of_sum(operator))
        case 3 | 4:
            d.call(operator_named(d, "amax amin"), name, dims, keep)
        case 5:
            d.call(aten.cumsum.default, name, dims[0], scale=of_sum(aten.cumsum.default))
        case 6:
            require(is_moderate(x, 30))
            d.call(operator_named(d, "_softmax _log_softmax"), name, dims[0], False, scale=of_operands)
        case 7:
            require(is_moderate(x, 30) and x.isfinite().all())
            d.call(
                aten.var.correction,
                name,
                dims,
                correction=0,
                keepdim=keep,
                scale=lambda *args, **_: of_operands(*args) ** 2,
            )


@kind(5, exact=True, least_rank=1)
def order(d, name, x):
    dim, keep = some_dim(d, x), d.chance(0.5)
    match d.randrange(5):
        case 0:
            d.call(operator_named(d, "argmax argmin"), name, d.choice([dim, dim, None]), keep)
        case 1:
            d.call(operator_named(d, "max min", "dim"), name, dim, keep)
        case 2:
            d.call(operator_named(d, "any all", "dim"), name, dim, keep)
        case 3:
            d.call(aten.sort.stable, name, stable=True, dim=dim, descending=keep)
        case 4:
            d.call(operator_named(d, "cummax cummin"), name, dim)


@kind(7, least_rank=2)
def product(d, name, x):
    require(x.dim() <= 3)
    columns = d.size()
    require(x.shape[:-1].numel() * columns <= 4 * d.most_elements)
    fits = lambda y: y.dtype == x.dtype and y.shape[:-1] == (*x.shape[:-2], x.shape[-1])  # noqa: E731
    other = d.pick(fits, otherwise=lambda: d.new_input([*x.shape[:-2], x.shape[-1], columns], x.dtype))
    if d.chance(0.15):
        other = d.call(aten.transpose.int, name, -1, -2)
    require(x.shape[:-1].numel() * d.values[other].shape[-1] <= 4 * d.most_elements)
    if x.dim() == 2 and d.chance(0.4):
        bias = d.like([x.shape[0], d.values[other].shape[1]], x.dtype)
        d.call(aten.addmm.default, bias, name, other, scale=of_sum(aten.addmm.default))
    else:
        operator = aten.mm.default if x.dim() == 2 else aten.bmm.default
        d.call(operator, name, other, scale=of_sum(operator))


@kind(8, least_rank=3)
def window(d, name, x):
    require(x.dim() <= 4 and x.is_floating_point() and x.numel() and x.isfinite().all())
    spatial = [[d.randint(*bounds) for _ in x.shape[2:]] for bounds in [(1, 3), (1, 2), (0, 1), (1, 2)]]
    kernel, stride, padding, dilation = spatial
    if x.dim() == 4 and d.chance(0.4):
        if d.is_exact(name) and d.chance(0.5):
            d.call(aten.max_pool2d_with_indices.default, name, *spatial, d.chance(0.3))
        else:
            d.call(
                aten.avg_pool2d.default, name, kernel, stride, padding, scale=of_sum(aten.avg_pool2d.default)
            )
        return
    groups = d.choice([1, 1, x.shape[1]])
    weight = d.new_input([groups * d.choice([1, 2, 5, 16]), x.shape[1] // groups, *kernel], x.dtype)
    require(d.values[weight].isfinite().all())
    rest = None, stride, padding, dilation, False, [0], groups
    d.call(aten.convolution.default, name, weight, *rest, scale=of_sum(aten.convolution.default))


@kind(3, least_rank=1)
def normalisation(d, name, x):
    require(x.is_floating_point() and x.numel() and x.isfinite().all() and is_moderate(x, 30))
    require(x.shape[-1] > 1 and x.double().std(-1).min() > 0.1)
    weight, bias = (d.of_shape(x.shape[-1:], x.dtype) if d.chance(0.7) else None for _ in range(2))
    require(all((d.values[own].abs() < 30).all() for own in (weight, bias) if own))
    d.call(
        aten.layer_norm.default,
        name,
        list(x.shape[-1:]),
        weight,
        bias,
        scale=lambda *args: of_operands(*args) * 4,
    )


@kind(3, least_rank=3)
def attention(d, name, x):
    require(x.dim() == 3 and x.is_floating_point() and x.isfinite().all() and is_moderate(x, 12))
    n = d.size()
    keys, values = (d.new_input([x.shape[0], *sizes], x.dtype) for sizes in [(x.shape[2], n), (n, d.size())])
    require(is_moderate(d.values[keys], 30) and x.shape[0] * x.shape[1] * n <= 4 * d.most_elements)
    scores = d.call(aten.bmm.default, name, keys, scale=of_sum(aten.bmm.default))
    scores = d.call(aten.mul.Tensor, scores, 0.05)
    weights = d.call(aten._softmax.default, scores, -1, False, scale=of_operands)
    d.call(aten.bmm.default, weights, values, scale=of_sum(aten.bmm.default))


@kind(5, least_rank=1)
def lookup(d, name, x):
    dim = some_dim(d, x) % x.dim()
    match d.randrange(3):
        case 0:
            d.call(aten.index_select.default, name, dim, d.indices(x.shape[dim], [d.size()]))
        case 1:
            shape = [
                d.size() if own == dim else d.randint(min(1, size), size) for own, size in enumerate(x.shape)
            ]
            d.call(aten.gather.default, name, dim, d.indices(x.shape[dim], shape))
        case 2:
            shape = d.choice([[3], [9], [2, 5], []])
            indices = [
                d.indices(size, shape) if own == dim or d.chance(0.3) else None
                for own, size in enumerate(x.shape)
            ]
            d.call(aten.index.Tensor, name, indices)


@kind(4, least_rank=1)
def placing(d, name, x):
    dim, suffix = some_dim(d, x) % x.dim(), d.choice(["", "_"])
    shape = [*x.shape[:dim], d.randint(1, 9), *x.shape[dim + 1 :]]
    if d.chance(0.4):
        index = d.indices(x.shape[dim], [shape[dim]], distinct=True)
        d.call(operator_named(d, f"index_copy{suffix}"), name, dim, index, d.of_shape(shape, x.dtype))
        return
    chosen = d.choice(["index_add", "scatter_add"])
    index = d.indices(x.shape[dim], [shape[dim]] if chosen == "index_add" else shape)
    scale = of_sum(operator_named(d, chosen))
    d.call(operator_named(d, chosen + suffix), name, dim, index, d.of_shape(shape, x.dtype), scale=scale)


@kind(10)
def mutation(d, name, x):
    if x.dim() and d.chance(0.5):
        view(d, name, x)
        name = d.program.statements[-1].results[0]
        x = d.values[name]
    match d.randrange(6):
        case 0 | 1:
            d.call(
                operator_named(d, "add_ sub_ mul_", "Tensor"), name, d.choice([d.number(), d.like(x.shape)])
            )
        case 2:
            d.call(aten.copy_.default, name, d.like(x.shape, None if x.is_floating_point() else x.dtype))
        case 3:
            d.call(aten.fill_.Scalar, name, d.number())
        case 4:
            d.call(operator_named(d, "neg_ relu_ abs_ zero_"), name)
        case 5:
            d.call(aten.masked_fill_.Scalar, name, d.like(x.shape, torch.bool), d.number())


@kind(1)
def factory(d, name, x):
    if d.chance(0.5):
        d.call(aten.full_like.default, name, d.number(), dtype=d.dtype())
    else:
        d.call(aten.arange.default, min(100, x.shape[-1] if x.dim() else 3), dtype=d.dtype())


def draw(seed):
    d = Drawing(seed)
    d.new_input()
    length = d.choice([2, 4, 6, 8, 12, 20])
    for _ in range(10 * length):
        (function,) = d.choices(list(KINDS), [own[0] for own in KINDS.values()])
        _, exact, least_rank = KINDS[function]
        try:
            name = d.pick(
                lambda x, least=least_rank: x.dim() >= least, exact, d.new_input if d.chance(0.1) else None
            )
            require(d.values[name].dim() >= least_rank)
            function(d, name, d.values[name])
        except Invalid:
            continue
        if len(d.program.statements) >= length:
            break
    statements = d.program.statements
    used = {name for statement in statements for name in statement.operands()}
    results = [name for statement in statements for name in statement.results]
    inputs = {name: x for name, x in d.program.inputs.items() if name in used}
    return Program(inputs, statements, [name for name in results if name not in used or d.chance(0.15)])
