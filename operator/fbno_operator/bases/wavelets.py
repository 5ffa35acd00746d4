"""Compactly supported spline wavelets on the box, and their lifting to k copies of it.

On an axis, V_0 holds the polynomials below the order and V_j the splines on 2^j cells. A wavelet of level
j is the combination of order + 1 neighbouring B-splines of V_j with `order` vanishing moments, and those
of one level complete V_(j-1) to V_j. The frame on the box is the products of one such function per axis.

Lifted by A(x) = (x, .., x), a frame function on D^k is, on each axis, a product of k such functions.
Only those one-dimensional products are ever formed.
"""

import math

import numpy as np
import torch
from numpy.polynomial import chebyshev, legendre
from scipy.interpolate import BSpline
from scipy.linalg import null_space
from torch import Tensor

from fbno_problem import Array, InputError

from ..frozen import tensor
from .tensor_basis import TensorBasis, interpolate, make_tensor_basis

DEFAULT_ORDER = 6
ORDERS, LIFTINGS = range(2, 9), range(1, 13)
_LIFTED_CANDIDATES = 3000  # of the products on one axis, whose number grows as a k-th power
_INDEPENDENT = 1e-9  # the share of a function's squared norm that must be new, for a Gram matrix to see it
_PANEL = 64  # rows of the Cholesky factor that stay in cache, and are then taken from the Gram matrix at once


def _quadrature(degree: int, pieces: int) -> tuple[Array, Array]:
    nodes, weights = legendre.leggauss(degree + 1)
    shifted = (nodes + 2 * np.arange(pieces)[:, None] + 1) / pieces - 1
    return shifted.ravel(), np.tile(weights, pieces) / pieces


def level(order: int, j: int, t: Array) -> Array:
    """The scaling functions if j is 0, and else the wavelets of level j, at the points t."""
    if j == 0:
        return np.asarray(legendre.legvander(t, order - 1) * np.sqrt(2 * np.arange(order) + 1), dtype=float)
    knots = np.pad(np.linspace(-1, 1, 2**j + 1), order - 1, mode="edge")
    splines = BSpline(knots, np.eye(len(knots) - order), order - 1)
    nodes, weights = _quadrature(order, 2**j)
    values = splines(nodes)
    masks = np.zeros((values.shape[1], 2 ** (j - 1)))
    for column, first in enumerate(range(0, 2**j, 2)):
        window = slice(first, first + order + 1)
        start, end = knots[first], knots[first + 2 * order]
        local = legendre.legvander(((2 * nodes - start - end) / (end - start)).clip(-1, 1), order - 1)
        masks[window, column] = null_space((local.T * weights) @ values[:, window])[:, 0]
    wavelets: Array = splines(t) @ masks / np.sqrt(weights @ (values @ masks) ** 2 / 2)
    return wavelets


def require_frame(order: int, lifting: int) -> None:
    for name, value, allowed in (("order", order, ORDERS), ("lifting", lifting, LIFTINGS)):
        if value not in allowed:
            raise InputError(f"{name} = {value}: must be a whole number from {allowed[0]} to {allowed[-1]}")


def make_frame(dimension: int, size: int, order: int, lifting: int) -> TensorBasis:
    """The `size` coarsest functions of the frame, the constant first. The plane needs fewer, and gets fewer."""
    size = min(size, round(3 * size ** (dimension / 3)))
    levels = math.ceil(math.log2(max(size ** (1 / dimension) - order + 1, 2)))

    def unlifted(t: Array) -> Array:
        return np.hstack([level(order, j, t) for j in range(levels + 1)])

    if lifting == 1:
        series = interpolate(unlifted, order - 1, 2**levels)
        # Half waves along the axis: the degree for a polynomial, and one number for all of a level.
        fineness = np.concatenate(
            [np.arange(order), *(np.full(2**j, order + 1.5 * 2**j - 1) for j in range(levels))]
        )
    else:
        factors = _lifted(unlifted(_quadrature(lifting * order, 2**levels)[0]), order, lifting, levels)
        series = interpolate(lambda t: unlifted(t)[:, factors].prod(axis=2), lifting * (order - 1), 2**levels)
        fineness = np.arange(len(factors))
    squares = sum(f**2 for f in np.meshgrid(*[fineness] * dimension, indexing="ij", sparse=True))
    coarsest = np.argsort(squares, axis=None, kind="stable")[:size]
    return make_tensor_basis([series] * dimension, torch.from_numpy(coarsest))


def _lifted(values: Array, order: int, lifting: int, levels: int) -> np.typing.NDArray[np.int64]:
    """The factors of the k-fold products that best hold smooth functions, as many as were there unlifted."""
    nodes, weights = _quadrature(lifting * order, 2**levels)
    count, random = values.shape[1], np.random.default_rng(0)
    # Function 0 is the constant, so a product with fewer factors is a lifted function too. Coarse factors
    # are drawn more often, because products of narrow ones mostly vanish.
    odds = 1 / (1 + np.arange(count))
    drawn = random.choice(count, (_LIFTED_CANDIDATES, lifting), p=odds / odds.sum())
    drawn[np.arange(lifting) > random.integers(1, lifting, (_LIFTED_CANDIDATES, 1))] = 0
    unlifted = np.pad(np.arange(count)[:, None], [(0, 0), (0, lifting - 1)])
    factors, roots = np.vstack([unlifted, np.unique(np.sort(drawn), axis=0)]), np.sqrt(weights)[:, None]
    products = tensor(values[:, factors].prod(axis=2) * roots)
    smooth = tensor(chebyshev.chebvander(nodes, 2 * count) * 0.3 ** np.arange(2 * count + 1) * roots)
    return np.take(
        factors, greedy_least_squares(products.T @ products, products.T @ smooth, count).numpy(), axis=0
    )


def greedy_least_squares(gram: Tensor, moments: Tensor, count: int) -> Tensor:
    """Greedy orthogonal least squares (Chen, Billings and Luo, 1989), for a best N-term choice.

    It takes function 0, and then each time the one that most lowers the targets' misfit.
    `moments` holds each function's inner products with the targets. Every prefix is the choice for its N.
    """
    residual, unexplained = moments.clone(), gram.diagonal().clone()
    schur, panel = gram.clone(), gram.new_zeros(_PANEL, len(gram))
    chosen: list[int] = []
    best = 0
    while len(chosen) < count and unexplained[best] > _INDEPENDENT * gram[best, best]:
        if chosen and len(chosen) % _PANEL == 0:
            schur.addmm_(panel.T, panel, alpha=-1)
        done = panel[: len(chosen) % _PANEL]
        pivot = unexplained[best].sqrt()
        row = panel[len(done)] = (schur[best] - done[:, best] @ done) / pivot
        residual.addr_(row, residual[best] / pivot, alpha=-1)
        unexplained -= row**2
        chosen.append(best)
        usable = unexplained > _INDEPENDENT * gram.diagonal().clamp(min=1e-3 * gram[0, 0])
        best = int(torch.where(usable, residual.square().sum(dim=1) / unexplained, -1).argmax())
    return torch.tensor(chosen, device=gram.device)
