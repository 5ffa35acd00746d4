"""Definition 2 and Lemma 2."""

import numpy as np
import pytest
import torch
from scipy.linalg import expm, sqrtm

from fbno_operator.fbsde import NeuralSDE, Simulator, forward_process
from fbno_operator.fbsde.sde import sym
from fbno_problem import Ball, Equation, InputError, Problem
from fbno_verification.fbsde import forward_error

DISC = Problem(domain=Ball(radius=1, dimension=2), equation=Equation(gamma=0.5))


def test_sym_fills_the_upper_triangle_row_by_row():
    assert sym(torch.arange(1, 7)).tolist() == [[1, 2, 3], [2, 4, 5], [3, 5, 6]]


@pytest.mark.parametrize("d", [2, 3, 4, 5])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_lemma_2_gives_the_forward_process_to_rounding(d, scale):
    factor = np.random.default_rng(d).normal(size=(d, d))
    gamma = scale * (factor @ factor.T + np.eye(d))
    with torch.no_grad():
        drift, diffusion = forward_process(gamma).coefficients(torch.tensor(0.3), torch.randn(d).double())
    assert not drift.any()
    np.testing.assert_allclose(diffusion, sqrtm(2 * gamma), rtol=0, atol=1e-12 * scale**0.5)
    problem = Problem(domain=Ball(radius=1, dimension=d), equation=Equation(gamma=gamma))
    assert forward_error(problem, steps=16).error < 1e-12


def test_lemma_2_refuses_a_matrix_that_is_not_positive_definite():
    with pytest.raises(InputError, match="positive definite"):
        forward_process([[1, 2], [2, 1]])


def test_training_recovers_a_drift_and_a_diffusion():
    sde, start = forward_process(np.eye(2)), torch.zeros(2).double()
    dw = torch.tensor(np.random.default_rng(0).normal(0, 0.1**0.5, (16, 4, 2)))
    drift, diffusion = torch.tensor([0.5, -1]).double(), torch.tensor([[1, 0.3], [0.3, 0.5]]).double()
    target = (0.1 * drift + dw @ diffusion).cumsum(dim=1)
    optimiser = torch.optim.LBFGS(sde.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        (misfit := (sde(start, dw, 0.1)[:, 1:] - target).square().sum()).backward()
        return misfit

    optimiser.step(loss)
    found = sde.coefficients(torch.tensor(0.0), start)
    torch.testing.assert_close(found, (drift, diffusion), atol=1e-3, rtol=0)


def test_general_coefficients_follow_eulers_scheme_written_in_numpy():
    torch.manual_seed(0)
    sde, dt = NeuralSDE(2, depth=1, width=8), 1e-3
    dw = np.random.default_rng(0).normal(0, dt**0.5, (1, 40, 2))
    wide = DISC.replace(domain=Ball(radius=5, dimension=2))
    paths = Simulator(wide, sde, dt=dt, horizon=0.04).paths([0.3, 0.1], increments=dw)

    def network(module, state):
        a, b, c, d = (weights.detach().numpy() for weights in module.parameters())
        return c @ np.clip(a @ state + b, 0, 1) + d

    x = np.array([0.3, 0.1])
    for step, increment in enumerate(dw[0]):
        p, q, r = network(sde.Sigma, [step * dt, *x])
        x = x + network(sde.mu, [step * dt, *x]) * dt + expm([[p, q], [q, r]]) @ increment
    np.testing.assert_allclose(paths.X[-1], x, atol=1e-12)


def test_a_restoring_drift_has_the_exit_time_of_ornstein_and_uhlenbeck():
    sde = NeuralSDE(2, width=2)
    with torch.no_grad():
        for weights in sde.parameters():
            weights.zero_()
        sde.mu[0].weight[:, 1:], sde.mu[0].bias[:] = torch.eye(2) / 4, 0.5
        sde.mu.head.weight[:], sde.mu.head.bias[:] = -4 * torch.eye(2), 2  # mu = -x where |x_i| < 2
    exits = Simulator(DISC, sde).exits([0, 0], 2000)
    expected = 1.3179021514544038 / 2  # the integral of (exp(r^2) - 1) / r over (0, 1)
    assert abs(exits.mean_exit_time - expected) < 3 * exits.mean_exit_time_stderr < 0.04
