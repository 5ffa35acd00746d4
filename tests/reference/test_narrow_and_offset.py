"""Narrow features against the method of images, and offsets against closed forms."""

import numpy as np
import pytest

from fbno_problem import AccuracyError, Ball, Family, InputError
from fbno_reference import solve
from known import problem, relative

DISC = Ball(radius=1, dimension=2)
Z = np.array([-0.9 + 0.1j, 0.95j, 0.1 - 0.9j])
POINTS = np.column_stack([Z.real, Z.imag])


def charge(a, b, width):
    return f"exp(-((x - {a})^2 + (y - {b})^2)/{width}^2)/(pi*{width}^2)"


def potential(place):
    return np.log(np.abs((1 - Z * np.conj(place)) / (Z - place))) / (2 * np.pi)


@pytest.mark.parametrize(("key", "sign", "mass"), [("f0", "-", 1), ("alpha", "", 1), ("f0", "-", 1e-3)])
def test_a_charge_of_a_hundred_thousandth_of_the_domain_is_resolved(key, sign, mass):
    found = solve(problem(DISC, **{key: f"{sign}(4 + {mass}*{charge(0.3, 0.2, 1e-5)})"}), 1e-5)
    assert found.evaluate(POINTS)[0] == pytest.approx(
        1 - abs(Z) ** 2 + mass * potential(0.3 + 0.2j), abs=1e-5
    )


def test_a_narrow_peak_of_g_is_resolved():
    found = solve(problem(DISC, g="1 + 1e4*exp(-((x - 0.6)^2 + (y - 0.8)^2)/1e-4^2)"), 1e-2)
    assert found.evaluate([[0, 0]])[0, 0] == pytest.approx(1 + np.pi**0.5 / (2 * np.pi), rel=1e-2)


def test_charges_that_a_parameter_moves_are_resolved_on_several_meshes():
    family = Family(size=14, parameters={"a": (-0.5, 0.5), "b": (-0.5, 0.5)})
    moving = problem(DISC, family, f0=f"-4 - {charge('a', 'b', 1e-4)}")
    found, (a, b) = solve(moving, 1e-3, range(14)), moving.parameters(range(14)).T
    expected = [1 - abs(Z) ** 2 + potential(place) for place in a + 1j * b]
    assert found.evaluate(POINTS) == pytest.approx(np.array(expected), abs=1e-3)
    assert len(found.parts) > 1


def test_a_sheet_that_no_mesh_can_hold_is_refused_with_its_place():
    sheet = problem(Ball(radius=1), f0="-1 - 1e4*exp(-(sqrt(x^2 + y^2 + z^2) - 0.5)^2/1e-4^2)")
    with pytest.raises(AccuracyError, match=r"feature of width 0\.00.* near \("):
        solve(sheet)


def test_data_that_are_merely_steep_at_the_boundary_take_no_finer_mesh():
    steep = problem(Ball(radius=1), exact="(x^2 + y^2 + z^2)^4.5")
    assert solve(steep, 1e-2).details["cells"] < 200


def test_a_charge_off_the_axis_in_four_dimensions_is_not_taken_for_symmetric():
    f0 = "-1 - 1e12*exp(-((x1 - 0.3)^2 + (x2 - 0.3)^2 + x3^2 + x4^2)/1e-3^2)"
    with pytest.raises(InputError, match="changes f0"):
        solve(problem(Ball(radius=1, dimension=4), f0=f0))


@pytest.mark.parametrize("offset", [0, 300, -1e8])
@pytest.mark.parametrize("alpha", ["0", "-(u - {0})*(u - {0} - 1)*(u - {0} + 1)", "-((u - {0})/0.003)^3"])
def test_an_offset_costs_no_digits_and_the_gradient_has_its_estimate(offset, alpha):
    v = "cos(8*x)/64"
    f0 = f"-cos(8*x) + {alpha.replace('u - {0}', v)}"
    found = solve(problem(DISC, alpha=alpha.format(offset), f0=f0, g=f"{offset} + {v}"), 1e-4)
    points = DISC.interior(5000)
    x = points[:, 0]
    assert relative(found.evaluate(points)[0] - offset, np.cos(8 * x) / 64) < 3e-4
    error = relative(found.evaluate(points, 1)[0], np.column_stack([-np.sin(8 * x) / 8, 0 * x]))
    assert error < 2e-3
    assert 1 / 3 < found.grad_error_estimate[0] / error < 30


def test_a_constant_solution_takes_the_first_mesh():
    found = solve(problem(DISC, alpha="-(u - 300)^3", g="300"), 1e-8)
    assert found.details["degree"] == 4
    assert not found.evaluate(POINTS, 1).any()
