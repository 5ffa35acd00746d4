"""Above three dimensions the reference needs a problem that is symmetric about the last axis."""

import numpy as np

from fbno_problem import InputError, Problem
from fbno_problem.screening import narrow_features

from .arrays import Floats
from .mesh.frame import HIGHEST_MESH_DIMENSION, Frame
from .solver.expressions import FamilyField, Field

SAMPLES = 20_000
# Relative to the largest value. Rounding gives less, and the finest eps is not affected by less.
ROUNDING = 1e-10


def require_symmetry(problem: Problem, parameters: Floats) -> None:
    """Raise InputError unless turning points about the axis changes neither the domain nor the data."""
    domain, d = problem.domain, problem.dimension
    if d <= HIGHEST_MESH_DIMENSION:
        return
    frame = Frame(domain.origin, domain.size)
    allowed = ROUNDING * (1 + np.abs(domain.origin).max() / domain.size)

    def require(name: str, values: Floats, turned: Floats) -> None:
        with np.errstate(all="ignore"):
            change = np.nan_to_num(np.abs(values - turned)).max(axis=-1)
            if (change > allowed * np.nan_to_num(np.abs(values)).max(axis=-1)).any():
                raise InputError(
                    f"in {d} dimensions the reference solves only problems that are symmetric about the "
                    f"x{d} axis through the centre, but turning about it changes {name} by "
                    f"{change.max():.2g}; make it symmetric, or solve with the operator"
                )

    def both(points: Floats) -> tuple[Floats, Floats]:
        return points, frame.to_space(frame.to_mesh(points))

    require(
        "gamma",
        problem.gamma.ravel(),
        np.diag([*[problem.gamma[0, 0]] * (d - 1), problem.gamma[-1, -1]]).ravel(),
    )
    inner, outer = both(domain.interior(SAMPLES)), both(domain.boundary(SAMPLES).points)
    sample = slice(None, None, 20)  # distances are slow on some shapes
    require(f"the {domain.shape}", *(domain.size + domain.distance(points[sample]) for points in outer))
    for name, expression, pair in (
        ("f0", problem.f0, inner),
        ("g", problem.g, outer),
        ("guess", problem.guess, inner),
    ):
        if expression is None:
            continue
        if len(narrow := narrow_features(expression, domain, problem.named(parameters), name == "g")):
            places = domain.nearest(narrow.centres).points if name == "g" else narrow.centres
            pair = both(np.vstack([pair[0], places[:: len(places) // SAMPLES + 1]]))
        require(
            name, *(FamilyField(expression, problem.parameter_names, points)(parameters) for points in pair)
        )
    narrow = narrow_features(problem.alpha, domain, {}, u=(-np.ones(1), np.ones(1)))
    inner = both(np.vstack([inner[0], narrow.centres]))
    u = np.array([[-1.3], [1e-3], [0.4], [2.1], [30.0]]) + np.zeros(len(inner[0]))
    require("alpha", *(Field(problem.alpha, points)(u=u) + 0 * u for points in inner))
