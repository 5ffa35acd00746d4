"""`solve` on every shape: the true error, the estimate, derivatives, and what it refuses."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy.special import i0, j0

import fbno_problem as fp
from fbno_problem import AccuracyError, Equation, InputError, Problem, SolveError, derivative
from fbno_problem.domains import gmsh_session
from fbno_problem.expressions import evaluate
from fbno_reference import Discretisation, solve

DISC = fp.Ball(radius=1, dimension=2)
SHAPES = [
    fp.Ball(radius=1),
    fp.Ellipsoid(semi_axes=(1, 0.3, 0.6), centre=(1, 0, -1)),
    fp.Shell(inner_radius=0.4, outer_radius=1),
    fp.Torus(major_radius=0.7, minor_radius=0.35),
    fp.Capsule(radius=0.6, length=1),
    fp.Superellipsoid(semi_axes=(1, 0.8, 0.6), exponent=1.5),
    fp.Star(radius="0.6 + 0.4*z^2"),
    fp.Ellipsoid(semi_axes=(1, 0.1)),
    fp.Shell(inner_radius=0.95, outer_radius=1, dimension=2),
    fp.Capsule(radius=0.3, length=1, dimension=2),
    fp.Superellipsoid(semi_axes=(1, 0.7), exponent=6),
    fp.Star(radius="1 + 0.3*(4*x^3 - 3*x)", dimension=2),
    fp.Ellipsoid(semi_axes=(0.5, 0.5, 0.5, 1)),
    fp.Shell(inner_radius=0.5, outer_radius=1, dimension=4),
    fp.Capsule(radius=0.6, length=1, dimension=5),
    fp.Star(radius="0.7 + 0.3*x5^2", dimension=5),
]


def check_error(found, truth, eps):
    points, weights = found.quadrature(30_000)
    true = truth(points)
    error = np.sqrt(weights @ (found.evaluate(points)[0] - true) ** 2 / (weights @ true**2))
    assert error <= eps
    assert 1 / 3 <= found.error_estimate[0] / error <= 30


@pytest.mark.parametrize("domain", SHAPES, ids=lambda domain: f"{domain.shape}-{domain.dimension}")
def test_values_and_derivatives_match_a_manufactured_solution_up_to_the_boundary(domain):
    d = domain.dimension
    across = "x1" if d <= 3 else " + ".join(f"x{k}^2" for k in range(1, d))
    gamma = np.eye(d) + 0.3 if d <= 3 else np.diag([*[0.7] * (d - 1), 1.5])
    equation = Equation(gamma=gamma, alpha="0.5*u^2", exact=f"0.5 + 0.3*sin({across} + 2*x{d})")
    problem, eps = Problem(domain=domain, equation=equation), 1e-4 if d == 3 else 1e-6
    found = solve(problem, eps)
    check_error(found, lambda points: evaluate(problem.exact, points), eps)
    points, weights = found.quadrature(5000)
    assert domain.contains(points).all()
    assert weights.sum() == pytest.approx(domain.volume, rel=3e-3)

    points = np.vstack([domain.interior(500), domain.boundary(500).points])
    slopes = [derivative(problem.exact, name) for name in fp.coordinates(d)]
    gradient = np.column_stack([evaluate(slope, points) for slope in slopes])
    hessian = [[evaluate(derivative(slope, name), points) for name in fp.coordinates(d)] for slope in slopes]
    assert found.evaluate(points)[0] == pytest.approx(evaluate(problem.exact, points), abs=20 * eps)
    assert found.evaluate(points, 1)[0] == pytest.approx(gradient, abs=300 * eps)
    assert np.abs(found.evaluate(points, 2)[0] - np.transpose(hessian)).mean() < 3 * eps**0.5


def test_derivatives_on_the_axis_in_four_dimensions():
    found = solve(Problem(domain=fp.Ball(radius=1, dimension=4), equation=Equation(f0="-8")), 1e-8)
    assert found.evaluate([[0, 0, 0, 0.5]], 1)[0, 0] == pytest.approx([0, 0, 0, -1], abs=1e-5)
    assert found.evaluate([[0, 0, 0, 0.5]], 2)[0, 0] == pytest.approx(-2 * np.eye(4), abs=1e-4)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(-1e5, 1e5), st.floats(-9, 9), st.floats(0.2, 1), st.floats(-0.6, 0.6))
def test_units_and_position_do_not_matter(size, offset, diffusion, aspect, skew):
    axes, gamma = 10**size * np.array([1, aspect]), 10**diffusion * np.array([[1, skew], [skew, 0.5]])
    domain = fp.Ellipsoid(semi_axes=tuple(axes), centre=(offset * axes[0], -axes[0]))
    found = solve(Problem(domain=domain, equation=Equation(gamma=gamma, f0="-1")), 1e-6)
    points = domain.interior(200)
    peak = 1 / (2 * (np.diag(gamma) / axes**2).sum())  # Dynkin's formula
    exact = 1 - (((points - domain.origin) / axes) ** 2).sum(axis=1)
    assert found.evaluate(points)[0] / peak == pytest.approx(exact, abs=1e-5)


def test_a_millimetre_cube_far_from_the_origin_is_solved_and_reported_as_not_c1(tmp_path):
    with gmsh_session({}) as gmsh:
        gmsh.model.occ.addBox(5, 5, 5, 1e-3, 1e-3, 1e-3)
        gmsh.model.occ.synchronize()
        gmsh.write(str(tmp_path / "cube.brep"))
    found = solve(
        Problem(domain=fp.Solid(path=str(tmp_path / "cube.brep")), equation=Equation(f0="-1e6")), 1e-3
    )
    assert found.details["regularity"] == "not C1"
    assert found.evaluate([[5.0005] * 3])[0, 0] == pytest.approx(0.0562128, rel=3e-3)  # by Fourier series


def test_a_ball_from_a_step_file_has_the_exit_time_of_a_ball(tmp_path):
    with gmsh_session({}) as gmsh:
        gmsh.model.occ.addSphere(10, 0, 0, 3)
        gmsh.model.occ.synchronize()
        gmsh.write(str(tmp_path / "ball.step"))
    found = solve(
        Problem(domain=fp.Solid(path=str(tmp_path / "ball.step")), equation=Equation(f0="-6")), 1e-5
    )
    check_error(found, lambda x: 9 - ((x - [10, 0, 0]) ** 2).sum(axis=1), 1e-5)


def test_a_source_narrower_than_the_first_mesh_is_found():
    # Its mass is 0.1 pi / 5. Outside its support it acts as a point source, whose image is at 1 / 0.43.
    bump = "0.1*1e4*max(0, 1 - 1e4*((x - 0.43)^2 + y^2))^4"
    found = solve(Problem(domain=DISC, equation=Equation(f0=f"-4 - {bump}")), 1e-5)
    x = np.array([-0.5, 0, 0.8])
    exact = 1 - x**2 + 0.01 * np.log(np.abs((1 - 0.43 * x) / (x - 0.43)))
    assert found.evaluate(np.column_stack([x, 0 * x]))[0] == pytest.approx(exact, abs=5e-5)


def test_boundary_data_narrower_than_the_first_mesh_are_found():
    problem = Problem(domain=DISC, equation=Equation(g="1 + max(0, 1 - 1e4*((x - 0.6)^2 + (y - 0.8)^2))^4"))
    mean = 1 + 0.01 * (256 / 315) / (2 * np.pi)
    assert solve(problem, 1e-5).evaluate([[0, 0]])[0, 0] == pytest.approx(mean, abs=3e-5)


@pytest.mark.parametrize(
    ("equation", "exact"),
    [
        (Equation(alpha="-900*u", g="1"), lambda r: i0(30 * r) / i0(30)),
        (Equation(alpha="16*u", g="1"), lambda r: j0(4 * r) / j0(4)),
        (Equation(alpha="-40*log(u)", exact="2 - x^2 - y^2"), lambda r: 2 - r**2),
    ],
    ids=["boundary layer", "above the first eigenvalue", "undefined at zero"],
)
def test_newton_takes_over_where_picard_diverges(equation, exact):
    found = solve(Problem(domain=DISC, equation=equation), 1e-6)
    assert found.details["method"] == "newton"
    assert found.contraction[0] > 1
    check_error(found, lambda x: exact(np.linalg.norm(x, axis=1)), 1e-6)


def test_zero_data_give_zero():
    found = solve(Problem(domain=DISC, equation=Equation(alpha="u^3")))
    assert not found.evaluate(DISC.interior(10)).any()


def test_data_that_exist_only_on_the_closed_domain_are_enough():
    ring = fp.Shell(inner_radius=0.5, outer_radius=1, dimension=2)
    equation = Equation(alpha="u^2*(x^2 + y^2 - 0.25)^2.5", exact="(x^2 + y^2 - 0.25)^4.5")
    problem = Problem(domain=ring, equation=equation)
    check_error(solve(problem, 1e-5), lambda x: evaluate(problem.exact, x), 1e-5)


def test_an_eps_out_of_reach_says_what_was_reached():
    problem = Problem(domain=DISC, equation=Equation(f0="sin(40*x)"))
    with pytest.raises(AccuracyError, match=r"got to \d\.\de-0\d .* limit of 3,000 unknowns"):
        solve(problem, 1e-10, max_unknowns=3000)
    with pytest.raises(AccuracyError, match="rounding"):
        solve(problem.replace(f0="-1"), 1e-16)


@pytest.mark.parametrize("limit", [2500, 3000])
def test_what_was_reached_is_the_best_mesh_and_not_the_last(limit):
    lines = []
    with pytest.raises(AccuracyError) as refusal:
        solve(
            Problem(domain=DISC, equation=Equation(f0="sin(6*x)")),
            1e-9,
            progress=lines.append,
            max_unknowns=limit,
        )
    assert f"got to {min(float(line.split()[-1]) for line in lines[1:]):.1e} " in str(refusal.value)


def test_the_member_without_a_solution_is_named():
    family = fp.Family(size=8, parameters={"a": (0.1, 3)})
    problem = Problem(domain=DISC, equation=Equation(alpha="exp(u)", g="a"), family=family)
    first = (problem.parameters(range(8)) > np.log(2)).argmax()  # Liouville: e^a is at most 2
    with pytest.raises(SolveError, match=f"member {first}: no solution"):
        solve(problem, members=range(8))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("f0", {"f0": "x1"}),
        ("g", {"g": "x1*x2"}),
        ("alpha", {"alpha": "x3*u^2"}),
        ("gamma", {"gamma": np.diag([1, 2, 1, 1])}),
        ("the ellipsoid", {"domain": fp.Ellipsoid(semi_axes=(1, 0.9, 1, 1))}),
    ],
)
def test_four_dimensions_without_symmetry_are_refused(name, change):
    problem = Problem(domain=fp.Ball(radius=1, dimension=4), equation=Equation(f0="-1")).replace(**change)
    with pytest.raises(InputError, match=f"symmetric about the x4 axis.* changes {name}"):
        solve(problem)


@pytest.mark.parametrize(
    ("alpha", "f0"), [("u^2", "-1"), ("exp(u)", "0.1*x"), ("-40*u^3", "-5"), ("u^2", "-6.5")]
)
def test_a_degree_that_goes_on_from_the_one_below_ends_where_a_fresh_start_does(alpha, f0):
    problem = Problem(domain=DISC, equation=Equation(alpha=alpha, f0=f0, g="0.1*y"))
    found, points = solve(problem, 1e-7), DISC.interior(100)
    with Discretisation(problem, found.parts[0].mesh) as fresh:
        cold = fresh.probe(points).evaluate(fresh.solve(problem.parameters([0]), 1e-12).coefficients)
    assert np.linalg.norm(found.evaluate(points) - cold) <= 3e-9 * np.linalg.norm(cold)
