"""What is done for speed, against the plain way."""

import numpy as np
import pytest
from scipy.special import jn_zeros

from fbno_problem import Ball, Family
from fbno_reference import Discretisation, Ladder, adapt, solve
from fbno_reference.mesh.element import element
from fbno_reference.mesh.tabulation import SumFactorisation
from fbno_reference.solver.expressions import FUNCTIONS
from known import problem

DISC = Ball(radius=1, dimension=2)
WAVES = problem(DISC, Family(size=8, parameters={"k": (1, 3)}), alpha="u^2", f0="-cos(k*x + y)", g="0.1*y")


@pytest.mark.parametrize(("dimension", "degree", "side"), [(2, 2, 4), (2, 10, 60), (3, 3, 9), (3, 8, 10)])
def test_sum_factorisation_equals_the_table_of_the_basis(dimension, degree, side):
    shape, random = element(dimension, degree), np.random.default_rng(0)
    fast = SumFactorisation(shape, side)
    table = shape.table(fast.rule[0])
    local, weighted = random.normal(size=(3, shape.size)), random.normal(size=(3, len(table)))
    assert fast.values(local) == pytest.approx(local @ table.T, abs=1e-12)
    assert fast.moments(weighted) == pytest.approx(weighted @ table, abs=1e-11)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_the_half_angle_formulas_are_exact_to_rounding_and_stay_within_one(name):
    turns = np.pi / 2 * np.arange(-9, 10)[:, None] + np.linspace(-1e-7, 1e-7, 1001)
    x = np.concatenate([turns.ravel(), np.linspace(-1e6, 1e6, 10_001)])
    values = FUNCTIONS[name](x)
    assert np.abs(values - getattr(np, name)(x)).max() < 1e-15
    assert np.abs(values).max() <= 1


def test_the_contraction_from_a_low_degree_is_the_slope_over_the_first_eigenvalue():
    found = solve(problem(DISC, alpha="2*u", f0="-cos(x)"), 1e-8)
    assert found.details["degree"] > 4
    assert found.contraction[0] == pytest.approx(2 / jn_zeros(0, 1)[0] ** 2, rel=2e-4)


@pytest.mark.parametrize("slope", [0.5, 4, -4])
def test_the_remainder_covers_what_a_resumed_iteration_leaves(slope):
    linear = problem(DISC, alpha=f"{slope}*u", f0="-cos(3*x)")
    rows = linear.parameters([0])
    meshes = adapt(linear, rows, 1e-4).meshes
    with Ladder(linear, meshes) as ladder, Discretisation(linear, meshes[-1]) as fresh:
        top, limit = ladder.solve(rows, 1e-4)[-1], fresh.solve(rows, 1e-13).coefficients
        left = fresh.system.norm(top.coefficients - limit) / fresh.system.norm(limit)
    assert left[0] <= top.remainder[0] <= 1e-4 / 4


def test_degrees_that_are_foretold_to_meet_eps_do():
    rows, eps = WAVES.parameters(range(8)), 3e-8
    choice = adapt(WAVES, rows, eps, forecast=True)
    assert choice.is_forecast
    with Ladder(WAVES, choice.meshes) as ladder:
        assert eps / 100 < ladder.assess(rows, ladder.solve(rows, eps)).estimate.max() <= eps
