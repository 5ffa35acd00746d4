"""What is done for speed, against the plain way."""

import numpy as np
import pytest
from scipy.special import jn_zeros

from fbno_problem import Ball, Family, Shell
from fbno_reference import Discretisation, Ladder, adapt, solve
from fbno_reference.accuracy.measures import Norms
from fbno_reference.mesh.element import element, product_rule
from fbno_reference.mesh.generate import Sizes, generate
from fbno_reference.mesh.models import model_of
from fbno_reference.mesh.tabulation import SumFactorisation
from fbno_reference.solver.expressions import _cos, _sin
from known import problem, relative

DISC, BALL = Ball(radius=1, dimension=2), Ball(radius=1)
WAVES = problem(DISC, Family(size=8, parameters={"k": (1, 3)}), alpha="u^2", f0="-cos(k*x + y)", g="0.1*y")


@pytest.mark.parametrize(("dimension", "degree", "side"), [(2, 2, 4), (2, 10, 60), (3, 3, 9), (3, 8, 10)])
def test_sum_factorisation_equals_the_table_of_the_basis(dimension, degree, side):
    shape, random = element(dimension, degree), np.random.default_rng(0)
    fast = SumFactorisation(shape, side)
    table = shape.table(fast.rule[0])
    local, weighted = random.normal(size=(3, shape.size)), random.normal(size=(3, len(table)))
    assert fast.values(local) == pytest.approx(local @ table.T, abs=1e-12)
    assert fast.moments(weighted) == pytest.approx(weighted @ table, abs=1e-11)


@pytest.mark.parametrize(("formula", "plain"), [(_sin, np.sin), (_cos, np.cos)])
def test_the_half_angle_formulas_are_exact_to_rounding_and_stay_within_one(formula, plain):
    turns = np.pi / 2 * np.arange(-9, 10)[:, None] + np.linspace(-1e-7, 1e-7, 1001)
    x = np.concatenate([turns.ravel(), np.linspace(-1e6, 1e6, 10_001)])
    values = formula(x)
    assert np.abs(values - plain(x)).max() < 1e-15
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


@pytest.mark.parametrize("degree", [7, 8, 9])
def test_the_norm_of_a_rough_function_on_few_curved_cells_is_that_of_a_fine_rule(degree):
    model = model_of(BALL)
    mesh = generate(model, Sizes.even(model, 1.5)).straight.curved(degree)
    local = np.random.default_rng(0).normal(size=(2, *mesh.cells.shape)) @ mesh.element.highest_terms.T
    rule = product_rule(3, degree + 4)
    expected = ((local @ mesh.element.table(rule[0]).T) ** 2 * mesh.measure(rule)[1]).sum(axis=2)
    found = Norms(mesh).squared(local)
    assert found.sum(axis=1) == pytest.approx(expected.sum(axis=1), rel=0.02)
    assert found == pytest.approx(expected, rel=0.1)


def test_a_smooth_family_gets_degree_nine_on_few_cells_and_its_estimates_cover_its_errors():
    family, eps = Family(size=8, parameters={"k": (1, 3)}), 2e-6
    waves = problem(BALL, family, alpha="u^2", exact="0.3*cos(k*x + y)*exp(z/2)")
    rows, points = waves.parameters(range(8)), BALL.interior(2000)
    meshes = adapt(waves, rows, eps, forecast=True).meshes
    assert meshes[-1].degree == 9
    assert len(meshes[-1].cells) < 100
    with Ladder(waves, meshes) as ladder:
        found = ladder.assess(rows, ladder.solve(rows, eps))
        values = ladder.top.probe(points).evaluate(found.result.coefficients)
    x, y, z = points.T
    errors = np.array([*map(relative, values, 0.3 * np.cos(rows * x + y) * np.exp(z / 2), strict=True)])
    assert (errors <= found.estimate).all()
    assert found.estimate.max() <= eps


@pytest.mark.parametrize("equation", [{"f0": "-abs(x)"}, {"alpha": "-30*sinh(u)", "g": "1"}])
def test_a_forecast_for_a_problem_that_is_not_plain_keeps_the_usual_cells(equation):
    hard = problem(DISC, **equation)
    foretold, tried = (adapt(hard, hard.parameters([0]), 1e-2, forecast=way).meshes for way in (True, False))
    assert np.array_equal(foretold[-1].nodes, tried[-1].nodes)


def test_a_forecast_takes_the_usual_cells_where_larger_ones_would_be_inverted():
    shell = problem(Shell(inner_radius=0.05, outer_radius=1), g="x")
    foretold, tried = (
        adapt(shell, shell.parameters([0]), 1e-2, forecast=way).meshes for way in (True, False)
    )
    assert np.array_equal(foretold[-1].nodes, tried[-1].nodes)
