"""Cell sizes, and gmsh as a guest in the user's process."""

import signal

import gmsh
import numpy as np
import pytest

from fbno_problem import Ball, InputError, Solid
from fbno_problem.domains.cad import gmsh_session, read_patches
from fbno_reference.mesh.curving import quality
from fbno_reference.mesh.generate import GRADING, Sizes, generate
from fbno_reference.mesh.models import MODELS, model_of

DISC, BALL = Ball(radius=1, dimension=2), Ball(radius=1)


@pytest.mark.parametrize("count", [0, 1, 7, 5000])
def test_a_size_is_the_least_that_any_centre_allows(count):
    random = np.random.default_rng(count)
    centres, values = random.normal(size=(count, 3)) ** 3, 10 ** random.uniform(-5, 0, count)
    sizes = Sizes(0.6, centres, values)
    for point in [*random.normal(size=(100, 3)), *centres[:100]]:
        least = (values + GRADING * np.linalg.norm(centres - point, axis=1)).min(initial=0.6)
        assert sizes.at(point) == pytest.approx(least, rel=1e-12)


@pytest.mark.parametrize("domain", [DISC, BALL], ids=["disc", "ball"])
def test_a_tiny_size_is_honoured_inside_and_on_the_boundary(domain):
    centres, tiny = np.array([[0.3, -0.2, 0], [0.6, 0.8, 0]]), 1e-5
    mesh = generate(model_of(domain), Sizes(0.6, centres, np.full(2, tiny)), degree=2)
    corners = mesh.model_vertices[mesh.straight.cells]
    for centre in centres:
        assert np.linalg.norm(corners - centre, axis=-1).max(axis=1).min() < 3 * tiny


def fail():
    raise MemoryError


@pytest.mark.parametrize("when", [1, 300, 3000], ids=["curves", "surfaces", "volumes"])
@pytest.mark.parametrize(
    ("event", "error"), [(lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt), (fail, MemoryError)]
)
def test_ctrl_c_or_an_error_stops_meshing(when, event, error, monkeypatch, capfd):
    calls = []

    def at(_, point):
        calls.append(point)
        if len(calls) == when:
            event()
        return 0.15

    monkeypatch.setattr(Sizes, "at", at)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(error):
            generate(model_of(BALL), Sizes(0.6))
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert len(calls) == when
    assert (capfd.readouterr().err, gmsh.isInitialized()) == ("", False)


def test_a_callers_options_change_nothing_and_are_kept(tmp_path):
    with gmsh_session({}):
        gmsh.model.occ.addBox(0, 0, 0, 30, 2, 1)
        gmsh.model.occ.synchronize()
        gmsh.write(str(path := tmp_path / "box.step"))

    def results():
        return read_patches(path)[0], generate(model_of(DISC), Sizes(0.3)).model_vertices

    alone = results()
    numbers = {"Mesh.MeshSizeFactor": 0.1 + 0.2, "Mesh.RecombineAll": 1, "Mesh.ElementOrder": 2}
    numbers |= {"Geometry.OCCScaling": 3, "General.AbortOnError": 0, "General.Terminal": 0}
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        gmsh.option.setString("Geometry.OCCTargetUnit", "M")
        gmsh.option.setColor("Mesh.Color.Nodes", 1, 2, 3)
        for name, value in numbers.items():
            gmsh.option.setNumber(name, value)
        gmsh.model.add("theirs")
        gmsh.model.occ.importShapes(str(path))
        gmsh.view.option.setNumber(view := gmsh.view.add("theirs"), "NbIso", 7)
        np.testing.assert_equal(results(), alone)
        assert {name: gmsh.option.getNumber(name) for name in numbers} == numbers
        assert gmsh.option.getString("Geometry.OCCTargetUnit") == "M"
        assert gmsh.option.getColor("Mesh.Color.Nodes") == (1, 2, 3, 255)
        assert gmsh.view.option.getNumber(view, "NbIso") == 7
        assert (gmsh.model.getCurrent(), gmsh.model.occ.getEntities(3)) == ("theirs", [(3, 1)])
        gmsh.model.occ.importShapes(str(path))
    finally:
        gmsh.finalize()
    np.testing.assert_equal(results(), alone)


def test_a_solid_with_a_cusp_in_a_face_is_meshed(tmp_path):
    """A cone cuts a corner off a block. Its circle on the top touches a side, as on a chamfered nut."""
    with gmsh_session({}):
        occ = gmsh.model.occ
        occ.intersect([(3, occ.addBox(0, 0, 0, 1, 0.6, 0.5))], [(3, occ.addCone(0, 0, 0, 0, 0, 0.5, 2, 1))])
        occ.synchronize()
        # Once a session has read in metres, OpenCASCADE leaves cones out of the STEP files that it writes.
        gmsh.write(str(tmp_path / "chamfered.brep"))
    model = model_of(solid := Solid(path=str(tmp_path / "chamfered.brep")))
    mesh = generate(model, Sizes(model.coarsest)).straight.curved(4)
    assert quality(mesh).min() > 0.1
    nodes = model.frame.to_space(mesh.nodes[mesh.on_boundary])
    assert np.abs(solid.distance(nodes)).max() < 1e-4 * solid.size


def test_a_shape_without_a_model_is_refused_by_name(monkeypatch):
    monkeypatch.delitem(MODELS, Ball)
    with pytest.raises(InputError, match=r"cannot mesh a Ball.*MODELS"):
        model_of(Ball(radius=1))
