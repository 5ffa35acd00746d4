"""How real processes end: after Ctrl-C, when one rank fails alone, and when MPI or the compiler is missing."""

import json
import os
import signal
import subprocess
import sys

import pytest

from known import CASES

DISC = CASES / "gelfand-disc.toml"
SOLVE = ["solve", DISC, "--eps", "1e-2"]
# A plain load fails on one rank alone, which then ends the job without waiting.
FAILS_ALONE = (
    "import fbno.ending; fbno.ending.PATIENCE_SECONDS = 0; fbno.commands.options.read_problem = fbno.load"
)


def fbno(prelude=""):
    return [sys.executable, "-c", f"{prelude}\nfrom fbno.cli import main; main()"]


def run(*command, **environment):
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize(
    ("arguments", "second", "cause"),
    [
        (["solve", "p.toml"], {}, "p.toml: cannot be read"),
        (["solve", "p.toml"], {"p.toml": DISC.read_text().replace("1.28", "1")}, "is not the same on all"),
        (["solve", DISC, "--at", "at.csv"], {}, "at.csv: cannot be read"),
        (["verify", "p.toml"], {}, "p.toml: cannot be read"),
    ],
    ids=["problem", "another problem", "points", "any command"],
)
def test_a_file_that_the_second_rank_cannot_read_ends_the_job(arguments, second, cause, tmp_path):
    ranks = []
    for name, files in {"first": {"p.toml": DISC.read_text(), "at.csv": "0,0"}, "second": second}.items():
        (tmp_path / name).mkdir()
        for file, text in files.items():
            (tmp_path / name / file).write_text(text)
        hasty = FAILS_ALONE if arguments[0] == "verify" else ""
        ranks += [":", "-n", "1", "-wdir", tmp_path / name, *fbno(hasty), *arguments]
    job = run("mpiexec", *ranks[1:])
    assert (job.returncode, job.stderr.count(cause), "Traceback" in job.stderr) == (2, 1, False)


WORK = """
import ctypes, os, signal, time, fbno.ending, fbno.solving
signal.signal(signal.SIGINT, signal.default_int_handler)
fbno.ending.GRACE_SECONDS = 0.2
def wait():
    print(flush=True)
    time.sleep(100)
def swallowed():
    ctypes.CFUNCTYPE(None)(wait)()
    time.sleep(100)
def disguised():
    try:
        wait()
    except KeyboardInterrupt:
        raise RuntimeError("error code 101")
def stuck():
    from mpi4py import MPI
    MPI.COMM_WORLD.recv() if MPI.COMM_WORLD.rank else wait()
fbno.solving.solve = lambda *_, **__: {}()
"""


@pytest.mark.parametrize(
    ("work", "launcher"), [("swallowed", []), ("disguised", []), ("stuck", ["mpiexec", "-n", "2"])]
)
def test_ctrl_c_is_exit_130_without_a_traceback(work, launcher):
    with subprocess.Popen([*launcher, *fbno(WORK.format(work)), *SOLVE], stdout=-1, stderr=-1) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGINT)
        assert (job.communicate(timeout=60)[1], job.returncode) == (b"", 130)


@pytest.fixture
def without_mpi_library(tmp_path):
    """A prelude for the mpi4py of a wheel, on a machine without MPI."""
    (tmp_path / "mpi4py").mkdir()
    (tmp_path / "mpi4py/__init__.py").touch()
    (tmp_path / "mpi4py/MPI.py").write_text(
        "raise RuntimeError('cannot load MPI library\\nlibmpi.so: no such file')"
    )
    return f"import sys; sys.path.insert(0, {str(tmp_path)!r})"


def test_without_an_mpi_library_the_operator_works_alone(without_mpi_library, tmp_path):
    batch = ["batch", DISC, "--with", "operator", "--eps", "1e-2", "--out", tmp_path / "f.h5", "--json"]
    assert json.loads(run(*fbno(without_mpi_library), *batch).stdout)["solved"] == 1
    job = run(*fbno(without_mpi_library), *SOLVE)
    assert (job.returncode, "needs an MPI library" in job.stderr) == (2, True)


def test_processes_that_cannot_reach_each_other_do_not_run_as_rivals(tmp_path):
    batch = ["batch", DISC, "--with", "operator", "--out", tmp_path / "f.h5"]
    job = run("mpiexec", "-n", "2", *fbno("import sys; sys.modules['mpi4py'] = None"), *batch)
    assert (job.returncode, "mpi4py did not load" in job.stderr) == (2, True)
    job = run(*fbno(), *batch, OMPI_COMM_WORLD_RANK="1", OMPI_COMM_WORLD_SIZE="2")  # ours is MPICH
    assert (job.returncode, "not the launcher's MPI" in job.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("compiler", "code", "cause"), [("absent-cc", 2, "is not found"), ("false", 1, "failed")]
)
def test_a_missing_or_broken_compiler_is_named(compiler, code, cause, tmp_path):
    job = run(*fbno(), *SOLVE, CC=compiler, XDG_CACHE_HOME=str(tmp_path))
    assert (job.returncode, f"{compiler} {cause}" in job.stderr, "Traceback" in job.stderr) == (
        code,
        True,
        False,
    )
