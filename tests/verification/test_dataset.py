"""A stored family through torch's DataLoader."""

import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch

from fbno_problem import Ball, Family, InputError
from fbno_verification.batch import FamilyDataset, run_batch
from known import problem

DISC = problem(Ball(radius=1, dimension=2), Family(size=6, parameters={"a": (1, 2)}), exact="a*x^2*y")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    run_batch(DISC, path := tmp_path_factory.mktemp("dataset") / "family.h5", eps=1e-5, points=40)
    return path


def test_a_shuffled_batch_pairs_each_members_data_with_its_solution(file):
    dataset = FamilyDataset(file, members=[4, 1, 5, 1], dtype=torch.float32)
    (batch,) = torch.utils.data.DataLoader(dataset, batch_size=4, sampler=[2, 0, 3, 1])
    assert batch["member"].tolist() == [5, 4, 1, 1]
    a, (x, y), (bx, by) = (
        DISC.parameters([5, 4, 1, 1]),
        dataset.points.T.numpy(),
        dataset.boundary_points.T.numpy(),
    )
    assert batch["u"].numpy() == pytest.approx(a * x**2 * y, abs=1e-4)
    assert batch["f0"].numpy() == pytest.approx(2 * a * y, abs=1e-6)
    assert batch["g"].numpy() == pytest.approx(a * bx**2 * by, abs=1e-6)
    assert dataset.weights.sum() == pytest.approx(np.pi)
    assert (batch["u"].dtype, dataset.problem) == (torch.float32, DISC)


def test_altered_and_unsolved_members_are_never_served(file, tmp_path):
    with h5py.File(copy := shutil.copy(file, tmp_path), "r+") as opened:
        opened["values"][2, 0] += 1e-6
        opened["status"][3] = 0
    dataset = FamilyDataset(copy)
    assert dataset.members.tolist() == [0, 1, 2, 4, 5]
    with pytest.raises(InputError, match="member 2 does not match its checksum"):
        dataset[2]
    with pytest.raises(InputError, match="no solution for member 3"):
        FamilyDataset(copy, members=[0, 3])


def test_it_needs_neither_fenicsx_nor_mpi(file):
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['dolfinx', 'ufl', 'basix', 'petsc4py', 'mpi4py', 'gmsh']))\n"
        "from fbno_verification.batch import FamilyDataset\n"
        "print([int(item['member']) for item in FamilyDataset(sys.argv[1])])"
    )
    assert subprocess.check_output([sys.executable, "-c", code, file], text=True) == "[0, 1, 2, 3, 4, 5]\n"
