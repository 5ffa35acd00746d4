"""The outside peer's settings: NGSolve on Netgen's meshes.

Netgen brings its own OpenCASCADE, and once that is loaded gmsh fails. So NGSolve is imported only by the methods
that a fresh process runs.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Self

from fbno_problem import Domain, SolveError

from .cache import Arrays
from .search import FiniteElements, Levels, Search
from .workload import Solver, Workload, in_blocks

# Degree 10 has no compact quadrature rule, which doubles its time for each unknown.
_DEGREES = range(4, 10)
_COARSEST = 1.0


@dataclass(frozen=True)
class NGSolveSetting(FiniteElements):
    size: float
    degree: int
    unknowns: int

    @classmethod
    def offer(cls, search: Search) -> None:
        from .ngsolve_space import SHAPES

        domain = search.work.problem.domain
        if type(domain) not in SHAPES or domain.dimension != 3:
            names = ", ".join(shape.__name__.lower() for shape in SHAPES)
            raise SolveError(f"it is set up only for these shapes in three dimensions: {names}")
        search.through(_NetgenMeshes(domain))

    @contextmanager
    def solvers(self, work: Workload) -> Iterator[Callable[[float], Solver]]:
        from .ngsolve_picard import CondensedPicard
        from .ngsolve_space import generate

        mesh = generate(work.problem.domain, self.size)
        with closing(CondensedPicard(work.problem, mesh, self.degree, work.points)) as picard:
            yield lambda tolerance: in_blocks(lambda members: picard(work.parameters[members], tolerance))

    def arrays(self) -> Arrays:
        return vars(self)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(**{name: value.item() for name, value in arrays.items()})

    def __str__(self) -> str:
        return f"degree {self.degree}, {self.unknowns:,} unknowns"


class _NetgenMeshes(Levels[tuple[float, Any]]):
    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        super().__init__(domain.dimension, _DEGREES, _COARSEST)

    def generate(self, size: float) -> tuple[float, Any]:
        from .ngsolve_space import generate, has_inverted_cells

        if has_inverted_cells(mesh := generate(self.domain, size)):
            raise SolveError("Netgen's curved cells are inverted")
        return size, mesh

    def unknowns(self, mesh: tuple[float, Any], degree: int) -> int:
        from .ngsolve_space import h1_space

        return int(h1_space(mesh[1], degree).ndof)

    def setting(self, mesh: tuple[float, Any], degree: int) -> NGSolveSetting:
        return NGSolveSetting(mesh[0], degree, self.unknowns(mesh, degree))
