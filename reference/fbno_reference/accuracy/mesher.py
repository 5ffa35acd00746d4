"""The meshes of one refinement, made on the first rank and sent to all."""

from dataclasses import replace

import numpy as np
from mpi4py import MPI

from fbno_problem import Problem
from fbno_problem.ranks import on_first_rank
from fbno_problem.screening import Features

from ..arrays import Floats
from ..mesh.curved import CurvedMesh
from ..mesh.curving import quality
from ..mesh.generate import REPAIRS, Generated, Sizes, generate
from ..mesh.models import model_of
from .strategy import WORKING_DEGREE
from .unseen import cells_needed, sizes_at

# A mesh is graded to features at most this often, each time with their places read from the last one,
# and with sizes that are smaller by this factor.
PLACEMENTS, PLACEMENT_FACTOR = 5, 0.8
# gmsh's cells are not of the size that is asked, least so where curvature set it. A mesh with less than this share
# of the cells that were meant is made again, which is far cheaper than finding it short by solving on it.
ENOUGH_CELLS, REMESHINGS = 0.95, 4


class Mesher:
    """Holds the present mesh. `budget` is the limit on unknowns. Every method is collective.

    The first mesh is `coarser` than the model's usual one by this factor.
    """

    def __init__(self, problem: Problem, comm: MPI.Intracomm, budget: int, coarser: float = 1.0) -> None:
        self.model, self.comm, self.budget = model_of(problem.domain), comm, budget
        self.working_degree = WORKING_DEGREE[self.model.dimension]
        self._mesh: Generated
        self._sizes = Sizes.even(self.model, coarser)
        # Repairs would take longer than the usual mesh, and end with as many cells.
        self._repairs = 1 if coarser > 1 else REPAIRS
        self._features = self.refused = Features.join([], self.model.dimension)

    def remesh(self, factors: Floats | None, insist: bool = False) -> None:
        """With cells smaller by these factors. To `insist` is to try again if too few cells come of it."""

        def work() -> None:
            if factors is None:
                self._mesh = generate(self.model, self._sizes, self.working_degree, self._repairs)
                return
            before, d, asked = self._mesh, self.model.dimension, factors
            for _ in range(REMESHINGS if insist else 1):
                self._sizes = before.refined_sizes(asked)
                self._mesh = generate(self.model, self._sizes, self.working_degree)
                if (share := len(self._mesh.straight.cells) / (factors**-d).sum()) >= ENOUGH_CELLS:
                    break
                asked = np.where(factors < 1, asked * share ** (1 / d), 1)

        on_first_rank(self.comm, work)

    def resolve(self, features: Features) -> bool:
        """Whether the mesh has been graded to these features. If that would pass the budget, `refused` has them."""

        def work() -> bool | None:
            before, wanted = self._mesh, Features.join([self._features, features], self.model.dimension)
            per_cell = before.straight.unknowns(self.working_degree) / len(before.straight.cells)
            if cells_needed(wanted) * per_cell > 2 * self.budget:
                return None
            for attempt in range(PLACEMENTS):
                sizes, resolved = sizes_at(wanted, self._mesh)
                if resolved:
                    break
                centres = np.vstack([self._sizes.centres, sizes.centres])
                values = np.concatenate([self._sizes.values, sizes.values * PLACEMENT_FACTOR**attempt])
                self._mesh = generate(
                    self.model, replace(self._sizes, centres=centres, values=values), self.working_degree
                )
                if self._mesh.straight.unknowns(self.working_degree) > self.budget:
                    self._mesh = before
                    return None
            self._features = wanted
            return self._mesh is not before

        changed = on_first_rank(self.comm, work) if len(features) else False
        if changed is None:
            self.refused = features
        return bool(changed)

    def room(self, degree: int) -> float:
        """By what factor the unknowns of this degree could grow within the budget."""
        return self.budget / on_first_rank(self.comm, lambda: self._mesh.straight.unknowns(degree))

    def curved(self, degree: int) -> CurvedMesh:
        return on_first_rank(self.comm, lambda: self._mesh.straight.curved(degree))

    def allows(self, degree: int) -> bool:
        return self.room(degree) >= 1 and bool(quality(self.curved(degree)).min() > 0)
