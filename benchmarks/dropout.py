"""Checks a model that returns a loss and uses dropout, whose masks are neither eager's nor visible."""

import copy
import dataclasses

import torch
from torch import Tensor, nn
from workload import Problem, Step

EAGER_DRAWS = 4
# Small enough that nothing is dropped, and not zero, so that the graph keeps its operators.
NEGLIGIBLE_RATE = 1e-12
# By how much the finite difference moves the loss each way.
LOSS_CHANGE = 0.01


def _layers(problem: Problem) -> list[nn.Dropout]:
    modules = problem.function.modules() if isinstance(problem.function, nn.Module) else ()
    return [module for module in modules if isinstance(module, nn.Dropout) and module.training and module.p]


def is_used(problem: Problem) -> bool:
    return bool(_layers(problem))


def keeping_everything(problem: Problem) -> Problem:
    """The same graph with one right answer, for checking all of its arithmetic."""
    twin = dataclasses.replace(problem, function=copy.deepcopy(problem.function))
    for layer in _layers(twin):
        layer.p = NEGLIGIBLE_RATE
    return twin


def check_draws(problem: Problem, step: Step) -> None:
    """Raises unless the gradients scatter like eager's, and belong to the masks that made the loss."""
    torch.manual_seed(1)
    _, *gradients = step()
    draws = [Step(problem, step.upstream)()[1:] for _ in range(EAGER_DRAWS + 1)]
    for gradient, typical, *others in zip(gradients, *draws, strict=True):
        mean = torch.stack(others).mean(0)
        torch.testing.assert_close((gradient - mean).norm(), (typical - mean).norm(), rtol=0.4, atol=0)

    # Other masks in the backward pass would add noise to the gradient, and overstate the slope along it.
    scale = LOSS_CHANGE * step.upstream[0] / sum(gradient.square().sum() for gradient in gradients)
    higher, lower = (
        _loss_after(step, [sign * scale * gradient for gradient in gradients]) for sign in (1, -1)
    )
    torch.testing.assert_close(higher - lower, 2 * LOSS_CHANGE, rtol=0.01, atol=0)


def _loss_after(step: Step, changes: list[Tensor]) -> float:
    originals = [parameter.detach().clone() for parameter in step.trained]
    for parameter, change in zip(step.trained, changes, strict=True):
        parameter.data.add_(change)
    torch.manual_seed(1)
    loss = step.forward()[0].item()
    for parameter, original in zip(step.trained, originals, strict=True):
        parameter.data.copy_(original)
    return loss
