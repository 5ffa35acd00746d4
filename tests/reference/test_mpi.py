"""Real mpiexec jobs: a partitioned mesh, and a form cache that is cold or was left by a killed compiler."""

import os
import subprocess
import sys

import numpy as np
import pytest

from fbno_problem import Ball, Equation, Problem
from fbno_reference import solve

SCRIPT = """
import sys, numpy as np
from mpi4py import MPI
from fbno_problem import Problem, SolveError
from fbno_reference import solve
problem = Problem.from_text(sys.argv[1])
try:
    found = solve(problem, 1e-3, linear_solver=sys.argv[2])
except SolveError:
    sys.exit(7)
assert found.details["linear_solver"] == sys.argv[2]
if MPI.COMM_WORLD.rank == MPI.COMM_WORLD.size - 1:
    np.save(sys.argv[3], [*found.evaluate(problem.domain.interior(50))[0], found.contraction[0]])
"""
DISC = Ball(radius=1, dimension=2)
# MPICH's ranks spin while they wait. Two that share a core would lose a time slice at every collective call.
YIELDING = {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "20"}


def launch(problem, method, out, script=SCRIPT, **environment):
    command = ["mpiexec", "-n", "2", sys.executable, "-c", script, problem.text, method, str(out)]
    environment = os.environ | YIELDING | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize(
    ("method", "domain", "alpha"), [("multigrid", Ball(radius=1), "u^2"), ("direct", DISC, "-30*sinh(u)")]
)
def test_a_partitioned_solve_agrees_with_the_serial_one(method, domain, alpha, tmp_path):
    problem = Problem(domain=domain, equation=Equation(alpha=alpha, f0="-1 - x", g="0.3*y"))
    job = launch(problem, method, tmp_path / "u.npy")
    assert job.returncode == 0, job.stderr
    serial = solve(problem, 1e-3)
    expected = [*serial.evaluate(domain.interior(50))[0], serial.contraction[0]]
    assert np.load(tmp_path / "u.npy") == pytest.approx(expected, abs=1e-7)


def test_ranks_share_a_cold_form_cache_and_mend_a_killed_compilation(tmp_path):
    problem, cache = Problem(domain=DISC, equation=Equation(f0="-4")), str(tmp_path / "cache")
    for _ in ("cold", "killed"):
        job = launch(problem, "direct", tmp_path / "u.npy", XDG_CACHE_HOME=cache)
        assert job.returncode == 0, job.stderr
        assert np.load(tmp_path / "u.npy")[:-1] == pytest.approx(
            1 - (DISC.interior(50) ** 2).sum(axis=1), abs=1e-3
        )
        next(tmp_path.rglob("*.c.cached")).unlink()


def test_no_solution_is_raised_on_every_rank(tmp_path):
    problem = Problem(domain=DISC, equation=Equation(alpha="3*exp(u)"))
    assert launch(problem, "direct", tmp_path / "u.npy").returncode == 7


def test_a_fault_on_one_rank_ends_the_job(tmp_path):
    fault = """
from mpi4py import MPI
from fbno_reference.solver.loads import Loads
if MPI.COMM_WORLD.rank == 1:
    Loads.reaction = None
"""
    job = launch(
        Problem(domain=DISC, equation=Equation(alpha="u^2", g="0.1")),
        "direct",
        tmp_path / "u.npy",
        fault + SCRIPT,
    )
    assert job.returncode != 0
    assert not (tmp_path / "u.npy").exists()
