"""Whether the outcomes of a random operator are distributed as eager's are."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from primfuse.conformance.case import Outcome, tensors
from primfuse.conformance.dtypes import TOLERANCES
from primfuse.conformance.judge import elements

DRAWS = 200
_SIGNIFICANCE = 1e-7
_MOST_ELEMENTS = 512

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


def distribution_fault(ours: Sequence[Draw], eager: Sequence[Draw]) -> str | None:
    """Tests each element, and means over the elements of a draw, which show a small bias and dependence."""
    for name in eager[0]:
        samples = torch.stack([draw[name] for draw in [*ours, *eager]], dim=1)
        our_samples, eager_samples = samples.double().chunk(2, dim=1)
        if eager_samples.isfinite().all() and not our_samples.isfinite().all():
            return f"{name} has elements that are not finite, and eager's has none"
        ranks = _ranks(samples)
        pooled = [ranks.mean(0), ranks.abs().mean(0), ranks.mean(0).abs(), (ranks * ranks.roll(1, 0)).mean(0)]
        distances = _distances(torch.cat([torch.stack(pooled), ranks]))
        limit = math.sqrt(math.log(2 * len(distances) / _SIGNIFICANCE) / len(ours))
        if distances.max() > limit:
            got, expected = (
                f"mean {float(own.mean()):.4g} and deviation {float(own.std()):.4g}"
                for own in (our_samples, eager_samples)
            )
            return (
                f"the distribution of {name} is {float(distances.max()):.2f} from eager's, and chance explains "
                f"{limit:.2f} in {len(ours)} draws\n  it has {got}\n  eager: {expected}"
            )
    return None
