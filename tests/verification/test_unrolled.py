"""The search's short way through a network gives what the operator's own call gives."""

import math

import numpy as np
import pytest
import torch

from fbno_problem import Ball, Family
from fbno_verification.study import CONVERGED, StudySetup, solve_alone
from fbno_verification.study.setup import Truncation
from fbno_verification.study.unrolled import own_steps
from known import problem

FAMILY = problem(
    Ball(radius=1, dimension=2),
    Family(size=4, parameters={"a": (0.8, 1.2)}),
    alpha="3*u^2 - u^3",
    f0="-a*cos(2*x + y)",
    g="0.1 + 0.1*x*y",
)


@pytest.fixture(scope="module")
def setup():
    with torch.no_grad():
        yield StudySetup(FAMILY, range(4), solve_alone(FAMILY, range(4), 1e-5), 1e-2, lambda _: None)


@pytest.mark.parametrize("build", ["adapted", "paper"])
def test_the_last_steps_alone_give_a_ranks_error_to_two_digits(setup, build):
    level = setup.levels[build][0]
    own = own_steps(setup.contraction, 1)
    assert 2 <= own < level.steps - 2
    for size in (1, 5, 20):
        for steps in (1, own + 1, own + 2, level.steps):
            whole = level.run(Truncation(0, size), steps)[1](0)
            short, converged = (
                level.values(n, steps, "held out")(0) for n in (Truncation(0, size), CONVERGED)
            )
            share = 1e-9 if steps <= own + 1 else 1e-2
            assert np.linalg.norm(short - whole) <= share * np.linalg.norm(whole - converged) > 0


def test_every_step_is_taken_where_the_iterations_rate_is_not_known():
    assert own_steps(0.3, 0.8) == own_steps(1.2, 1) == own_steps(math.nan, 1) == math.inf
    assert 0.3 ** (own_steps(0.3, 1) + 1) <= 0.01 < 0.3 ** own_steps(0.3, 1)
