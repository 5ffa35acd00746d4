"""Solids from files, against closed forms."""

import subprocess
import sys

import numpy as np
import pytest

from fbno_problem import Equation, InputError, Problem, Solid
from fbno_problem.domains import gmsh_session

MIDDLE, CORE, ROUNDING = np.array([30, 0, -5]), np.array([8, 5, 3]), 2


def saved(path, build):
    with gmsh_session({}) as gmsh:
        build(gmsh.model.occ)
        gmsh.model.occ.synchronize()
        gmsh.write(str(path))
    return str(path)


def rounded_box(occ):
    box = occ.addBox(*(MIDDLE - CORE - ROUNDING), *(2 * (CORE + ROUNDING)))
    occ.fillet([box], [tag for _, tag in occ.getEntities(1)], [ROUNDING])


def depth(points):
    beyond = np.abs(points - MIDDLE) - CORE
    return ROUNDING - np.linalg.norm(np.maximum(beyond, 0), axis=1) - np.minimum(beyond.max(axis=1), 0)


@pytest.fixture(scope="module")
def solid(tmp_path_factory):
    return Solid(path=saved(tmp_path_factory.mktemp("solid") / "box.step", rounded_box))


def test_a_rounded_box_has_its_closed_form_geometry(solid):
    a, b, c = 2 * CORE
    faces, edges = 2 * (a * b + b * c + c * a), np.pi * (a + b + c)
    assert solid.regularity == "C1"
    assert solid.origin == pytest.approx(MIDDLE, abs=1e-3)
    volume = a * b * c + faces * ROUNDING + edges * ROUNDING**2 + 4 / 3 * np.pi * ROUNDING**3
    assert solid.volume == pytest.approx(volume, rel=1e-3)
    points, normals, weights = solid.boundary(20_000)
    assert weights.sum() == pytest.approx(faces + 2 * edges * ROUNDING + 4 * np.pi * ROUNDING**2, rel=1e-3)
    assert np.abs(depth(points)).max() < 1e-5
    assert depth(points - 0.1 * normals) == pytest.approx(0.1, abs=1e-5)
    anywhere = MIDDLE + np.random.default_rng(0).uniform(-12, 12, (4000, 3))
    assert solid.distance(anywhere) == pytest.approx(depth(anywhere), abs=1e-4)


def test_sides_are_right_near_sharp_and_reentrant_edges(tmp_path):
    def notched(occ):
        occ.cut([(3, occ.addWedge(0, 0, 0, 3, 1, 1))], [(3, occ.addBox(0, 0, 0.5, 1, 1, 0.5))])

    wedge = Solid(path=saved(tmp_path / "wedge.brep", notched), centre=(0, 0, 1))
    points = np.random.default_rng(1).uniform([-0.1, -0.1, 0.9], [3.1, 1.1, 2.1], (10_000, 3))
    x, y, z = (points - [0, 0, 1]).T
    inside = (x > 0) & (y > 0) & (x / 3 + y < 1) & (z > 0) & (z < 1) & ((x > 1) | (z < 0.5))
    assert wedge.regularity == "not C1"
    assert (wedge.inside(points) == inside).all()


def test_arrays_bring_it_back_without_gmsh_or_the_file(solid, tmp_path):
    moved = Solid(path="/nowhere/box.step", sha256=solid.sha256)
    np.savez(tmp_path / "solid.npz", **moved.arrays())
    script = (
        "import sys; sys.modules['gmsh'] = None\n"
        "import numpy as np; from fbno_problem import Problem, Solid\n"
        "solid = Solid.from_arrays(dict(np.load(sys.argv[1])))\n"
        "print(Problem.from_text(sys.argv[2]).domain.distance(np.array([[30, 0, -4.0]]))[0])"
    )
    text = Problem(domain=moved, equation=Equation(f0="-1")).text
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "solid.npz", text])
    assert float(printed) == pytest.approx(4)


def test_the_text_changes_with_the_file(tmp_path):
    def text(height):
        path = saved(tmp_path / "box.brep", lambda occ: occ.addBox(0, 0, 0, 1, 1, height))
        return Problem(domain=Solid(path=path), equation=Equation(f0="-1")).text

    assert text(1) == text(1) != text(2)


def test_bad_files_are_refused_with_the_cause(tmp_path, capfd):
    (tmp_path / "text.step").write_text("not a solid")
    (tmp_path / "script.geo").write_text("Point(1) = {0, 0, 0};")
    for path, cause in [
        (tmp_path / "absent.step", "cannot be read"),
        (tmp_path, "must be a file"),
        (tmp_path / "text.step", "not a readable STEP"),
        (tmp_path / "script.geo", "must end in"),
        (saved(tmp_path / "flat.brep", lambda occ: occ.addDisk(0, 0, 0, 1, 1)), "holds 0 solids"),
        (
            saved(tmp_path / "two.step", lambda occ: [occ.addSphere(x, 0, 0, 1) for x in (0, 3)]),
            "holds 2 solids",
        ),
    ]:
        with pytest.raises(InputError, match=cause):
            Solid(path=str(path))
    assert not capfd.readouterr().out


def test_a_report_names_the_file_and_not_its_folder(solid):
    assert Problem(domain=solid, equation={}).for_report()["domain"]["path"] == solid.path.rpartition("/")[2]
