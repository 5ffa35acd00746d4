"""Orders of convergence, and the discretisation against an independent one."""

import numpy as np
import pytest
from mpi4py import MPI

from fbno_problem import Ball, Ellipsoid, Equation, Family, Problem, SolveError, derivative
from fbno_problem.expressions import evaluate
from fbno_reference import CurvedMesh, Discretisation, candidates
from fbno_reference.mesh.curving import StraightMesh
from fbno_reference.mesh.generate import Sizes, generate
from fbno_reference.mesh.models import model_of
from fbno_reference.solver import linear
from fbno_reference.tutorial import TutorialNewton

GAMMA = [[1, 0.3, 0.1], [0.3, 0.8, -0.2], [0.1, -0.2, 0.6]]
ELLIPSOID = Ellipsoid(semi_axes=(1, 0.8, 0.6))
FAMILY = Problem(
    domain=ELLIPSOID,
    equation=Equation(gamma=GAMMA, alpha="(2 + x)*sinh(u) - u^3", f0="-a*cos(k*x + y) + z", g="a*y*z + 0.1"),
    family=Family(size=70, parameters={"a": (0.5, 2), "k": (1, 3)}),
)


def subdivided(coarse: StraightMesh) -> StraightMesh:
    """Each cell cut into 2^d, so that h is halved exactly."""
    mesh = coarse.curved(2)
    cells = np.sort(mesh.cells[:, mesh.element.subcells()].reshape(-1, coarse.cells.shape[1]))
    return StraightMesh(coarse.frame, mesh.nodes, cells, coarse.project)


def errors(problem: Problem, mesh: CurvedMesh) -> np.ndarray:
    points = problem.domain.interior(20_000)
    with Discretisation(problem, mesh) as solver:
        u, probe = solver.solve(problem.parameters([0]), 1e-12).coefficients, solver.probe(points)
    slopes = [evaluate(derivative(problem.exact, f"x{k + 1}"), points) for k in range(problem.dimension)]
    pairs = zip((0, 1), (evaluate(problem.exact, points), np.column_stack(slopes)), strict=True)
    return np.array(
        [np.linalg.norm(probe.evaluate(u, k)[0] - true) / np.linalg.norm(true) for k, true in pairs]
    )


@pytest.mark.parametrize(
    ("dimension", "degree", "largest"), [(2, 2, 1e-5), (2, 3, 1e-7), (2, 4, 1e-9), (3, 2, 1e-3), (3, 3, 1e-4)]
)
def test_errors_fall_as_h_to_the_p_plus_1_in_l2_and_to_the_p_in_h1(dimension, degree, largest):
    equation = Equation(
        gamma=np.array(GAMMA)[:dimension, :dimension], alpha="u^2", exact=f"sin(2*x + y)*exp(x{dimension})"
    )
    problem = Problem(domain=Ellipsoid(semi_axes=(1, 0.8, 0.6)[:dimension]), equation=equation)
    coarse = generate(model_of(problem.domain), Sizes(0.1 if dimension == 2 else 0.8)).straight
    if dimension == 3:  # the first subdivision changes the tetrahedra's shapes, and not only their size
        coarse = subdivided(coarse)
    rough, fine = (errors(problem, mesh.curved(degree)) for mesh in (coarse, subdivided(coarse)))
    assert np.log2(rough / fine) == pytest.approx([degree + 1, degree], abs=0.2)
    assert fine[0] < largest


@pytest.fixture(scope="module")
def mesh():
    return generate(model_of(ELLIPSOID), Sizes(0.6)).straight.curved(3)


def test_batched_picard_equals_newton_on_ufl_forms(mesh):
    parameters = FAMILY.parameters(range(FAMILY.size))
    with Discretisation(FAMILY, mesh) as solver:
        found = solver.solve(parameters, 1e-11)
    newton = TutorialNewton(FAMILY, mesh, 1e-11)
    assert not found.newton_steps.any()
    for member in (0, 69):
        assert found.coefficients[member] == pytest.approx(newton.solve(parameters[member]), abs=1e-10)


def test_the_stopping_rule_allows_for_slow_contraction():
    problem = Problem(domain=Ball(radius=1, dimension=2), equation=Equation(alpha="5*u", f0="-1"))
    with Discretisation(problem, generate(model_of(problem.domain), Sizes(0.6)).straight.curved(4)) as solver:
        rough, exact = (solver.solve(problem.parameters([0]), tolerance) for tolerance in (1e-4, 1e-12))
    error = np.linalg.norm(rough.coefficients - exact.coefficients) / np.linalg.norm(exact.coefficients)
    assert not rough.newton_steps.any()
    assert 0.5e-4 < error < 1.1e-4  # stopping on the step itself would leave 6e-4


def test_an_unconverged_linear_solve_is_an_error(mesh, monkeypatch):
    monkeypatch.setattr(linear, "KRYLOV_STEPS", 2)
    with (
        Discretisation(FAMILY, mesh, MPI.COMM_SELF, "multigrid") as solver,
        pytest.raises(SolveError, match="linear solve"),
    ):
        solver.solve(FAMILY.parameters([0]), 1e-6)


def test_multigrid_is_chosen_when_a_factorisation_would_not_fit(mesh, monkeypatch):
    with Discretisation(FAMILY, mesh) as solver:
        direct = solver.solve(FAMILY.parameters([0, 1]), 1e-10).coefficients
        assert solver.system.linear.method == "direct"
    monkeypatch.setattr(linear, "memory_per_rank", lambda: 1e6)
    with Discretisation(FAMILY, mesh) as solver:
        assert solver.system.linear.method == "multigrid"
        assert solver.solve(FAMILY.parameters([0, 1]), 1e-10).coefficients == pytest.approx(direct, abs=1e-9)


def test_an_inverted_cell_is_refused(mesh):
    nodes = mesh.nodes.copy()
    nodes[mesh.cells[0, 4]] += 1
    with pytest.raises(SolveError, match="inverted"):
        Discretisation(FAMILY, CurvedMesh(mesh.frame, mesh.degree, nodes, mesh.cells))


def test_candidates_come_in_order_of_size():
    sizes = [len(mesh.nodes) for mesh in candidates(FAMILY, 6000)]
    assert len(sizes) > 3
    assert sizes == sorted(sizes)
    assert sizes[-1] <= 6000
