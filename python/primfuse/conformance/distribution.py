"""Whether the outcomes of a random operator are distributed as eager's are."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from primfuse.conformance.case import Outcome, tensors
from primfuse.conformance.dtypes import TOLERANCES
from primfuse.conformance.judge import elements

DRAWS = 200
# Either test rejects equal distributions about once in ten million times.
_SIGNIFICANCE = 1e-7
_STANDARD_ERRORS = 5.5
_MOST_ELEMENTS = 2048

Draw = dict[str, Tensor]


def draw_of(outcome: Outcome) -> Draw:
    """The elements that are compared, under the names of their tensors."""
    outputs = [elements(output) for output in tensors(outcome.outputs)]
    draw = {f"output {number}": output for number, output in enumerate(outputs)}
    for number, gradient in enumerate(outcome.gradients):
        draw[f"gradient {number}"] = gradient
        if gradient.shape == outputs[0].shape:
            # This shows a backward pass that draws other numbers than the forward pass did.
            draw[f"output 0 times gradient {number}"] = gradient * outputs[0]
    return {name: t.flatten()[:: 1 + t.numel() // _MOST_ELEMENTS] for name, t in draw.items() if t.numel()}


def _ranks(samples: Tensor) -> Tensor:
    """Each draw's rank in its row, from -1 to 1. Draws that differ by rounding count as equal."""
    rtol, atol = TOLERANCES.get(samples.dtype, (0.0, 0.0))
    samples = samples.double().nan_to_num(1e300, 1e299, -1e299)
    ordered, slack = samples.sort().values, 2 * (atol + rtol * samples.abs())
    below = torch.searchsorted(ordered, samples - slack)
    return (below + torch.searchsorted(ordered, samples + slack, right=True)) / samples.shape[1] - 1


def _distances(samples: Tensor) -> Tensor:
    """The Kolmogorov-Smirnov distance between the halves of each row."""
    first, second = (half.sort().values for half in samples.chunk(2, dim=1))
    counts = torch.searchsorted(first, samples, right=True) - torch.searchsorted(second, samples, right=True)
    return counts.abs().amax(dim=1) / first.shape[1]


def _shifts(samples: Tensor) -> Tensor:
    """How far apart the means of the halves of each row are, in standard errors."""
    first, second = samples.chunk(2, dim=1)
    error = samples.std(dim=1) * math.sqrt(2 / first.shape[1])
    return (first.mean(dim=1) - second.mean(dim=1)).abs() / error.clamp(min=1e-6)


def distribution_fault(ours: Sequence[Draw], eager: Sequence[Draw]) -> str | None:
    """Tests each element, and means over the elements of a draw, which show a small bias and dependence."""
    for name in eager[0]:
        samples = torch.stack([draw[name] for draw in [*ours, *eager]], dim=1)
        our_samples, eager_samples = samples.double().chunk(2, dim=1)
        if eager_samples.isfinite().all() and not our_samples.isfinite().all():
            return f"{name} has elements that are not finite, and eager's has none"
        ranks = _ranks(samples)
        means = torch.stack([ranks, ranks.abs(), ranks * ranks.roll(1, 0)]).mean(dim=1)
        distances = _distances(torch.cat([means, means.abs(), ranks]))
        evidence = math.log(2 * len(distances) / _SIGNIFICANCE)
        if distances.max() > math.sqrt(evidence / len(ours)) or _shifts(means).max() > _STANDARD_ERRORS:
            got, expected = (
                f"mean {float(own.mean()):.4g} and deviation {float(own.std()):.4g}"
                for own in (our_samples, eager_samples)
            )
            return f"the distribution of {name} differs in {len(ours)} draws: {got}\n  eager: {expected}"
    return None
