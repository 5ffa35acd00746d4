"""What a report draws beside its records: slices through the domain, and sample paths."""

from dataclasses import dataclass

import numpy as np

from fbno_problem import Array

from .export import plane
from .fbsde import SamplePaths, sample_paths
from .study.search import Choice, Judge
from .study.workbench import Workbench

_PIXELS = 90


@dataclass(frozen=True)
class Pictures:
    plane: Array
    """Points (rows, columns, d) in the plane of the first and the last axis."""
    solution: Array
    """One held-out member there, and NaN outside the domain."""
    errors: dict[str, Array]
    """Some networks' errors, over the largest abs(u)."""
    paths: SamplePaths


def pictures(bench: Workbench, judge: Judge, choices: dict[str, Choice]) -> Pictures:
    """`choices` are by their captions."""
    points = plane(bench.problem.domain, _PIXELS)
    inside = bench.problem.domain.inside(points.reshape(-1, points.shape[2])).reshape(points.shape[:2])

    def spread(values: Array) -> Array:
        image = np.full(inside.shape, np.nan)
        image[inside] = values
        return image

    outputs = {
        caption: judge.run(choice).operator.solve_members(bench.problem, bench.members[-1:], check=False)
        for caption, choice in choices.items()
    }
    paths = sample_paths(bench.problem, next(iter(outputs.values())))
    if not inside.any():
        return Pictures(points, spread(np.empty(0)), {}, paths)
    truth = bench.truth.evaluate(points[inside])[-1]
    scale = np.abs(truth).max() or 1.0
    errors = {
        caption: spread((output.evaluate(points[inside])[0] - truth) / scale)
        for caption, output in outputs.items()
    }
    return Pictures(points, spread(truth), errors, paths)
