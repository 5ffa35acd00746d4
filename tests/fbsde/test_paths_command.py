"""`fbno paths`, on a problem whose solution and exit time are known."""

import json
import subprocess
import sys

import numpy as np
import pytest
import typer
from scipy.linalg import sqrtm
from typer.testing import CliRunner

from fbno.commands.paths import paths
from fbno_operator import fbsde
from fbno_problem import AccuracyError, InputError

GAMMA = np.array([[1, 0.3], [0.3, 0.5]])
TEXT = f"""
[domain]
shape = "ball"
radius = 1
dimension = 2
[equation]
gamma = {GAMMA.tolist()}
alpha = "u^2"
exact = "0.5*cos(2*x + y)"
"""


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "problem.toml").write_text(TEXT)
    return str(path)


def run(*arguments):
    app = typer.Typer()
    app.command()(paths)
    return CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)


def test_it_reports_y0_z0_and_the_exit_time_and_saves_and_draws_the_paths(file, tmp_path):
    out, plot = tmp_path / "paths.npz", tmp_path / "paths.png"
    options = ["--start", "0.3,-0.1", "--count", 1000, "--eps", 1e-5]
    result = json.loads(run(file, *options, "--out", out, "--plot", plot).stdout)
    assert result["y0"] == pytest.approx(0.5 * np.cos(0.5), abs=1e-5)
    assert result["z0"] == pytest.approx(sqrtm(2 * GAMMA) @ [2, 1] * -0.5 * np.sin(0.5), abs=1e-5)
    assert abs(result["mean_exit_time"] - 0.9 / 3) < 3 * result["mean_exit_time_stderr"]
    assert abs(result["y0_from_paths"] - result["y0"]) < 3 * result["y0_from_paths_stderr"]
    saved = np.load(out)
    np.testing.assert_allclose(saved["Y"], 0.5 * np.cos(saved["X"] @ [2, 1]), atol=2e-5)
    assert len(saved["lengths"]) == 1000 and saved["Z"].shape == saved["X"].shape
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert json.loads(run(file, *options).stdout)["mean_exit_time"] == result["mean_exit_time"]


def test_unfinished_paths_are_reported(file):
    result = run(file, "--count", 50, "--horizon", 0.001)
    assert json.loads(result.stdout)["unfinished"] == 50
    assert "lower bound" in result.stderr


def test_one_path_from_the_boundary_gives_g_and_valid_json(file):
    result = json.loads(run(file, "--start", "0,1", "--count", 1).stdout)
    assert result["y0_from_paths"] == pytest.approx(0.5 * np.cos(1))
    assert result["mean_exit_time"] == 0 and result["mean_exit_time_stderr"] is None


def test_an_eps_that_z_misses_is_an_error_if_it_was_asked_for_and_otherwise_a_warning(file, monkeypatch):
    solve = fbsde.solve_with_gradient
    monkeypatch.setattr(fbsde, "solve_with_gradient", lambda *given: (solve(*given)[0], 0.01))
    assert "Z's estimated error" in run(file, "--count", 2).stderr
    with pytest.raises(AccuracyError, match="larger eps"):
        run(file, "--eps", 1e-3)


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--start", "0,0,0", "needs 2 numbers"),
        ("--start", "a,b", "needs 2 numbers"),
        ("--start", "nan,0", "outside"),
        ("--start", "2,0", "outside"),
        ("--count", "-1", "count = -1"),
        ("--dt", "1e-30", "dt = 1e-30"),
        ("--eps", "0", "eps = 0"),
        ("--member", "3", "no member 3"),
        ("--plot", "a.txt", ".png"),
    ],
)
def test_bad_options_are_refused(file, option, value, message):
    with pytest.raises(InputError, match=message):
        run(file, option, value)


def test_it_needs_no_fenicsx(file):
    script = (
        "import sys, typer; sys.modules.update(dict.fromkeys(['dolfinx', 'ufl', 'basix', 'mpi4py', 'gmsh']));"
        "from fbno.commands.paths import paths; typer.run(paths)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, file, "--count", "9"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
