"""What is asked for is delivered, and the estimate is honest."""

import numpy as np
import pytest

import fbno_operator
from fbno_problem import (
    AccuracyError,
    Ball,
    Capsule,
    Ellipsoid,
    Family,
    Shell,
    SolveError,
    Star,
    Superellipsoid,
    Torus,
    coordinates,
    derivative,
    parse,
)
from fbno_problem.expressions import evaluate
from known import EXPECTED, FULL_GAMMA, case, problem, relative

TIGHTER = (
    "exit-time-ellipsoid",
    "lane-emden-2",
    "lane-emden-5-anisotropic-ellipsoid",
    "flat-data-radial",
    "flat-data-nonradial",
)
BEYOND_THE_LIMITS = ("dead-core",)


@pytest.mark.parametrize("name", BEYOND_THE_LIMITS)
def test_a_known_answer_beyond_the_limits_is_refused(name):
    with pytest.raises(AccuracyError, match=r"narrow feature|out of reach"):
        fbno_operator.solve(case(name), 1e-4)


@pytest.mark.parametrize(
    "name", [name for name, known in EXPECTED.items() if "u" in known and name not in BEYOND_THE_LIMITS]
)
def test_known_answers(name):
    known, eps = EXPECTED[name], 1e-5 if name in TIGHTER else 1e-4
    solution = fbno_operator.solve(case(name), eps)
    error = np.abs(solution.evaluate(known["points"])[0] - known["u"]).max()
    assert error <= 10 * eps * np.abs(known["u"]).max() + known["uncertainty"]
    assert solution.error_estimate[0] <= eps
    if "picard_factor" in known:
        assert solution.contraction[0] == pytest.approx(known["picard_factor"], abs=5e-3)


def test_no_solution_gives_no_numbers():
    with pytest.raises(SolveError, match="does not converge"):
        fbno_operator.build(case("quadratic-no-solution"))


SHAPES = {
    "ellipsoid": (Ellipsoid(semi_axes=(1, 0.8, 0.6)), FULL_GAMMA, 1e-7),
    "flat ellipsoid": (Ellipsoid(semi_axes=(1, 1, 0.1)), 1, 1e-5),
    "shell": (Shell(inner_radius=0.4, outer_radius=1), FULL_GAMMA, 1e-4),
    "torus": (Torus(major_radius=0.7, minor_radius=0.35), 1, 1e-4),
    "peanut": (Star(radius="0.6 + 0.4*z^2"), FULL_GAMMA, 1e-5),
    "capsule": (Capsule(radius=0.6, length=1), 1, 1e-4),
    "superellipsoid": (Superellipsoid(semi_axes=(1, 0.8, 0.6), exponent=1.5), 1, 1e-4),
    "annulus": (Shell(inner_radius=0.3, outer_radius=1, dimension=2), [[2, 1], [1, 1]], 1e-7),
    "stadium": (Capsule(radius=0.4, length=1, dimension=2), 1, 1e-7),
    "flower": (Star(radius="1 + 0.3*(x^3 - 3*x*y^2)", dimension=2), 1, 1e-7),
    "rounded diamond": (Superellipsoid(semi_axes=(1, 0.5), exponent=1.5), 1, 1e-6),
}


@pytest.mark.parametrize(("domain", "gamma", "eps"), SHAPES.values(), ids=SHAPES)
def test_every_shape_meets_eps_with_an_estimate_within_its_bounds(domain, gamma, eps):
    task = problem(
        domain, gamma=gamma, alpha="(1 + x)*u^2 - u^3", exact=f"0.4*cos(2*x + y)/(3 + x{domain.dimension})"
    )
    solution, points = fbno_operator.solve(task, eps), domain.interior(3000, seed=11)
    error = relative(solution.evaluate(points)[0], evaluate(task.exact, points))
    assert error <= eps
    assert error / 3 <= solution.error_estimate[0] <= 30 * error


def test_units_and_position_do_not_matter():
    def solved(size, centre):
        x, z = f"(x - {centre[0]})/{size}", f"(z - {centre[2]})/{size}"
        domain = Ellipsoid(semi_axes=np.array([1, 0.8, 0.6]) * size, centre=centre)
        task = problem(
            domain, gamma=np.array(FULL_GAMMA) * size**2, alpha="u^2", f0=f"-cos({x})", g=f"0.3*{z}"
        )
        return fbno_operator.solve(task, 1e-6).evaluate(
            np.array([[0, 0, 0], [0.5, 0.2, -0.3]]) * size + centre
        )

    assert solved(1e-3, (40, -7, 100)) == pytest.approx(solved(1, (0, 0, 0)), rel=2e-6)


def test_gradients_and_hessians_agree_with_a_closed_form_up_to_the_boundary():
    task = case("lane-emden-5-anisotropic-ellipsoid")  # g is the solution everywhere
    solution = fbno_operator.solve(task, 1e-8)
    points = np.vstack([task.domain.interior(100), task.domain.boundary(100).points])
    slopes = [derivative(task.g, name) for name in coordinates(3)]
    gradient = np.stack([evaluate(slope, points) for slope in slopes], axis=-1)
    hessian = np.stack(
        [[evaluate(derivative(slope, name), points) for slope in slopes] for name in coordinates(3)]
    ).T
    assert np.abs(solution.evaluate(points, 1)[0] - gradient).max() < 2e-6
    assert np.abs(solution.evaluate(points, 2)[0] - hessian).max() < 1e-4


DISC = Ball(radius=1, dimension=2)
FAMILY = problem(
    DISC, Family(size=200, parameters={"a": (0.5, 2), "k": (1, 3)}), alpha="u^2", f0="-a*cos(k*x)", g="0.1*y"
)


@pytest.fixture(scope="module")
def operator():
    return fbno_operator.build(FAMILY, 1e-5)


@pytest.mark.parametrize(
    ("f0", "g"),
    [
        ("-cos(14*x)", "0"),
        ("-1 - 40*max(0, 1 - ((x - 0.31)^2 + y^2)/0.0004)^2", "0"),
        ("-1", "exp(-((x - 1)^2 + y^2)/0.0001)"),
        ("-1", "abs(y)"),
        ("-4", "0.1"),
        ("-40", "0"),
    ],
    ids=[
        "oscillating",
        "a bump between the nodes",
        "a spike on the boundary",
        "a kink",
        "slow to contract",
        "no solution",
    ],
)
def test_inputs_it_was_not_built_for_are_flagged_and_refused(operator, f0, g):
    solutions = operator.solve(["-1", f0], ["0", g])
    assert solutions.ok.tolist() == [True, False]
    with pytest.raises(SolveError, match=r"1 of 2 inputs \(rows \[1\]\)"):
        operator(["-1", f0], ["0", g], [[0, 0]])


def test_a_member_that_diverges_or_is_not_finite_gives_nan_and_spares_the_rest(operator):
    values = operator.solve([-1, -40, np.nan], 0).evaluate([[0, 0]])[:, 0]
    assert values[0] == pytest.approx(operator(-1, 0, [[0, 0]]).item())
    assert np.isnan(values[1:]).all()


def test_zero_data_give_zero(operator):
    assert operator(0, 0, [[0.2, 0.1]]).item() == 0


def test_the_whole_family_meets_eps(operator):
    points = DISC.interior(500)
    solutions = operator.solve_members(FAMILY, range(200))
    truth = fbno_operator.build(FAMILY, 1e-9).solve_members(FAMILY, range(200)).evaluate(points)
    errors = np.linalg.norm(solutions.evaluate(points) - truth, axis=1) / np.linalg.norm(truth, axis=1)
    assert solutions.ok.all()
    assert (errors / 3 <= solutions.error_estimate).all()
    assert (solutions.error_estimate <= 30 * errors).all()


def test_the_specialised_form_is_the_network_and_passes_on_strangers(operator):
    points = DISC.interior(300)
    fast = fbno_operator.specialise(operator, points)
    assert len(fast.source.points) < len(operator.green.grid.nodes) / 2
    whole = operator.solve_members(FAMILY, range(200)).evaluate(points)
    found = fast(FAMILY.parameters(range(200))).numpy()
    assert (np.linalg.norm(found - whole, axis=1) / np.linalg.norm(whole, axis=1)).max() < 0.5e-5
    assert relative(fast([[1, 0]]), operator(-1, "0.1*y", points).numpy()) < 0.5e-5
    for stranger in ([1, 14], [40, 1]):
        with pytest.raises(SolveError):
            fast([stranger])


def test_an_eps_out_of_reach_says_what_was_reached():
    with pytest.raises(AccuracyError, match=r"out of reach .* gets to \d\.\de-1\d"):
        fbno_operator.build(problem(DISC, alpha="u^2", f0="-cos(x)"), 1e-16)


def test_an_expression_in_a_parameter(operator):
    expression = parse("-a", 2, ["a"])
    assert operator(expression, 0, [[0, 0]], parameters={"a": [1, 2]}) == pytest.approx(
        operator([-1, -2], 0, [[0, 0]])
    )
