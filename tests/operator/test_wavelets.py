import itertools

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline

from fbno_operator.bases.wavelets import greedy_least_squares, level, make_frame

T = np.linspace(-1, 1, 4097)


@pytest.mark.parametrize("order", [2, 3, 4, 6, 8])
def test_the_levels_are_a_multiresolution_of_the_splines(order):
    for top in (1, 3, 5):
        frame = np.hstack([level(order, j, T) for j in range(top + 1)])
        knots = np.pad(np.linspace(-1, 1, 2**top + 1), order - 1, mode="edge")
        splines = BSpline.design_matrix(T, knots, order - 1).toarray()
        assert frame.shape == splines.shape
        assert np.abs(frame @ np.linalg.lstsq(frame, splines)[0] - splines).max() < 1e-7


@pytest.mark.parametrize("order", [2, 4, 6])
def test_wavelets_have_compact_support_and_vanishing_moments(order):
    wavelets = level(order, 5, T)
    assert (np.abs(wavelets) > 0).mean(axis=0).max() <= 2 * order / 32 + 1e-3
    nodes, weights = np.polynomial.legendre.leggauss(order)
    t = ((nodes + 2 * np.arange(32)[:, None] + 1) / 32 - 1).ravel()
    moments = (np.tile(weights, 32) * t ** np.arange(order + 1)[:, None]) @ level(order, 5, t)
    assert np.abs(moments[:-1]).max() < 1e-11 < np.abs(moments[-1]).min()


@pytest.mark.parametrize("order", [2, 3, 4])
def test_the_approximation_order_is_the_wavelets_order(order):
    errors = []
    for top in (4, 5, 6):
        frame = np.hstack([level(order, j, T) for j in range(top + 1)])
        errors.append(
            np.sqrt(np.mean((frame @ np.linalg.lstsq(frame, np.sin(2 * T))[0] - np.sin(2 * T)) ** 2))
        )
    assert -np.diff(np.log2(errors)) == pytest.approx(order, abs=0.1)
    assert errors[-1] < (4 / 64) ** order / 10


def test_a_lifted_function_is_a_product_of_k_frame_functions():
    t = np.linspace(-1, 1, 50)
    unlifted = np.hstack([level(3, j, t) for j in range(4)]).T
    products = np.array(
        [np.prod(three, axis=0) for three in itertools.combinations_with_replacement(unlifted, 3)]
    )
    lifted = make_frame(2, 150, 3, 3).table(0, torch.from_numpy(t)).numpy().T
    assert np.abs(lifted[:, None] - products).max(axis=2).min(axis=1).max() < 1e-9
    assert np.abs(lifted[:, None] - unlifted).max(axis=2).min(axis=1).max() > 0.1


def test_greedy_least_squares_adds_the_function_that_helps_most():
    random = np.random.default_rng(0)
    functions, targets = random.normal(size=(60, 20)), random.normal(size=(60, 3))
    chosen = greedy_least_squares(
        torch.from_numpy(functions.T @ functions), torch.from_numpy(functions.T @ targets), 8
    ).tolist()
    for n in range(1, 8):
        misfits = {
            k: np.linalg.lstsq(functions[:, [*chosen[:n], k]], targets)[1].sum()
            for k in range(20)
            if k not in chosen[:n]
        }
        assert chosen[n] == min(misfits, key=misfits.get)
