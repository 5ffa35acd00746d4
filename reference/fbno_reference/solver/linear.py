"""The linear Dirichlet problem on one mesh, for many right-hand sides at once."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc

from fbno_problem import SolveError

from ..arrays import Flags, Floats, Integers
from ..parallel import memory_per_rank, summed

Method = Literal["auto", "direct", "multigrid"]
# CG's relative residual. A factorisation does about as well.
KRYLOV_TOLERANCE = 1e-12
KRYLOV_STEPS = 2000
# A factorisation must solve a trial system to this relative residual.
TRIAL_RESIDUAL = 1e-8
# Peak bytes of assembling and factoring: per entry of the matrix, and per n^(4/3) for the fill-in.
BYTES_PER_ENTRY, BYTES_PER_FILL = 60, 100


class LinearSolver:
    """Factored once. The matrix is partitioned; vectors of nodal values are whole on every rank."""

    def __init__(self, matrix: Any, owned: Integers, on_boundary: Flags, method: Method) -> None:
        self.comm: MPI.Intracomm = matrix.comm.tompi4py()
        fixed = on_boundary[owned]
        self._free, self._fixed = owned[~fixed], owned[fixed]
        rows = np.arange(*matrix.getOwnershipRange(), dtype=PETSc.IntType)
        free, boundary = (PETSc.IS().createGeneral(part, matrix.comm) for part in (rows[~fixed], rows[fixed]))
        self._coupling = matrix.createSubMatrix(free, boundary)
        self._matrix = matrix.createSubMatrix(free, free)
        for finished in (matrix, free, boundary):
            finished.destroy()
        self._matrix.setOption(PETSc.Mat.Option.SPD, True)
        self._vectors = self._matrix.createVecs()
        self.method = self._choose() if method == "auto" else method
        self._node_count = len(on_boundary)
        self._set_up()
        if self.method == "direct":
            self._try_factor()

    @cached_property
    def _rows(self) -> Integers:
        """Each node's row of the matrix. PETSc skips the -1 of a boundary node."""
        rows = np.zeros(self._node_count)
        rows[self._free] = 1 + np.arange(*self._matrix.getOwnershipRange())
        return np.asarray(summed(self.comm, rows) - 1, dtype=PETSc.IntType)

    def plus(self, cell_matrices: Iterable[tuple[Integers, Floats]]) -> Self:
        """A solver with these added to the matrix: blocks of nodes (cells, n) and matrices (cells, n, n)."""
        rows, other = self._rows, copy(self)
        other._matrix, other._coupling = self._matrix.copy(), self._coupling.copy()
        for nodes, matrices in cell_matrices:
            other._matrix.setValuesRCV(rows[nodes], rows[nodes], matrices.reshape(len(nodes), -1), addv=True)
        other._vectors = other._matrix.createVecs()
        other._matrix.assemble()
        other._matrix.setOption(PETSc.Mat.Option.SPD, True)
        other._set_up()
        return other

    def times(self, v: Floats) -> Floats:
        """K v at the inner nodes, for a v that is zero on the boundary."""
        product = np.zeros_like(v)
        for row, target in zip(v, product, strict=True):
            target[self._free] = self._on_vector(self._matrix.mult, row[self._free])
        return summed(self.comm, product)

    def _choose(self) -> Method:
        entries = self._matrix.getInfo()["nz_used"]
        needed = BYTES_PER_ENTRY * entries + BYTES_PER_FILL * self._matrix.size[0] ** (4 / 3)
        # Three discretisations of a mesh are alive together, and the two lower ones add about as much.
        return "direct" if 2 * needed < self.comm.allreduce(memory_per_rank()) else "multigrid"

    def _set_up(self) -> None:
        ksp = self._ksp = PETSc.KSP().create(self._matrix.comm)
        ksp.setOperators(self._matrix)
        preconditioner = ksp.getPC()
        if self.method == "direct":
            ksp.setType("preonly")
            preconditioner.setType("cholesky")
            preconditioner.setFactorSolverType("cholmod" if self.comm.size == 1 else "mumps")
        else:
            ksp.setType("cg")
            ksp.setTolerances(rtol=KRYLOV_TOLERANCE, atol=0, max_it=KRYLOV_STEPS)
            preconditioner.setType("hypre")
            settings = {"strong_threshold": 0.5, "coarsen_type": "HMIS", "interp_type": "ext+i", "P_max": 4}
            with_prefix = {f"fbno_pc_hypre_boomeramg_{key}": value for key, value in settings.items()}
            for key, value in with_prefix.items():
                if not PETSc.Options().hasName(key):
                    PETSc.Options().setValue(key, value)
        ksp.setOptionsPrefix("fbno_")
        ksp.setFromOptions()

    def _try_factor(self) -> None:
        load = np.ones((1, len(self._free)))
        residual = self._apply(self._matrix, self._solve(load)) - load
        relative = np.sqrt(self.comm.allreduce((residual**2).sum()) / max(self._matrix.size[0], 1))
        if not relative < TRIAL_RESIDUAL:
            raise SolveError(f"the factorisation is wrong: it leaves a relative residual of {relative:.1e}")

    def solve(self, loads: Floats, boundary_values: Floats | None = None) -> Floats:
        """Nodal values (members, nodes) with K u = loads inside, and u = 0 or as given on the boundary.

        A member whose data are not finite gets NaN.
        """
        right = loads.take(self._free, axis=1)
        finite = np.isfinite(loads.sum(axis=1))
        solution = np.zeros_like(loads)
        if boundary_values is not None:
            finite &= np.isfinite(boundary_values.sum(axis=1))
            solution[:, self._fixed] = values = boundary_values.take(self._fixed, axis=1)
            right -= self._apply(self._coupling, values)
        right[~finite] = 0
        solution[:, self._free] = self._solve(right)
        solution[~finite] = np.nan
        return summed(self.comm, solution)

    def _solve(self, right: Floats) -> Floats:
        result = np.zeros_like(right)
        # CG tests each column for itself. A diverging member must not overflow its inner products.
        scale = np.ones((len(right), 1))
        if self.method == "multigrid":
            scale = summed(self.comm, np.abs(right).max(axis=1, keepdims=True, initial=np.finfo(float).tiny))
            right = right / scale
        try:
            if self.method == "direct" and len(right) > 1:
                given, found = self._dense(right), self._dense(result)
                self._ksp.matSolve(given, found)
                given.destroy()
                found.destroy()
                self._require_converged()
                return result
            for row, target in zip(right, result, strict=True):
                target[:] = self._on_vector(self._ksp.solve, row)
                self._require_converged()
        except PETSc.Error as error:
            raise self._failure(" ".join(str(error).splitlines()[-1:])) from None
        return result * scale

    def _require_converged(self) -> None:
        if (reason := self._ksp.getConvergedReason()) < 0:
            raise self._failure(f"KSP reason {reason}")

    def _failure(self, cause: str) -> SolveError:
        return SolveError(
            f"the {self.method} linear solve of {self._matrix.size[0]:,} unknowns failed ({cause}); "
            "ask for a larger eps, or give the job more memory"
        )

    def _on_vector(self, operation: Callable[[Any, Any], None], values: Floats) -> Floats:
        """Through vectors that are kept: on a small mesh, making a PETSc object costs more than using it."""
        given, found = self._vectors
        given.setArray(values)
        operation(given, found)
        return np.array(found.array_r)

    def _dense(self, rows: Floats) -> Any:
        """A PETSc matrix that shares its memory, with a column for each row."""
        size = ((rows.shape[1], PETSc.DECIDE), (PETSc.DECIDE, len(rows)))
        return PETSc.Mat().createDense(size, array=rows.reshape(-1), comm=self._matrix.comm)

    def _apply(self, matrix: Any, rows: Floats) -> Floats:
        given = self._dense(np.ascontiguousarray(rows))
        product = matrix.matMult(given)
        result = np.array(product.getDenseArray().T, order="C")
        given.destroy()
        product.destroy()
        return result

    def close(self) -> None:
        """Free PETSc's memory. Collective."""
        for held in (self._ksp, self._matrix, self._coupling, *self._vectors):
            held.destroy()
