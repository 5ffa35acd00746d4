"""The memory that a job may use, on mock cgroup trees, and the partitioner."""

import subprocess
import sys

import pytest

from fbno_reference.parallel import cgroup_limits

JOB = "slurm/uid_1/job_7"


@pytest.mark.parametrize(
    ("memberships", "limits"),
    [
        (
            f"0::/{JOB}/step_0/task_0",
            {
                f"{JOB}/step_0/task_0/memory.max": "max",
                f"{JOB}/step_0/memory.max": 9000,
                f"{JOB}/memory.max": 4000,
            },
        ),
        (
            f"5:cpu,cpuacct:/other\n4:memory:/{JOB}/step_0\n0::/",
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                f"memory/{JOB}/memory.limit_in_bytes": 4000,
                "memory/other/memory.limit_in_bytes": 1,
            },
        ),
        ("0::/", {"memory.max": 4000}),
        ("4:memory:/docker/only-the-host-sees-this", {"memory/memory.limit_in_bytes": 4000}),
    ],
    ids=["Slurm, v2", "Slurm, v1", "container, v2", "container, v1"],
)
def test_the_least_limit_up_the_tree_counts(memberships, limits, tmp_path):
    assert not list(cgroup_limits(tmp_path))
    files = {"proc/self/cgroup": memberships} | {
        f"sys/fs/cgroup/{name}": text for name, text in limits.items()
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert min(cgroup_limits(tmp_path)) == 4000


def test_pt_scotch_partitions_and_orders():
    script = """
import dolfinx, fbno
dolfinx.log.set_log_level(dolfinx.log.LogLevel.INFO)
from petsc4py import PETSc
PETSc.Options().insertString("-fbno_mat_mumps_icntl_28 2 -fbno_mat_mumps_icntl_4 2")
fbno.solve(fbno.Problem(domain=fbno.Ball(radius=1, dimension=2), equation=fbno.Equation(f0="-1")), eps=1e-2)
"""
    printed = subprocess.check_output(
        ["mpiexec", "-n", "2", sys.executable, "-c", script], stderr=subprocess.STDOUT, text=True, timeout=200
    )
    assert "partition using PT-SCOTCH" in printed
    assert "Using PT-SCOTCH for parallel ordering" in printed
    assert "using parmetis" not in printed.lower()
