"""Batch jobs, most of them real processes under mpiexec, on a disc where they are quick."""

import hashlib
import json
import os
import resource
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
from scipy.special import j0

import fbno_operator
from fbno_problem import Ball, Family, InputError, load
from fbno_verification.batch import FamilyFile, Status, ground_truth, run_batch, stored_solutions
from known import problem as manufactured

FAMILY = """
[domain]
shape = "ball"
radius = 1
dimension = 2
[equation]
alpha = "{alpha}"
f0 = "{f0}"
g = "b"
[family]
size = {size}
parameters = {{ a = [1, 2], b = [{lowest}, 1] }}
"""


def write(folder, alpha="2*u", f0="-a", size=200, lowest=0, name="family.toml"):
    (folder / name).write_text(FAMILY.format(alpha=alpha, f0=f0, size=size, lowest=lowest))
    return folder / name


def exact(parameters, points):
    """Of the default family."""
    a, b = parameters.T[:, :, None]
    return (b + a / 2) * j0(2**0.5 * np.linalg.norm(points, axis=1)) / j0(2**0.5) - a / 2


def command(problem, out, ranks=1, *more):
    return ["mpiexec", "-n", str(ranks), "fbno", "batch", str(problem), "--out", str(out), "--json", *more]


def launch(*arguments, **settings):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=300, **settings)


def contents(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(lambda name, item: found.update({name: item[()]} if hasattr(item, "shape") else {}))
    return found


def assert_same(first, second):
    np.testing.assert_equal(contents(first), contents(second))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A problem file, and its family from one uninterrupted process."""
    folder = tmp_path_factory.mktemp("whole")
    problem = write(folder, size=1500)
    assert run_batch(load(problem), folder / "family.h5") == (1500, 0, 0)
    return problem, folder / "family.h5"


def test_plain_h5py_reads_inputs_and_right_values(whole):
    data = contents(whole[1])
    true, weights = exact(data["parameters"], data["points"]), data["weights"]
    errors = np.sqrt((data["values"] - true) ** 2 @ weights / (true**2 @ weights))
    assert (data["status"] == Status.SOLVED).all()
    assert (errors <= 1e-4).all()
    assert (errors <= 3 * data["error_estimate"]).all()
    assert weights.sum() == pytest.approx(np.pi, rel=1e-3)
    assert (data["f0"] == -data["parameters"][:, :1]).all()
    assert (data["g"] == data["parameters"][:, 1:]).all()
    assert data["contraction"] == pytest.approx(2 / 2.404825557695773**2, abs=1e-3)
    assert (np.isfinite(data["picard_history"]).sum(axis=1) == data["picard_steps"]).all()


def test_the_checksum_is_the_documented_one(whole):
    with h5py.File(whole[1]) as file:
        stage = file["stages/0"]
        shared = ["points", "weights", "boundary_points", "boundary_normals", "boundary_weights"]
        arrays = [file[name] for name in shared] + [
            stage[name] for name in sorted(stage) if name != "coefficients"
        ]
        seed = hashlib.sha256(
            file.attrs["problem"].encode() + b"".join(a[()].tobytes() for a in arrays)
        ).digest()
        rows = "status parameters f0 g values error_estimate contraction picard_steps picard_history"
        row = b"".join(
            file[name][9].tobytes()
            for name in [*rows.split(), "newton_steps", "reached", "stages/0/coefficients"]
        )
        assert (
            hashlib.sha256(seed + (9).to_bytes(8, "little") + row).digest() == file["checksum"][9].tobytes()
        )


def test_three_ranks_with_a_cold_form_cache_give_the_same_bits_as_one(whole, tmp_path):
    job = launch(
        whole[0], tmp_path / "three.h5", 3, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    )
    assert json.loads(job.stdout) == {"solved": 1500, "skipped": 0, "failed": 0}
    assert_same(whole[1], tmp_path / "three.h5")


def test_a_killed_job_resumes_on_another_number_of_ranks(whole, tmp_path):
    out = tmp_path / "killed.h5"
    job = subprocess.Popen(command(whole[0], out)[3:], stdout=subprocess.DEVNULL)
    while not (out.exists() and FamilyFile(out).status().any()):
        assert job.poll() is None
        time.sleep(0.01)
    job.send_signal(signal.SIGKILL)
    job.wait()
    finished = contents(out)["status"] == Status.SOLVED
    assert 0 < finished.sum() < 1500
    assert (contents(out)["values"][finished] == contents(whole[1])["values"][finished]).all()
    counts = json.loads(launch(whole[0], out, 2).stdout)
    assert counts == {"solved": 1500 - finished.sum(), "skipped": finished.sum(), "failed": 0}
    assert_same(whole[1], out)


def test_a_refused_write_is_reported_and_the_job_resumes(whole, tmp_path):
    out = tmp_path / "full.h5"
    out.write_bytes(whole[1].read_bytes())
    with h5py.File(out, "r+") as file:
        file["status"][700:] = Status.PENDING
        limit = file["stages/0/coefficients"].id.get_offset() + file["stages/0/coefficients"][:1000].nbytes

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    job = launch(whole[0], out, 2, preexec_fn=fill_the_disk)
    assert job.returncode == 1
    assert job.stderr.count("cannot be written") == 1
    assert "Traceback" not in job.stderr
    assert run_batch(load(whole[0]), out) == (540, 960, 0)
    assert_same(whole[1], out)


def test_members_that_give_nan_are_recorded_and_the_rest_finish(tmp_path):
    problem = write(tmp_path, alpha="0.1*sqrt(u)", size=70, lowest=-0.1)
    job = launch(problem, tmp_path / "nan.h5", 2, "--eps", "1e-3")
    data = contents(tmp_path / "nan.h5")
    negative = data["parameters"][:, 1] < 0
    assert job.returncode == 1
    assert json.loads(job.stdout)["failed"] == negative.sum() > 0
    assert f"no solution was found for {negative.sum()} of 70" in job.stderr
    assert (np.isnan(data["values"]).any(axis=1) == negative).all()
    assert (data["status"] == np.where(negative, Status.NO_SOLUTION, Status.SOLVED)).all()


def test_members_that_miss_eps_on_the_first_mesh_get_a_finer_one(tmp_path, monkeypatch):
    monkeypatch.setattr("fbno_verification.batch.job.PILOTS", 1)
    problem = load(
        write(tmp_path, alpha="0", f0="-300*exp(-200*((x - a + 1.5)^2 + (y - b + 0.5)^2))", size=6)
    )
    assert run_batch(problem, tmp_path / "moving.h5") == (6, 0, 0)
    assert FamilyFile(tmp_path / "moving.h5").stage_count() > 1
    assert run_batch(problem, tmp_path / "moving.h5") == (0, 6, 0)
    # Away from it, the Gaussian acts as a point source of mass 1.5 pi.
    members = [5, 0, 3, 1]
    a, b = problem.parameters(members).T
    source = a - 1.5 + 1j * (b - 0.5)
    expected = b + 0.75 * np.log(np.abs((1 - 0.95 * source.conj()) / (0.95 - source)))
    found = stored_solutions(tmp_path / "moving.h5", members)
    assert found.evaluate([[0.95, 0]])[:, 0] == pytest.approx(expected, abs=5e-4)


def test_members_that_the_first_operator_misses_get_a_finer_one(tmp_path):
    family = Family(size=300, parameters={"a": (0, 1)})
    disc = Ball(radius=1, dimension=2)
    a = manufactured(disc, family, alpha="u^2", exact="a").parameters(range(300))
    rare = float(a[250, 0])
    problem = manufactured(
        disc, family, alpha="u^2", exact=f"0.3 + 0.02*cos((1 + 19*exp(-(1e5*(a - {rare}))^2))*x)"
    )
    assert run_batch(problem, tmp_path / "rare.h5", "operator") == (300, 0, 0)
    data = contents(tmp_path / "rare.h5")
    assert data["stages/1/members"].tolist() == data["stages/1/sample"].tolist() == [250]
    k = 1 + 19 * np.exp(-((1e5 * (a - rare)) ** 2))
    assert data["values"] == pytest.approx(0.3 + 0.02 * np.cos(k * data["points"][:, 0]), abs=2e-4)
    assert run_batch(problem, tmp_path / "rare.h5", "operator") == (0, 300, 0)


def test_a_member_beyond_the_range_of_the_first_operators_alpha_is_solved(tmp_path):
    family, size = Family(size=200, seed=1, parameters={"c": (0, 3)}), "(0.2 + 14*exp(-200*(c - 0.5)^2))"
    problem = manufactured(Ball(radius=1, dimension=2), family, alpha="2*sin(u)", exact=f"{size}*cos(x + y)")
    assert run_batch(problem, tmp_path / "large.h5", "operator") == (200, 0, 0)
    data = contents(tmp_path / "large.h5")
    sizes = 0.2 + 14 * np.exp(-200 * (data["parameters"] - 0.5) ** 2)
    assert data["values"] / sizes == pytest.approx(
        np.tile(np.cos(data["points"].sum(axis=1)), (200, 1)), abs=3e-4
    )
    assert "stages/1/members" in data


def test_a_member_out_of_reach_does_not_fail_the_others(tmp_path, monkeypatch):
    monkeypatch.setitem(fbno_operator.construct.builder._MAX_NODES, "adapted", 700)
    wave = "0.3 + 0.02*cos((1 + 30*exp(-400*(c - 0.7)^2))*x)"
    family = Family(size=8, parameters={"c": (0.6, 0.7)})
    problem = manufactured(Ball(radius=1, dimension=2), family, alpha="u^2", exact=wave)
    monkeypatch.setattr(fbno_operator.construct.builder, "sample_members", lambda _: [int(c.argmin())])
    c = problem.parameters(range(8))[:, 0]
    run_batch(problem, tmp_path / "waves.h5", "operator")
    k, data = 1 + 30 * np.exp(-400 * (c - 0.7) ** 2), contents(tmp_path / "waves.h5")
    assert set(data["stages/1/members"]) & set(np.flatnonzero(k < 15))
    assert (data["status"][k < 15] == Status.SOLVED).all()
    assert (data["status"][k > 25] != Status.SOLVED).any()
    assert Status.NO_SOLUTION not in data["status"]


def test_the_operator_solves_a_family_up_to_its_fold(tmp_path):
    """u - log(a) solves Gelfand's problem with the strength a, which has a solution up to a = 2."""
    family = Family(size=300, parameters={"a": (0.5, 2.6)})
    problem = manufactured(Ball(radius=1, dimension=2), family, alpha="exp(u)", f0="0", g="log(a)")
    run_batch(problem, tmp_path / "fold.h5", "operator")
    data = contents(tmp_path / "fold.h5")
    expected = np.where(data["parameters"][:, 0] < 2, Status.SOLVED, Status.NO_SOLUTION)
    assert data["status"].tolist() == expected.tolist()


def test_another_problem_or_file_is_never_touched(whole, tmp_path):
    before, other = whole[1].read_bytes(), load(write(tmp_path, alpha="u", size=1500))
    with pytest.raises(InputError, match=r"another \[equation\]"):
        run_batch(other, whole[1])
    with pytest.raises(InputError, match=r"eps = 0\.0001, not 1e-05"):
        run_batch(load(whole[0]), whole[1], eps=1e-5)
    with pytest.raises(InputError, match=r"another \[equation\]"):
        ground_truth(other, [0], stored=whole[1])
    assert whole[1].read_bytes() == before
    (tmp_path / "notes.h5").write_text("not HDF5")
    job = launch(whole[0], tmp_path / "notes.h5", 2)
    assert (job.returncode, job.stderr.count("not a family file")) == (2, 1)
    assert (tmp_path / "notes.h5").read_text() == "not HDF5"


def test_altered_coefficients_are_refused_and_then_solved_again(whole, tmp_path):
    out = tmp_path / "altered.h5"
    out.write_bytes(whole[1].read_bytes())
    with h5py.File(out, "r+") as file:
        file["stages/0/coefficients"][77, 3] += 1e-9
    with pytest.raises(InputError, match="member 77 does not match its checksum"):
        stored_solutions(out, [5, 77])
    assert run_batch(load(whole[0]), out) == (1, 1499, 0)
    assert_same(whole[1], out)


def test_ground_truth_reads_what_is_accurate_enough_and_solves_the_rest(whole):
    problem, estimates, members = (
        load(whole[0]),
        contents(whole[1])["error_estimate"],
        [8, 3, 1200, 3, 40, 41],
    )
    eps = float(np.median(estimates[members]))
    found, reused = ground_truth(problem, members, eps, whole[1]), estimates[members] <= eps
    points = problem.domain.interior(40)
    assert 0 < reused.sum() < len(members)
    assert ((found.error_estimate == estimates[members]) == reused).all()
    assert (found.error_estimate <= eps).all()
    assert found.evaluate(points) == pytest.approx(exact(problem.parameters(members), points), abs=20 * eps)


def test_the_operator_runs_a_batch_without_fenicsx_or_mpi(tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['mpi4py', 'dolfinx', 'basix', 'petsc4py', 'gmsh']))\n"
        "from fbno.cli import main; main()"
    )
    arguments = command(write(tmp_path, size=70), tmp_path / "operator.h5", 1, "--with", "operator")[4:]
    job = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert json.loads(job.stdout) == {"solved": 70, "skipped": 0, "failed": 0}, job.stderr
    data = contents(tmp_path / "operator.h5")
    assert data["values"] == pytest.approx(exact(data["parameters"], data["points"]), abs=1e-3)
