"""The command as users run it: in a process of its own where that matters, and otherwise through `main`."""

import json
import re
import subprocess
import sys

import h5py
import numpy as np
import pytest

import fbno
from fbno.cli import main
from known import CASES, EXPECTED

DISC = CASES / "gelfand-disc.toml"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fbno", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("solver", ["reference", "operator"])
def test_solve_gives_u_and_its_gradient_at_the_points(run, tmp_path, solver):
    known = EXPECTED["gelfand-disc"]
    points = np.array(known["points"])
    np.savetxt(tmp_path / "at.csv", points, delimiter=",", header="x,y", comments="")
    code, out, _ = run(
        "solve",
        DISC,
        "--with",
        solver,
        "--eps",
        1e-6,
        "--at",
        "at.csv",
        "--json",
        "--out",
        "u.vtkhdf",
        "--slice",
        "u.png",
    )
    result = json.loads(out)
    assert code == 0
    assert result["u"] == pytest.approx(known["u"], abs=2e-6)
    assert np.array(result["grad"]) == pytest.approx(
        -4 * points / (4 + (points**2).sum(axis=1, keepdims=True)), abs=1e-4
    )
    assert result["error_estimate"] <= 1e-6
    assert result["stable"] is True
    assert 0 < result["grad_error_estimate"] < 1e-3
    assert result["contraction"] == pytest.approx(0.313, abs=0.005)
    assert result["picard_steps"] > 5
    with h5py.File(tmp_path / "u.vtkhdf") as file:
        assert file["VTKHDF/PointData/u"][:].max() == pytest.approx(known["u"][0], abs=0.01)
    assert (tmp_path / "u.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("solver", ["reference", "operator"])
def test_no_solution_is_exit_1_and_no_numbers(run, tmp_path, solver):
    (tmp_path / "p.toml").write_text(DISC.read_text().replace("1.28", "2.1"))  # the fold is at 2
    code, out, err = run("solve", "p.toml", "--with", solver, "--json")
    assert (code, out) == (1, "")
    assert "no solution" in err


def test_a_built_operator_is_saved_and_used(run):
    code, out, _ = run("build", DISC, "--eps", 1e-6, "--out", "op.safetensors", "--json")
    size = json.loads(out)
    assert code == 0
    assert size.items() >= fbno.load_operator("op.safetensors").details.items()
    assert size["error_estimate"] <= 1e-6
    result = json.loads(run("solve", DISC, "--load", "op.safetensors", "--json")[1])
    assert result["u"] == pytest.approx([2 * np.log(5 / 4)], rel=2e-6)
    assert run("solve", DISC, "--load", "op.safetensors", "--eps", 1e-10)[0] == 1
    code, _, err = run("solve", CASES / "lane-emden-2.toml", "--load", "op.safetensors")
    assert (code, "another domain" in err) == (2, True)
    code, _, err = run("solve", DISC, "--load", "op.safetensors", "--build", "paper")
    assert (code, "holds the adapted build" in err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["solve", "missing.toml"], "missing.toml: cannot be read"),
        (["solve", DISC, "--eps", "0"], "eps = 0"),
        (["solve", DISC, "--eps", "nan"], "eps = nan"),
        (["solve", DISC, "--at", "far.csv"], "far.csv: point 1, (3, 0), is outside"),
        (["solve", DISC, "--member", "3", "--with", "operator"], "no member 3"),
        (["solve", DISC, "--out", "far.csv"], "ends in .vtkhdf"),
        (["solve", DISC, "--load", "far.csv"], "not a saved operator"),
        (["solve", DISC, "--load", "far.csv", "--with", "reference"], "leave out one of them"),
        (["build", DISC, "--out", "far.csv/op.safetensors"], "cannot be written"),
        (["build", DISC, "--out", "op.safetensors", "--build", "paper", "--order", "1"], "order = 1"),
        (["verify", DISC, "--norm", "H7"], "must be one of L2"),
        (["verify", DISC, "--eps", "0.5"], "goes down to"),
        (["verify", DISC, "--all"], "only --out"),
        (["verify", DISC, "--operator", "nowhere:make"], "nowhere"),
        (["bench", "--case", "cube"], "no case 'cube'"),
        (["examples", "cube"], "no example 'cube'"),
    ],
)
def test_bad_input_is_exit_2_with_one_line(run, tmp_path, arguments, cause):
    (tmp_path / "far.csv").write_text("3,0\n")
    code, out, err = run(*arguments)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["3,0\n"]


def test_every_example_is_listed_and_prints_a_valid_file(run, tmp_path):
    names = [line.split()[0] for line in run("examples")[1].splitlines()]
    assert {"ball", "benchmark-family"} < set(names)
    for name in names:
        (tmp_path / "p.toml").write_text(run("examples", name)[1])
        assert fbno.load("p.toml") == fbno.example(name)


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)


def test_help_loads_nothing_heavy():
    done = python("import sys, fbno.cli; print({'numpy', 'torch', 'pydantic', 'dolfinx'} & set(sys.modules))")
    assert done.stdout.strip() == "set()"


def test_without_fenicsx_the_reference_says_what_is_missing():
    done = python(
        "import sys; sys.modules.update(dict.fromkeys(['dolfinx', 'mpi4py', 'petsc4py', 'gmsh', 'ufl', 'basix']));"
        f"sys.argv = ['fbno', 'solve', {str(DISC)!r}]; import fbno.cli; fbno.cli.main()"
    )
    assert done.returncode == 2
    assert "--with operator" in done.stderr
    assert "Traceback" not in done.stderr


def test_verify_under_mpiexec_reuses_stored_truth_and_reports_once(tmp_path):
    (tmp_path / "p.toml").write_text(
        DISC.read_text().replace('g = "0"', 'g = "a*x"\n[family]\nsize = 2\nparameters = { a = [0, 0.2] }')
    )
    fbno.run_batch(fbno.load(tmp_path / "p.toml"), tmp_path / "f.h5", eps=1e-5)
    command = [
        "mpiexec",
        "-n",
        "2",
        sys.executable,
        "-m",
        "fbno",
        "verify",
        "p.toml",
        "--eps",
        "1e-2",
        "--truth",
        "f.h5",
        "--json",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=True)
    assert json.loads(done.stdout)["report"] == "reports/report.md"
    study = json.loads((tmp_path / "reports" / "rates.json").read_text())
    assert study["reference"]["errors"]["L2"] <= 1e-5  # the stored one, since a fresh one stops at 1e-3
    assert all(row["reached"] for row in study["rows"] if (row["build"], row["norm"]) == ("adapted", "L2"))


def test_every_public_name_exists():
    assert dir(fbno) == sorted(fbno.__all__)
    assert {"Problem", "FBNO", "score", "example"} < set(fbno.__all__)
    assert not hasattr(fbno, "unknown")
    assert all(getattr(fbno, name).__name__ == name for name in fbno.__all__)


def test_printed_numbers_keep_their_digits_beside_a_large_offset(run, tmp_path):
    (tmp_path / "p.toml").write_text(
        '[domain]\nshape = "ball"\nradius = 1\ndimension = 2\n[equation]\ng = "1e9 + 0.125 + 1234567.25*x"'
    )
    solve = ["solve", "p.toml", "--with", "operator", "--eps", 1e-2]
    result, line = json.loads(run(*solve, "--json")[1]), run(*solve)[1].splitlines()[-1]
    u, *gradient = map(float, re.search(r"= (\S+) +grad u = \((.+), (.+)\)", line).groups())
    assert [u, *gradient] == pytest.approx([*result["u"], *result["grad"][0]], rel=1e-14)


def test_every_shape_is_exported_and_the_reference_can_mesh_it():
    pytest.importorskip("dolfinx")
    from fbno_problem.domains.shapes import SHAPES
    from fbno_reference.mesh.models import MODELS

    for shape in SHAPES.values():
        assert getattr(fbno, shape.__name__) is shape
        assert shape in MODELS, f"list {shape.__name__} in MODELS, in fbno_reference/mesh/models.py"
