"""What narrow features add to the error estimate while no node or boundary check is sure to see them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from fbno_problem.domains import show_point
from fbno_problem.screening import Features

from ..bases import Box, Grid
from ..frozen import array
from ..green import Green
from .inputs import Inputs

_CELLS_ACROSS = 1.5  # a feature this many cells wide has nodes on it, wherever it lies
_DIVERGED = 1e100  # a u beyond this has no features worth a search, and its range could overflow
_CHECKS_ACROSS = 3  # and one on the boundary is seen if this many checks or probes lie within its width


@dataclass(frozen=True)
class UnresolvedFeatures:
    """Each array has a row for each member."""

    source: Tensor
    """The features' masses, as a source at the nodes that are nearest to them."""
    boundary: Tensor
    """The mean square of the error that g's features cause, as a term for each check."""
    features: Features

    def describe(self, member: int) -> str:
        """The member's heaviest feature, if it has any."""
        own = self.features[self.features.members == member]
        if not len(own):
            return ""
        heaviest = own.masses.argmax()
        width = own.widths[heaviest]
        place = show_point(np.round(own.centres[heaviest], 1 - math.floor(math.log10(width))) + 0.0)
        return f"the data have a narrow feature at {place}, about {width:.1g} wide"


def seen_width(box: Box, shape: Sequence[int]) -> float:
    """Of the narrowest feature that a grid is sure to see, in the user's units."""
    sides = 2 * box.matrix.inverse().norm(dim=0) / box.matrix.new_tensor(shape)
    return _CELLS_ACROSS * float(sides.max())


def find_unresolved(
    inputs: Inputs,
    box: Box,
    green: Green,
    grid: Grid,
    probes: Tensor,
    u: Tensor,
    widest: tuple[float, float] | None = None,
) -> UnresolvedFeatures | None:
    """The features that these points can miss; or those below two widths, inside and on the boundary."""
    domain, count, d = inputs.problem.domain, len(u), inputs.problem.dimension
    checks, values = green.harmonics.checks, array(u.where(u.abs().amax(dim=1, keepdim=True) < _DIVERGED, 0))
    of_alpha = inputs.alpha_features(array(box.physical(green.grid.nodes)), values)
    inner = Features.join([inputs.data_features(count, False), of_alpha], d)
    outer = inputs.data_features(count, True)
    if not len(inner) + len(outer):
        return None
    seen = seen_width(box, grid.shape)
    inner = inner[inner.widths < (widest[0] if widest else seen)]
    watched = array(box.physical(torch.cat([checks, probes])))
    gaps = np.zeros(0)
    if len(outer):  # one that spans a thin wall has its centre inside, where no check ever comes near
        gaps = KDTree(watched).query(domain.nearest(outer.centres).points, _CHECKS_ACROSS)[0][:, -1]
    outer = outer[outer.widths < (np.minimum(gaps, widest[1]) if widest else gaps)]
    if not len(inner) + len(outer):
        return None

    source, boundary = np.zeros((count, len(grid.nodes))), np.zeros((count, len(checks)))
    if len(inner):
        nodes = grid.tree(box)
        cell = 2**d / math.prod(grid.shape) / abs(float(box.matrix.det()))
        # Nearer to the boundary than the nodes are, a mass has less effect: in L2, by the root of the depth.
        depths = np.minimum((domain.distance(inner.centres).clip(0) + inner.widths) / (seen / 2), 1)
        around = nodes.query(inner.centres, min(2**d, grid.inner))[1]
        densities = inner.masses * np.sqrt(depths) / (cell * around.shape[1])
        np.add.at(source, (inner.members[:, None], around), densities[:, None])
    nearest = KDTree(watched[: len(checks)]).query(outer.centres)[1]
    # A bump in g reaches as far into the domain as it is wide.
    np.add.at(boundary, (outer.members, nearest), outer.masses**2 * outer.widths ** (2.0 - d) / domain.volume)
    return UnresolvedFeatures(u.new_tensor(source), u.new_tensor(boundary), Features.join([inner, outer], d))
