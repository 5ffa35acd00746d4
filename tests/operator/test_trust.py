"""An answer that passes is right: beside holes, under narrow data, on the flow's branch, and above an offset."""

import numpy as np
import pytest
import torch
from scipy.special import exp1

import fbno_operator
from fbno_operator.green.convolution import Convolution
from fbno_problem import AccuracyError, Ball, Family, Shell, SolveError, coordinates, derivative
from fbno_problem.expressions import evaluate
from fbno_verification.protocol import inputs
from known import FULL_GAMMA, case, problem, relative

DISC = Ball(radius=1, dimension=2)
POINTS = DISC.interior(4000, seed=5)
ROUNDING = 1e-12
CHARGE = "exp(-((x - 0.3)^2 + (y - 0.2)^2)/0.001^2)/(pi*0.001^2)"


def gradient(expression, points):
    names = coordinates(points.shape[1])
    return np.stack([evaluate(derivative(expression, name), points) for name in names], axis=-1)


@pytest.fixture(scope="module")
def operator():
    return fbno_operator.build(problem(DISC, alpha="-u^3", f0=-1, g="0.1*y"))


@pytest.mark.parametrize("hole", [0.002, 0.02, 0.2, 0.5])
@pytest.mark.parametrize("dimension", [2, 3])
def test_the_exit_time_from_a_shell_with_any_hole(dimension, hole):
    shell = Shell(inner_radius=hole, outer_radius=1, dimension=dimension)
    solution, points = fbno_operator.solve(problem(shell, f0=-1)), shell.interior(4000, seed=5)
    r = np.linalg.norm(points, axis=1)
    harmonic = np.log(r) / np.log(hole) if dimension == 2 else (1 / r - 1) / (1 / hole - 1)
    error = relative(solution.evaluate(points)[0], (1 - r**2 - (1 - hole**2) * harmonic) / (2 * dimension))
    assert error <= 1e-4
    assert error / 3 <= solution.error_estimate[0] <= 30 * max(error, ROUNDING)
    assert np.abs(solution.evaluate(shell.boundary(200).points)).max() < 1e-4


def test_the_estimate_allows_for_a_source_that_is_singular_at_a_small_hole():
    hole, eps = 0.005, 1e-2
    shell, k = Shell(inner_radius=hole, outer_radius=1), 0.6
    task = problem(shell, alpha=f"-{k**2}*u", g=f"(1 - x^2 - y^2 - z^2)/(1 - {hole}^2)")
    solution = fbno_operator.solve(task, eps)
    # Evenly in the radius, which weighs r u as the L2 norm weighs u.
    directions, r = np.random.default_rng(0).normal(size=(4000, 3)), np.linspace(hole, 1, 4000)
    points = directions * (r / np.linalg.norm(directions, axis=1))[:, None]
    error = relative(r * solution.evaluate(points)[0], hole * np.sinh(k * (1 - r)) / np.sinh(k * (1 - hole)))
    assert error <= solution.error_estimate[0] <= eps


@pytest.mark.parametrize(("gamma", "hole"), [([[2, 1], [1, 1]], 0.005), (FULL_GAMMA, 0.1)])
def test_beside_a_hole_the_returned_function_solves_the_equation(gamma, hole):
    shell = Shell(inner_radius=hole, outer_radius=1, dimension=len(gamma))
    task = problem(shell, gamma=gamma, alpha="-u^2", f0="-1", g="0.2*x + 0.1")
    solution, edge = fbno_operator.solve(task, 1e-3), shell.boundary(400).points
    assert np.abs(solution.evaluate(edge)[0] - evaluate(task.g, edge)).max() < 3e-3
    near = edge[np.linalg.norm(edge, axis=1) < 0.5]
    points = np.vstack([1.2 * near, 3 * near, shell.interior(200)])
    diffusion = np.einsum("pij,ij->p", solution.evaluate(points, 2)[0], task.gamma)
    assert np.abs(diffusion - solution.evaluate(points)[0] ** 2 + 1).max() < 0.05


@pytest.mark.parametrize("check", [True, False])
def test_a_saved_operator_with_a_pole_inside_loads_and_gives_no_answer(operator, tmp_path, check):
    fbno_operator.save_operator(operator, tmp_path / "op.safetensors")
    broken = fbno_operator.load_operator(tmp_path / "op.safetensors")
    broken.green.harmonics.poles.positions[0] = 0.1
    with pytest.raises(SolveError, match="pole inside"):
        broken(-1, 0, POINTS, check=check)


def test_the_estimate_sees_short_waves_that_the_convolution_drops(monkeypatch, build_on_grid):
    task, centre = case("charge-alone"), np.array([0.3, 0.2])
    with monkeypatch.context() as patch:
        patch.setattr("fbno_operator.green.convolution._SPARE_FACTORS", -1000)
        patch.setattr(Convolution, "whole", lambda self, _: self)
        lossy = build_on_grid(task, 1e-3)
    lossy = lossy.to(torch.float64)  # forgets what it derived
    points = DISC.interior(10_000, seed=5)
    squares, images = (((points - at) ** 2).sum(axis=1) for at in (centre, centre / (centre @ centre)))
    truth = (np.log(images * (centre @ centre) / squares) - exp1(squares / 0.01**2)) / (4 * np.pi)
    solution = lossy.solve_members(task, [0])
    error = relative(solution.evaluate(points)[0], truth)
    assert 1e-4 < error / 3 <= solution.error_estimate[0] <= 30 * error


@pytest.mark.parametrize(
    "equation",
    [{"f0": f"-{CHARGE}"}, {"f0": f"-1 - {CHARGE}"}, {"f0": -1, "alpha": f"-u*{CHARGE}"}],
    ids=["alone", "on a constant", "in alpha"],
)
def test_a_feature_that_no_grid_resolves_is_refused_at_the_first(equation, build_on_grid):
    lines = []
    with pytest.raises(AccuracyError, match=r"feature at \(0\.(3|29).*reference"):
        build_on_grid(problem(DISC, **equation), progress=lines.append)
    assert not lines


@pytest.mark.parametrize(("background", "in_alpha"), [(0, False), (1, False), (1, True)])
def test_scattered_nodes_resolve_such_a_feature(background, in_alpha):
    """Away from it, u is the background's plus a multiple of the disc's Green function."""
    equation = {"f0": -1, "alpha": f"-u*{CHARGE}"} if in_alpha else {"f0": f"-{background} - {CHARGE}"}
    centre = np.array([0.3, 0.2])
    squares, images = (((POINTS - at) ** 2).sum(axis=1) for at in (centre, centre / (centre @ centre)))
    green = (np.log(images * (centre @ centre) / squares) - exp1(squares / 0.001**2)) / (4 * np.pi)
    rest = fbno_operator.solve(problem(DISC, **equation), 1e-3).evaluate(POINTS)[0]
    rest -= background * (1 - (POINTS**2).sum(axis=1)) / 4
    # A sink's strength is u under it, which its own potential lowers: to first order in its variation, by this.
    own = (np.log((1 - centre @ centre) ** 2 / (2 * 0.001**2)) + np.euler_gamma) / (4 * np.pi)
    strength = -(1 - centre @ centre) / 4 / (1 + own) if in_alpha else 1
    assert relative(rest, strength * green) < (5e-3 if in_alpha else 2e-3)


def test_a_narrow_peak_of_alpha_in_u_is_refused_only_if_u_reaches_it():
    built = fbno_operator.build(problem(DISC, alpha="1e4*exp(-((u - 0.3)/1e-6)^2)", f0=-1))
    assert built.solve([-1, -2], 0).ok.tolist() == [True, False]


def test_a_spike_in_g_is_resolved_or_refused():
    def spike(width):
        return problem(DISC, g=f"exp(-((x - 0.6)^2 + (y - 0.8)^2)/{width}^2)")

    # At the centre, u is the mean of g.
    found = fbno_operator.solve(spike(0.001), 1e-3).evaluate([[0, 0]])
    assert found.item() == pytest.approx(0.001 / (2 * np.pi**0.5), rel=1e-3)
    with pytest.raises(AccuracyError, match=r"feature at \(0\.(6|599)"):
        fbno_operator.solve(spike(1e-5), 1e-3)


def test_a_feature_too_faint_to_matter_is_no_obstacle():
    solution = fbno_operator.solve(problem(DISC, f0=f"-1 - 1e-8*{CHARGE}"))
    assert relative(solution.evaluate(POINTS)[0], (1 - (POINTS**2).sum(axis=1)) / 4) < 1e-4


def test_a_call_flags_the_members_with_a_narrow_feature(operator):
    moving = "-1 - exp(-((x - c)^2 + y^2)/0.0001^2)/0.0001^2"
    assert operator.solve(moving, 0, parameters={"c": [5, 0.4, -5]}).ok.tolist() == [True, False, True]
    assert operator.solve([-1, f"-1 - {CHARGE}"], 0).ok.tolist() == [True, False]
    spike = "100*exp(-((x - 0.6)^2 + (y - 0.8)^2)/0.00001^2)"
    assert operator.solve(-1, [spike, 0]).ok.tolist() == [False, True]
    with pytest.raises(AccuracyError, match="narrow feature"):
        operator(-1, 0, POINTS, alpha=[0, f"-{CHARGE}"])
    with pytest.raises(AccuracyError, match="narrow feature"):
        operator(*inputs(operator.problem.replace(f0=f"-1 - {CHARGE}"), [0]), POINTS)


def test_the_specialised_form_seeks_narrow_features_in_every_row():
    family = Family(size=20, parameters={"a": (0, 1), "b": (1, 2)})
    task = problem(DISC, family, f0=f"-b - max(a - 0.99999, 0)*1e5*{CHARGE}")
    fast = fbno_operator.specialise(fbno_operator.build(task), POINTS[:50])
    assert fast.limits is not None
    assert relative(fast(a=0.5, b=2)[0], (1 - (POINTS[:50] ** 2).sum(axis=1)) / 2) < 1e-4
    with pytest.raises(AccuracyError, match=r"rows \[1\].*narrow feature"):
        fast(a=[0.5, 1], b=2)


BISTABLE = problem(DISC, gamma=0.1, alpha="u - u^3", g="0.05")


def test_the_guess_chooses_the_branch_for_each_member():
    task = BISTABLE.replace(guess="a", family=Family(size=2, parameters={"a": (-1, 1)}))
    task = task.with_members(np.array([[1.0], [-1.0]]))
    built = fbno_operator.build(task, 1e-3)
    solutions = built.solve_members(task, [0, 1])
    assert built.unsolved == [1]
    assert solutions.ok.tolist() == solutions.stable.tolist() == [True, False]
    assert solutions.evaluate([[0, 0]])[0, 0] > 0.5
    with pytest.raises(SolveError, match="heat flow"):
        built(0, 0.05, [[0, 0]], parameters={"a": -1})
    with pytest.raises(SolveError, match="heat flow"):
        fbno_operator.build(BISTABLE.replace(guess="-1"), 1e-3)


def test_a_call_that_ends_on_another_branch_is_refused():
    """Built amid negative solutions, the network starts there, and ends there for a small positive g too."""
    built = fbno_operator.build(BISTABLE.replace(alpha="sin(3*u)/3", g="-0.3"), 1e-2)
    assert built.solve(0, 0.01, check=False).evaluate([[0, 0]]) < -0.3
    solutions = built.solve(0, [-0.3, 0.01])
    assert solutions.ok.tolist() == [True, False]
    assert "heat flow" in solutions.cause
    assert solutions.declined.tolist() == [False, True]


def test_an_unstable_start_that_is_exact_is_marked(operator):
    solutions = operator.solve(0, 0, alpha=[0, [5.5, 6.0], -1])  # the first eigenvalue is 5.78
    assert solutions.ok.all()
    assert solutions.stable.tolist() == [True, False]


@pytest.mark.parametrize("offset", [0, 300, 1e6])
@pytest.mark.parametrize("alpha", ["0", "-(u - {})^3", "-sin(u - {})"])
def test_an_offset_costs_the_gradient_no_digits(alpha, offset):
    task = problem(DISC, alpha=alpha.format(offset), exact=f"{offset} + cos(8*x)/64")
    solution = fbno_operator.solve(task)
    error = relative(solution.evaluate(POINTS, 1)[0], gradient(task.exact, POINTS))
    assert error < 1e-4
    assert error / 3 <= solution.grad_error_estimate[0] <= 30 * error


def test_a_constant_solution_needs_no_fine_grid():
    solution = fbno_operator.solve(problem(DISC, alpha="300 - u", g=300))
    assert solution.evaluate(POINTS) == pytest.approx(300, rel=1e-11)
    assert solution.details["nodes"] <= 100


def test_slow_convergence_is_given_up_before_the_finest_grid():
    lines = []
    with pytest.raises(AccuracyError, match="too slow"):
        fbno_operator.build(problem(DISC, f0="-abs(x - 0.1)"), 1e-9, progress=lines.append)
    assert int(lines[-1].split()[1]) < 30_000


def test_a_root_of_a_negative_u_is_refused_for_each_member():
    built = fbno_operator.build(problem(DISC, alpha="u^1.5", f0=-1, g="1 - x^2 - y^2"), 1e-3)
    solutions = built.solve([-1, -1, 0.1], ["1 - x^2 - y^2", -1e-6, 0])
    assert solutions.ok.tolist() == [True, False, False]
    assert not solutions.declined.any()
    with pytest.raises(SolveError, match="root of a negative number"):
        built(-1, -0.001, POINTS)


HILL = "20*u^2/(1 + u^2)"
WELL = "2.5e6*exp(-((x - 0.3)^2 + y^2)/0.001^2)"


@pytest.mark.parametrize(
    "equation",
    [
        {"alpha": HILL, "f0": -0.01, "guess": "15"},
        {"alpha": "2.3*exp(u/(1 + 0.2*u))", "guess": "1000"},
        {"alpha": f"{HILL} - 80", "f0": -80.01},
        {"alpha": "200*exp(-((u - 2)/0.15)^2)", "f0": -1, "guess": "3"},
        {"alpha": f"3*{HILL}", "f0": -0.01, "guess": "500*exp(-(x^2 + y^2)/0.025^2)"},
        {"alpha": "u^2", "f0": -0.01, "guess": "1e5*exp(-(x^2 + y^2)/0.02^2)"},
        {"alpha": HILL, "f0": -0.01, "guess": "5.4*exp(-(x^2 + y^2)/0.02)"},
    ],
    ids=[
        "saturating",
        "ignition",
        "saturating, no guess",
        "a bump",
        "a peaked guess",
        "blow-up",
        "near the edge",
    ],
)
def test_a_flow_that_stops_on_an_upper_branch_is_not_taken_to_reach_the_lower(equation):
    with pytest.raises(SolveError, match="heat flow"):
        fbno_operator.solve(problem(DISC, **equation), 1e-3)


@pytest.mark.parametrize(
    ("alpha", "guess"), [(HILL, "0.1"), ("-u^3", "500*exp(-(x^2 + y^2)/0.025^2)"), ("u/(1 + u^2)", "100")]
)
def test_a_guess_that_leads_to_the_lower_branch_is_accepted(alpha, guess):
    assert fbno_operator.solve(problem(DISC, alpha=alpha, f0=-0.01, guess=guess), 1e-3).stable.all()


@pytest.mark.parametrize(
    "equation",
    [
        {"alpha": f"{WELL}*(u - 1)", "g": 1},
        {"alpha": f"{WELL}*u*(1 - u)", "guess": "0.5"},
        {"alpha": "max(0, -x)*1e4*exp(-((u - 0.37)/1e-5)^2)", "g": "y"},
        {"alpha": "exp(-20*((x + 0.4)^2 + (y - 0.37)^2))*1e4*exp(-((u - 0.37)/1e-4)^2)", "g": "y"},
    ],
    ids=["a well at an equilibrium", "a well at zero", "a layer on one side", "a layer in a patch"],
)
def test_a_narrow_feature_of_alpha_counts_wherever_alpha_vanishes(equation):
    with pytest.raises(AccuracyError, match="narrow feature"):
        fbno_operator.solve(problem(DISC, **equation), 1e-3)


@pytest.mark.parametrize(
    "equation",
    [
        {"alpha": "u^2", "f0": "-a - max(0, b + c + d - 2.9)*max(0, 0.04 - (x - 0.3)^2 - (y - 0.1)^2)^3*1e4"},
        {"alpha": HILL, "f0": "-a", "guess": "2*(b*c*d)^20"},
    ],
    ids=["a source", "a guess"],
)
def test_the_specialised_form_refuses_a_corner_that_the_operator_refuses(equation):
    family = Family(size=200, parameters={"a": (0.01, 0.02), "b": (0, 1), "c": (0, 1), "d": (0, 1)})
    fast = fbno_operator.specialise(fbno_operator.build(problem(DISC, family, **equation), 1e-3), POINTS[:2])
    assert fast(a=0.015, b=0.5, c=0.5, d=0.5).isfinite().all()
    with pytest.raises(SolveError):
        fast(a=0.015, b=0.99, c=0.99, d=0.99)


@pytest.mark.parametrize("inner", [0.9, 0.938, 0.98])
@pytest.mark.parametrize("dimension", [2, 3])
def test_both_sides_of_a_thin_shell_are_fitted(dimension, inner):
    shell = Shell(inner_radius=inner, outer_radius=1, dimension=dimension)
    solution, points = fbno_operator.solve(problem(shell, f0=-1), 1e-2), shell.interior(2000, seed=5)
    r = np.linalg.norm(points, axis=1)
    harmonic = np.log(r) / np.log(inner) if dimension == 2 else (1 / r - 1) / (1 / inner - 1)
    truth = (1 - r**2 - (1 - inner**2) * harmonic) / (2 * dimension)
    assert relative(solution.evaluate(points)[0], truth) <= 1e-2


def test_a_g_that_is_steep_across_a_thin_wall_is_no_narrow_feature():
    shell, squared = Shell(inner_radius=0.936, outer_radius=1, dimension=2), "(x^2 + y^2)"
    task = problem(shell, g=f"(1 - {squared})/(1 - 0.936^2)*(1 + x/{squared}^0.5)")
    edge = shell.boundary(200).points
    assert relative(fbno_operator.solve(task).evaluate(edge)[0], evaluate(task.g, edge)) < 1e-3
