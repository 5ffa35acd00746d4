"""Integrals of the data against the basis functions, for many members by matrix products."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from fbno_problem import Problem, derivative
from fbno_problem.screening import has_kinks

from ..arrays import Flags, Floats, Integers
from ..mesh.curved import CurvedMesh
from ..mesh.tabulation import SumFactorisation, Tabulation
from .expressions import FamilyField, Field, horner_form
from .extension import extended_alpha, poles

# Members are taken in groups of about this many values, which stay in the processor's cache.
GROUP_VALUES = 2**16
# In sizes: far enough that rounding leaves a point inside, and too little to change the data.
INWARD = 1e-12
# A chord spans this share of the last step on each side, which is about what the next step will be.
CHORD_SHARE = 0.3
LEVELS = 7


class Loads:
    """One quadrature rule on some cells. Each result is (members, nodes), summed over those cells."""

    def __init__(
        self, problem: Problem, mesh: CurvedMesh, basis: Tabulation | SumFactorisation, cells: Integers
    ) -> None:
        self.problem, self.cells, self.alpha = problem, cells, extended_alpha(problem)
        self._nodes = mesh.cells[cells]
        self._node_count = len(mesh.nodes)
        self.basis = basis
        points, weights = mesh.measure(basis.rule, cells)
        self._weights = weights.ravel() * mesh.frame.scale**2 / diffusion_unit(problem)
        self.points = into_domain(problem, mesh.frame.to_space(points).reshape(-1, problem.dimension))
        self._alpha = Field(horner_form(self.alpha), self.points)
        self._kinked = has_kinks(problem.alpha, "u")
        self._f0 = FamilyField(problem.f0, problem.parameter_names, self.points)
        size = self._nodes.size
        self._scatter = csr_array(
            (np.ones(size), (self._nodes.ravel(), np.arange(size))), (len(mesh.nodes), size)
        )
        shapes = self._f0.shapes
        self._shape_loads = self._integrate(len(shapes), lambda group: shapes[group])
        self._f0.shapes = shapes[:, :0].copy()  # their loads are all that is needed, and far smaller

    def source(self, parameters: Floats) -> Floats:
        """Of f0."""
        f0, rest = self._f0, self._f0.rest
        loads = f0.weights(parameters) @ self._shape_loads
        if rest:
            loads += self._integrate(len(parameters), lambda group: rest(**f0.symbols(parameters[group])))
        return loads

    def reaction(self, u: Floats) -> Floats:
        """Of alpha(., u)."""
        return self._integrate(len(u), lambda group: self._alpha(u=self.values(u[group])))

    def total(self, parameters: Floats, u: Floats) -> Floats:
        """Of alpha(., u) - f0, in one pass."""
        f0, rest = self._f0, self._f0.rest

        def integrand(group: slice) -> Floats:
            alpha = self._alpha(u=self.values(u[group]))
            return alpha - rest(**f0.symbols(parameters[group])) if rest else alpha

        loads = self._integrate(len(u), integrand)
        if len(self._shape_loads):
            loads -= f0.weights(parameters) @ self._shape_loads
        return loads

    def slope(self, u: Floats) -> Floats:
        """d alpha / du at the quadrature points."""
        return np.broadcast_to(self._slope(u=self.values(u)), (len(u), len(self.points)))

    def chord(self, u: Floats, step: Floats) -> Floats:
        """alpha's slope for Newton's method: that of a chord as long as the next step, where it falls faster.

        The tangent alone overshoots for ever beside a kink or a square root. An infinite slope counts as zero.
        """
        slope = np.nan_to_num(self.slope(u), nan=0, posinf=0, neginf=0)
        if not (self._kinked and step.any()):
            return slope
        here, width = self.values(u), np.abs(self.values(step)) * CHORD_SHARE
        chord = (self._alpha(u=here + width) - self._alpha(u=here - width)) / (2 * width)
        return np.where(np.isfinite(chord), np.minimum(chord, slope), slope)

    def crossed(self, start: Floats, u: Floats) -> Flags:
        """Whether a pole of alpha lies between the two somewhere. The heat flow cannot pass one."""
        crossed = np.zeros(len(u), dtype=bool)
        for pole in self._poles:
            crossed |= (pole(u=self.values(start)) * pole(u=self.values(u)) < 0).any(axis=1)
        return crossed

    @cached_property
    def _poles(self) -> list[Field]:
        return [Field(pole, self.points) for pole in poles(self.alpha)]

    def steepest(self, low: Floats, high: Floats, peaks: Floats) -> Floats:
        """alpha's greatest slope between two functions: read at evenly spaced values, and at these peaks of it."""
        low, high, steepest = self.values(low), self.values(high), np.array(-np.inf)
        for level in (*np.linspace(low, high, LEVELS), *(np.clip(peak, low, high) for peak in peaks)):
            steepest = np.fmax(steepest, self._slope(u=level))
        return np.where(np.broadcast_to(steepest, low.shape) > -np.inf, steepest, 0)

    def integrated(self, values: Floats) -> Floats:
        """Of functions that are given at the quadrature points."""
        return self._integrate(len(values), lambda group: values[group])

    def cell_matrices(self, factor: Floats) -> Iterator[tuple[Integers, Floats]]:
        """Some cells' nodes at a time, with their mass matrices for a factor at the quadrature points."""
        table = self.basis.values(np.eye(self._nodes.shape[1]))
        weights = (factor * self._weights).reshape(len(self._nodes), table.shape[1])
        size = max(1, 8 * GROUP_VALUES // table.size)
        for start in range(0, len(weights), size):
            cells = slice(start, start + size)
            yield self._nodes[cells], (table * weights[cells, None]) @ table.T

    def weighted(self, factor: Floats, v: Floats) -> Floats:
        """Of v times a factor that is given at the quadrature points."""
        return self._integrate(len(v), lambda group: factor[group] * self.values(v[group]))

    def values(self, u: Floats) -> Floats:
        """(members, quadrature points)."""
        local = u.take(self._nodes.ravel(), axis=1).reshape(-1, self._nodes.shape[1])
        return self.basis.values(local).reshape(len(u), len(self.points))

    @cached_property
    def _slope(self) -> Field:
        return Field(horner_form(derivative(self.alpha, "u")), self.points)

    def groups(self, count: int) -> Iterator[slice]:
        size = max(1, GROUP_VALUES // max(len(self.points), 1))
        return (slice(start, min(start + size, count)) for start in range(0, count, size))

    def _integrate(self, count: int, integrand: Callable[[slice], Floats]) -> Floats:
        loads = np.empty((count, self._node_count))
        with np.errstate(all="ignore"):
            for group in self.groups(count):
                weighted = np.empty((group.stop - group.start, len(self.points)))
                np.multiply(integrand(group), self._weights, out=weighted)
                local = self.basis.moments(weighted.reshape(-1, len(self.basis.rule[1])))
                for load, row in zip(
                    loads[group], local.reshape(len(weighted), self._nodes.size), strict=True
                ):
                    load[:] = self._scatter @ row
        return loads


def diffusion_unit(problem: Problem) -> float:
    """The equation is divided by this, so that the stiffness matrix has entries of order 1."""
    return float(np.abs(problem.gamma).max())


def into_domain(problem: Problem, points: Floats) -> Floats:
    """A curved cell can bulge a little past the true boundary, where the data may be undefined."""
    outside = ~problem.domain.inside(points)
    if outside.any():
        feet = problem.domain.nearest(points[outside])
        points[outside] = feet.points - feet.normals * INWARD * problem.domain.size
    return points
