"""Tests of the study's own instruments, run with it."""

import numpy as np
import torch

from fbno_operator.evaluate import Inputs

from ..measure import Check
from .search import ChosenNetwork
from .setup import StudySetup

_ROUNDING = 1e-9
_ESTIMATES = 3  # an error may be this many times its estimate
_ON_BOUNDARY = 100  # the error on the boundary, in units of the estimate for the error inside
# The same for its median: a kink in g spoils a small part of the boundary, and flat cells all of it.
_ON_HALF = 10


def check_study(
    setup: StudySetup, finest: dict[str, ChosenNetwork], layered: dict[str, ChosenNetwork]
) -> list[Check]:
    """For each build, the grid of `finest` is compared with the reference, and `layered` runs layer by layer."""
    problem, quadrature = setup.problem, setup.quadrature
    reference = float(setup.truth.error_estimate.max())
    members = setup.part("held out")[:2]
    rows = slice(setup.parts["held out"].start, setup.parts["held out"].start + len(members))

    surface = problem.domain.boundary(500).points
    g = problem.values(problem.g, surface, problem.parameters(setup.members))
    misfit = np.abs(setup.truth.evaluate(surface) - g) / quadrature.scales("L2")[:, None]
    everywhere, on_half = np.sqrt(np.mean(misfit**2, axis=1)).max(), np.median(misfit, axis=1).max()
    bound, tighter = (factor * reference + _ROUNDING for factor in (_ON_BOUNDARY, _ON_HALF))
    found = [
        Check.of("The reference equals g on the true boundary", everywhere, bound),
        Check.of("The same, more closely, on half of the boundary", on_half, tighter),
    ]

    for build, choice in finest.items():
        converged = choice.level.factory.converged().solve_members(problem, members)
        # The estimate's own target bounds it, so that a broken operator cannot excuse itself by a large one.
        allowed = min(float(converged.error_estimate.max()), max(choice.level.eps, 1e-2)) + reference
        error = quadrature.error(quadrature.sample(converged), "L2", rows).worst
        name = f"The converged {build} operator agrees with the reference, within their error estimates"
        found.append(Check.of(name, error, _ESTIMATES * allowed + _ROUNDING))

        operator, points = layered[build].operator(), quadrature.points[::20]
        parameters = Inputs.of_members(problem, members).parameters
        with torch.no_grad():
            layers = operator.layer_by_layer(problem.f0, problem.g, points, parameters=parameters)
            fast = operator(problem.f0, problem.g, points, parameters=parameters, check=False)
        gap = ((layers - fast).abs().amax(dim=1).numpy() / quadrature.scales("L2")[rows]).max()
        name = f"The {build} network's layers give its {operator.steps} Picard steps"
        found.append(Check.of(name, gap, 100 * _ROUNDING))
    return found
