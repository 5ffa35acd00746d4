"""The sweep's truths, against known answers and against the equations that the solvers are given."""

import numpy as np
import pytest

from fbno_problem.expressions import evaluate
from hard_problems import draw
from hard_problems.catalogue import ROUND, TRUTH_MARGIN
from hard_problems.charges import Charge, background, superposed
from hard_problems.model import Feature, Model, NoClearTruth, sphere_area
from hard_problems.quadrature import rule
from hard_problems.radial import Radial
from hard_problems.reactions import with_dead_core
from known import EXPECTED


def on_constant(centre, width):
    return superposed(
        Charge.gaussian(width).placed(np.array(centre), 1), background(1, np.zeros(len(centre)))
    )


def by_flow(dimension=2, **data):
    return Radial(dimension=dimension, **data).by_heat_flow(blow_up_is_proof=True)


def exit_time(dimension, inner):
    return Radial(dimension=dimension, inner=inner, f0="-1", features=(Feature(inner, inner),)).linear()


MODELS = {
    "branch-allen-cahn": lambda: by_flow(alpha="100*(V - V**3)", g="0.1"),
    "branch-fisher-kpp": lambda: by_flow(alpha="10*V*(1 - V)", g="0.001"),
    "branch-second-order-reaction": lambda: by_flow(alpha="-100*V**2", g="1"),
    "gelfand-near-fold": lambda: Radial(dimension=3, alpha="3.3*exp(V)").unique(),
    "strong-absorption": lambda: Radial(dimension=3, alpha="-20*V", f0="-1").unique(),
    "charge-alone": lambda: Charge.gaussian(0.01).placed(np.array([0.3, 0.2]), 1),
    "charge-on-constant": lambda: on_constant([0.3, 0.2], 0.001),
    "charge-on-constant-3d": lambda: on_constant([0.3, 0.2, 0.1], 0.005),
    "small-hole": lambda: exit_time(2, 0.02),
    "small-hole-3d": lambda: exit_time(3, 0.1),
    "dead-core": lambda: with_dead_core(2, power=0.5, core=1e-11),
}


@pytest.mark.parametrize("name", MODELS)
def test_truth_agrees_with_the_known_answer(name):
    known = EXPECTED[name]
    found = MODELS[name]().solution(np.array(known["points"], dtype=float))
    assert found == pytest.approx(known["u"], abs=known["uncertainty"] + 1e-9)


def test_flow_finds_no_solution_past_the_fold_and_gives_no_verdict_at_it():
    assert by_flow(alpha="2.1*exp(V)").solution is None
    with pytest.raises(NoClearTruth):
        by_flow(alpha="2.01*exp(V)")


def test_guess_picks_the_branch_and_a_guess_on_the_watershed_is_drawn_again():
    bistable = {"alpha": "400*V*(1 - V)*(V - 0.3)", "g": "0.01"}
    centres = [by_flow(**bistable, guess=guess).solution(np.zeros((1, 2)))[0] for guess in ("0.2", "0.6")]
    assert centres == pytest.approx([0, 1], abs=0.01)
    guesses = np.arange(0.3, 0.4, 0.01)
    with pytest.raises(NoClearTruth, match="another branch"):
        [by_flow(**bistable, guess=f"{guess}") for guess in guesses]


@pytest.mark.parametrize(("k", "stable"), [(5.7, True), (5.9, False)])
def test_stability_ends_at_the_first_eigenvalue(k, stable):
    assert Radial(dimension=2, alpha=f"{k}*V", g="1").linear().stable == stable


@pytest.mark.parametrize("dimension", [2, 3])
def test_rule_integrates_the_domain_and_a_narrow_feature(dimension):
    centre, width = np.full(dimension, 0.3), 1e-3
    model = Model(dimension=dimension, inner=0.1, solution=None, features=(Feature(0, width, centre),))
    points, weights = rule(model)
    bump = np.exp(-((points - centre) ** 2).sum(1) / width**2)
    assert weights.sum() == pytest.approx(sphere_area(dimension) / dimension * (1 - 0.1**dimension), rel=0.01)
    assert weights @ bump == pytest.approx((np.pi * width**2) ** (dimension / 2), rel=0.01)


@pytest.mark.parametrize("index", range(4 * len(ROUND)))  # the fourth round is in three dimensions
def test_truth_satisfies_the_problem_that_the_solvers_get(index):
    case = draw(0, index)
    model, place, problem = case.model, case.placement, case.problem
    if model.solution is None:
        return
    assert TRUTH_MARGIN * case.uncertainty <= case.eps
    parameters = problem.named(problem.parameters([model.member]))

    def u(x):
        return place.amplitude * model.solution((x - place.centre) / place.semi_axes)

    def at(expression, x, **symbols):
        return np.ravel(evaluate(expression, x, parameters | symbols))

    x = case.rule[0][::20]
    radii = np.linalg.norm((x - place.centre) / place.semi_axes, axis=1, keepdims=True)
    size = np.abs(u(x)).max()
    for radius in {model.inner, 1} - {0}:
        boundary = place.centre + (x - place.centre) * radius / radii
        assert np.abs(at(problem.g, boundary) - place.offset - u(boundary)).max() < 1e-7 * size

    # Along the columns of a root of gamma, div(gamma grad u) is a sum of second differences.
    step = 0.01 * min([0.1 * (1 - model.inner), *(feature.width for feature in model.features)])
    x = x[(radii[:, 0] > model.inner + step) & (radii[:, 0] < 1 - step)]
    root = np.linalg.cholesky(problem.gamma).T
    h = step / np.linalg.norm(root / place.semi_axes, axis=1).max()
    terms = [(u(x + h * row) - 2 * u(x) + u(x - h * row)) / h**2 for row in root]
    terms += [at(problem.alpha, x, u=place.offset + u(x)) + 0 * u(x), -at(problem.f0, x) + 0 * u(x)]
    assert np.linalg.norm(sum(terms)) < 2e-3 * np.linalg.norm(terms)


def test_a_problem_depends_on_its_seed_and_index_alone():
    texts = [draw(seed, index).problem.text for seed, index in ((0, 2), (0, 3), (1, 2), (0, 2))]
    assert texts[0] == texts[3]
    assert len(set(texts)) == 3
