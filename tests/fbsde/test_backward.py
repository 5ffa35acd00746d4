"""Definition 4, and the checks of it, on a nonlinear family with a full gamma and a known solution."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm

import fbno_operator
import fbno_reference
from fbno_operator.fbsde import FBNO, NeuralSDE, along_paths
from fbno_problem import Ball, Ellipsoid, Equation, Family, InputError, Problem, Shell, SolveError
from fbno_verification.fbsde import InfiniteVarianceError, PathErrors, branching_estimate, residual_study

GAMMA = np.array([[1.5, 0.6], [0.6, 0.8]])
PROBLEM = Problem(
    domain=Ellipsoid(semi_axes=[1, 0.8]),
    equation=Equation(gamma=GAMMA, alpha="(1 + x)*u^2 - u^3", exact="a*cos(2*x + y)"),
    family=Family(size=4, parameters={"a": (0.3, 0.5)}),
)
A = PROBLEM.parameters(range(4))
START = [0.1, -0.2]


@dataclass
class Exact:
    """The closed form, with u multiplied by one factor and its gradient by another."""

    factors: tuple[float, float] = (1, 1)

    def evaluate(self, points, order=0):
        angle = points @ [2, 1]
        return self.factors[order] * (
            -(A * np.sin(angle))[..., None] * [2, 1] if order else A * np.cos(angle)
        )


@pytest.fixture(scope="module")
def model():
    return FBNO(fbno_operator.build(PROBLEM, 1e-6))


@pytest.fixture(scope="module")
def family(model):
    return model.operator.solve_members(PROBLEM, range(4))


@pytest.mark.parametrize("count", [3, 200], ids=["direct", "cells"])
def test_y_and_z_are_the_closed_forms_along_shared_paths(model, family, count):
    paths = model.simulator.paths(START, count)
    assert (len(paths.X) >= along_paths.MANY_POINTS) == (count == 200)
    y, z = model.along(family, paths)
    np.testing.assert_allclose(y, Exact().evaluate(paths.X), atol=3e-6)
    np.testing.assert_allclose(z, Exact().evaluate(paths.X, 1) @ sqrtm(2 * GAMMA), atol=1e-4)


def test_cells_are_used_only_if_they_agree_with_the_operator(family, monkeypatch):
    assert along_paths.PathEvaluator(family).cells is not None
    monkeypatch.setattr(along_paths, "_CELL_SIZES", ((2, 2),))
    assert along_paths.PathEvaluator(family).cells is None


def test_cells_agree_with_the_operator_in_a_small_distant_ball():
    domain = Ball(radius=1e-3, centre=[3, 0, 1])
    gamma = [[1, 0.3, 0.1], [0.3, 0.8, -0.2], [0.1, -0.2, 0.6]]
    problem = Problem(domain=domain, equation=Equation(gamma=gamma, f0="1e6*cos(2000*y)", g="500*(x - 3)"))
    solution = fbno_operator.build(problem).solve_members(problem, [0])
    fast, points = along_paths.PathEvaluator(solution), domain.interior(along_paths.MANY_POINTS, seed=5)
    assert fast.cells is not None
    for order, found in enumerate(fast(points, torch.eye(3).double())):
        expected = solution(points, order)
        assert (found - expected).abs().max() < 1e-4 * expected.abs().max()


def test_cells_give_the_closed_form_around_a_hole_that_holds_poles():
    problem = Problem(
        domain=Shell(inner_radius=0.2, outer_radius=1, dimension=2), equation=Equation(g="log(x^2 + y^2)")
    )
    fast = along_paths.PathEvaluator(fbno_operator.build(problem, 1e-6).solve_members(problem, [0]))
    points = problem.domain.interior(along_paths.MANY_POINTS, seed=5)
    assert fast.cells is not None
    squares = (points**2).sum(axis=1, keepdims=True)
    u, gradient = fast(points, torch.eye(2).double())
    np.testing.assert_allclose(u.T, np.log(squares), atol=1e-5)
    np.testing.assert_allclose(gradient[0], 2 * points / squares, atol=1e-4)


def test_autograd_through_g_matches_a_difference_quotient(model):
    paths, count = model.simulator.paths(START, 100), len(model.operator.boundary_points)

    def total(level):
        y, z = model(-1, level.expand(count), paths)
        return y.mean() + z.square().mean()

    level = torch.tensor(0.2, dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(total(level), level)
    with torch.no_grad():
        assert slope.item() == pytest.approx(
            (total(level + 0.01) - total(level - 0.01)).item() / 0.02, rel=1e-3
        )


def test_z_uses_the_diffusion_of_a_general_sde(model, family):
    torch.manual_seed(0)
    general = FBNO(model.operator, NeuralSDE(2))
    paths = general.simulator.paths(START, 2)
    with torch.no_grad():
        z = general.along(family, paths).Z.numpy()
        sigma = general.sde.coefficients(torch.tensor(paths.t), torch.tensor(paths.X))[1].numpy()
    np.testing.assert_allclose(z, (sigma @ Exact().evaluate(paths.X, 1)[..., None])[..., 0], atol=1e-4)


def test_data_without_a_solution_give_no_paths(model):
    with pytest.raises(SolveError):
        model(-1e4, 0, model.simulator.paths(START, 2))


def test_the_residual_falls_as_the_root_of_dt_only_with_both_corrections(model):
    study = residual_study(PROBLEM, model.operator.solve_members(PROBLEM, [1]), 1, start=START, count=200)
    assert study.corrected.slope == pytest.approx(0.5, abs=0.07)
    # Ito's isometry gives the mean square dt / 2 E int |sigma Hess(u) sigma|^2 dt, and Hess(u) = -u k k'.
    paths = model.simulator.paths(START, 1000)
    integral = (Exact().evaluate(paths.X)[1] ** 2).sum() * model.simulator.dt / len(paths)
    expected = 2 * ([2, 1] @ GAMMA @ [2, 1]) * np.sqrt(study.dts[-1] * integral / 2) / A[1, 0]
    assert study.corrected.residuals[-1] == pytest.approx(expected, rel=0.2)
    for printed in (study.printed_sign, study.printed_z):
        assert abs(printed.slope) < 0.1
        assert printed.residuals[-1] > 10 * study.corrected.residuals[-1]


def test_theorem_1s_measure_finds_known_errors_in_y_and_z_separately():
    errors = PathErrors(PROBLEM, Exact(), count=32)
    found = errors.measure(Exact((1.01, 0.98)))
    assert (found.y.value, found.z.value) == pytest.approx((0.01, 0.02))
    assert errors.measure(Exact((np.nan, 1))).y.value == np.inf


def test_path_errors_are_each_members_own_and_a_constant_member_has_no_z_to_divide_by():
    def planes(heights, slopes):
        def evaluate(points, order=0):
            values = np.outer(slopes, np.ones(len(points)))
            return values[..., None] * [1, 0] if order else np.c_[heights] + values * points[:, 0]

        return SimpleNamespace(evaluate=evaluate)

    errors = PathErrors(PROBLEM, planes([1, 0, 1], [1, 1e-3, 1e-16]), count=8)
    lazy = errors.measure(planes([1, 0, 1], [1, 0, 0]))
    assert (lazy.y.value, lazy.z.value) == pytest.approx((1, 1))
    assert errors.measure(planes([1, 0, 1], [1, 1e-3, 1e-6])).z.value == pytest.approx(1e-6)


def test_theorem_1s_intervals_cover_the_value_from_many_paths(family):
    value = PathErrors(PROBLEM, Exact(), count=2000, seed=99).measure(family).z.value
    intervals = [PathErrors(PROBLEM, Exact(), 64, seed).measure(family).z for seed in range(10)]
    assert sum(each.low <= value <= each.high for each in intervals) >= 8
    assert max(each.high / each.low for each in intervals) < 2


def test_the_operator_reaches_1e_4_along_paths_against_the_reference(family):
    found = PathErrors(PROBLEM, fbno_reference.solve(PROBLEM, 1e-7, range(4))).measure(family)
    assert max(found.y.high, found.z.high) < 1e-4


def test_branching_the_reference_and_the_fbno_agree_on_a_nonlinear_y0():
    problem = PROBLEM.replace(family=None, exact=None, alpha="(2 + x)*u^2 - u^3", f0="-0.5", g="0.3 + 0.2*y")
    estimate = branching_estimate(problem, start=START, count=20_000)
    model = FBNO(fbno_operator.build(problem))
    y0 = model("-0.5", "0.3 + 0.2*y", model.simulator.paths(START, 1)).Y[0, 0].item()
    assert y0 == pytest.approx(fbno_reference.solve(problem).evaluate(START)[0, 0], rel=2e-4)
    assert abs(estimate.y0 - y0) < 3 * estimate.stderr
    linear = fbno_reference.solve(problem.replace(alpha="0")).evaluate(START)[0, 0]
    assert abs(estimate.y0 - linear) > 10 * estimate.stderr


def test_branching_handles_absorption():
    problem = Problem(domain=Ball(radius=1), equation=Equation(alpha="-9*u", g="1"))
    estimate = branching_estimate(problem, count=5000)
    assert abs(estimate.y0 - 3 / np.sinh(3)) < 3 * estimate.stderr < 0.03


@pytest.mark.parametrize(
    ("alpha", "error"),
    [("exp(u)", InputError), ("7*u", InfiniteVarianceError), ("-30*u^2", InfiniteVarianceError)],
)
def test_branching_refuses_problems_that_have_a_solution_but_no_estimate(alpha, error):
    with pytest.raises(error):
        branching_estimate(Problem(domain=Ball(radius=1), equation=Equation(alpha=alpha, f0="-1")))
