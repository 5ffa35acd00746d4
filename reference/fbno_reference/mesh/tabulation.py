"""An element's basis at the points of a quadrature rule, applied to many cells at once."""

import basix
import numpy as np
from numpy.polynomial.legendre import legvander

from ..arrays import Floats
from .element import CELL_TYPES, Element, product_rule, quadrature_rule

# The other coordinates of a line in the reference cell on which no orthogonal polynomial vanishes.
GENERIC_LINE = (1 / np.pi, 1 / np.e**2)


class Tabulation:
    """At the element's own rule."""

    def __init__(self, shape: Element) -> None:
        self.rule = quadrature_rule(shape.dimension, shape.quadrature_degree)
        self.table = shape.table(self.rule[0])

    def values(self, local: Floats) -> Floats:
        """From (cells, nodes) to (cells, points)."""
        return local @ self.table.T

    def moments(self, weighted: Floats) -> Floats:
        """The transpose."""
        return weighted @ self.table


class SumFactorisation:
    """The same at a product rule, for a quarter of the operations.

    The rule's points lie on lines along the first axis. Each of the simplex's orthogonal polynomials is a
    Legendre polynomial along every line, times its value at the line's end.
    """

    def __init__(self, shape: Element, side: int) -> None:
        d, p = shape.dimension, shape.degree
        self.rule = product_rule(d, side)

        def modes(points: Floats) -> Floats:
            kind, points = basix.PolynomialType.legendre, np.ascontiguousarray(points)
            return np.asarray(basix.tabulate_polynomials(kind, CELL_TYPES[d], p, points))

        along, generic = product_rule(1, side)[0], GENERIC_LINE[: d - 1]
        self._legendre = legvander(2 * along[:, 0] - 1, p)
        line = np.hstack([along * (1 - sum(generic)), np.tile(generic, (side, 1))])
        degrees = np.abs(np.linalg.lstsq(self._legendre, modes(line).T)[0]).argmax(axis=0)
        order, bounds = np.argsort(degrees, kind="stable"), np.cumsum([0, *np.bincount(degrees)])
        self._runs = [*map(slice, bounds[:-1], bounds[1:], strict=True)]
        others = self.rule[0][::side, 1:]
        self._at_ends = modes(np.column_stack([1 - others.sum(axis=1), others]))[order]
        self._to_modes = np.linalg.inv(modes(shape.nodes)[order])

    def values(self, local: Floats) -> Floats:
        modal = local @ self._to_modes
        on_lines = np.empty((len(self._runs), len(local), self._at_ends.shape[1]))
        for run, target in zip(self._runs, on_lines, strict=True):
            np.matmul(modal[:, run], self._at_ends[run], out=target)
        return (on_lines.reshape(len(on_lines), -1).T @ self._legendre.T).reshape(-1, len(self.rule[1]))

    def moments(self, weighted: Floats) -> Floats:
        on_lines = self._legendre.T @ weighted.reshape(-1, len(self._legendre)).T
        modal = [
            row.reshape(-1, self._at_ends.shape[1]) @ self._at_ends[run].T
            for run, row in zip(self._runs, on_lines, strict=True)
        ]
        return np.asarray(np.hstack(modal) @ self._to_modes.T)
