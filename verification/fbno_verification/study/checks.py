"""Tests of the study's own instruments, run with it."""

import numpy as np
import torch

from fbno_operator.inputs import Inputs
from fbno_problem.evaluation import evaluate

from ..records import Check
from .search import Choice
from .workbench import Workbench

_ROUNDING = 1e-9
_ESTIMATES = 3  # an error may be this many times its estimate
_ON_BOUNDARY = 100  # the error on the boundary, in units of the estimate for the error inside
_ON_HALF = (
    10  # the same for its median: a kink in g spoils a small part of the boundary, and flat cells all of it
)


def checks(bench: Workbench, finest: dict[str, Choice], layered: dict[str, Choice]) -> list[Check]:
    """For each build, the grid of `finest` is compared with the reference, and `layered` runs layer by layer."""
    problem, yardstick = bench.problem, bench.yardstick
    reference = float(bench.truth.error_estimate.max())
    members = bench.part("held out")[:2]
    rows = slice(bench.parts["held out"].start, bench.parts["held out"].start + len(members))

    named = problem.named(problem.parameters(bench.members))
    surface = problem.domain.boundary(500).points
    misfit = np.abs(bench.truth.evaluate(surface) - evaluate(problem.g, surface, named))
    misfit /= yardstick.scales("L2")[:, None]
    found = [
        Check.of(
            "The reference equals g on the true boundary",
            np.sqrt(np.mean(misfit**2, axis=1)).max(),
            _ON_BOUNDARY * reference + _ROUNDING,
        ),
        Check.of(
            "The same, more closely, on half of the boundary",
            np.median(misfit, axis=1).max(),
            _ON_HALF * reference + _ROUNDING,
        ),
    ]

    for build, choice in finest.items():
        converged = choice.tier.blueprint.converged().solve_members(problem, members)
        # The estimate's own target bounds it, so that a broken operator cannot excuse itself by a large one.
        allowed = min(float(converged.error_estimate.max()), max(choice.tier.eps, 1e-2)) + reference
        found.append(
            Check.of(
                f"The converged {build} operator agrees with the reference, within their error estimates",
                yardstick.error(yardstick.sample(converged), "L2", rows).worst,
                _ESTIMATES * allowed + _ROUNDING,
            )
        )
        operator, points = layered[build].operator(), yardstick.points[::20]
        parameters = Inputs.of_members(problem, members).parameters
        with torch.no_grad():
            layers = operator.layer_by_layer(problem.f0, problem.g, points, parameters=parameters)
            fast = operator(problem.f0, problem.g, points, parameters=parameters, check=False)
        found.append(
            Check.of(
                f"The {build} network's layers give its {operator.steps} Picard steps",
                ((layers - fast).abs().amax(dim=1).numpy() / yardstick.scales("L2")[rows]).max(),
                100 * _ROUNDING,
            )
        )
    return found
