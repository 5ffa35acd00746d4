from types import SimpleNamespace

import numpy as np
import pytest

from fbno_problem import Ball
from fbno_verification.measure import NORMS, ErrorQuadrature, relative_errors
from fbno_verification.measure.norms import Norm


def paraboloids(heights, radius):
    """u = height (r / radius)^2 on a disc, with its derivatives."""

    def evaluate(points, order=0):
        x = points / radius
        shapes = (x**2).sum(axis=1), 2 * x / radius, np.tile(2 * np.eye(2) / radius**2, (len(x), 1, 1))
        return np.array([height * shapes[order] for height in heights])

    return SimpleNamespace(evaluate=evaluate)


def quadrature(radius, heights=(1, 2, 4)):
    disc = Ball(radius=radius, dimension=2)
    return ErrorQuadrature(disc, (disc.interior(40_000), np.ones(40_000)), paraboloids(heights, radius))


# The mean of r^k over the unit disc is 2 / (k + 2), and p = 3.
@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("L2", (1 / 3) ** 0.5),
        ("Lp", (1 / 4) ** (1 / 3)),
        ("Linf", 1),
        ("W1p", (1 / 4 + 16 / 5) ** (1 / 3)),
        ("W2p", (1 / 4 + 16 / 5 + 8**1.5) ** (1 / 3)),
        ("boundary", 1),
    ],
)
@pytest.mark.parametrize("radius", [1, 1e-3])
def test_norms_have_their_closed_forms_in_any_unit(name, exact, radius):
    rule = quadrature(radius)
    assert rule.norms(rule.truth, name) == pytest.approx(np.array([1, 2, 4]) * exact, rel=2e-3)


def test_errors_are_relative_to_each_members_own_solution_and_nan_is_infinite():
    rule = quadrature(1)
    error = rule.error(rule.sample(paraboloids([1.4, 2.1, 4.2], 1)), "Linf")
    assert (error.worst, error.median, error.worst_absolute) == pytest.approx((0.4, 0.05, 0.4))
    assert rule.error(rule.sample(paraboloids([1, np.nan, 4], 1)), "L2").worst == np.inf


@pytest.mark.parametrize(
    ("heights", "errors"), [((0, 2, 4), (0.05, 0.1, 0.05)), ((0, 0, 0), (0.2, 0.2, 0.2))]
)
def test_a_zero_member_is_measured_by_the_largest_and_absolutely_if_all_are_zero(heights, errors):
    rule, found = quadrature(1, heights), np.add(heights, 0.2)
    assert rule.error(rule.sample(paraboloids(found, 1)), "Linf").members == pytest.approx(errors)
    assert rule.error(rule.sample(paraboloids(found[:1], 1)), "Linf", slice(1)).worst == pytest.approx(
        errors[0]
    )
    assert relative_errors(np.outer(found, [1, -1]), np.outer(heights, [1, -1])) == pytest.approx(errors)


def test_a_maximum_on_the_boundary_ignores_the_inside(monkeypatch):
    monkeypatch.setitem(NORMS, "new", Norm("maximum on the boundary", p=np.inf, on_boundary=True))
    rule = quadrature(1, heights=[1])
    bump = 3 - rule.truth(0)  # 3 at the centre, and 2 on the circle
    assert rule.norms(lambda _: bump, "new") == pytest.approx([2])
    assert rule.norms(lambda _: bump, "Linf") == pytest.approx([3], rel=1e-3)
