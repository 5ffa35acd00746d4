"""What narrow features add to the error estimate while no node or boundary check is sure to see them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from fbno_problem import Array
from fbno_problem.domains import show_point
from fbno_problem.screening import Features

from ..bases import Box, Nodes
from ..frozen import array
from ..green import Green
from .inputs import Inputs

_LAYER = 0.75  # the depth of the nodes next to the boundary, in their spacing
_DIVERGED = 1e100  # a u beyond this has no features worth a search, and its range could overflow
_CHECKS_ACROSS = 3  # a feature on the boundary is seen if this many checks or probes lie within its width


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


def find_unresolved(
    inputs: Inputs,
    box: Box,
    green: Green,
    u: Tensor,
    seen: Callable[[Array], Array | float],
    carriers: Nodes,
    watched: Tensor,
    widest_on_boundary: float = math.inf,
    probed: Callable[[Array], Array | float] = lambda _: math.inf,
) -> UnresolvedFeatures | None:
    """The features below the width that is `seen` at their centres, and those that the `watched` points can miss.

    One of f0 must also be below the width that is `probed`. Probes do not know u, so they do not count for alpha.
    Their masses are put on the `carriers`. The first of the watched boundary points are the boundary fit's checks.
    """
    if inputs.smooth(False) and inputs.smooth(True) and inputs.polynomial_alpha:
        return None
    domain, count, d = inputs.problem.domain, len(u), inputs.problem.dimension
    checks, values = green.harmonics.checks, array(u.where(u.abs().amax(dim=1, keepdim=True) < _DIVERGED, 0))
    of_alpha = inputs.alpha_features(array(box.physical(green.grid.nodes)), values)
    of_f0 = inputs.data_features(count, False)
    inner = Features.join([of_f0[of_f0.widths < probed(of_f0.centres)] if len(of_f0) else of_f0, of_alpha], d)
    outer = inputs.data_features(count, True)
    if not len(inner) + len(outer):
        return None
    inner = inner[inner.widths < seen(inner.centres)]
    points, gaps = array(box.physical(watched)), np.zeros(0)
    if len(outer):  # one that spans a thin wall has its centre inside, where no check ever comes near
        gaps = KDTree(points).query(domain.nearest(outer.centres).points, _CHECKS_ACROSS)[0][:, -1]
    outer = outer[outer.widths < np.minimum(gaps, widest_on_boundary)]
    if not len(inner) + len(outer):
        return None

    source, boundary = np.zeros((count, len(carriers.nodes))), np.zeros((count, len(checks)))
    if len(inner):
        around = carriers.tree(box).query(inner.centres, min(2**d, carriers.inner))[1]
        volumes = domain.volume * carriers.shares()[around]
        # Nearer to the boundary than the nodes are, a mass has less effect: in L2, by the root of the depth.
        layers = _LAYER * volumes.mean(axis=1) ** (1 / d)
        depths = np.minimum((domain.distance(inner.centres).clip(0) + inner.widths) / layers, 1)
        densities = inner.masses * np.sqrt(depths) / volumes.sum(axis=1)
        np.add.at(source, (inner.members[:, None], around), densities[:, None])
    nearest = KDTree(points[: len(checks)]).query(outer.centres)[1]
    # A bump in g reaches as far into the domain as it is wide.
    np.add.at(boundary, (outer.members, nearest), outer.masses**2 * outer.widths ** (2.0 - d) / domain.volume)
    return UnresolvedFeatures(u.new_tensor(source), u.new_tensor(boundary), Features.join([inner, outer], d))
