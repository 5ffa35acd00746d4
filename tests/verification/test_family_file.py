"""A family's file while the user holds it, and after each kind of damage."""

import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from fbno_problem import Ball, Family, InputError
from fbno_problem.files import exclusive
from fbno_verification.batch import FamilyDataset, run_batch, stored_solutions
from known import problem

DISC = problem(Ball(radius=1, dimension=2), Family(size=3, parameters={"a": (1, 2)}), exact="a*x*y")


def resume(path):
    return run_batch(DISC, path, eps=1e-2, points=8)


USES = (resume, lambda path: stored_solutions(path, [0]), lambda path: FamilyDataset(path)[0])


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    resume(path := tmp_path_factory.mktemp("intact") / "family.h5")
    return path


@pytest.fixture
def copy(intact, tmp_path):
    return shutil.copyfile(intact, tmp_path / "family.h5")


def assert_refused(path):
    before = path.read_bytes()
    for use in USES:
        with pytest.raises(InputError, match=r"family\.h5: is (damaged|not a family)"):
            use(path)
    assert path.read_bytes() == before


def assert_resumes_and_reads(path):
    assert resume(path) == (1, 2, 0)
    assert stored_solutions(path, [1]).evaluate([[0.5, 0.5]]) == pytest.approx(DISC.parameters([1]) / 4, 1e-2)
    assert len(FamilyDataset(path)) == 3


def forget_a_member(path):
    with h5py.File(path, "r+") as file:
        file["status"][1] = 0


@pytest.mark.parametrize(("mode", "locking"), [("r", None), ("r", False), ("r+", True)])
def test_a_file_that_this_process_holds_is_read_and_resumed(copy, mode, locking):
    forget_a_member(copy)
    with h5py.File(copy, mode, locking=locking):
        assert_resumes_and_reads(copy)


def test_a_file_that_another_process_holds_is_read_and_resumed(copy):
    forget_a_member(copy)
    script = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", script, copy], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        assert_resumes_and_reads(copy)
    assert resume(copy) == (0, 3, 0)


@pytest.mark.parametrize("value", [None, '{"domain": ', "[]", np.arange(3)], ids=str)
def test_any_damaged_attribute_is_refused(intact, copy, value):
    with h5py.File(intact) as file:
        names = set(file.attrs) - ({"build"} if isinstance(value, str) else set())
    for name in names:
        with h5py.File(shutil.copyfile(intact, copy), "r+") as file:
            del file.attrs[name]
            if value is not None:
                file.attrs[name] = value
        assert_refused(copy)


@pytest.mark.parametrize(
    "replacement",
    [None, lambda data: np.zeros(np.shape(data), "f2"), lambda data: np.array([data, data])],
    ids=["missing", "type", "shape"],
)
def test_any_damaged_dataset_is_refused(intact, copy, replacement):
    datasets = {}
    with h5py.File(intact) as file:
        file.visititems(
            lambda name, item: datasets.update({name: item[()]} if hasattr(item, "shape") else {})
        )
    if not replacement:
        del datasets["stable"]  # files of the first release have none
    for name, data in datasets.items():
        with h5py.File(shutil.copyfile(intact, copy), "r+") as file:
            del file[name]
            if replacement:
                file[name] = replacement(data)
        assert_refused(copy)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_refused(copy, share):
    copy.write_bytes(copy.read_bytes()[: int(share * copy.stat().st_size)])
    assert_refused(copy)


@pytest.mark.parametrize("name", ["points", "stages/0/nodes"])
def test_nobody_is_solved_again_on_altered_points_or_an_altered_mesh(copy, name):
    with h5py.File(copy, "r+") as file:
        file[name][2, 0] += 1e-3
    assert_refused(copy)
    with h5py.File(copy, "r+") as file:
        del file["stages/0"].attrs["seed"]  # as in the first release
    with pytest.raises(InputError, match="no member of stages/0 matches"):
        resume(copy)


def test_a_second_job_on_the_file_is_refused(copy, monkeypatch):
    monkeypatch.setattr("fbno_verification.batch.job.PATIENCE", 0)
    with exclusive(copy.with_name(".family.h5.lock")), pytest.raises(InputError, match="another job"):
        resume(copy)
