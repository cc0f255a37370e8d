"""A program while it is being drawn. Each call runs at once in eager, so only valid ones are kept."""

import math
import random

import torch
from primfuse.conformance.dtypes import DTYPES, FLOATS

from random_programs.program import Name, Program, Statement

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 33, 63, 64, 65, 129, 257]


class Invalid(Exception):
    """Eager refuses the call, or leaves its result open."""


def require(condition):
    if not condition:
        raise Invalid


def relative(result, *args, **kwargs):
    return result.abs().nan_to_num(0, 0)


def storage(x):
    return x.untyped_storage()._cdata


class Drawing(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.program, self.values, self.rounded = Program({}, [], []), {}, set()
        self.index_names = set()
        # A few are large enough for tiles and threads.
        self.most_elements = self.choices([200, 5000, 400_000], [8, 11, 1])[0]
        self.usual_dtype = self.choice([torch.float32] * 6 + DTYPES)
        self.has_special_values = self.chance(0.3)

    def chance(self, probability):
        return self.random() < probability

    def size(self):
        return 0 if self.chance(0.005) else self.choice(SIZES)

    def shape(self, rank=None):
        rank = self.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5]) if rank is None else rank
        shapes = ([self.size() for _ in range(rank)] for _ in range(30))
        fitting = [own for own in shapes if math.prod(own) <= self.most_elements] or [[2] * rank]
        return max(fitting, key=math.prod) if self.most_elements > 5000 else fitting[0]

    def dtype(self):
        return self.usual_dtype if self.chance(0.7) else self.choice(DTYPES)

    def number(self):
        return self.choice([0, 1, -1, 2, 3, 7, -5, 100, 0.5, -0.25, 0.1, 1.7, -3.0, 1e-3, True])

    def elements(self, count, dtype):
        if dtype in FLOATS:
            x = torch.randn(count, generator=self.generator, dtype=torch.float64) * self.choice([1, 1, 4])
            x, limits = (x.round() if self.chance(0.3) else x).to(dtype), torch.finfo(dtype)
            special = [math.nan, math.inf, -math.inf, -0.0, 0.0, limits.tiny / 4, limits.max, limits.min]
        elif dtype is torch.bool:
            return torch.rand(count, generator=self.generator) < self.choice([0.05, 0.5, 0.95])
        else:
            x = torch.randint(-9 * dtype.is_signed, 10, (count,), generator=self.generator, dtype=dtype)
            special = [torch.iinfo(dtype).min, torch.iinfo(dtype).max]
        for _ in range(self.randint(0, 3) if self.has_special_values and count else 0):
            x[self.randrange(count)] = self.choice(special)
        return x

    def new_input(self, shape=None, dtype=None):
        shape = self.shape() if shape is None else list(shape)
        require(math.prod(shape) <= 4 * self.most_elements)
        strides, count, dims = [0] * len(shape), 1, list(reversed(range(len(shape))))
        if self.chance(0.25):
            self.shuffle(dims)
        for dim in dims:
            if not self.chance(0.03):
                strides[dim] = count * (2 if self.chance(0.05) else 1)
                count = strides[dim] * max(shape[dim], 1) + (3 if self.chance(0.05) else 0)
        return self.given(self.elements(count, dtype or self.dtype()).as_strided(shape, strides))

    def given(self, x):
        name = Name(f"x{len(self.program.inputs)}")
        self.program.inputs[name] = x
        self.values[name] = Program({name: x}, [], []).arguments()[0]
        return name

    def indices(self, bound, shape, distinct=False):
        count = math.prod(shape)
        require(bound > 0 and count <= (bound if distinct else 4 * self.most_elements))
        drawn = (
            torch.randperm(bound, generator=self.generator)[:count]
            if distinct
            else torch.randint(bound, (count,), generator=self.generator)
        )
        name = self.given(drawn.clone().view(shape))
        self.index_names.add(name)
        return name

    def is_exact(self, name):
        return storage(self.values[name]) not in self.rounded

    def pick(self, fits=lambda x: True, exact=False, otherwise=None):
        """An earlier value, mostly a recent one. Only an exact one may reach a comparison or a rounding."""
        names = [name for name, x in self.values.items() if fits(x) and (not exact or self.is_exact(name))]
        names = [name for name in names if name not in self.index_names]
        if otherwise and (not names or self.chance(0.25)):
            return otherwise()
        require(names)
        return names[-min(len(names), 1 + int(self.expovariate(0.6)))]

    def like(self, shape, dtype=None, exact=False):
        """A value that broadcasts to the shape."""

        def fits(x):
            pairs = zip(reversed(x.shape), reversed(shape), strict=False)
            return (
                x.dim() <= len(shape)
                and all(own in (1, size) for own, size in pairs)
                and dtype in (None, x.dtype)
            )

        kept = shape[self.choice([0, 0, self.randint(0, len(shape))]) :]
        return self.pick(
            fits, exact, lambda: self.new_input([1 if self.chance(0.15) else own for own in kept], dtype)
        )

    def of_shape(self, shape, dtype, exact=False):
        return self.pick(
            lambda x: list(x.shape) == list(shape) and x.dtype == dtype,
            exact,
            lambda: self.new_input(shape, dtype),
        )

    def call(self, operator, *args, scale=None, **kwargs):
        statement = Statement([], operator, args, kwargs, scale)
        operands, writes = statement.operands(), operator._schema.is_mutable
        if scale is None and not operator.is_view and not all(map(self.is_exact, operands)):
            statement.scale = relative
        if writes:
            target, *sources = (self.values[own] for own in operands)
            require(_has_no_overlap(target) and storage(target) not in map(storage, sources))
        args, kwargs = statement.arguments(self.values)
        try:
            results = operator(*args, **kwargs)
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            raise Invalid from error
        results = [results] if isinstance(results, torch.Tensor) else results
        require(writes or all(own.numel() <= 4 * self.most_elements and own.dim() <= 6 for own in results))
        for number, result in enumerate(results):
            statement.results.append(Name(f"v{len(self.program.statements)}_{number}"))
            self.values[statement.results[-1]] = result
            if statement.scale and result.is_floating_point():
                self.rounded.add(storage(result))
        self.program.statements.append(statement)
        return statement.results[0]


def _has_no_overlap(x):
    reach = 0
    for stride, size in sorted(
        (stride, size) for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1
    ):
        if stride <= reach:
            return False
        reach += stride * (size - 1)
    return True
