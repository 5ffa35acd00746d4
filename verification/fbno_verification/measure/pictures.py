"""The values behind a report's pictures: slices through the domain, and sample paths."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fbno_problem import Array, Domain

if TYPE_CHECKING:
    from fbno_operator.fbsde import Paths


def central_plane(domain: Domain, count: int) -> tuple[Array, NDArray[np.bool_]]:
    """Points (count, count, d) on the plane of the first and the last axis, and which of them are inside."""
    grid = np.tile(domain.origin, (count, count, 1))
    ticks = np.linspace(domain.bounds[0], domain.bounds[1], count)
    grid[..., 0], grid[..., -1] = np.meshgrid(ticks[:, 0], ticks[:, -1])
    return grid, domain.inside(grid.reshape(-1, domain.dimension)).reshape(count, count)


@dataclass(frozen=True)
class SamplePaths:
    """A few paths of one member, with points of the boundary to draw behind them."""

    paths: Paths
    Y: Array
    Z: Array
    boundary: Array


@dataclass(frozen=True)
class Pictures:
    plane: Array
    """Points (rows, columns, d) in the plane of the first and the last axis."""
    solution: Array
    """One held-out member there, and NaN outside the domain."""
    errors: dict[str, Array]
    """Some networks' errors, over the largest abs(u)."""
    paths: SamplePaths
