"""Problems that are easy to get silently wrong, against closed forms or the reference."""

import numpy as np
import pytest
import torch

import fbno
from fbno_problem import Ball, Family, SolveError
from known import problem, relative

DISC = Ball(radius=1, dimension=2)
POINTS = DISC.interior(300)


@pytest.mark.parametrize(
    ("alpha", "f0", "g"),
    [
        ("10*u*(1 - u)", 0, 0.9),
        ("-20*sin(u)", 0, 4),
        ("20*(u - u^3)", 0, 0.8),
        ("u^1.5", -1, 0),
        ("-50*u^3", -50.0001, 1),
        ("-(u - 5)^3", -1, 5),
        ("(u - 10)^2", -1, 10),
    ],
)
def test_both_solvers_find_the_same_solution(alpha, f0, g):
    task = problem(DISC, alpha=alpha, f0=f0, g=g)
    found, truth = (
        fbno.solve(task, *how).evaluate(POINTS) for how in (("operator", 1e-4), ("reference", 1e-5))
    )
    assert relative(found, truth) < 1e-4


@pytest.mark.parametrize(("alpha", "level"), [("-50*(u - 1)", 1), ("sinh(u)", 0), ("exp(u) - 1", 0)])
def test_an_equilibrium_is_its_own_solution(alpha, level):
    assert fbno.solve(problem(DISC, alpha=alpha, g=level), "operator").evaluate(POINTS) == pytest.approx(
        level, rel=3e-4
    )


def test_a_root_of_a_u_that_is_really_negative_is_refused():
    with pytest.raises(SolveError):
        fbno.solve(problem(DISC, alpha="sqrt(u)", f0=-1, g="0.2*x"), "operator")


@pytest.mark.parametrize("solver", ["reference", "operator"])
def test_another_solution_than_the_manufactured_one_is_refused(solver):
    with pytest.raises(SolveError, match="differs from `exact`"):
        fbno.solve(problem(DISC, alpha="u^3", exact="3*(1 - x^2 - y^2)"), solver)


def test_specialising_keeps_a_feature_that_few_members_have():
    family = Family(size=2000, parameters={"a": (0, 1)})
    task = problem(DISC, family, f0="-1 - max(a - 0.998, 0)*5000*exp(-100*((x - 0.3)^2 + y^2))")
    rare = np.argsort(task.parameters(range(2000))[:, 0])[-2:].tolist()
    fast = fbno.specialise(fbno.build(task), POINTS)
    assert (
        relative(fast(task.parameters(rare)), fbno.solve(task, eps=1e-5, members=rare).evaluate(POINTS))
        < 1e-4
    )


def test_specialising_checks_parameters_outside_the_ranges():
    task = problem(
        DISC, Family(size=100, parameters={"a": (0, 1), "w": (1, 2)}), f0="-1 - a*exp(-(x^2 + y^2)/w^2)"
    )
    with pytest.raises(SolveError):
        fbno.specialise(fbno.build(task), POINTS)([[1, 0.05]])


def test_single_precision_counts_its_rounding(build_on_grid):
    far = problem(Ball(radius=1e-3, centre=(5.1, 5.1)), f0=-1)
    assert not build_on_grid(far).float().solve(-1, 0).ok[0]
    single = fbno.build(far).float()
    assert single(-1, 0, [[5.1, 5.1]]).item() == pytest.approx(1e-6 / 4, rel=1e-4)
    assert not single.solve(lambda x: -1 - 1e3 * (x[:, 0] - 5.1), 0).ok[0]
    near = build_on_grid(problem(DISC, f0=-1)).float()
    assert near.solve(["-1e-22", "-1e-22*cos(20*x)"], 0).ok.tolist() == [True, False]


def test_a_state_dict_carries_alpha():
    plus, minus = (fbno.build(problem(DISC, alpha=alpha, f0=-1)) for alpha in ("u^2", "-u^2"))
    minus.load_state_dict(plus.state_dict())
    assert torch.equal(minus(-1, 0, POINTS), plus(-1, 0, POINTS))
