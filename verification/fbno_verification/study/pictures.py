"""What a report draws beside its records: slices through the domain, and sample paths."""

import numpy as np

from fbno_problem import Array

from ..fbsde import sample_paths
from ..measure import Pictures, central_plane
from .search import ChosenNetwork
from .setup import StudySetup

_PIXELS = 90


def sample_pictures(setup: StudySetup, choices: dict[str, ChosenNetwork]) -> Pictures:
    """`choices` are by their captions."""
    points, inside = central_plane(setup.problem.domain, _PIXELS)

    def spread(values: Array) -> Array:
        image = np.full(inside.shape, np.nan)
        image[inside] = values
        return image

    outputs = {
        caption: choice.operator().solve_members(setup.problem, setup.members[-1:], check=False)
        for caption, choice in choices.items()
    }
    paths = sample_paths(setup.problem, next(iter(outputs.values())))
    if not inside.any():
        return Pictures(points, spread(np.empty(0)), {}, paths)
    truth = setup.truth.evaluate(points[inside])[-1]
    scale = np.abs(truth).max() or 1.0
    errors = {
        caption: spread((output.evaluate(points[inside])[0] - truth) / scale)
        for caption, output in outputs.items()
    }
    return Pictures(points, spread(truth), errors, paths)
