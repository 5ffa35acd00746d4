"""What either solver returns, so that measurements and commands need not know which one ran."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import Array
from .errors import InputError

DEFAULT_EPS = 1e-4
OFFSET_RATIO = 3.0
"""Solvers aim at eps times the norm of u, or times this many norms of u - mean(u) if that is less.

So a constant that is added to u costs its variation no digits, and a solution without one is not affected.
"""
Progress = Callable[[str], None]
"""Receives a line that says what long work is doing."""


class AnySolutions(Protocol):
    """Some members' solutions, by either solver. Each array has an entry for each member."""

    @property
    def error_estimate(self) -> Array:
        """Of the relative L2 error."""

    @property
    def grad_error_estimate(self) -> Array:
        """Of the gradient's relative L2 error."""

    @property
    def stable(self) -> NDArray[np.bool_]:
        """Whether the least eigenvalue of the linearised equation is positive."""

    @property
    def picard_steps(self) -> NDArray[np.int64]: ...

    @property
    def contraction(self) -> Array:
        """The spectral radius of the derivative of Picard's map at the solution."""

    @property
    def details(self) -> Mapping[str, Any]:
        """What the solver chose, as JSON values."""

    def evaluate(self, points: ArrayLike, order: int = 0) -> Array:
        """u, its gradient or its Hessian: shape (members, points), then one d for each order."""


def require_eps(eps: float) -> None:
    if not 0 < eps < 1:
        raise InputError(f"eps = {eps}: must be a relative error between 0 and 1, such as {DEFAULT_EPS:g}")
