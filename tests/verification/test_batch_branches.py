"""Batch jobs on members with several solutions or narrow features, and on files that release 0.1.0 got wrong."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from fbno_problem import Ball, Family
from fbno_verification.batch import FamilyFile, Status, ground_truth, run_batch, stored_solutions
from known import problem

DISC, CENTRE = Ball(radius=1, dimension=2), [[0, 0]]
# Allen-Cahn with g > 0, so that u is 1 at the centre. The release stored -1 for some members.
RELEASED = Path(__file__).parents[1] / "stored" / "family-1-wrong-branch.h5"


def centres(path, count=4):
    return stored_solutions(path, range(count)).evaluate(CENTRE)[:, 0]


def test_a_resumed_job_redoes_the_members_on_a_wrong_branch_and_keeps_the_others(tmp_path):
    path, before = shutil.copy(RELEASED, tmp_path), centres(RELEASED)
    allen_cahn, wrong = FamilyFile(RELEASED).problem(), int((before < 0.9).sum())
    assert 0 < wrong < 4
    assert run_batch(allen_cahn, path, eps=1e-2, points=16) == (wrong, 4 - wrong, 0)
    assert centres(path) == pytest.approx(1, abs=0.03)
    assert (centres(path) == before)[before > 0.9].all()
    assert FamilyFile(path).stable().tolist() == [1] * 4
    assert run_batch(allen_cahn, path, eps=1e-2, points=16) == (0, 4, 0)


def test_ground_truth_does_not_take_a_doubtful_member_from_an_unchecked_file():
    truth = ground_truth(FamilyFile(RELEASED).problem(), range(4), 1e-2, RELEASED)
    assert truth.evaluate(CENTRE)[:, 0] == pytest.approx(1, abs=0.03)


def test_an_unstable_member_is_marked(tmp_path):
    family = Family(size=3, parameters={"a": (1, 2)})
    assert run_batch(problem(DISC, family, alpha="9*u", g="a"), tmp_path / "above.h5") == (3, 0, 0)
    with h5py.File(tmp_path / "above.h5") as file:
        assert file["stable"][:].tolist() == [0] * 3
    assert not stored_solutions(tmp_path / "above.h5", [1]).stable.any()


def test_members_whose_charges_lie_apart_get_meshes_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr("fbno_verification.batch.workers.MAX_STAGES", 3)
    monkeypatch.setattr("fbno_reference.accuracy.unseen.SHARED_CELLS", {2: 100})
    family = Family(size=8, parameters={"a": (0.1, 0.8)})
    moving = problem(DISC, family, f0="-4 - exp(-((x - a)^2 + y^2)/1e-6)/(pi*1e-6)")
    assert run_batch(moving, tmp_path / "moving.h5", eps=1e-3) == (8, 0, 0)
    assert FamilyFile(tmp_path / "moving.h5").stage_count() > 3
    expected = 1 - np.log(moving.parameters(range(8))[:, 0]) / (2 * np.pi)
    assert centres(tmp_path / "moving.h5", 8) == pytest.approx(expected, abs=2e-3)


def test_a_member_that_the_operator_refuses_for_its_branch_is_not_said_to_have_no_solution(tmp_path):
    task = problem(
        DISC, Family(size=6, parameters={"a": (-1, 1)}), gamma=0.1, alpha="u - u^3", g="0.05", guess="2*a"
    )
    run_batch(task, tmp_path / "guessed.h5", "operator", eps=1e-2, points=4)
    with h5py.File(tmp_path / "guessed.h5") as file:
        assert set(file["status"][:]) == {Status.SOLVED, Status.INACCURATE}
