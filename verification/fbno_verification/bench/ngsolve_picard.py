"""Picard's iteration on NGSolve's elements, for many members at once, with one condensed factorisation.

NGSolve's own operators take one vector at a time, so only the set-up calls it. The data's expressions and the
sparse factorisation are the reference's, so that neither method gains by those.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc
from scipy.sparse import coo_array, csr_array

from fbno_problem import Array, Problem
from fbno_reference import MAX_STEPS
from fbno_reference.solver.expressions import FamilyField, Field, horner_form
from fbno_reference.solver.linear import LinearSolver

from .ngsolve_space import Cells, Integers, h1_space

_CHUNK_POINTS = 1024  # for a block of members, the values at so many points stay in the processor's cache


class _Assembled:
    """Cell matrices, added up and factored. Arrays of unknowns are (members, unknowns)."""

    def __init__(self, dofs: Integers, matrices: Array, fixed: Integers) -> None:
        numbers, places = np.unique(dofs, return_inverse=True)
        self.numbers, self.places, self.fixed = numbers, places.reshape(dofs.shape), np.isin(numbers, fixed)
        rows, columns = np.broadcast_arrays(self.places[:, :, None], self.places[:, None])
        matrix = coo_array((matrices.ravel(), (rows.ravel(), columns.ravel()))).tocsr()
        arrays = matrix.indptr.astype(PETSc.IntType), matrix.indices.astype(PETSc.IntType), matrix.data
        held = PETSc.Mat().createAIJ(matrix.shape, csr=arrays, comm=MPI.COMM_SELF)
        self.linear = LinearSolver(held, np.arange(len(numbers)), self.fixed, "direct")
        self._scatter = csr_array((np.ones(dofs.size), (places.ravel(), np.arange(dofs.size))))

    def solve(self, loads: Array, fixed_values: Array | None = None) -> Array:
        """From the cells' loads (members, cells, basis)."""
        added = np.array([self._scatter @ row.ravel() for row in loads])
        return np.asarray(self.linear.solve(added, fixed_values))


class _Loads:
    """Integrals against each cell's basis, as (members, cells, basis), a chunk of cells at a time."""

    def __init__(self, cells: Cells) -> None:
        self.cells, size = cells, max(1, _CHUNK_POINTS // cells.weights.shape[1])
        self.chunks = [
            (slice(start, min(start + size, run.stop)), table)
            for run, table in cells.runs
            for start in range(run.start, run.stop, size)
        ]
        self.points = [cells.points[chunk].reshape(-1, 3) for chunk, _ in self.chunks]

    def integrate(self, members: int, integrands: Sequence[Callable[[], Array]]) -> Array:
        loads = np.empty((members, *self.cells.dofs.shape))
        for (chunk, table), integrand in zip(self.chunks, integrands, strict=True):
            weights = self.cells.weights[chunk].ravel()
            weighted = np.multiply(integrand(), weights, out=np.empty((members, len(weights))))
            loads[:, chunk] = (weighted.reshape(-1, len(table)) @ table).reshape(members, -1, table.shape[1])
        return loads

    def of_data(self, fields: Sequence[FamilyField]) -> Callable[[Array], Array]:
        """From parameters to loads. The terms that parameters only scale are integrated once."""
        first, shapes = fields[0], np.zeros((0, *self.cells.dofs.shape))
        if len(first.shapes):
            shapes = self.integrate(len(first.shapes), [field.shapes.view for field in fields])
        rests = [field.rest for field in fields if field.rest]

        def loads(rows: Array) -> Array:
            total = np.tensordot(first.weights(rows), shapes, 1)
            if rests:
                total += self.integrate(len(rows), [partial(rest, **first.symbols(rows)) for rest in rests])
            return total

        return loads


class CondensedPicard:
    """A function is held as each cell's coefficients, (members, cells, basis), with the interior ones last."""

    def __init__(self, problem: Problem, mesh: object, degree: int, points: Array) -> None:
        space, names = h1_space(mesh, degree), problem.parameter_names
        space.mesh.Curve(degree)
        cells, faces = (Cells(space, problem.domain, boundary) for boundary in (False, True))
        self._evaluation = cells.evaluation(points - problem.domain.origin)
        self._volume, surface = _Loads(cells), _Loads(faces)
        self._f0 = self._volume.of_data([FamilyField(problem.f0, names, at) for at in self._volume.points])
        self._g = surface.of_data([FamilyField(problem.g, names, at) for at in surface.points])
        alpha = horner_form(problem.alpha)
        self._alpha = [Field(alpha, at) for at in self._volume.points]
        self._diagonal = np.concatenate([cells.weights[run] @ table**2 for run, table in cells.runs])
        # Static condensation. The boundary values are g's projection in L2.
        shared = self._shared = cells.dofs.shape[1] - (degree - 1) * (degree - 2) * (degree - 3) // 6
        stiffness = cells.stiffness(problem.gamma)
        self._inner = np.linalg.inv(stiffness[:, shared:, shared:])
        self._extension = -self._inner @ stiffness[:, shared:, :shared]
        schur = stiffness[:, :shared, :shared] + stiffness[:, :shared, shared:] @ self._extension
        self._skeleton = _Assembled(cells.dofs[:, :shared], schur, faces.dofs)
        self._trace = _Assembled(faces.dofs, faces.mass(), faces.dofs[:0])

    def _solve(self, loads: Array, boundary: Array | None = None) -> Array:
        shared, skeleton = self._shared, self._skeleton
        interior = loads[..., shared:].swapaxes(0, 1)
        condensed = loads[..., :shared] + (interior @ self._extension).swapaxes(0, 1)
        outer = skeleton.solve(condensed, boundary).take(skeleton.places, axis=1)
        inner = interior @ self._inner + outer.swapaxes(0, 1) @ self._extension.swapaxes(1, 2)
        return np.concatenate([outer, inner.swapaxes(0, 1)], axis=2)

    def _reaction(self, u: Array) -> Array:
        def alpha(field: Field, chunk: slice, table: Array) -> Array:
            return field(u=(u[:, chunk].reshape(-1, u.shape[2]) @ table.T).reshape(len(u), -1))

        chunks = zip(self._alpha, self._volume.chunks, strict=True)
        return self._volume.integrate(len(u), [partial(alpha, field, *chunk) for field, chunk in chunks])

    def _norm(self, u: Array) -> Array:
        """By the mass matrix's diagonal. It only stops the iteration, whose tolerance is found by trial."""
        return np.asarray(np.sqrt((u * u).reshape(len(u), -1) @ self._diagonal.ravel()))

    @np.errstate(all="ignore")
    def __call__(self, rows: Array, tolerance: float) -> Array:
        """u at the points. Each member stops when its steps to come are small, or is NaN if they never are."""
        boundary = np.zeros((len(rows), len(self._skeleton.numbers)))
        boundary[:, self._skeleton.fixed] = self._trace.solve(self._g(rows))
        u = linear_part = self._solve(-self._f0(rows), boundary)
        values, active = np.full((len(rows), self._evaluation.shape[0]), np.nan), np.arange(len(rows))
        last = norms = self._norm(u)
        for _ in range(MAX_STEPS):
            new = self._solve(self._reaction(u))
            new += linear_part
            u, step = new, self._norm(new - u)
            done = step * step <= tolerance * norms * (last - step)
            last = step
            if (leaving := done | ~np.isfinite(step)).any():
                values[active[done]] = (self._evaluation @ u[done].reshape(done.sum(), u[0].size).T).T
                if leaving.all():
                    break
                active = active[~leaving]
                u, linear_part, norms, last = (array[~leaving] for array in (u, linear_part, norms, last))
        return values

    def close(self) -> None:
        self._skeleton.linear.close()
        self._trace.linear.close()
