"""The two solvers as a job sees them. Each imports its library only when it is chosen."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from fbno_problem import AccuracyError, Array, InputError, Problem, Progress, SolveError

from .file import Arrays, Members, Status
from .layout import MESH_PREFIXES

if TYPE_CHECKING:
    from fbno_operator import Device, NeuralOperator
    from fbno_reference import CurvedMesh

# A stage's mesh is chosen for its pilots at this share of eps, so that it suits most other members.
MARGIN = 0.7
# Members that still miss eps on this many meshes are recorded as inaccurate.
MAX_STAGES = 12

BlockSolver = Callable[[Members], Arrays]


class Worker(Protocol):
    history_length: int
    eps: float

    def groups(self, members: Members) -> list[Members]:
        """Those that can share a stage."""

    def prepare(self) -> None:
        """On every rank, before a file is made: whatever may show that the job cannot run."""

    def plan(self, pilots: Members, attempts: int) -> Arrays:
        """On one rank: the arrays that fix how a stage solves its members, chosen for a few of them.

        `attempts` counts the stages that these members have been on.
        """

    def solver(self, stage: Arrays, points: Array) -> AbstractContextManager[BlockSolver]: ...


def stage_meshes(stage: Arrays) -> list[CurvedMesh]:
    """The three meshes that give the error estimate. The last carries the stored coefficients."""
    from fbno_reference import CurvedMesh, Frame

    frame = Frame(stage["origin"], float(stage["scale"]))
    return [
        CurvedMesh(frame, int(stage[f"{prefix}degree"]), stage[f"{prefix}nodes"], stage[f"{prefix}cells"])
        for prefix in MESH_PREFIXES
    ]


class ReferenceWorker:
    """Always on one thread, so that no bit of a result depends on how the job was launched."""

    def __init__(self, problem: Problem, eps: float, progress: Progress) -> None:
        try:
            import fbno_reference
        except (ImportError, RuntimeError) as error:  # the second is mpi4py's, without an MPI library
            raise InputError(
                f"the reference needs FEniCSx ({error}); use ./run, or --with operator"
            ) from None
        self.reference, self.history_length = fbno_reference, fbno_reference.MAX_STEPS
        self.problem, self.eps, self.progress = problem, eps, progress

    def prepare(self) -> None:
        pass

    def groups(self, members: Members) -> list[Members]:
        parameters = self.problem.parameters(members.tolist())
        return [members[rows] for rows in self.reference.mesh_groups(self.problem, parameters)]

    def plan(self, pilots: Members, attempts: int) -> Arrays:
        parameters = self.problem.parameters(pilots.tolist())
        with threadpool_limits(1):
            choice = self.reference.adapt(
                self.problem,
                parameters,
                MARGIN * self.eps,
                progress=self.progress,
                skip_unsolvable=True,
                forecast=not attempts,
            )
        frame = choice.meshes[0].frame
        stage: dict[str, Any] = {"origin": frame.origin, "scale": frame.scale}
        for prefix, mesh in zip(MESH_PREFIXES, choice.meshes, strict=True):
            stage |= {prefix + name: getattr(mesh, name) for name in ("degree", "nodes", "cells")}
        return {**stage, "last": np.array(choice.exhausted or attempts + 1 >= MAX_STAGES)}

    @contextmanager
    def solver(self, stage: Arrays, points: Array) -> Iterator[BlockSolver]:
        def solve(members: Members) -> Arrays:
            parameters = self.problem.parameters(members.tolist())
            self.reference.require_symmetry(self.problem, parameters)
            results = ladder.solve(parameters, self.eps)
            found = ladder.assess(parameters, results)
            result = found.result
            status = np.select(
                [found.estimate <= self.eps, np.isnan(result.reached), found.unsolvable, result.solved],
                [Status.SOLVED, Status.UNDEFINED_DATA, Status.NO_SOLUTION, Status.INACCURATE],
                Status.NO_SOLUTION,
            )
            if not stage["last"]:
                status[(found.excess(self.eps) > 1) & ~found.unsolvable] = Status.DEFERRED
            coefficients = np.where((status == Status.SOLVED)[:, None], result.coefficients, np.nan)
            return {
                "status": status,
                "coefficients": coefficients,
                "values": probe.evaluate(coefficients),
                "error_estimate": found.estimate,
                "contraction": ladder.contraction(results, found),
                "picard_steps": result.picard_steps,
                "picard_history": result.history,
                "newton_steps": result.newton_steps,
                "reached": result.reached,
                "stable": result.stable & (status == Status.SOLVED),
            }

        with threadpool_limits(1), self.reference.Ladder(self.problem, stage_meshes(stage)) as ladder:
            probe = ladder.top.probe(points)
            yield solve


class OperatorWorker:
    history_length = 0

    def __init__(
        self, problem: Problem, eps: float, build: str, progress: Progress, alone: bool, device: Device
    ) -> None:
        import torch

        if not alone:
            torch.set_num_threads(1)
        self.problem, self.eps, self.build, self.progress = problem, eps, build, progress
        self.device = device
        self._operator = lru_cache(1)(self._build)

    def _build(self, sample: tuple[int, ...]) -> NeuralOperator:
        import fbno_operator

        return fbno_operator.build(
            self.problem,
            self.eps,
            self.build,
            members=sample or None,
            progress=self.progress,
            device=self.device,
        )

    def prepare(self) -> None:
        self._operator(())

    def groups(self, members: Members) -> list[Members]:
        return [members]

    def plan(self, pilots: Members, attempts: int) -> Arrays:
        """A later stage's operator is built from as many of the easier pilots as eps can be reached for."""
        sample = pilots if attempts else pilots[:0]
        while len(sample):
            try:
                self._operator(tuple(sample.tolist()))
                break
            except SolveError as error:
                self.progress(str(error))
                kept = len(sample) // 2 if isinstance(error, AccuracyError) else 0
                sample = sample[:kept]
        exhausted = attempts > 0 and not len(sample)
        return {"sample": sample, "last": np.array(exhausted or attempts + 1 >= MAX_STAGES)}

    @contextmanager
    def solver(self, stage: Arrays, points: Array) -> Iterator[BlockSolver]:
        from fbno_operator.evaluate import Inputs

        sample = stage.get("sample", stage["members"][:0])
        at_points = self._operator(tuple(sample.tolist())).at(points, len(stage["members"]))

        def solve(members: Members) -> Arrays:
            u, found = at_points.solve_inputs(Inputs.of_members(self.problem, members.tolist()))
            solved, count = found.ok, len(members)
            hopeless = found.lost & ~found.declined
            status = np.select([solved, hopeless], [Status.SOLVED, Status.NO_SOLUTION], Status.INACCURATE)
            if not stage.get("last"):  # even divergence may be this operator's, and not the member's
                status[~solved & ~np.isin(members, sample)] = Status.DEFERRED
            return {
                "status": status,
                "coefficients": np.zeros((count, 0)),
                "values": np.where(solved[:, None], u.numpy(force=True), np.nan),
                "error_estimate": found.error_estimate,
                "contraction": found.contraction,
                "picard_steps": found.picard_steps,
                "picard_history": np.zeros((count, 0)),
                "newton_steps": np.zeros(count),
                "reached": np.where(solved, 1, np.nan),
                "stable": found.stable & solved,
            }

        yield solve
