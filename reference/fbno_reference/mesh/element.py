"""The Lagrange element that carries both the geometry and the solution."""

from functools import cache, cached_property, lru_cache
from itertools import permutations, product
from math import factorial, prod

import basix
import numpy as np
from scipy.special import roots_jacobi

from ..arrays import Floats, Integers

CELL_TYPES = {1: basix.CellType.interval, 2: basix.CellType.triangle, 3: basix.CellType.tetrahedron}
# Equispaced nodes interpolate badly above degree 4.
VARIANT = basix.LagrangeVariant.gll_warped
# The highest degrees of basix's Xiao-Gimbutas rules. Its other rules need three times the points.
HIGHEST_COMPACT_RULE = {1: 0, 2: 30, 3: 15}
# A long side's roots take longer than a whole solve in the plane.
_gauss_jacobi = lru_cache(64)(roots_jacobi)


def barycentric(points: Floats) -> Floats:
    """(n, d) reference coordinates to (n, d + 1) barycentric ones."""
    return np.column_stack([1 - points.sum(axis=1), points])


def quadrature_rule(dimension: int, degree: int) -> tuple[Floats, Floats]:
    """Points inside the reference cell and positive weights, exact to this degree."""
    if degree > HIGHEST_COMPACT_RULE[dimension]:
        return product_rule(dimension, degree // 2 + 1)
    points, weights = basix.make_quadrature(CELL_TYPES[dimension], degree, basix.QuadratureType.xiao_gimbutas)
    return np.asarray(points), np.asarray(weights)


def product_rule(dimension: int, side: int) -> tuple[Floats, Floats]:
    """Gauss's rule of side^d points, collapsed onto the reference cell. basix's fails for long sides."""
    points, weights = np.zeros((1, 0)), np.ones(1)
    for power in range(dimension):
        roots, factors = _gauss_jacobi(side, power, 0)
        last = np.repeat((1 + roots) / 2, len(points))[:, None]
        points = np.hstack([np.tile(points, (side, 1)) * (1 - last), last])
        weights = np.outer(factors / 2 ** (power + 1), weights).ravel()
    return points, weights


class Element:
    """Degree-p Lagrange functions on the reference simplex, with nodes in basix's order.

    Scattered points go through the Bernstein basis, which costs one product for each function and
    point where basix's tabulation costs a matrix product.
    """

    def __init__(self, dimension: int, degree: int) -> None:
        self.dimension, self.degree = dimension, degree
        self.basix = basix.create_element(basix.ElementFamily.P, CELL_TYPES[dimension], degree, VARIANT)
        self.nodes: Floats = np.asarray(self.basix.points)
        self.size = len(self.nodes)
        self.topology = basix.topology(CELL_TYPES[dimension])
        self.quadrature_degree = min(2 * degree, HIGHEST_COMPACT_RULE[dimension])
        # derivatives[k] takes nodal values to those of the derivative along reference axis k.
        self.derivatives: Floats = np.asarray(self.basix.tabulate(1, self.nodes))[1:, :, :, 0]
        self._powers = [a for a in product(range(degree + 1), repeat=dimension + 1) if sum(a) == degree]
        multinomials = np.array([factorial(degree) / prod(map(factorial, a)) for a in self._powers])
        vandermonde = self.products(self.nodes).T * multinomials
        self.to_products: Floats = multinomials[:, None] * np.linalg.inv(vandermonde)

    def table(self, points: Floats) -> Floats:
        """(points, size): each basis function at each reference point."""
        return np.asarray(self.basix.tabulate(0, points))[0, :, :, 0]

    def interpolation(self, degree: int) -> Floats:
        """The matrix from nodal values to those at another degree's nodes."""
        return _interpolation(self.dimension, self.degree, degree)

    @cached_property
    def highest_terms(self) -> Floats:
        """The matrix from nodal values to what the degree below does not interpolate of them."""
        below = element(self.dimension, self.degree - 1)
        return np.eye(self.size) - below.interpolation(self.degree) @ self.interpolation(below.degree)

    @cached_property
    def to_orthonormal(self) -> Floats:
        """The matrix from nodal values to the coefficients of the cell's orthonormal polynomials."""
        return np.asarray(self.basix.coefficient_matrix).T

    def products(self, points: Floats) -> Floats:
        """(size, points): unscaled Bernstein functions, for coefficients `to_products @ values`."""
        powers = np.ones((self.degree + 1, self.dimension + 1, len(points)))
        coordinates = barycentric(points).T
        for k in range(self.degree):
            np.multiply(powers[k], coordinates, out=powers[k + 1])
        table = np.empty((self.size, len(points)))
        for row, exponents in zip(table, self._powers, strict=True):
            np.multiply(powers[exponents[0], 0], powers[exponents[1], 1], out=row)
            for axis in range(2, self.dimension + 1):
                if exponents[axis]:
                    row *= powers[exponents[axis], axis]
        return table

    def subcells(self) -> Integers:
        """The degree^d straight simplices between the nodes (Freudenthal's), as rows of node numbers."""
        d, p = self.dimension, self.degree
        even = basix.create_element(basix.ElementFamily.P, CELL_TYPES[d], p, basix.LagrangeVariant.equispaced)
        stairs = np.rint(p * np.asarray(even.points)[:, ::-1].cumsum(axis=1)).astype(int)
        node = {tuple(row): index for index, row in enumerate(stairs.tolist())}
        walks = [np.vstack([[0] * d, steps]).cumsum(axis=0) for steps in permutations(np.eye(d, dtype=int))]
        rows = [
            [node.get(tuple(at), -1) for at in (start + walk).tolist()] for start in stairs for walk in walks
        ]
        return np.array([row for row in rows if min(row) >= 0])

    def face_nodes(self, vertex: int) -> list[int]:
        """The nodes on the closed face opposite a vertex, in the order of the face's own element."""
        corners = [k for k in range(self.dimension + 1) if k != vertex]
        wanted = barycentric(element(self.dimension - 1, self.degree).nodes)
        gaps = np.abs(barycentric(self.nodes)[:, None, corners] - wanted).sum(axis=2)
        return list(gaps.argmin(axis=0))


@cache
def element(dimension: int, degree: int) -> Element:
    return Element(dimension, degree)


@cache
def _interpolation(dimension: int, degree: int, other: int) -> Floats:
    return element(dimension, degree).table(element(dimension, other).nodes)
