"""Whether an outcome counts as eager's."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from primfuse.conformance.case import Case, Outcome, tensors
from primfuse.conformance.dtypes import TOLERANCES
from primfuse.conformance.rounding import excused


@dataclasses.dataclass
class Judgement:
    fault: str | None = None
    by_float64: bool = False
    """Whether some element passed only by being about as near to float64 as eager's."""
    off_reference: bool = False
    """Whether eager itself differs from NumPy or SciPy somewhere."""


def elements(leaf: Any) -> Tensor:
    """Any result as a dense, real tensor."""
    if not isinstance(leaf, Tensor):
        leaf = torch.tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else None)
    dense: Tensor = leaf.detach() if leaf.layout is torch.strided else leaf.detach().to_dense()
    return torch.view_as_real(dense.resolve_conj()) if dense.is_complex() else dense


def differing(ours: Tensor, eager: Tensor, exact: bool) -> Tensor:
    if not eager.is_floating_point():
        return ours != eager
    if exact or eager.dtype not in TOLERANCES:
        ours, eager = ours.double(), eager.double()
        return ~(((ours == eager) & (ours.signbit() == eager.signbit())) | (ours.isnan() & eager.isnan()))
    wide = torch.promote_types(eager.dtype, torch.float32)
    return ~ours.to(wide).isclose(eager.to(wide), *TOLERANCES[eager.dtype], equal_nan=True)


def _describe(name: str, wrong: Tensor, ours: Tensor, **others: Tensor | None) -> str:
    text = f"{name} at {wrong.nonzero()[:6].tolist()} is {ours[wrong][:6].tolist()}"
    text += f" ({int(wrong.sum())} of {wrong.numel()} elements)"
    for source, other in others.items():
        if other is not None:
            error = float((ours[wrong].double() - other[wrong].double()).abs().max())
            text += f"\n  {source}: {other[wrong][:6].tolist()}, largest error {error:.3g}"
    return text


def metadata_fault(name: str, ours: Any, eager: Any) -> str | None:
    if type(ours) is not type(eager) or (not isinstance(eager, Tensor | float | complex) and ours != eager):
        return f"{name} is {ours!r}, but eager's is {eager!r}"
    if isinstance(eager, Tensor):
        got, expected = (f"{t.dtype} {list(t.shape)} {t.layout}" for t in (ours, eager))
        if got != expected:
            return f"{name} is {got}, but eager's is {expected}"
    return None


def _float64(case: Case) -> Callable[[str, Tensor], Tensor | None]:
    @functools.cache
    def leaves() -> dict[str, Any]:
        try:
            return Outcome.of_eager(case, widen=True).leaves()
        except (RuntimeError, TypeError, ValueError):
            return {}

    def leaf(name: str, like: Tensor) -> Tensor | None:
        found = None if leaves().get(name) is None else elements(leaves()[name]).double()
        return found if found is not None and found.shape == like.shape else None

    return leaf


def _without_ties(case: Case, ours: Outcome, eager: Outcome) -> tuple[dict[str, Any], dict[str, Any]] | str:
    """Both sets of leaves, with what the indices point at in place of the indices."""
    our_leaves, eager_leaves = ours.leaves(), eager.leaves()
    if case.ties is None:
        return our_leaves, eager_leaves
    *values, indices = tensors(eager.outputs)
    for name, leaf in list(eager_leaves.items()):
        for leaves in (our_leaves, eager_leaves):
            if leaf is indices:
                pointed_at = case.ties.pointed_at(case.args[0], leaves[name])
                if pointed_at is None:
                    return f"the indices in {name} repeat or are out of range: {leaves[name]}"
                leaves[name] = pointed_at
            elif any(leaf is value for value in values):
                leaves[name] = case.ties.canonical(leaves[name])
    return our_leaves, eager_leaves


def _against_reference(case: Case, ours: Outcome, eager: Outcome, judgement: Judgement) -> None:
    """Eager comes first, so the reference decides only the elements on which the two agree."""
    assert case.reference is not None
    results = tree_leaves(ours.outputs), tree_leaves(eager.outputs), tree_leaves(case.reference())
    for number, (our_leaf, eager_leaf, reference) in enumerate(zip(*results, strict=False)):
        got, expected, reference = elements(our_leaf), elements(eager_leaf), elements(reference).double()
        if reference.shape != expected.shape:
            continue
        rtol, atol = TOLERANCES.get(expected.dtype, (0.0, 0.0))
        reference = reference.to(expected.dtype).double() if expected.is_floating_point() else reference
        agreed = expected.double().isclose(reference, rtol / 2, atol / 2, equal_nan=True)
        close = got.double().isclose(reference, rtol, atol, equal_nan=True)
        judgement.off_reference |= bool((~agreed & ~close).any())
        if (agreed & ~close).any():
            name = f"output {number}"
            judgement.fault = _describe(name, agreed & ~close, got, eager=expected, reference=reference)


def judge(case: Case, ours: Outcome, eager: Outcome) -> Judgement:
    our_leaves, eager_leaves = ours.leaves(), eager.leaves()
    if our_leaves.keys() != eager_leaves.keys():
        return Judgement(f"got {list(our_leaves)}, but eager gives {list(eager_leaves)}")
    for name, leaf in eager_leaves.items():
        if fault := metadata_fault(name, our_leaves[name], leaf):
            return Judgement(fault)

    judgement, float64 = Judgement(), _float64(case)
    compared = ({}, {}) if case.values == "any" else _without_ties(case, ours, eager)
    if isinstance(compared, str):
        return Judgement(compared)
    for name, leaf in compared[1].items():
        if not isinstance(leaf, Tensor | float | complex):
            continue
        got, expected = elements(compared[0][name]), elements(leaf)
        is_gradient = name.startswith("gradient")
        exact = case.values == "exact" and not is_gradient
        if not exact and got.equal(expected):
            continue
        wrong = differing(got, expected, exact)
        if not wrong.any():
            continue
        truth = float64(name, expected) if expected.dtype in TOLERANCES else None
        if truth is not None and not exact:
            operands = [elements(t) for t in tensors([case.args, case.kwargs]) if t.is_floating_point()]
            dtypes = [getattr(own, "dtype", own) for own in tree_leaves([case.args, case.kwargs])]
            is_sum = is_gradient or not case.elementwise
            wrong &= ~excused(got, expected, truth, operands if is_sum else None, dtypes)
            judgement.by_float64 = True
        if wrong.any():
            return Judgement(_describe(name, wrong, got, eager=expected, float64=truth))

    our_layouts, eager_layouts = ours.layouts(), eager.layouts()
    if our_layouts != eager_layouts:
        return Judgement(
            f"(strides, first sharer, offset) are {our_layouts}, but eager's are {eager_layouts}"
        )
    if case.reference is not None:
        _against_reference(case, ours, eager, judgement)
    return judgement
