"""The layers of Definition 3 and Proposition 1, unit by unit."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import fbno_operator
from fbno_operator import PolynomialNetwork
from fbno_operator.network.requ import requ
from fbno_problem import Ball, InputError
from fbno_problem.expressions import evaluate
from known import problem, relative

DISC = Ball(radius=1, dimension=2)
POINTS = DISC.interior(40)


def picard_by_hand(operator, steps):
    """v_(j+1) = w_g + G[alpha(., v_j) - f0] from v_0 = 0, with alpha evaluated by NumPy."""
    green, task = operator.green, operator.problem
    nodes, boundary = (operator.box.physical(t).numpy() for t in (green.grid.nodes, green.boundary_nodes))
    w_g = green.extend(torch.from_numpy(evaluate(task.g, boundary))[None])
    v = np.zeros(len(nodes))
    for _ in range(steps):
        source = evaluate(task.alpha, nodes, {"u": v}) - evaluate(task.f0, nodes)
        field = green.solve(torch.from_numpy(source)[None]) + green.harmonic(w_g)
        v = field.on(green.grid)[0].numpy()
    return field.at(operator.to_box(POINTS))[0].numpy()


@pytest.mark.parametrize("degree", [2, 3, 4, 5, 7, 8, 12])
@pytest.mark.parametrize("steps", [1, 2, 5])
def test_the_layers_take_exactly_j_picard_steps(degree, steps):
    alpha = " + ".join(f"{(-1) ** h}*(1 + x/{h})*u^{h}" for h in range(2, degree + 1))
    task = problem(DISC, gamma=[[1, 0.3], [0.3, 0.7]], alpha=alpha, f0="-1 - y", g="0.4*cos(x)")
    operator = fbno_operator.build(task, 1e-3).replace(steps=steps)
    layers = operator.layer_by_layer(task.f0, task.g, POINTS)[0].detach()
    assert relative(layers, picard_by_hand(operator, steps)) < 1e-9
    assert relative(layers, picard_by_hand(operator, steps + 1)) > 1e-7
    assert relative(operator(task.f0, task.g, POINTS, check=False)[0], layers.numpy()) < 1e-9
    network = operator.network()
    assert network.depth == (steps - 1) * math.ceil(math.log2(degree + 1)) + 1
    assert network.width <= max(4 * math.ceil(degree / 2), 6)


@pytest.mark.parametrize(
    ("alpha", "scale", "damped"),
    [
        ("x + 2*u - u^2", 1, False),
        ("exp(u) + y", 1, False),
        ("-30*sinh(u)", 1, True),
        ("1e9*u^2", 1e-9, False),
        ("1e-12*u^3", 1e6, False),
    ],
)
def test_beyond_the_paper_the_fast_form_is_still_the_network(alpha, scale, damped, build_on_grid):
    task = problem(DISC, alpha=alpha, f0=-scale, g=f"{scale}*0.3*x")
    # The kernel's sums cancel by six digits, and a strong alpha enlarges their rounding.
    for build, rounding in ((build_on_grid, 1e-9), (fbno_operator.build, 1e-7 if damped else 1e-9)):
        operator = build(task, 1e-5)
        assert (operator.damping < 1) == damped
        layers = operator.layer_by_layer(task.f0, task.g, POINTS)[0].detach()
        assert relative(layers, operator(task.f0, task.g, POINTS)[0].numpy()) < rounding


@pytest.mark.parametrize("lifting", [1, 3])
def test_the_paper_builds_layers_are_its_fast_form(lifting):
    task = problem(DISC, alpha="(1 - x^2 - y^2)^5*(3*u^2 - u^3)", f0="-3*(1 - x^2 - y^2)^4", g="0.3 + x/5")
    operator = fbno_operator.build(task, 1e-4, "paper", lifting=lifting)
    layers = operator.layer_by_layer(task.f0, task.g, POINTS)[0].detach()
    assert relative(layers, operator(task.f0, task.g, POINTS)[0].numpy()) < 1e-8
    assert relative(layers, fbno_operator.build(task, 1e-7)(task.f0, task.g, POINTS)[0].numpy()) < 1e-4
    assert operator.details["lifting"] == lifting


def test_an_exponential_widens_the_network_and_a_polynomial_does_not():
    def widths(alpha):
        task = problem(DISC, alpha=alpha, f0=-1)
        return [fbno_operator.build(task, eps).details["width"] for eps in (1e-3, 1e-6, 1e-9)]

    assert len(set(widths("u^2 + u^3"))) == 1
    assert np.diff(widths("exp(u)")).min() > 0


MONOMIALS = st.integers(1, 4).flatmap(
    lambda d: st.dictionaries(
        st.tuples(*[st.integers(0, 6)] * d), st.integers(-50, 50).map(lambda c: c / 7), min_size=1, max_size=8
    )
)


@given(MONOMIALS)
def test_proposition_1_for_any_polynomial(terms):
    x = np.random.default_rng(0).uniform(-1.3, 1.3, (30, len(next(iter(terms)))))
    exact = sum(c * (x**powers).prod(axis=1) for powers, c in terms.items())
    assert PolynomialNetwork(terms)(torch.from_numpy(x)).detach().numpy() == pytest.approx(
        exact, rel=1e-10, abs=1e-10
    )


def test_the_printed_product_is_not_a_product():
    x, y = torch.tensor([0.7, -1.9], dtype=torch.float64)
    printed = sum(2 * (requ(t) + requ(-t)) for t in ((x + y) / 2, -x / 2, -y / 2))
    assert printed == pytest.approx(x**2 + x * y + y**2)
    assert PolynomialNetwork({(1, 1): 1.0})(torch.stack([x, y])).item() == pytest.approx(x * y)


def test_corollary_2_bernstein_networks_converge_uniformly_to_a_kink():
    x, errors = torch.linspace(0, 1, 201, dtype=torch.float64)[:, None], []
    for n in (4, 16):
        # In the two variables x and 1 - x, whose monomials are Bernstein's.
        network = PolynomialNetwork({(k, n - k): math.comb(n, k) * abs(k / n - 0.5) for k in range(n + 1)})
        errors.append((network(torch.cat([x, 1 - x], dim=1)) - (x[:, 0] - 0.5).abs()).abs().max().item())
        assert errors[-1] == pytest.approx(math.comb(n, n // 2) / 2 ** (n + 1))
    assert errors[1] < 0.55 * errors[0]


def test_a_malformed_polynomial_is_refused():
    with pytest.raises(InputError, match="one exponent"):
        PolynomialNetwork({(1,): 1.0, (1, 2): 1.0})
