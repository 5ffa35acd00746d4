"""Exported files, read back by VTK itself."""

from types import SimpleNamespace

import matplotlib.image
import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersParallel import vtkIntegrateAttributes
from vtkmodules.vtkIOHDF import vtkHDFReader

from fbno_problem import Ball, Equation, InputError, Problem, Torus
from fbno_reference import solve
from fbno_verification.report import draw_slice, write_vtkhdf


def meshless(solutions):
    """As the operator's are."""
    return SimpleNamespace(evaluate=solutions.evaluate)


@pytest.mark.parametrize("view", [lambda solutions: solutions, meshless], ids=["mesh", "no mesh"])
@pytest.mark.parametrize(
    ("domain", "measure"),
    [
        (Torus(major_radius=0.7, minor_radius=0.35), 2 * np.pi**2 * 0.7 * 0.35**2),
        (Ball(radius=1, dimension=2), np.pi),
        (Ball(radius=1, dimension=4), None),
    ],
    ids=["torus", "disc", "4d"],
)
def test_vtk_reads_the_domain_and_the_solution(domain, measure, view, tmp_path):
    last = min(domain.dimension, 3) - 1 if domain.dimension <= 3 else 1
    found = solve(Problem(domain=domain, equation=Equation(exact=f"1 + x{domain.dimension}^2")), 1e-3)
    write_vtkhdf(tmp_path / "u.vtkhdf", domain, view(found))
    reader = vtkHDFReader(file_name=str(tmp_path / "u.vtkhdf"))
    integrals = vtkIntegrateAttributes(input_connection=reader.GetOutputPort())
    integrals.Update()
    grid = reader.GetOutput()
    assert grid.GetPointData().GetScalars().GetName() == "u"
    assert grid.GetPointData().GetVectors().GetName() == "grad_u"
    height = vtk_to_numpy(grid.GetPoints().GetData())[:, last]
    assert vtk_to_numpy(grid.GetPointData().GetArray("u")) == pytest.approx(1 + height**2, abs=3e-3)
    assert vtk_to_numpy(grid.GetPointData().GetArray("grad_u"))[:, last] == pytest.approx(2 * height, abs=0.1)
    expected = measure or (np.pi if view is meshless else np.pi / 2)
    assert integrals.GetOutput().GetCellData().GetArray(0).GetValue(0) == pytest.approx(expected, rel=0.03)


def test_the_slice_is_drawn_with_the_last_axis_upward(tmp_path):
    disc = Ball(radius=1, dimension=2)
    found = SimpleNamespace(evaluate=lambda points: points[None, :, 1])
    draw_slice(tmp_path / "u.png", disc, found)
    picture = matplotlib.image.imread(tmp_path / "u.png")
    top, bottom = (picture[int(share * len(picture)), picture.shape[1] // 2, 1] for share in (0.2, 0.75))
    assert top > 0.7 > 0.3 > bottom  # the colour map's green rises with the value
    with pytest.raises(InputError, match=r"\.png"):
        draw_slice(tmp_path / "u.picture", disc, found)
    with pytest.raises(InputError, match="cannot be written"):
        draw_slice(tmp_path / "u.png" / "u.png", disc, found)
