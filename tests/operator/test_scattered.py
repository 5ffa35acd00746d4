"""The Green operator on scattered nodes: its potentials, its nodes, its fast forms and its check."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import integrate
from scipy.special import j0, j1

import fbno_operator
from fbno_operator.bases import Geometry, Patch, Potentials, choose_nodes, make_kernel, narrowed
from fbno_operator.bases.boys import boys
from fbno_operator.budget import CASCADE_SHARE
from fbno_operator.evaluate import Inputs
from fbno_problem import Ball, Ellipsoid, Family, InputError
from known import problem, relative

DISC = Ball(radius=1, dimension=2)
POINTS = DISC.interior(400, seed=9)
FAMILY = problem(
    DISC,
    Family(size=600, parameters={"a": (0.5, 2), "k": (1, 4)}),
    alpha="u^2 - 0.5*u^3",
    exact="0.3*a*cos(k*x + y)",
)
EXACT = FAMILY.values(FAMILY.exact, POINTS, FAMILY.parameters(range(600)))


@pytest.fixture(scope="module")
def operator():
    return fbno_operator.build(FAMILY, 1e-6)


def errors(found, truth):
    return np.linalg.norm(found - truth, axis=1) / np.linalg.norm(truth, axis=1)


@pytest.mark.parametrize("a", [0, 0.5, 1, 1.5, 2, 3.5])
def test_boys_function_is_its_integral(a):
    t = np.array([0, 1e-9, 0.3, 0.999, 1.001, 17.77, 41.999, 42.001, 300])

    def integral(t):  # in w, with v = w^2
        exponential = np.exp if a else np.expm1
        return integrate.quad(lambda w: 2 * w ** (2 * a - 1) * exponential(-t * w * w), 0, 1, epsabs=1e-15)[0]

    assert boys(a, torch.tensor(t)).numpy() == pytest.approx([*map(integral, t)], rel=1e-11, abs=1e-15)


@pytest.mark.parametrize("d", [2, 3, 4, 5])
def test_potentials_solve_the_equation_and_have_autograds_derivatives(d):
    gamma = np.eye(d) + 0.2
    geometry = Geometry(Ellipsoid(semi_axes=np.linspace(1, 0.6, d).tolist()), gamma)
    kernel = make_kernel(geometry, 0.5, [Patch(np.full(d, 0.1), 0.3, 2.0)])
    nodes = choose_nodes(kernel, geometry.tensor(geometry.interior(100)), 20)
    basis, t = (
        Potentials(interpolation=nodes, scale=geometry.box.scale),
        geometry.tensor(geometry.interior(7, 3)),
    )
    hessians = torch.stack([torch.stack([basis.matrix(t, (i, j)) for j in range(d)]) for i in range(d)])
    in_box = torch.tensor(geometry.matrix @ gamma @ geometry.matrix.T)
    assert torch.allclose(-torch.einsum("ij,ijpn->pn", in_box, hessians), kernel(t, nodes.nodes), atol=1e-12)

    free = t.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(basis.matrix(free).sum(), free, create_graph=True)
    (curvature,) = torch.autograd.grad(gradient[:, 0].sum(), free)
    assert torch.allclose(gradient[:, 1], basis.matrix(t, (1,)).sum(dim=1), atol=1e-11)
    assert torch.allclose(curvature, hessians[0].sum(dim=2).T, atol=1e-10)


def test_nodes_are_nested_and_a_bump_gets_a_narrower_kernel():
    geometry = Geometry(DISC, np.eye(2))
    kernel, t = make_kernel(geometry, 0.35), geometry.tensor(POINTS)
    chosen = choose_nodes(kernel, geometry.tensor(geometry.interior(2000)), 200)
    assert torch.allclose(chosen.factor.T @ chosen.factor, kernel(chosen.nodes, chosen.nodes), atol=1e-13)

    def miss(nodes, function):
        return (function(nodes.nodes) @ nodes.matrix(t) - function(t)).abs().max()

    def wave(x):
        return torch.cos(3 * x[:, 0] + x[:, 1])[None]

    def bump(x):
        return (-40 * (x - 0.1).square().sum(dim=1)).exp()[None]

    assert miss(chosen, wave) < 1e-2 * miss(chosen.leading(60), wave)
    assert narrowed(chosen, 140, wave(chosen.nodes)) is chosen
    assert narrowed(chosen, 140, bump(chosen.nodes)).kernel.rates[0] > kernel.rates[0]


def test_a_large_batch_meets_eps_and_stays_near_the_layers(operator):
    assert "kernel" in operator.ranks
    assert min(operator.cascade) < operator.ranks["kernel"] / 2
    u, solutions = operator.at(POINTS).solve_inputs(Inputs.of_members(FAMILY, range(600)))
    found = errors(u.numpy(), EXACT)
    assert solutions.ok.all()
    assert (found <= solutions.error_estimate).all()
    assert np.median(solutions.error_estimate / found) < 10
    rows = dict(zip(FAMILY.parameter_names, FAMILY.parameters(range(8)).T, strict=True))
    layers = operator.layer_by_layer(FAMILY.f0, FAMILY.g, POINTS, parameters=rows).detach().numpy()
    assert errors(u[:8].numpy(), layers).max() < 2 * CASCADE_SHARE * operator.eps


def test_the_check_sees_a_cascade_that_is_too_coarse(operator):
    solutions = operator.replace(cascade=[6]).solve_members(FAMILY, range(600))
    found = errors(solutions.evaluate(POINTS), EXACT)
    assert found.max() > 10 * operator.eps
    assert (found <= solutions.error_estimate).all()


@pytest.mark.parametrize("members", [1, 300])
@pytest.mark.parametrize(
    "exact",
    ["cos(14*x)", "0.3*exp(-300*((x - 0.3)^2 + y^2))", "0.1 + 1e-3*cos(22*y)", "0.1*log((x - 1.05)^2 + y^2)"],
    ids=["waves", "peak", "ripple", "pole nearby"],
)
def test_data_beyond_the_nodes_are_flagged_even_as_plain_functions(operator, exact, members):
    other = problem(DISC, alpha=FAMILY.equation.alpha, exact=exact)

    def plain(expression):
        return lambda x: torch.tensor(other.values(expression, x.numpy(), other.parameters([0]))).repeat(
            members, 1
        )

    truth = other.values(other.exact, POINTS, other.parameters([0]))
    for data in ((plain(other.f0), plain(other.g)), ([other.f0] * members, other.g)):
        unchecked = operator.solve(*data, check=False).evaluate(POINTS)
        assert not errors(unchecked, truth).min() < operator.eps
        assert not operator.solve(*data).ok.any()


@pytest.fixture(scope="module")
def coarse():
    return fbno_operator.build(problem(DISC, f0=-1), 1e-3)


@pytest.mark.parametrize(
    ("f0", "g"),
    [
        ("-1 - 30*(1 - tanh(24*(x - 0.37))^2)*(1 - tanh(24*(y + 0.06))^2)", 0),
        ("-1 - 100*exp(-4*((x - 0.37)^2 + (y + 0.06)^2))^24*exp(-4*((x - 0.37)^2 + (y + 0.06)^2))^24", 0),
        (-1, "exp(12*(0.6*x + 0.8*y - 1))^24"),
        (-1, "1 - tanh(17*(0.6*x + 0.8*y))^2"),
    ],
)
def test_peaks_that_are_made_of_gentle_functions_are_not_taken_for_smooth(coarse, f0, g):
    assert not Inputs(coarse.problem, f0, g).smooth(on_boundary=g != 0)
    assert not coarse.solve(f0, g).ok.any()


def test_the_gradients_estimate_counts_what_is_lost_of_g(coarse):
    solution = coarse.solve(0, "300 + (x^8 - 28*x^6*y^2 + 70*x^4*y^4 - 28*x^2*y^6 + y^8)/64")
    slope = (POINTS @ [1, 1j]) ** 7 / 8
    error = relative(solution.evaluate(POINTS, 1)[0], np.column_stack([slope.real, -slope.imag]))
    assert 0.1 < error < 3 * solution.grad_error_estimate[0]


@pytest.mark.parametrize("on_grid", [False, True])
def test_a_peak_in_a_given_coefficient_is_seen_though_u_has_no_mean(on_grid, build_on_grid):
    operator = (build_on_grid if on_grid else fbno_operator.build)(problem(DISC, f0="-x"), 1e-3)

    def peak(x):
        return 100 * torch.exp(-((x[:, 0] - 0.45) ** 2 + (x[:, 1] + 0.08) ** 2) / 0.015**2)

    assert not operator.solve("-x", 0, alpha=[0, peak]).ok.any()


@pytest.mark.parametrize("slope", [5.78, 5.783])
def test_a_faint_mode_near_resonance_is_amplified_in_the_estimate(slope):
    operator = fbno_operator.build(problem(DISC, alpha="4*u", f0="-x"), 1e-3).replace(steps=15)
    solve = partial(operator.solve, "-x - 3.2e-7", 0, alpha=[0, slope])
    k, r = slope**0.5, np.linalg.norm(POINTS, axis=1)
    truth = (POINTS[:, 0] * (j1(k * r) / (r * j1(k)) - 1) + 3.2e-7 * (j0(k * r) / j0(k) - 1)) / slope
    assert 1e-3 < relative(solve(check=False).evaluate(POINTS)[0], truth) <= solve().error_estimate[0]


def test_the_table_of_couplings_bounds_the_amplification():
    """For alpha = c u on the disc, a defect grows by at most 1 / (1 - c / j^2), with Bessel's zero j."""
    operator = fbno_operator.build(problem(DISC, alpha="2*u", f0="-1"), 1e-4)
    u = operator.solve(-1, 0)(operator.own_points[0])
    coupling, exact = operator.coupling()(u, 0.1 * u), 1 / (1 - 2 / 2.404826**2)
    assert coupling.unique.all()
    assert exact <= coupling.gain.item() < 1.2 * exact
    assert not operator.coupling()(100 * u, u).unique.any()  # beyond the table


def test_rounded_products_give_no_wrong_answer(operator, build_on_grid):
    with torch.autocast("cpu", torch.bfloat16):
        solutions = operator.solve_members(FAMILY, range(600))
        assert solutions.ok.all()
        assert errors(solutions.evaluate(POINTS), EXACT).max() < operator.eps
        single = build_on_grid(problem(DISC, f0="-1"), 1e-3).float()
        with pytest.raises(InputError, match="TF32"):
            single(-1, 0, POINTS, check=False)
    assert relative(single(-1, 0, POINTS), (1 - (POINTS**2).sum(axis=1)) / 4) < 1e-3


@pytest.mark.parametrize(
    ("gamma", "exact"),
    [
        (np.eye(3).tolist(), "1 + 300*exp(-((x - 0.3)^2 + y^2 + z^2)/0.02^2)"),
        (np.eye(2).tolist(), "log(1e-4 + (x - 0.3)^2 + y^2)"),
    ],
    ids=["with no net mass", "with a long flank"],
)
def test_a_peak_gets_nodes_of_its_own(gamma, exact):
    ball = Ball(radius=1, dimension=len(gamma))
    task = problem(ball, gamma=gamma, exact=exact)
    solution, points = fbno_operator.solve(task, 1e-2), ball.interior(5000, seed=5)
    assert "kernel" in solution.operator.ranks
    assert relative(solution.evaluate(points), task.values(task.exact, points, task.parameters([0]))) < 1e-2
