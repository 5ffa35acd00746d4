from math import gamma, pi

import numpy as np
import pytest
from scipy.spatial import KDTree

from fbno_problem import Ball, Capsule, Ellipsoid, InputError, Shell, Star, Superellipsoid, Torus
from fbno_problem.expressions import evaluate

VOLUMES = {
    "ball": (Ball(radius=2, centre=(1, -3, 5)), 32 * pi / 3),
    "disc": (Ball(radius=1, dimension=2), pi),
    "5-ball": (Ball(radius=1, dimension=5), 8 * pi**2 / 15),
    "tiny and far": (Ball(radius=1e-3, centre=(100, 200, -50)), 4e-9 * pi / 3),
    "ellipsoid": (Ellipsoid(semi_axes=(1, 0.8, 0.3)), 4 * pi * 0.24 / 3),
    "4-ellipsoid": (Ellipsoid(semi_axes=(1, 1, 0.8, 0.6)), pi**2 * 0.24),
    "shell": (Shell(inner_radius=0.4, outer_radius=1), 4 * pi * (1 - 0.064) / 3),
    "torus": (Torus(major_radius=0.7, minor_radius=0.35), 2 * pi**2 * 0.7 * 0.35**2),
    "capsule": (Capsule(radius=0.6, length=1), pi * 0.36 * (1 + 0.8)),
    "stadium": (Capsule(radius=0.5, length=2, dimension=2), 2 + pi / 4),
    "superellipsoid": (
        Superellipsoid(semi_axes=(1, 0.8, 0.6), exponent=1.5),
        0.48 * 8 * gamma(5 / 3) ** 3 / gamma(3),
    ),
    "peanut": (Star(radius="0.6 + 0.4*z^2"), 4 * pi / 3 * (0.216 + 0.432 / 3 + 0.288 / 5 + 0.064 / 7)),
}
each_shape = pytest.mark.parametrize("domain", [domain for domain, _ in VOLUMES.values()], ids=VOLUMES)


@pytest.mark.parametrize(("domain", "volume"), VOLUMES.values(), ids=VOLUMES)
def test_volume_by_the_boundary_and_by_counting(domain, volume):
    assert domain.volume == pytest.approx(volume, rel=1e-3)
    points = np.random.default_rng(0).uniform(*domain.bounds, (200_000, domain.dimension))
    assert domain.inside(points).mean() * np.ptp(domain.bounds, axis=0).prod() == pytest.approx(
        volume, rel=0.02
    )


@each_shape
def test_normals_point_out_and_are_the_distances_gradient(domain):
    points, normals, _ = domain.boundary(300)
    step = 1e-4 * domain.size
    assert domain.contains(points).all()
    assert domain.distance(points - step * normals) == pytest.approx(step, rel=2e-2)
    assert domain.distance(points + step * normals) == pytest.approx(-step, rel=1e-4)


@each_shape
def test_no_boundary_sample_is_nearer_than_the_nearest_point(domain):
    points = domain.interior(300)
    feet = domain.nearest(points).points
    sampled = KDTree(domain.boundary(50_000, seed=3).points).query(points)[0]
    assert np.abs(domain.distance(feet)).max() < 1e-9 * domain.size
    assert (np.linalg.norm(feet - points, axis=1) <= sampled + 2e-3 * domain.size).all()


@each_shape
def test_the_cutoff_vanishes_on_the_boundary_only(domain):
    assert np.abs(evaluate(domain.cutoff, domain.boundary(500).points)).max() < 1e-8
    inside = evaluate(domain.cutoff, domain.interior(2000))
    assert inside.min() >= 0
    assert 0.7 < inside.max() <= 1 + 1e-12


def test_a_point_on_the_core_has_a_nearest_boundary_point():
    for domain, point in [
        (VOLUMES["capsule"][0], [0, 0, 0.2]),
        (VOLUMES["torus"][0], [0, 0.7, 0]),
        (VOLUMES["shell"][0], [0, 0, 0.7]),
    ]:
        assert domain.distance(domain.nearest(np.array([point])).points) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("point", [[1.001, 0, 0], [np.nan, 0, 0], [1e300, 0, 0]])
def test_a_point_outside_is_named(point):
    with pytest.raises(InputError, match=r"point 2, .* is outside the ball"):
        Ball(radius=1).require_inside([[0, 0, 1], point])


@pytest.mark.parametrize(
    ("radius", "regularity"),
    [("1 + 0.2*x*y", "smooth"), ("1 + 0.2*abs(z)^1.5", "C1"), ("1 + 0.2*abs(z)", "not C1")],
)
def test_a_stars_regularity(radius, regularity):
    assert Star(radius=radius).regularity == regularity
