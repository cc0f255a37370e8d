"""Makes one large call of an `op_db` entry, by stretching a small sample until eager has real work."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from primfuse.conformance.case import tensors
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

# The largest argument or result gets about this many elements, unless eager would then take too long.
ELEMENTS = 1 << 22
LONGEST_SECONDS = 0.03
# A call this quick has touched next to no elements.
IDLE_SECONDS = 50e-6
MOST_SAMPLES = 12

Function = Callable[..., Any]


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def tensors(self) -> list[Tensor]:
        return tensors((self.args, self.kwargs))

    def __str__(self) -> str:
        args, kwargs = tree_map_only(
            Tensor, lambda tensor: f"<{list(tensor.shape)}>", (self.args, self.kwargs)
        )
        return ", ".join([*map(str, args), *(f"{name}={value}" for name, value in kwargs.items())])


@dataclass(frozen=True)
class Stretch:
    """Which sizes grow, and how the new elements are made."""

    sizes: frozenset[int]
    integers: bool
    """Whether integer arguments that equal such a size grow too."""
    fill: Callable[[Tensor, list[int], "Stretch", int], Tensor]

    def apply(self, call: Call, factor: int) -> Call:
        def stretched(value: Any) -> Any:
            if isinstance(value, torch.Size):
                return torch.Size(map(stretched, value))
            if not isinstance(value, Tensor) or value.numel() <= 1:
                return (
                    value * factor if self.integers and type(value) is int and value in self.sizes else value
                )
            shape = [size * factor if size in self.sizes else size for size in value.shape]
            return self.fill(value.detach(), shape, self, factor).requires_grad_(value.requires_grad)

        return Call(
            *tree_map(stretched, (call.args, call.kwargs), is_leaf=lambda x: isinstance(x, torch.Size))
        )


def _drawn(small: Tensor, shape: list[int], stretch: Stretch, factor: int) -> Tensor:
    """Random elements in the sample's range. That of int64s, which are mostly indices, grows."""
    finite = small[small.isfinite()].double()
    low, high = (finite.min().item(), finite.max().item()) if finite.numel() else (0, 1)
    if small.is_floating_point():
        elements = torch.empty(shape).uniform_(low, high).to(small.dtype)
    else:
        grows = small.dtype == torch.int64 and low >= 0 and factor > 0
        elements = torch.randint(int(low), int(high + 1) * (factor if grows else 1), shape).to(small.dtype)
    is_sorted = small.shape[-1] > 3 and bool((small[..., 1:] >= small[..., :-1]).all())
    return elements.sort().values if is_sorted else elements


def _drawn_in_range(small: Tensor, shape: list[int], stretch: Stretch, factor: int) -> Tensor:
    return _drawn(small, shape, stretch, 0)


def _tiled(small: Tensor, shape: list[int], stretch: Stretch, factor: int) -> Tensor:
    return small.repeat([new // old for new, old in zip(shape, small.shape, strict=True)])


def _stretches(call: Call) -> Iterator[Stretch]:
    """Every size at once if possible, and otherwise each alone."""
    sizes = [size for tensor in call.tensors() for size in tensor.shape]
    integers = [value for value in tree_leaves((call.args, call.kwargs)) if type(value) is int]
    sizes, integers = (list(dict.fromkeys(own for own in some if own > 1)) for some in (sizes, integers))
    choices = [sizes, sizes + integers, *([size] for size in sizes + integers)]
    for fill in (_drawn, _drawn_in_range, _tiled):
        for chosen in dict.fromkeys(map(frozenset, filter(None, choices))):
            for grows_integers in (False, True):
                yield Stretch(chosen, grows_integers, fill)


def _measure(function: Function, call: Call) -> tuple[int, float]:
    """The most elements in an argument or a result, and the seconds that eager takes."""
    start = time.thread_time()
    results = function(*call.args, **call.kwargs)
    seconds = time.thread_time() - start
    return max((tensor.numel() for tensor in tensors([call.tensors(), results])), default=0), seconds


def _grown(function: Function, sample: Call, stretch: Stretch) -> Call | None:
    call, factor, last = None, 2, _measure(function, sample)[0]
    while True:
        larger = stretch.apply(sample, factor)
        elements, seconds = _measure(function, larger)
        if elements <= last and factor > 64:
            return None
        if elements > 2 * ELEMENTS and call:
            return call
        if elements >= 0.7 * ELEMENTS or seconds > LONGEST_SECONDS:
            return larger
        call, last = larger, elements
        factor = (
            factor * 2 if elements * 16 < ELEMENTS and seconds * 16 < LONGEST_SECONDS else -(-factor * 5 // 4)
        )


def _typicality(call: Call) -> tuple[bool, bool, int]:
    """Samples of two to four dims come first, with none that is empty and few of size 1."""
    shape = call.tensors()[0].shape if call.tensors() else ()
    is_degenerate = any(tensor.numel() == 0 for tensor in call.tensors())
    is_plain = 2 <= len(shape) <= 4 and all(tensor.is_contiguous() for tensor in call.tensors())
    return (
        is_degenerate,
        not is_plain,
        -min(2, sum(size > 1 for size in shape)) + sum(t.dim() == 0 for t in call.tensors()),
    )


def enlarged(function: Function, samples: list[Call]) -> Call | None:
    """There is none if eager refuses, or has no work in, every way of stretching the most typical samples."""
    dense = [own for own in samples if all(tensor.layout is torch.strided for tensor in own.tensors())]
    for sample in sorted(dense, key=_typicality)[:MOST_SAMPLES]:
        for stretch in _stretches(sample):
            try:
                call = _grown(function, sample, stretch)
                if call and min(_measure(function, call)[1] for _ in range(3)) > IDLE_SECONDS:
                    return call
            except (RuntimeError, ValueError, IndexError, TypeError, AssertionError):
                continue
    return None
