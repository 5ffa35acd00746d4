"""What the build refines next, from errors that are made up."""

import math

import pytest

from fbno_operator.construct.strategy import LevelErrors, NextLevel, next_level

TARGET, FINEST = 1e-6, 100


def level(interior, boundary, resolution=10, poles=50, **flags):
    total = math.inf if math.isnan(interior) else math.hypot(interior, boundary)
    return LevelErrors(resolution, resolution**3, poles, interior, boundary, total, **flags)


@pytest.mark.parametrize(
    ("interior", "boundary", "expected"),
    [
        (6e-7, 6e-7, NextLevel()),
        (1e-3, 1e-4, NextLevel(grid=True)),
        (1e-4, 1e-3, NextLevel(boundary=True)),
        (1e-3, 1e-3, NextLevel(grid=True, boundary=True)),
        (math.nan, 1e-9, NextLevel(grid=True)),
    ],
)
def test_the_larger_error_is_refined_and_one_far_smaller_waits(interior, boundary, expected):
    assert next_level([level(interior, boundary)], TARGET, FINEST, None) == expected


def test_the_finest_grid_is_an_obstacle_only_once_the_boundary_is_the_smaller_error():
    assert "nodes" in next_level([level(1e-3, 5e-4, FINEST)], TARGET, FINEST, None).obstacle
    assert next_level([level(5e-4, 1e-3, FINEST)], TARGET, FINEST, None) == NextLevel(boundary=True)


def test_poles_stop_when_there_is_no_room_or_they_have_stopped_helping():
    first = level(1e-9, 1e-3)
    assert "50 poles" in next_level([first], TARGET, FINEST, None, room_for_poles=False).obstacle
    assert "700 poles" in next_level([first, level(1e-9, 9e-4, poles=700)], TARGET, FINEST, None).obstacle
    assert next_level([first, level(1e-9, 4e-4, poles=700)], TARGET, FINEST, None) == NextLevel(boundary=True)


def test_no_gain_near_rounding_ends_the_refinement():
    history = [level(1e-13, 0, near_rounding=True), level(0.95e-13, 0, 12)]
    assert next_level(history, 1e-16, FINEST, None).obstacle == "rounding"


@pytest.mark.parametrize(
    ("order", "eps", "unresolved", "stops"),
    [(2, 1e-9, False, True), (2, None, False, False), (2, 1e-9, True, False), (0, 1e-9, False, False)],
)
def test_only_steady_slow_convergence_is_given_up_and_only_for_a_user(order, eps, unresolved, stops):
    history = [level(r**-order, 0, r, unresolved=unresolved) for r in (14, 18, 22, 28)]
    assert ("too slow" in next_level(history, 1e-9, FINEST, eps).obstacle) == stops
