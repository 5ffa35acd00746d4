"""The [equation] table, as typed."""

from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter, ValidationError, field_validator, model_validator

from .errors import InputError
from .validation import KeyedError, Real, Text, Validated

Gamma = Real | tuple[tuple[Real, ...], ...]
_GAMMA: TypeAdapter[Gamma] = TypeAdapter(Gamma)
# In the coordinates where gamma is the identity, this ratio of eigenvalues stretches a ball 100 to 1.
MAX_CONDITION = 1e4


class Equation(Validated):
    """div(gamma grad u) + alpha(x, u) = f0 in the domain, and u = g on its boundary.

    `exact` is a manufactured solution, from which f0 and g are derived. `guess` is where the search for a
    solution starts, in place of the solution without alpha.
    """

    gamma: Gamma = 1.0
    alpha: Text = "0"
    f0: Text | None = None
    g: Text | None = None
    exact: Text | None = None
    guess: Text | None = None

    @field_validator("gamma", mode="before")
    @classmethod
    def _positive_definite(cls, value: Any) -> Gamma:
        try:
            gamma = _GAMMA.validate_python(value.tolist() if isinstance(value, np.ndarray) else value)
        except ValidationError:
            raise InputError(
                "must be a number or a square matrix of numbers, such as [[2, 1], [1, 2]]"
            ) from None
        if isinstance(gamma, tuple) and (not gamma or any(len(row) != len(gamma) for row in gamma)):
            raise InputError("must be a square matrix")
        matrix = np.atleast_2d(gamma)
        if np.abs(matrix - matrix.T).max() > 1e-12 * np.abs(matrix).max():
            raise InputError("must be symmetric positive definite, but is not symmetric")
        least, *_, most = np.linalg.eigvalsh(matrix)[[0, -1]]
        if least <= 0:
            raise InputError(f"must be symmetric positive definite, but has the eigenvalue {least:.3g}")
        if most > MAX_CONDITION * least:
            raise InputError(
                f"is nearly singular: its eigenvalues may differ by a factor of {MAX_CONDITION:g}"
            )
        return gamma

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.exact is not None and (self.f0 is not None or self.g is not None):
            raise KeyedError("exact", "derives f0 and g, so give either exact or those two", self.exact)
        return self
