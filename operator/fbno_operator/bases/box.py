"""The operator's two coordinates, besides the user's x.

In *box coordinates* t the domain fills [-1, 1]^d. In *isotropic coordinates* y = widths * t, gamma is a multiple
of the identity. Points are in box coordinates unless it is said otherwise.
"""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from fbno_problem import Array, Domain, Surface

from ..frozen import Frozen, tensor

_SAMPLES = 20_000
_STEEPNESS = 3  # of a solution that vanishes at the boundary: its gradient in the box over its size
_MARGIN = {2: 1.002, 3: 1.005, 4: 1.02, 5: 1.04}  # for the boundary between the samples


class Box(Frozen, tag="box"):
    """t = matrix (x - centre). In y = widths * t, div(gamma grad) is the Laplacian divided by `scale`."""

    centre: Tensor
    matrix: Tensor
    widths: Tensor
    scale: float

    def forward(self, points: Tensor) -> Tensor:
        return (points - self.centre).to(self.matrix.dtype) @ self.matrix.T

    @property
    def rounding(self) -> Tensor:
        """The relative error of u that comes of rounding coordinates which are far from the origin."""
        return _STEEPNESS * torch.finfo(self.centre.dtype).eps * (self.matrix.abs() @ self.centre.abs()).max()

    def physical(self, points: Tensor) -> Tensor:
        return points @ self.matrix.inverse().T + self.centre


class Geometry:
    """A domain as seen from its box, for construction."""

    def __init__(self, domain: Domain, gamma: Array, device: torch.device | str = "cpu") -> None:
        self.domain, self.dimension, self.device = domain, domain.dimension, torch.device(device)
        # Along these axes an ellipsoid stays an ellipsoid that touches every face of its box.
        stretch = np.diag(domain.stretch)
        values, vectors = np.linalg.eigh(stretch @ np.linalg.inv(gamma) @ stretch)
        whiten = np.sqrt(values)[:, None] * vectors.T / domain.stretch
        samples = (domain.boundary(_SAMPLES).points - domain.origin) @ whiten.T
        middle = (samples.max(axis=0) + samples.min(axis=0)) / 2
        half = np.ptp(samples, axis=0) / 2 * _MARGIN[self.dimension]
        self.widths: Array = half / half.max()
        self.centre: Array = domain.origin + np.linalg.solve(whiten, middle)
        self.matrix: Array = whiten / half[:, None]
        self.box = Box(
            centre=self.tensor(self.centre),
            matrix=self.tensor(self.matrix),
            widths=self.tensor(self.widths),
            scale=float(half.max() ** 2),
        )
        # The box's sides before the domain was stretched and gamma removed: what a grid should follow.
        sides = half / np.sqrt(values)
        self.proportions: Array = sides / np.exp(np.log(sides).mean())
        self._samples = (samples - middle) / half.max()
        radii = np.linalg.norm(samples - middle, axis=1) / half.max()
        self.diameter = float(2 * radii.max() * _MARGIN[self.dimension])
        self.area = float(self.boundary(_SAMPLES).weights.sum())
        self.volume = float(domain.volume * abs(np.linalg.det(self.matrix)) * self.widths.prod())

    def tensor(self, values: Array) -> Tensor:
        return tensor(values).to(self.device)

    def physical(self, points: Array) -> Array:
        result: Array = points @ np.linalg.inv(self.matrix).T + self.centre
        return result

    def depths(self, points: Array) -> Array:
        """Roughly, the distances to the boundary of points in isotropic coordinates."""
        return np.asarray(KDTree(self._samples, balanced_tree=False).query(points, eps=0.2)[0])

    def interior(self, count: int, seed: int = 0) -> Array:
        """Evenly spread points, in box coordinates."""
        return (self.domain.interior(count, seed) - self.centre) @ self.matrix.T

    def boundary(self, count: int, seed: int = 0) -> Surface:
        """Boundary samples in isotropic coordinates, where lengths and angles are the Laplacian's."""
        points, normals, weights = self.domain.boundary(count, seed)
        to_y = self.widths[:, None] * self.matrix
        normals = normals @ np.linalg.inv(to_y)
        lengths = np.linalg.norm(normals, axis=1)
        areas = weights * lengths * abs(np.linalg.det(to_y))
        return Surface((points - self.centre) @ to_y.T, normals / lengths[:, None], areas)
