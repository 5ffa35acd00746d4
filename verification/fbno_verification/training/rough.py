"""Inputs that are rougher than a family's own and about as large, on which no model was trained."""

from dataclasses import replace
from typing import Any

import numpy as np

from fbno_problem import Array, Problem, coordinates
from fbno_problem.families import Rows

from ..protocol import inputs

_MORE_MODES, _MOST_MODES = 2, 512
_RIPPLE_WAVES, _RIPPLE_SHARE = 2, 0.3  # across the domain along each axis, and of the data's size
_SAMPLES = 1000


def rougher(problem: Problem, count: int) -> tuple[Problem, str]:
    """A problem with the same operator and `count` rougher members, and how they were made, in words."""
    assert problem.family is not None
    family: dict[str, Any] = problem.family.model_dump(exclude_none=True) | {"size": count}
    if problem.family.sobolev_ball is None:
        words = (
            f"f0 and g times a ripple of {_RIPPLE_SHARE:.0%}, with {_RIPPLE_WAVES} waves across the domain "
            "along each axis"
        )
        return _rippled(problem.replace(family=family)), words
    modes = min(_MORE_MODES * problem.family.sobolev_ball.modes, _MOST_MODES)
    flat = family | {"sobolev_ball": family["sobolev_ball"] | {"modes": modes, "decay": 0}}
    smooth, rough = problem.replace(family=family), problem.replace(family=flat)
    # At an equal Sobolev norm the rough fields would be far smaller, and so easier.
    rows = rough.parameters(range(count)) * np.repeat(_spread(smooth) / _spread(rough), modes)
    words = f"random fields of {modes} waves with no decay, of the same mean square"
    return rough.with_members(Rows.of(rows, rough.parameter_names)), words


def _spread(problem: Problem) -> Array:
    """The root mean squares of the random parts of f0 and g."""
    samples = problem.domain.interior(_SAMPLES), problem.domain.boundary(_SAMPLES).points
    parts = (
        data(points) - replace(data, parameters=0 * data.parameters[:1])(points)
        for data, points in zip(inputs(problem, range(problem.size)), samples, strict=True)
    )
    return np.array([np.sqrt(np.mean(part**2)) for part in parts])


def _rippled(problem: Problem) -> Problem:
    domain = problem.domain
    waves = (
        f"cos({2 * np.pi * _RIPPLE_WAVES / (high - low):.17g} * ({name} - ({low:.17g})))"
        for name, low, high in zip(coordinates(domain.dimension), *domain.bounds, strict=True)
    )
    ripple = f"(1 + {_RIPPLE_SHARE} * {' * '.join(waves)})"
    given = problem.equation.model_dump(include={"f0", "g", "exact"}, exclude_none=True)
    return problem.replace(**{key: f"({text}) * {ripple}" for key, text in given.items()})
