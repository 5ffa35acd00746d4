"""Expressions in NumPy, for the geometry and for checking input. The solvers have their own translations."""

from collections.abc import Mapping

import numpy as np

from ..arrays import Array
from .parser import FUNCTIONS
from .tree import Expression, coordinates

_NUMPY = {name: getattr(np, name) for name in (*FUNCTIONS, "sign")} | {"min": np.minimum, "max": np.maximum}


def evaluate(
    expression: Expression, points: Array, others: Mapping[str, Array | float] | None = None
) -> Array:
    """Values at points of shape (..., d), broadcast with the other symbols. NaN where undefined."""
    axes = dict(zip(coordinates(points.shape[-1]), np.moveaxis(points, -1, 0), strict=True))
    with np.errstate(all="ignore"):
        values = expression.translate({**axes, **(others or {})}, _NUMPY)
    return np.asarray(values + np.zeros(points.shape[:-1]))
