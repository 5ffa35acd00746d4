"""Scattered nodes, chosen by pivoted Cholesky where a kernel's interpolant is least certain.

This is the P-greedy rule (De Marchi, Schaback and Wendland, 2005): each new node is where the kernel's power
function, the remainder of the factorisation, is largest.
So the nodes are nested, and the interpolation is as well conditioned as its kernel allows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg.lapack import dpstrf
from scipy.spatial import KDTree
from scipy.special import ndtri
from torch import Tensor

from fbno_problem import Array
from fbno_problem.domains import cube

from ..frozen import array
from .box import Geometry
from .gaussians import GaussianKernel, Interpolation
from .grid import Nodes

# Each Gaussian's width and weight, beside the first one's. The narrower one steadies it on rough data.
_WIDTHS, _WEIGHTS = (1, 0.6), (1, 1e-5)
_ORDER = 17  # the remainder goes as this power of the nodes' spacing in widths
# A wider kernel is more accurate, until the remainder nears this aim: rounding is then 1% of the interpolation's error.
_AIM = 8e-11
_NARROWER, _NARROWINGS, _WORTH_NARROWING = 0.8, 5, 0.9  # each step, their number, and the error's least fall
_FLOOR = 5e-14  # no pivot is taken below this
_SKIN, _DEEP, _BY_DEPTH = 0.05, 2.0, 0.4  # see `importance`
_CORRELATION = 0.08  # a patch's rate over its envelope: its prior falls by 30 for each Hermite degree
_CLOUD = 1.5  # the deviation of a patch's points, in its scales
_FAR = 0.3  # at this distance from a patch, an error in the source counts in full
_BLOCK, _CANDIDATES = 96, 256  # pivots at a time, and the points that they are chosen from
_NEARLY_BEST = 0.15  # a block ends when its remainders fall below this share of its first


@dataclass(frozen=True)
class Patch:
    """One scale of a narrow feature, which gets its own Gaussian and its own points. In isotropic coordinates."""

    centre: Array
    scale: float
    amplitude: float
    """Of the source's detail at that scale, over the size of the source elsewhere."""


class WeightedNodes(Nodes, tag="weighted-nodes"):
    """Nodes that may crowd at a feature."""

    weights: Tensor
    """The share of the domain that each stands for."""

    def mean(self, values: Tensor) -> Tensor:
        return values @ self.weights.to(values)

    def shares(self) -> Array:
        return array(self.weights)

    def gathered(self, nodes: Tensor, widths: Tensor) -> WeightedNodes:
        """Fewer nodes, each with the weights that are nearest to it."""
        owners = KDTree(array(nodes * widths)).query(array(self.nodes * widths))[1]
        return WeightedNodes(
            nodes=nodes, weights=nodes.new_tensor(np.bincount(owners, array(self.weights), len(nodes)))
        )


def quadrature(
    geometry: Geometry, count: int, patches: Sequence[Patch], each: int, seed: int
) -> WeightedNodes:
    """Even points, and a cloud of `each` for every patch, weighted as one sample of their mixture."""
    d, clouds = geometry.dimension, [geometry.interior(count, seed)]
    for i, patch in enumerate(patches):
        cloud = (patch.centre + _CLOUD * patch.scale * ndtri(cube(each, d, seed + i))) / geometry.widths
        clouds.append(cloud[geometry.domain.inside(geometry.physical(cloud))])
    points = np.vstack(clouds)
    density = np.full(len(points), count / geometry.volume)
    for patch in patches:
        variance, squares = (_CLOUD * patch.scale) ** 2, (points * geometry.widths - patch.centre) ** 2
        density += each * np.exp(-squares.sum(axis=1) / (2 * variance)) / (2 * math.pi * variance) ** (d / 2)
    return WeightedNodes(
        nodes=geometry.tensor(points), weights=geometry.tensor(1 / density / (1 / density).sum())
    )


def make_kernel(geometry: Geometry, width: float, patches: Sequence[Patch] = ()) -> GaussianKernel:
    envelopes = [1 / (patch.scale**2 * math.sqrt(1 + 2 * _CORRELATION)) for patch in patches]
    centres = [np.zeros(geometry.dimension)] * len(_WIDTHS) + [patch.centre for patch in patches]
    return GaussianKernel(
        widths=geometry.box.widths,
        weights=[*_WEIGHTS, *(patch.amplitude**2 for patch in patches)],
        rates=[0.5 / (width * share) ** 2 for share in _WIDTHS] + [_CORRELATION * e for e in envelopes],
        envelopes=[0.0] * len(_WIDTHS) + envelopes,
        centres=geometry.tensor(np.array(centres)),
    )


def importance(points: Array, patches: Sequence[Patch], depths: Array) -> Array:
    """How much an error in the source counts at points in isotropic coordinates, whose depths are in node spacings.

    At a peak it counts as the volume of its scale. Next to the boundary G damps it, and it counts as a power of
    the depth; without that, a third of the nodes would lie on the boundary, for twice the error.
    """
    scales = np.full(len(points), _FAR)
    for patch in patches:
        scales = np.minimum(scales, np.maximum(np.linalg.norm(points - patch.centre, axis=1), patch.scale))
    return np.asarray((scales / _FAR) ** points.shape[1] * np.minimum(depths / _DEEP + _SKIN, 1) ** _BY_DEPTH)


def wider(interpolation: Interpolation, count: int, dimension: int) -> float:
    """By how much the kernel could be wider, so that `count` nodes just reach the aim for the remainder."""
    own = min(count, len(interpolation))
    remainder = interpolation.factor.diagonal()[own * 9 // 10 : own].median().item() ** 2
    return float((remainder / _AIM) ** (1 / _ORDER) * (own / count) ** (1 / dimension))


def narrowed(interpolation: Interpolation, count: int, values: Tensor) -> Interpolation:
    """With the width at which the first `count` nodes best foretell these rows of values at the others.

    The widest kernel is best only for data that it resolves. For others it overshoots by orders of magnitude.
    """
    varying = torch.nn.functional.normalize(values - values.mean(dim=1, keepdim=True), eps=1e-300)

    def miss(trial: Interpolation) -> float:
        return trial.residuals(varying, [count])[0].square().sum(dim=1).max().item()

    best, least, nodes = interpolation, miss(interpolation), interpolation.nodes
    for _ in range(_NARROWINGS):
        kernel = best.kernel.replace(rates=[rate / _NARROWER**2 for rate in best.kernel.rates])
        factor, failed = torch.linalg.cholesky_ex(kernel(nodes, nodes), upper=True)
        trial = best.replace(kernel=kernel, factor=factor)
        if failed or not (missed := miss(trial)) < _WORTH_NARROWING**2 * least:
            break
        best, least = trial, missed
    return best


def choose_nodes(
    kernel: GaussianKernel, pool: Tensor, count: int, weights: Array | float = 1.0
) -> Interpolation:
    """Up to `count` of the pool, by their remainders' roots times their `weights`.

    Pivots are taken in blocks, each from some random points with large remainders, so the work is in matrix products.
    """
    diagonal = array(kernel.diagonal(pool))
    rest, scales = diagonal.copy(), np.broadcast_to(weights, len(pool))
    lower, chosen, random = pool.new_zeros(len(pool), count), list[int](), np.random.default_rng(0)
    while (done := len(chosen)) < count:
        priorities = rest * scales**2 * (rest > _FLOOR * diagonal)
        if not len(candidates := np.flatnonzero(priorities)):
            break
        odds = (priorities[candidates] / priorities.max()) ** 2
        some = candidates[np.argsort(-odds / random.exponential(size=len(odds)))[:_CANDIDATES]]
        known = lower[some, :done]
        schur = array(kernel(pool[some], pool[some]) - known @ known.T) * np.outer(scales[some], scales[some])
        factor, order, rank, _ = dpstrf(schur, tol=_NEARLY_BEST * schur.diagonal().max())
        order = order[: min(rank, _BLOCK, count - done)] - 1
        block = np.triu(factor[: len(order), : len(order)]) / scales[some[order]]
        # Within the block, too, a pivot must stay above its own rounding.
        if not (size := int(np.cumprod(block.diagonal() ** 2 > _FLOOR * diagonal[some[order]]).sum())):
            rest[some] = 0
            continue
        pivots, upper = some[order[:size]], pool.new_tensor(block[:size, :size])
        columns = kernel(pool, pool[pivots]).addmm_(lower[:, :done], known[order[:size]].T, alpha=-1)
        new = torch.linalg.solve_triangular(upper, columns, upper=True, left=False)
        lower[:, done : done + size] = new
        rest -= array(new.square().sum(dim=1))
        chosen += pivots.tolist()
    return Interpolation(kernel=kernel, nodes=pool[chosen], factor=lower[chosen, : len(chosen)].T.triu())
