"""The reference's settings: one mesh without an estimate, Newton's method on it, and a batch job's checked solve."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np

from fbno_problem import Array, Problem
from fbno_reference import CurvedMesh, Discretisation, Frame, adapt
from fbno_reference.discretisation import DEGREES, FIRST_CANDIDATE
from fbno_reference.mesh.curving import StraightMesh
from fbno_reference.mesh.generate import Sizes, generate
from fbno_reference.mesh.models import model_of
from fbno_reference.mesh.probe import Locator, Probe
from fbno_reference.tutorial import TutorialNewton

from ..batch import PILOTS, ReferenceWorker, Status
from .cache import Arrays
from .search import FiniteElements, Levels, Search
from .workload import BATCH, COMPARED, Solver, Workload, in_blocks

_LARGE = 60_000  # unknowns. If even meshes need more, a graded one may well be faster


@dataclass(frozen=True)
class ReferenceSetting(FiniteElements):
    mesh: CurvedMesh

    @classmethod
    def offer(cls, search: Search) -> None:
        work = search.work
        search.through(_EvenMeshes(work.problem))
        if search.least_unknowns > _LARGE:
            for mesh in adapt(work.problem, work.parameters[COMPARED], search.eps).meshes:
                if len(mesh.nodes) <= search.most_unknowns or not search.fastest:
                    search.attempt(cls(mesh), len(mesh.nodes))

    @contextmanager
    def solvers(self, work: Workload) -> Iterator[Callable[[float], Solver]]:
        with Discretisation(work.problem, self.mesh) as picard:
            probe = picard.probe(work.points)
            yield lambda tolerance: in_blocks(
                lambda members: probe.evaluate(picard.solve(work.parameters[members], tolerance).coefficients)
            )

    def arrays(self) -> Arrays:
        mesh = {name: getattr(self.mesh, name) for name in ("degree", "nodes", "cells")}
        return {**mesh, **vars(self.mesh.frame), "tolerance": self.tolerance}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        frame = Frame(arrays["origin"], float(arrays["scale"]))
        mesh = CurvedMesh(frame, int(arrays["degree"]), arrays["nodes"], arrays["cells"])
        return cls(mesh, tolerance=float(arrays["tolerance"]))

    def __str__(self) -> str:
        return f"degree {self.mesh.degree}, {len(self.mesh.nodes):,} unknowns"


class _EvenMeshes(Levels[StraightMesh]):
    def __init__(self, problem: Problem) -> None:
        model = self.model = model_of(problem.domain)
        super().__init__(model.dimension, DEGREES[model.dimension][1:], FIRST_CANDIDATE * model.coarsest)

    def generate(self, size: float) -> StraightMesh:
        return generate(self.model, Sizes.even(self.model, size / self.model.coarsest)).straight

    def unknowns(self, mesh: StraightMesh, degree: int) -> int:
        return mesh.unknowns(degree)

    def setting(self, mesh: StraightMesh, degree: int) -> ReferenceSetting:
        return ReferenceSetting(mesh.curved(degree))


@dataclass(frozen=True)
class NewtonSetting:
    base: ReferenceSetting
    tolerance: float

    @contextmanager
    def solver(self, work: Workload) -> Iterator[Solver]:
        mesh = self.base.mesh
        newton, probe = TutorialNewton(work.problem, mesh, self.tolerance), Probe(Locator(mesh), work.points)
        yield lambda members: probe.evaluate(np.array([newton.solve(work.parameters[m]) for m in members]))

    def __str__(self) -> str:
        return str(self.base)


@dataclass(frozen=True)
class CheckedReferenceSetting:
    """The first stage of `fbno batch`, by the job's own code. It refuses what the job would solve again or fail."""

    eps: float

    @contextmanager
    def solver(self, work: Workload) -> Iterator[Solver]:
        listed = work.problem.with_members(work.named(range(BATCH)))
        worker = ReferenceWorker(listed, self.eps, lambda _: None)
        with worker.solver(worker.plan(worker.groups(np.arange(PILOTS))[0], 0), work.points) as solve:

            def block(members: range) -> Array:
                found = solve(np.array(members))
                return np.where((found["status"] == Status.SOLVED)[:, None], found["values"], np.nan)

            yield in_blocks(block)

    def __str__(self) -> str:
        return f"meshed for {self.eps:g}"
