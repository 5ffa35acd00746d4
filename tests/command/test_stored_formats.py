"""Files that were stored in each released format version still open, whole. Never regenerate them.

The operators and the family hold Liouville's problem on the disc, whose solution is 2 log(5 / (4 + r^2)).
The training checkpoint is for the family in training-1.toml, after 600 steps with `TRAINING`.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fbno
from fbno_verification.batch import stored_solutions

STORED = Path(__file__).parents[1] / "stored"
POINTS = np.array([[0, 0], [0.3, 0.4], [-0.6, 0.7]])
EXACT = 2 * np.log(5 / (4 + (POINTS**2).sum(axis=1)))
TRAINING = {"start": "random", "depth": 3, "width": 6, "rank": 4, "members": 8, "held_out": 2}
DATA = {"f0": "-0.75*cos(1.5*x)", "g": "0.1*x*y"}


@pytest.mark.parametrize("name", ["adapted-1", "paper-1", "adapted-2", "paper-2"])
def test_a_stored_operator_still_solves(name):
    operator = fbno.load_operator(STORED / f"{name}.safetensors")
    assert operator(0, 0, POINTS)[0].numpy() == pytest.approx(EXACT, abs=operator.eps)
    assert operator.details["build"] == name.partition("-")[0]


def test_a_stored_family_still_evaluates():
    assert stored_solutions(STORED / "family-1.h5", [0]).evaluate(POINTS)[0] == pytest.approx(EXACT, abs=1e-4)
    assert len(fbno.FamilyDataset(STORED / "family-1.h5")) == 1


def test_a_stored_checkpoint_answers_as_it_did_and_near_the_solution():
    u = fbno.load_trained(STORED / "training-1.safetensors")(*DATA.values(), POINTS)[0].numpy()
    assert u == pytest.approx([0.1669471115027425, 0.13273131261733445, -0.01984366151321145], rel=1e-9)
    problem = fbno.load(STORED / "training-1.toml").replace(family=None, **DATA)
    assert u == pytest.approx(fbno.solve(problem, "operator", 1e-3).evaluate(POINTS)[0], abs=5e-3)


def test_a_checkpoint_of_version_2_answers_as_it_did():
    u = fbno.load_trained(STORED / "training-2.safetensors")(*DATA.values(), POINTS)[0].numpy()
    assert u == pytest.approx([0.1669471115027425, 0.13273131261733445, -0.01984366151321145], rel=1e-9)


def test_a_stored_checkpoint_resumes(tmp_path):
    pytest.importorskip("dolfinx")
    file = shutil.copy(STORED / "training-1.safetensors", tmp_path)
    summary = fbno.train(fbno.load(STORED / "training-1.toml"), file, steps=1000, **TRAINING).summary
    assert (summary["resumed_at"], summary["steps"]) == (600, 1000)
    assert summary["held_out_error"] < summary["initial_held_out_error"] < 0.05
    assert fbno.load_trained(file).details["rank"] == 4
