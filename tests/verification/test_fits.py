import math

import numpy as np
import pytest

from fbno_operator.construct.factory import ranks_up_to
from fbno_verification.measure import convergence_order, growth, slope
from fbno_verification.study.search import half_decades, least_within

SIZES = np.geomspace(4, 4000, 14)
EPS = np.array(half_decades(1e-8))


def noise(seed, count, level):
    return np.exp(level * np.random.default_rng(seed).normal(size=count))


@pytest.mark.parametrize("order", [0.5, 2, 4])
@pytest.mark.parametrize("floored", [False, True])
def test_known_orders_are_recovered_from_noisy_data_with_a_floor(order, floored):
    clean = SIZES**-order + floored * SIZES[-3] ** -order
    fits = [convergence_order(SIZES, clean * noise(seed, 14, 0.05 * order)) for seed in range(100)]
    assert np.median([fit.value for fit in fits]) == pytest.approx(order, rel=0.06)
    assert np.mean([fit.low <= order <= fit.high for fit in fits]) >= 0.8
    assert (np.median([fit.points for fit in fits]) < 12) == floored


def test_ignoring_the_floor_would_be_wrong():
    errors = SIZES**-2.0 + 1e-5
    assert slope(np.log(SIZES), -np.log(errors)).high < 1.7
    assert convergence_order(SIZES, errors).value == pytest.approx(2, abs=0.03)


def test_the_interval_covers_the_truth_19_times_in_20():
    x = np.arange(6.0)
    fits = [slope(x, 3 * x + np.log(noise(seed, 6, 1))) for seed in range(1000)]
    assert np.mean([fit.low <= 3 <= fit.high for fit in fits]) == pytest.approx(0.95, abs=0.02)


def test_two_points_give_no_rate():
    assert convergence_order([1, 2], [1, 0.5]) is None
    assert growth([0.1, 0.01], [1, 2]).kind == "undecided"


@pytest.mark.parametrize("seed", range(10))
def test_logarithmic_growth_is_told_from_polynomial(seed):
    wobble = noise(seed, len(EPS), 0.04)
    logarithmic, polynomial = (
        growth(EPS, np.ceil(1.5 * np.log(1 / EPS)) * wobble),
        growth(EPS, EPS**-0.15 * wobble),
    )
    assert (logarithmic.kind, polynomial.kind, growth(EPS, [8] * len(EPS)).kind) == (
        "logarithmic",
        "polynomial",
        "constant",
    )
    assert logarithmic.per_log.value == pytest.approx(1.5, rel=0.1)
    assert polynomial.exponent.value == pytest.approx(0.15, rel=0.05)


@pytest.mark.parametrize(
    "trend", [(), [(40, 1.0)], [(2, 1.0), (3, 0.9)], [(90, 1.0), (5, 1e-9)], [(7, math.inf), (7, 0.0)]]
)
@pytest.mark.parametrize(
    "error", [lambda n: 1 / (1 + n) ** 2, lambda n: 1e-4 + 2.0**-n, lambda n: math.inf if n < 30 else 0.0]
)
def test_the_search_finds_the_least_size_however_its_trend_misleads(error, trend):
    sizes = [0, *ranks_up_to(300)]
    for eps in half_decades(1e-6):
        expected = next((n for n in sizes if error(n) <= eps), 300)
        assert {least_within(sizes, error, eps, least, trend) for least in (0, expected)} == {expected}


def test_along_a_power_law_the_search_tries_only_its_answer_and_the_neighbours():
    sizes, tried = ranks_up_to(3000), []

    def error(n):
        tried.append(n)
        return n**-2.0

    found = sizes.index(least_within(sizes, error, 1e-5, 178, [(100, 1e-4), (178, 3.16e-5)]))
    assert sizes[found - 1] < 1e5**0.5 < sizes[found]
    assert set(tried) <= set(sizes[found - 1 : found + 2])
