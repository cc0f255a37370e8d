"""The checks, and the cases that each one runs for an entry and dtype."""

import dataclasses
import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import Tensor

from primfuse.conformance import entries
from primfuse.conformance.case import Case, Outcome, differentiable, tensors
from primfuse.conformance.entries import Entry, samples
from primfuse.conformance.ranges import ranges
from primfuse.conformance.variants import variants


@dataclasses.dataclass
class Expectation:
    """A case, and what eager makes of it."""

    number: int
    case: Case
    eager: Outcome | Exception
    is_random: bool

    @classmethod
    def of(cls, number: int, case: Case) -> "Expectation":
        state = torch.get_rng_state()
        try:
            eager: Outcome | Exception = Outcome.of_eager(case)
        except Exception as error:
            eager = error
        return cls(number, case, eager, not state.equal(torch.get_rng_state()))


def _is_fixed(expected: Expectation) -> bool:
    return not expected.is_random


def _succeeds(expected: Expectation) -> bool:
    return not expected.is_random and isinstance(expected.eager, Outcome)


def _has_gradients(expected: Expectation) -> bool:
    """Where eager's backward fails, the backend's may do as it likes."""
    eager = expected.eager
    return not expected.is_random and isinstance(eager, Outcome) and bool(differentiable(eager.outputs))


def _is_valid_or_a_cast(expected: Expectation) -> bool:
    """Not every sample suits every variant. Of the calls that eager refuses, those about casts are kept."""
    is_cast = "unsafe cast" in expected.case.label or "can't be cast" in str(expected.eager)
    return _succeeds(expected) or (isinstance(expected.eager, Exception) and is_cast)


def _spaced_out(tensor: Tensor) -> Tensor:
    """Column-major, with an offset and a gap after each element."""
    if tensor.layout is not torch.strided or tensor.numel() < 2:
        return tensor
    dims = list(reversed(range(tensor.dim())))
    flipped = tensor.permute(dims)
    return torch.stack([torch.ones_like(flipped), flipped], dim=-1).contiguous()[..., 1].permute(dims)


def _references(entry: Entry, dtype: torch.dtype) -> list[Case]:
    plain = samples(entry, dtype)
    # The reference inputs start with the samples.
    known = {case.outline() for case in plain}
    cases = entries.reference_inputs(entry, dtype)
    extra = [case for n, case in enumerate(cases) if n >= len(plain) or case.outline() not in known]
    return extra + [case.with_tensors(_spaced_out, label="non-contiguous sample") for case in plain]


def _with_gradients(entry: Entry, dtype: torch.dtype) -> list[Case]:
    return samples(entry, dtype, gradients=True) if entries.has_gradients(entry, dtype) else []


def _errors(entry: Entry, dtype: torch.dtype) -> list[Case]:
    """Error inputs bring their own dtypes, so they run once, under the entry's first."""
    return entries.error_inputs(entry) if dtype is entries.dtypes_of(entry)[0] else []


def _enlarged(case: Case) -> Case:
    """With more rows in its tensors and sizes, since a few elements would hide a small bias."""
    rows = max(1, 2048 // max([16, *(tensor.numel() for tensor in tensors(case.args))]))

    def taller(value: Any) -> Any:
        is_size = isinstance(value, tuple | list) and value and all(type(size) is int for size in value)
        return (value[0] * rows, *value[1:]) if is_size else value

    grown = case.with_tensors(lambda t: torch.cat([t] * rows) if t.dim() else t, label="enlarged sample")
    return dataclasses.replace(grown, args=tuple(map(taller, grown.args)))


def _random(entry: Entry, dtype: torch.dtype) -> list[Case]:
    if not any(Expectation.of(0, case).is_random for case in samples(entry, dtype)):
        return []
    cases = samples(entry, dtype, gradients=True)
    return [*cases, *map(_enlarged, cases[:: 1 + len(cases) // 4]), *variants(entry, dtype)]


@dataclasses.dataclass(frozen=True)
class Check:
    candidates: Callable[[Entry, torch.dtype], list[Case]]
    applies: Callable[[Expectation], bool]
    dynamic: bool = False


CHECKS = {
    "values": Check(samples, _is_fixed),
    "gradients": Check(_with_gradients, _has_gradients),
    "dynamic": Check(lambda entry, dtype: samples(entry, dtype, gradients=True), _succeeds, dynamic=True),
    "references": Check(_references, _succeeds),
    "ranges": Check(ranges, _is_fixed),
    "variants": Check(variants, _is_valid_or_a_cast),
    "errors": Check(_errors, lambda expected: isinstance(expected.eager, Exception)),
    "random": Check(_random, lambda expected: expected.is_random and isinstance(expected.eager, Outcome)),
}


def _spread(cases: list[Case], seed: str) -> Iterator[int]:
    """The cases' numbers in a seeded order that takes turns among their labels."""
    numbers = list(range(len(cases)))
    generator = random.Random(seed)
    generator.shuffle(numbers)
    by_label = defaultdict(list)
    for number in numbers:
        by_label[cases[number].label].append(number)
    turns = itertools.zip_longest(*by_label.values())
    return (number for turn in turns for number in turn if number is not None)


def expectations(
    entry: Entry,
    dtype: torch.dtype,
    check: str,
    limit: int | None,
    only: Collection[int] | None,
    adapt: Callable[[Case], Case] | None = None,
) -> Iterator[Expectation]:
    """At most `limit` cases, or those numbered `only`. A case has the same number whatever the choice."""
    cases = CHECKS[check].candidates(entry, dtype)
    if only is not None:
        numbers = iter(sorted(number for number in only if number < len(cases)))
    else:
        numbers = _spread(cases, f"{entry.full_name} {dtype} {check}") if limit else iter(range(len(cases)))
    tried = (Expectation.of(number, adapt(cases[number]) if adapt else cases[number]) for number in numbers)
    return itertools.islice(filter(CHECKS[check].applies, tried), limit if only is None else None)
