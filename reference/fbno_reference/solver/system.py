"""One problem on one mesh: Picard's map T(u) = w_g + G[alpha(., u) - f0] and its derivative."""

from functools import cached_property

import numpy as np
from mpi4py import MPI

from fbno_problem import OFFSET_RATIO, Problem, SolveError, coordinates, derivative, polynomial_in
from fbno_problem.expressions import Interval, enclose
from fbno_problem.ranks import on_every_rank
from fbno_problem.screening import is_root

from ..arrays import Flags, Floats
from ..mesh.curved import CurvedMesh
from ..mesh.curving import quality
from ..mesh.element import quadrature_rule
from ..mesh.tabulation import Tabulation
from ..parallel import summed
from .expressions import FamilyField, Field
from .extension import extended_alpha
from .forms import make_space, stiffness
from .linear import LinearSolver, Method
from .loads import Loads, diffusion_unit, into_domain

# How far below zero, relative to its largest value, a root's argument may round.
ROUNDING = 1e-10
# Peaks of alpha's slope in u are sought on this many pieces, and each is closed in on so often.
PIECES, MOST_PEAKS, ZOOMS = 256, 6, 2


class System:
    """Arrays of nodal values have the shape (members, nodes). Every method is collective."""

    def __init__(self, problem: Problem, mesh: CurvedMesh, comm: MPI.Intracomm, method: Method) -> None:
        if inverted := int((~(quality(mesh) > 0)).sum()):
            raise SolveError(f"{inverted} of {len(mesh.cells)} cells of degree {mesh.degree} are inverted")
        self.problem, self.mesh, self.comm = problem, mesh, comm
        self._slope = derivative(extended_alpha(problem), "u")
        self._polynomial = polynomial_in(problem.alpha, "u") is not None
        self._box = dict(
            zip(
                coordinates(problem.dimension),
                map(Interval, *problem.domain.bounds, strict=True),
                strict=True,
            )
        )
        space = make_space(mesh, comm)
        gamma = problem.gamma[np.ix_(mesh.frame.axes, mesh.frame.axes)] / diffusion_unit(problem)
        self.linear = LinearSolver(stiffness(mesh, space, gamma), space.owned_nodes, mesh.on_boundary, method)
        shape = mesh.element
        self.loads = on_every_rank(
            comm, lambda: Loads(problem, mesh, Tabulation(shape), np.sort(space.cells))
        )
        self._g = FamilyField(
            problem.g, problem.parameter_names, mesh.frame.to_space(mesh.nodes[mesh.on_boundary])
        )
        self.volumes = mesh.measure(quadrature_rule(shape.dimension, shape.dimension))[1].sum(axis=1)
        self._lumped = np.bincount(mesh.cells.ravel(), np.repeat(self.volumes / shape.size, shape.size))

    def linear_part(self, parameters: Floats) -> Floats:
        """w_g - G f0."""
        return self._with_boundary_data(parameters, -self.loads.source(parameters))

    def picard_map(self, parameters: Floats, u: Floats) -> Floats:
        """T(u), by one linear solve."""
        return self._with_boundary_data(parameters, self.loads.total(parameters, u))

    def _with_boundary_data(self, parameters: Floats, loads: Floats) -> Floats:
        """g's offset is kept out of the solve, whose rounding would be relative to it."""
        g, boundary = self._g(parameters), np.zeros((len(parameters), len(self.mesh.nodes)))
        offset = np.clip(0, g.min(axis=1, keepdims=True), g.max(axis=1, keepdims=True))
        boundary[:, self.mesh.on_boundary] = g - offset
        u = self.linear.solve(summed(self.comm, loads), boundary)
        u += offset
        return u

    def guess(self, parameters: Floats) -> Floats | None:
        """The problem's guess at the nodes."""
        return None if self._guess is None else self._guess(parameters)

    @cached_property
    def _guess(self) -> FamilyField | None:
        guess = self.problem.guess
        return (
            None if guess is None else FamilyField(guess, self.problem.parameter_names, self._node_points())
        )

    def reaction(self, u: Floats) -> Floats:
        """The load of alpha(., u)."""
        return summed(self.comm, self.loads.reaction(u))

    def integrated(self, values: Floats) -> Floats:
        """The load of functions at the quadrature points, of which each rank holds its own cells'."""
        return summed(self.comm, self.loads.integrated(values))

    def weighted(self, factor: Floats, v: Floats) -> Floats:
        """The load of v times such a function."""
        return summed(self.comm, self.loads.weighted(factor, v))

    def greatest(self, values: Floats) -> float:
        """Of such a function."""
        own = values.max(initial=-np.inf)
        return float(own if self.comm.size == 1 else np.max(self.comm.allgather(own)))

    def crossed(self, start: Floats, u: Floats) -> Flags:
        """Whether a pole of alpha lies between the two."""
        return np.asarray(np.any(self.comm.allgather(self.loads.crossed(start, u)), axis=0))

    def slope_bounds(self, low: Floats | float, high: Floats | float, pieces: int) -> tuple[Floats, Floats]:
        """The ends of so many pieces of each range of u, and an upper bound on alpha's slope on each piece."""
        ends = np.linspace(low, high, pieces + 1)
        slopes = enclose(self._slope, self._box | {"u": Interval(ends[:-1], ends[1:])})
        return ends, np.broadcast_to(slopes.high, ends[1:].shape)

    def slope_peaks(self, low: Floats, high: Floats) -> Floats:
        """Where in this range of u alpha's slope has its highest peaks, however narrow, that can make u grow."""
        if self._polynomial:
            return np.zeros(0)
        ends, slopes = self.slope_bounds(low.min(), high.max(), PIECES)
        peaks = 1 + np.flatnonzero(
            (slopes[1:-1] > np.maximum(slopes[:-2], self.decay_rate)) & (slopes[1:-1] >= slopes[2:])
        )
        peaks = peaks[np.argsort(-slopes[peaks], kind="stable")[:MOST_PEAKS]]
        left, right, each = ends[peaks - 1], ends[peaks + 2], np.arange(len(peaks))
        for _ in range(ZOOMS * bool(len(peaks))):
            ends, slopes = self.slope_bounds(left, right, PIECES)
            left, right = ends[slopes.argmax(axis=0), each], ends[slopes.argmax(axis=0) + 1, each]
        # At a kink the steeper side may be either.
        return np.concatenate([left, right])

    def steepest(self, low: Floats, high: Floats) -> Floats:
        """At the quadrature points, alpha's greatest slope between two functions."""
        return self.loads.steepest(low, high, self.slope_peaks(low, high))

    def clamped(self, u: Floats) -> Floats:
        """How far below zero the argument of a root in alpha goes, over its largest size.

        On the boundary u is exact, so there any dip beyond rounding counts as infinite.
        """
        depth, edge = np.zeros(len(u)), self.mesh.on_boundary
        for argument in self._under_roots:
            values = argument(u=u)
            dips = -values / np.abs(values).max(axis=1, keepdims=True)
            depth = np.fmax(depth, np.where((dips[:, edge] > ROUNDING).any(axis=1), np.inf, dips.max(axis=1)))
        return depth

    @cached_property
    def _under_roots(self) -> list[Field]:
        roots = (node for node in self.problem.alpha.nodes if is_root(node) and "u" in node.args[0].symbols)
        return [Field(root.args[0], self._node_points()) for root in roots]

    def _node_points(self) -> Floats:
        return into_domain(self.problem, self.mesh.frame.to_space(self.mesh.nodes))

    def nonlinear_part(self, u: Floats) -> Floats:
        """G alpha(., u)."""
        return self.linear.solve(self.reaction(u))

    @cached_property
    def decay_rate(self) -> float:
        """A lower bound on the first Dirichlet eigenvalue: 1 over the longest mean exit time."""
        return float(1 / self.linear.solve(self.integrated(np.ones((1, len(self.loads.points))))).max())

    def norm(self, u: Floats) -> Floats:
        """Close to the L2 norm, and cheap."""
        return np.asarray(np.sqrt(np.einsum("mn,mn,n->m", u, u, self._lumped)))

    def varying_share(self, u: Floats, norm: Floats | None = None) -> Floats:
        """The factor, at most 1, by which an offset in u tightens a relative tolerance. See OFFSET_RATIO."""
        norm, mean = self.norm(u) if norm is None else norm, u @ self._lumped / self._lumped.sum()
        share = np.ones(len(u))
        if (offset := mean**2 * self._lumped.sum() > (1 - OFFSET_RATIO**-2) * norm**2).any():
            share[offset] = OFFSET_RATIO * self.norm(u[offset] - mean[offset, None]) / norm[offset]
        return share
