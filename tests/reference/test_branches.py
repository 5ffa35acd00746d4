"""Which solution the reference gives, against closed forms and symmetry."""

import numpy as np
import pytest
from scipy.special import j0

from fbno_problem import Ball, Family, SolveError
from fbno_reference import Discretisation, candidates, solve
from known import EXPECTED, case, problem

DISC, CENTRE = Ball(radius=1, dimension=2), [[0, 0]]


def centre(found):
    return found.evaluate(CENTRE)[:, 0]


def test_each_member_of_a_family_goes_to_the_well_on_its_side():
    family = Family(size=8, parameters={"a": (-0.3, 0.3)})
    allen_cahn = problem(DISC, family, gamma=0.01, alpha="u - u^3", g="a")
    found = solve(allen_cahn, 1e-3, range(8))
    assert centre(found) == pytest.approx(np.sign(allen_cahn.parameters(range(8))[:, 0]), abs=5e-3)
    assert found.stable.all()


def test_a_limit_of_picards_iteration_in_another_well_is_not_taken():
    # alpha is a hat of height 30 between u = 0 and u = 1, and 40 above u = 3. Picard's first step jumps to 7.5.
    alpha = "30*max(0, 1 - abs(u)) + 40*max(0, min(1, u - 2))"
    assert 0.9 < centre(solve(problem(DISC, alpha=alpha), 1e-3))[0] < 1


def test_a_small_bias_decides_the_way_past_a_saddle():
    found = solve(problem(DISC, gamma=0.01, alpha="u - u^3", g="0.1*x - 1e-4"), 1e-3)
    assert centre(found) == pytest.approx(-1, abs=5e-3)


def test_a_front_between_two_wells_is_found():
    found = solve(problem(DISC, gamma=0.004, alpha="u - u^3", g="x"), 1e-3)
    x = np.array([-0.4, -0.05, 0, 0.1])
    assert found.evaluate(np.column_stack([x, 0 * x]))[0] == pytest.approx(np.tanh(x / 0.008**0.5), abs=1e-2)
    assert found.stable[0]


@pytest.mark.parametrize(("guess", "sign"), [("0.1", 1), ("-0.1", -1), ("-2", -1)])
def test_a_guess_is_where_the_flow_starts(guess, sign):
    found = solve(problem(DISC, gamma=0.01, alpha="u - u^3", g="0", guess=guess), 1e-3)
    assert centre(found) == pytest.approx(sign, abs=5e-3)


@pytest.mark.parametrize(("height", "expected"), [(4.8, 0.00252), (5.7, 4.343)])
def test_a_spark_ignites_only_above_its_threshold(height, expected):
    # By finite volumes in the radius, the threshold is 5.28. Either end is smooth, but the way there is not.
    spark = problem(DISC, alpha="20*u^2/(1 + u^2)", f0="-0.01", guess=f"{height}*exp(-(x^2 + y^2)/0.02)")
    assert centre(solve(spark, 1e-3)) == pytest.approx(expected, rel=5e-3)


def test_a_guess_near_an_unstable_solution_gives_it_marked():
    # Liouville's two solutions are 2 log((1 + b) / (1 + b r^2)), with 8 b = (1 + b)^2.
    for guess, b, stable in ((None, 3 - 8**0.5, True), ("3.5*(1 - x^2 - y^2)", 3 + 8**0.5, False)):
        found = solve(problem(DISC, alpha="exp(u)", guess=guess), 1e-6)
        assert centre(found) == pytest.approx(2 * np.log(1 + b), rel=1e-5)
        assert found.stable[0] == stable


@pytest.mark.parametrize(("k", "stable"), [(2.3, True), (2.5, False), (12, False)])
def test_a_linear_alpha_has_one_solution_which_is_stable_below_the_first_eigenvalue(k, stable):
    found = solve(problem(DISC, alpha=f"{k**2}*u", g="1"), 1e-5)
    assert centre(found) == pytest.approx(1 / j0(k), rel=1e-4)
    assert found.stable[0] == stable


def test_a_flow_that_starts_at_an_unstable_state_stays_there():
    found = solve(problem(DISC, alpha="10*u*(1 - u)"))
    assert (centre(found)[0], found.stable[0]) == (0, False)


def test_the_least_seed_grows():
    small = centre(solve(case("branch-fisher-kpp").replace(g="1e-12"), 1e-5))
    assert small == pytest.approx(EXPECTED["branch-fisher-kpp"]["u"][0], abs=2e-3)


def test_a_guess_may_decay_to_zero():
    assert not centre(solve(problem(DISC, alpha="u^2", guess="1"))).any()


def test_a_flow_that_blows_up_has_no_solution_even_if_another_branch_exists():
    with pytest.raises(SolveError, match=r"blows up.*give a guess"):
        solve(case("branch-fisher-kpp").replace(g="-0.01"))


@pytest.mark.parametrize("alpha", ["-16*sqrt(u)", "-16*max(u, 0)^0.5"])
def test_a_dead_core_is_solved_to_many_digits(alpha):
    points = DISC.interior(200)
    u = solve(problem(DISC, alpha=alpha, g="1"), 1e-6).evaluate(points)[0]
    assert u == pytest.approx((points**2).sum(axis=1) ** 2, abs=3e-6)


@pytest.mark.parametrize("data", [{"g": "-1e-3", "f0": "-1"}, {"g": "0.1", "f0": "1"}])
def test_a_u_for_which_alpha_is_undefined_is_no_solution(data):
    with pytest.raises(SolveError, match="alpha is defined"):
        solve(problem(DISC, alpha="u^1.5", **data), 1e-3)


def test_an_alpha_that_overflows_at_the_start_is_solved():
    found = solve(problem(DISC, alpha="-sinh(u)", f0="-4000"), 1e-3)
    assert centre(found) == pytest.approx(np.arcsinh(4000), rel=1e-3)


def test_the_fold_of_a_coarse_mesh_is_not_believed():
    # Away from the boundary, u'' = -k u^2 has the solution -6 / (k (distance + c)^2).
    found, k = solve(problem(DISC, alpha="1e3*u^2", g="-1"), 1e-3), 1e3
    assert found.evaluate([[0.98, 0]])[0, 0] == pytest.approx(
        -6 / (k * (0.02 + (6 / k) ** 0.5) ** 2), rel=0.03
    )


@pytest.mark.parametrize(("k", "saturation"), [(50, 0.1), (20, 0.01), (10, 1e-6)])
def test_michaelis_menten_uptake_does_not_jump_over_its_pole(k, saturation):
    # 0 is a subsolution, so the flow from 1 stays above it. Beyond the pole lies a solution near 1 - k / 4.
    found = solve(problem(DISC, alpha=f"-{k}*u/({saturation} + u)", g="1"), 1e-2)
    assert centre(found) == pytest.approx(0, abs=1e-3)


def test_a_pole_is_not_crossed_where_no_sign_shows_that_u_stays_positive():
    assert centre(solve(problem(DISC, alpha="-50*u/(0.1 - u)", g="-1"), 1e-2)) == pytest.approx(0, abs=1e-3)


def test_a_narrow_band_of_reaction_holds_the_flow_below_it():
    flame = problem(DISC, alpha="-2e4*max(0, (u - 0.2)*(0.35 - u))", g="1", guess="0")
    with Discretisation(flame, next(mesh for mesh in candidates(flame) if len(mesh.nodes) > 2500)) as solver:
        u = solver.probe(CENTRE).evaluate(solver.solve(flame.parameters([0]), 1e-4).coefficients)
    assert u[0, 0] == pytest.approx(0.2, abs=2e-2)


def test_a_narrow_spot_of_growth_is_seen_where_it_vanishes_at_the_start():
    spot = problem(DISC, alpha="2e6*exp(-(x^2 + y^2)/0.001^2)*(u - u^3)")
    assert not solve(spot, 1e-2).stable[0]
    # Outside the spot u is a multiple of log(r), which is near 1 at its edge.
    assert solve(spot.replace(guess="1"), 1e-2).evaluate([[0.5, 0]])[0, 0] == pytest.approx(0.0944, abs=3e-3)
