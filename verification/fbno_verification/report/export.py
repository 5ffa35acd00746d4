"""One member of either solver's solutions, as a file for ParaView or as a picture of a slice.

Above three dimensions both show the plane of the first and the last axis through the centre.
"""

import os
from pathlib import Path
from typing import Protocol, runtime_checkable

import h5py
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import Delaunay

from fbno_problem import AnySolutions, Array, Domain, InputError, replacing
from fbno_problem.expressions import axis_names

from ..measure import central_plane

VTK_SIMPLEX = {3: 5, 4: 10}  # the cell types with three and four vertices
# Without a mesh: inner points of the triangulation, and the depth in spacings that is left to boundary points.
INNER_POINTS, CLEARANCE = 20_000, 0.5
PIXELS, LEVELS = 400, 24


@runtime_checkable
class _Meshed(Protocol):
    def straight_cells(self) -> tuple[Array, NDArray[np.int64]]: ...


def write_vtkhdf(path: str | os.PathLike[str], domain: Domain, solutions: AnySolutions, row: int = 0) -> None:
    """Write u and its gradient on small straight cells, which ParaView shows without any setting."""
    points, cells = solutions.straight_cells() if isinstance(solutions, _Meshed) else _triangulate(domain)
    shown = points[:, _axes(domain, 3)]
    inverted = np.linalg.det(shown[cells[:, 1:]] - shown[cells[:, :1]]) < 0
    cells[inverted, :2] = cells[inverted, 1::-1]
    gradient = solutions.evaluate(points, 1)[row][:, _axes(domain, 3)]
    padding = ((0, 0), (0, 3 - shown.shape[1]))
    arrays = {
        "NumberOfPoints": [len(points)],
        "NumberOfCells": [len(cells)],
        "NumberOfConnectivityIds": [cells.size],
        "Points": np.pad(shown, padding),
        "Connectivity": cells.ravel().astype(np.int64),
        "Offsets": np.arange(0, cells.size + 1, cells.shape[1]),
        "Types": np.full(len(cells), VTK_SIMPLEX[cells.shape[1]], dtype=np.uint8),
        "PointData/u": solutions.evaluate(points)[row],
        "PointData/grad_u": np.pad(gradient, padding),
    }
    with replacing(path) as raw, h5py.File(raw, "w") as file:
        group = file.create_group("VTKHDF")
        group.attrs["Version"] = (1, 0)
        group.attrs["Type"] = np.bytes_("UnstructuredGrid")
        group.update(arrays)
        for name, role in (("u", "Scalars"), ("grad_u", "Vectors")):
            group["PointData"].attrs[role] = np.bytes_(name)  # as the format is specified
            group["PointData"][name].attrs["Attribute"] = np.bytes_(role)  # as VTK reads it


def draw_slice(path: str | os.PathLike[str], domain: Domain, solutions: AnySolutions, row: int = 0) -> None:
    """Draw u on the plane of the first and the last axis through the centre, in the format of the suffix."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(6, 4.8), layout="constrained")
    suffix = Path(path).suffix.lower().lstrip(".")
    if suffix not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path}: a picture's name must end in a format such as .png, .svg or .pdf")
    axes = _axes(domain, 2)
    grid, inside = central_plane(domain, PIXELS)
    if not inside.any():
        raise InputError(
            f"{path}: the plane through the centre misses the solid; write a .vtkhdf file instead"
        )
    values = np.full(inside.shape, np.nan)
    values[inside] = solutions.evaluate(grid[inside])[row]
    plot = figure.subplots()
    filled = plot.contourf(*grid[..., axes].transpose(2, 0, 1), values, LEVELS)
    names = axis_names(domain.dimension)
    fixed = ", ".join(f"{names[k]} = {domain.origin[k]:.6g}" for k in range(1, domain.dimension - 1))
    plot.set(aspect="equal", xlabel=names[0], ylabel=names[-1], title=f"u at {fixed}" if fixed else "u")
    figure.colorbar(filled, cax=plot.inset_axes((1.04, 0, 0.04, 1)), ticks=MaxNLocator(5), label="u")
    with replacing(path) as raw:
        figure.savefig(raw, format=suffix, dpi=150, bbox_inches="tight")


def _axes(domain: Domain, most: int) -> list[int]:
    return list(range(domain.dimension)) if domain.dimension <= most else [0, domain.dimension - 1]


def _triangulate(domain: Domain) -> tuple[Array, NDArray[np.int64]]:
    """The Delaunay cells of inner and boundary samples that lie in the domain."""
    axes = _axes(domain, 3)
    if len(axes) == domain.dimension:
        spacing = (domain.volume / INNER_POINTS) ** (1 / len(axes))
        area = domain.boundary(INNER_POINTS).weights.sum()
        inner = domain.interior(INNER_POINTS)
        outer = domain.boundary(int(area / spacing ** (len(axes) - 1))).points
        points = np.vstack([inner[domain.distance(inner) > CLEARANCE * spacing], outer])
    else:
        grid, inside = central_plane(domain, PIXELS)
        points, spacing = grid[inside], 2 * domain.size / PIXELS
    cells = Delaunay((points - domain.origin)[:, axes] / spacing).simplices.astype(np.int64)
    return points, cells[domain.inside(points[cells].mean(axis=1))]
