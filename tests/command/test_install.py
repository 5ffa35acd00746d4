"""The two lists of dependencies, and each command that a pip install has. `.ci/lowest` runs these too."""

import json
import re
import sys
import tomllib
from pathlib import Path

import h5py
import numpy as np
import pytest

import fbno
from fbno.cli import app, main
from known import CASES

ROOT = Path(__file__).parents[2]
CONDA_NAMES = {"matplotlib": "matplotlib-base", "torch": "pytorch-cpu"}
DISC = CASES / "gelfand-disc.toml"


def test_the_environment_has_the_projects_bounds_and_one_channel():
    channels, packages = (ROOT / "environment.yml").read_text().split("dependencies:")
    assert re.findall(r"^  - (.*)", channels, re.MULTILINE) == ["conda-forge"]
    listed = re.findall(r"^ +- (.*)", packages, re.MULTILINE)
    assert [line for line in listed if " " in line] == []  # ./run takes each line for one package
    for requirement in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        name, bound = requirement.split(">=")
        assert f"{CONDA_NAMES.get(name, name)}>={bound}" in listed
    assert f"python={(ROOT / '.python-version').read_text().strip()}" in listed


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["fbno", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == code, err
        return out + err * bool(code)

    return run


def test_every_command_has_help_and_refuses_an_unknown_option(run):
    for name in (command.callback.__name__ for command in app.registered_commands):
        assert name in run("--help")
        assert "--help" in run(name, "--help")
        assert "--unknown" in run(name, "--unknown", code=2)
    assert "--out" in run("batch", DISC, code=2)


def test_the_operators_commands_write_files_that_are_read_again(run):
    centre = pytest.approx(2 * np.log(5 / 4), rel=1e-2)
    run("build", DISC, "--eps", 1e-2, "--out", "op.safetensors")
    solve = ["solve", DISC, "--eps", 1e-2, "--load", "op.safetensors", "--json"]
    assert json.loads(run(*solve, "--out", "u.vtkhdf", "--slice", "u.svg"))["u"][0] == centre
    with h5py.File("u.vtkhdf") as file:
        assert file["VTKHDF/PointData/u"][:].max() == centre
    for key in ("solved", "skipped"):
        counts = run("batch", DISC, "--with", "operator", "--eps", 1e-2, "--out", "f.h5", "--json")
        assert json.loads(counts)[key] == 1
    assert fbno.FamilyDataset("f.h5")[0]["u"].max().item() == centre
