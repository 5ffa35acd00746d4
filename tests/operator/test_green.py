"""Phi, Psi and S_gamma against closed forms."""

from functools import cache
from math import comb, gamma, pi

import numpy as np
import pytest
import torch
from scipy import integrate

from fbno_operator.bases.box import Geometry
from fbno_operator.green.fourier_potential import make_volume
from fbno_operator.green.fundamental_solutions import Placement, Spacing
from fbno_operator.green.psi import AdaptedGreen
from fbno_problem import Ball, Ellipsoid, Torus
from known import FULL_GAMMA, relative


def green_on(domain, diffusivity, resolution, degree=None, poles=300):
    geometry = Geometry(domain, np.array(diffusivity, dtype=float))
    harmonics = Placement(geometry, Spacing.even(geometry, poles)).harmonics(1e-10)
    volume = make_volume(geometry, resolution, degree, 1e-11)
    return geometry, AdaptedGreen(volume=volume, harmonics=harmonics)


def sampled(geometry, points, function):
    return torch.from_numpy(function(geometry.physical(points.numpy())))[None]


def bump_potential(r, power, d):
    """Phi * (1 - r^2)^power inside the unit ball: the radial solution, joined to the field of its charge."""
    terms = [(-1) ** k * comb(power, k) for k in range(power + 1)]
    charge = sum(c / (2 * k + d) for k, c in enumerate(terms))
    inside = sum(c * (1 - r ** (2 * k + 2)) / ((2 * k + 2) * (2 * k + d)) for k, c in enumerate(terms))
    return inside + (charge / (d - 2) if d > 2 else 0)


@pytest.mark.parametrize(
    ("d", "resolution", "bound"), [(2, 32, 1e-8), (3, 16, 1e-6), (3, 28, 1e-8), (4, 12, 1e-5)]
)
def test_the_convolution_of_a_bump_is_its_closed_form(d, resolution, bound):
    geometry, green = green_on(Ball(radius=1, dimension=d), np.eye(d), resolution, poles=20)
    source = sampled(geometry, green.grid.nodes, lambda x: (1 - (x**2).sum(axis=1)) ** 6)
    points = np.vstack([geometry.domain.interior(200), geometry.domain.boundary(50).points])
    found = green.volume(source).at(geometry.box(torch.from_numpy(points)))[0]
    exact = bump_potential(np.linalg.norm(points, axis=1), 6, d)
    offset = (
        (found.numpy() - exact).mean() if d == 2 else 0
    )  # in the plane, Phi's constant depends on the unit of length
    assert relative(found - offset, exact) < bound


def test_the_convolution_is_with_the_corrected_eq_5_and_not_the_printed_one():
    """At the centre, for a full gamma, against a direct integral over directions."""
    diffusivity = np.array(FULL_GAMMA)
    geometry, green = green_on(Ball(radius=1), diffusivity, 20, poles=20)
    source = sampled(geometry, green.grid.nodes, lambda x: (1 - (x**2).sum(axis=1)) ** 6)
    found = green.volume(source).at(geometry.box(torch.zeros(1, 3, dtype=torch.float64))).item()
    directions, weights = integrate.lebedev_rule(41)
    constant = gamma(5 / 2) / (3 * pi**1.5) / 14  # C_3, times the integral of r (1 - r^2)^6

    def integral(matrix, determinant):
        return (
            constant
            * determinant
            * weights
            @ np.einsum("ip,ij,jp->p", directions, matrix, directions) ** -0.5
        )

    root = np.sqrt(np.linalg.det(diffusivity))
    assert found == pytest.approx(integral(np.linalg.inv(diffusivity), 1 / root), rel=1e-7)
    assert abs(found / integral(diffusivity, root) - 1) > 0.1


@cache
def unit_ball(d):
    return green_on(Ball(radius=1, dimension=d), np.eye(d), {3: 24, 4: 14}[d], poles={3: 300, 4: 800}[d])


@pytest.mark.parametrize(("d", "degree"), [(3, 0), (3, 1), (3, 2), (3, 5), (4, 0), (4, 2)])
def test_psi_has_the_eigenvalues_of_the_ball(d, degree):
    """Psi sees only a source's harmonic part, so a flat radial weight on a harmonic only rescales it."""
    geometry, green = unit_ball(d)

    def harmonic(x):
        return ((x[:, 0] + 1j * x[:, 1]) ** degree).real

    source = sampled(geometry, green.grid.nodes, lambda x: harmonic(x) * (1 - (x**2).sum(axis=1)) ** 6)
    share = (2 * degree + d) * integrate.quad(lambda r: r ** (2 * degree + d - 1) * (1 - r**2) ** 6, 0, 1)[0]
    points = geometry.domain.interior(200)
    found = green.psi(source).at(geometry.box(torch.from_numpy(points)))[0]
    eigenvalue = -1 / ((2 * degree + d - 2) * (2 * degree + d))
    assert relative(found, eigenvalue * share * harmonic(points)) < 2e-4


def test_s_gamma_extends_a_gamma_harmonic_function():
    diffusivity = np.array(FULL_GAMMA)
    geometry, green = green_on(Ellipsoid(semi_axes=(1, 0.8, 0.6), centre=(3, 0, 0)), diffusivity, 6)

    def charge(x):
        gaps = x - [3, 2.5, 1]
        return np.einsum("pi,ij,pj->p", gaps, np.linalg.inv(diffusivity), gaps) ** -0.5

    points = geometry.domain.interior(200)
    strengths = green.extend(sampled(geometry, green.harmonics.points, charge))
    values = green.harmonics.poles(strengths, geometry.box(torch.from_numpy(points)))
    assert relative(values[0], charge(points)) < 1e-8


def test_a_flat_source_added_to_a_constant_does_as_well_as_alone():
    geometry, green = green_on(Ball(radius=1), np.eye(3), 22, degree=10)
    points = geometry.domain.interior(300)
    r, t = np.linalg.norm(points, axis=1), geometry.box(torch.from_numpy(points))
    flat = sampled(geometry, green.grid.nodes, lambda x: 10 * (1 - (x**2).sum(axis=1)) ** 6)
    exact_flat = 10 * (bump_potential(r, 6, 3) - bump_potential(1, 6, 3))
    alone = relative(green.solve(flat).at(t)[0], exact_flat)
    assert alone < 3e-6
    assert relative(green.solve(torch.ones_like(flat)).at(t)[0], (1 - r**2) / 6) < 1e-9
    assert relative(green.solve(flat + 1).at(t)[0], exact_flat + (1 - r**2) / 6) < alone


@pytest.mark.parametrize("part", ["whole", "low rank", "no polynomial"])
@pytest.mark.parametrize(
    "domain",
    [Ball(radius=1, dimension=2), Torus(major_radius=1, minor_radius=0.4), Ball(radius=1, dimension=4)],
    ids=["disc", "torus", "4d"],
)
def test_the_dense_matrix_is_the_same_operator(domain, part):
    d = domain.dimension
    geometry, green = green_on(domain, np.eye(d), 6, degree=None if part == "no polynomial" else 4, poles=40)
    if part == "low rank":
        green = green.truncated(7)
    sources = torch.randn(
        3, len(green.grid.nodes), dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )
    dense, t = green.step.for_rows(10**6), torch.from_numpy(geometry.interior(20))
    assert relative(dense(sources), green(sources).numpy()) < 1e-7
    for derivative in ((), (1,), (0, d - 1)):
        direct = green.solve(sources).at(t, derivative).numpy()
        assert relative(sources @ green.matrix(t, derivative), direct) < 1e-7


def test_a_thin_grid_fits_a_higher_degree_than_it_has_planes():
    geometry, green = green_on(
        Torus(major_radius=0.7, minor_radius=0.35), np.eye(3), 12, degree=14, poles=900
    )
    assert min(green.grid.shape) < 7

    def wave(x):
        return np.cos(x @ [6, 1, 0.5])

    points = geometry.domain.interior(200)
    w_g = green.extend(sampled(geometry, green.harmonics.points, wave))
    field = green.solve(37.25 * sampled(geometry, green.grid.nodes, wave)) + green.harmonic(w_g)
    assert relative(field.at(geometry.box(torch.from_numpy(points)))[0], wave(points)) < 1e-4
