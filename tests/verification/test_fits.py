import numpy as np
import pytest

from fbno_verification.measure import convergence_order, growth, slope
from fbno_verification.study.search import first_true, half_decades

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


def test_the_search_finds_the_first_from_any_lower_bound():
    candidates = [0, 1, 2, 4, 7, 11, 20, 33]
    for threshold in range(40):
        expected = next((c for c in candidates if c >= threshold), 33)
        starts = [None, *range(expected + 1)]
        assert {first_true(candidates, lambda c, t=threshold: c >= t, least) for least in starts} == {
            expected
        }
