import itertools
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from fbno_problem import (
    Ball,
    Ellipsoid,
    Family,
    InputError,
    Problem,
    SobolevBall,
    Torus,
    coordinates,
    derivative,
)
from fbno_problem.expressions import evaluate
from known import problem


def drawn(size=1000, seed=0, **ranges):
    return problem(Ball(radius=1), Family(size=size, seed=seed, parameters=ranges), f0="a*x + b")


SMALL, LARGE = drawn(50, a=(0, 1), b=(-3, 5)), drawn(10**6, b=(-3, 5), a=(0, 1))


@given(st.lists(st.integers(0, 49), min_size=1, max_size=8))
def test_a_member_depends_only_on_the_seed_and_its_index(members):
    assert (SMALL.parameters(members) == LARGE.parameters(range(50))[members]).all()


def test_parameters_are_uniform_and_seeds_differ():
    values = LARGE.parameters(range(2000))
    assert stats.kstest(values[:, 1], stats.uniform(-3, 8).cdf).pvalue > 0.01
    assert not np.isin(drawn(seed=1, a=(0, 1), b=(-3, 5)).parameters(range(100)), values).any()


def test_a_member_outside_the_family_is_refused():
    with pytest.raises(InputError, match="no member 50"):
        SMALL.parameters([50])


@pytest.mark.parametrize(
    ("domain", "s"),
    [
        (Ball(radius=1), 2),
        (Ellipsoid(semi_axes=(2, 1), centre=(5, 5)), 3),
        (Torus(major_radius=1, minor_radius=0.4), 1),
    ],
)
def test_random_sources_fill_the_sobolev_ball_and_stay_inside_it(domain, s):
    family = problem(domain, Family(size=4, sobolev_ball=SobolevBall(s=s, delta=0.5, modes=12)))
    values = dict(zip(family.parameter_names, family.parameters(range(4)).T[..., None], strict=True))
    inside, boundary = domain.interior(20_000, seed=7), domain.boundary(200, seed=7).points
    norms = np.zeros(4)
    for order in range(s + 1):
        for axes in itertools.combinations_with_replacement(coordinates(domain.dimension), order):
            slope = reduce(derivative, axes, family.f0)
            norms = np.maximum(norms, np.abs(evaluate(slope, inside, values)).max(axis=1))
            assert np.abs(evaluate(slope, boundary, values)).max() < 1e-12
    assert (norms > 0.7 * 0.25).all()
    assert (norms <= 0.25).all()


def test_random_boundary_data_have_an_extension_within_the_ball():
    """The H^(s+(d+2)/2) norm on the periodic box, by a Fourier transform of the values."""
    family = problem(Ball(radius=1, dimension=2), Family(size=1, sobolev_ball=SobolevBall(s=1, delta=0.5)))
    ticks, waves = np.arange(32) / 8, 2 * np.pi * np.fft.fftfreq(32, 1 / 8)
    grid = np.stack(np.meshgrid(ticks, ticks), axis=-1)
    g = evaluate(family.g, grid, dict(zip(family.parameter_names, family.parameters([0])[0], strict=True)))
    weights = (1 + waves**2 + waves[:, None] ** 2) ** 3
    assert 0.12 < np.sqrt((weights * np.abs(np.fft.fft2(g) / 32**2) ** 2).sum()) <= 0.25


@pytest.mark.parametrize("key", ["gamma", "alpha", "guess"])
def test_an_operator_serves_other_data_but_no_other_equation(key):
    made_for = Problem(domain=Ball(radius=1), equation={"alpha": "u^2", "guess": "1"})
    made_for.require_same_equation(made_for.replace(f0="x", g="y"))
    with pytest.raises(InputError, match=f"another {key}"):
        made_for.require_same_equation(made_for.replace(**{key: 2}))
