"""Wall time and peak memory of each command, and of its Python form, at the usual size and at ten times that.

OMP_NUM_THREADS=1 ./run python benchmarks/commands.py [WORD ...]    only the jobs with one of these words
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fbno

# Not the benchmark family, which the solvers were tuned on.
PROBLEM = """
[domain]
shape = "ellipsoid"
semi_axes = [1, 0.8, 0.6]

[equation]
gamma = [[1, 0.2, 0], [0.2, 0.9, -0.1], [0, -0.1, 0.7]]
alpha = "(2 + x)*u^2 - u^3"
f0 = "-a*exp(-k*(x - c)^2) - y*z"
g = "0.2 + 0.1*sin(k*y + c*z)"

[family]
size = {size}
parameters = {{ a = [0.5, 2], k = [0.5, 2], c = [-0.5, 0.5] }}
"""
PYTHON = 'python -c \'import fbno; p = fbno.load("p.toml"); '
JOBS = {
    "solve, reference": ("points", 100_000, "fbno solve p.toml --with reference --at points.csv --json"),
    "solve, operator": ("points", 100_000, "fbno solve p.toml --with operator --at points.csv --json"),
    "fbno.solve, reference": ("members", 100, PYTHON + "fbno.solve(p).evaluate(p.domain.interior(1000))'"),
    "fbno.solve, operator": (
        "members",
        1000,
        PYTHON + 'fbno.solve(p, "operator").evaluate(p.domain.interior(1000))\'',
    ),
    "build": ("members", 1000, "fbno build p.toml --eps 1e-6 --out op.safetensors"),
    "batch, reference": ("members", 500, "fbno batch p.toml --out family.h5"),
    "batch, reference, 2 ranks": ("members", 500, "mpiexec -n 2 fbno batch p.toml --out family.h5"),
    "batch, operator": ("members", 1000, "fbno batch p.toml --out family.h5 --with operator"),
    "paths": ("paths", 10_000, "fbno paths p.toml --count {size}"),
    "paths, saved": ("paths", 2000, "fbno paths p.toml --count {size} --out paths.npz"),
    "train": ("members", 160, "fbno train p.toml --members {trained} --steps 200"),
    "verify": ("members", 32, "fbno verify p.toml --eps 1e-3 --members {size}"),
}


def measure(unit: str, size: int, command: str) -> tuple[float, float]:
    """Seconds, and the megabytes of the largest process."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "p.toml")
        file.write_text(PROBLEM.format(size=size if unit == "members" else 1))
        if unit == "points":
            np.savetxt(Path(folder, "points.csv"), fbno.load(file).domain.interior(size), delimiter=",")
        words = shlex.split(command.format(size=size, trained=size - 32))
        start = time.perf_counter()
        with Path(folder, "log").open("w+") as log:
            job = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=log)
            _, status, usage = os.wait4(job.pid, 0)
            log.seek(0)
            assert status == 0, f"{command} failed:\n{log.read()}"
        return time.perf_counter() - start, usage.ru_maxrss / 1024


if __name__ == "__main__":
    print("| job | usual size | seconds | peak MB | ten times: time | memory |\n|" + "---|" * 6)
    for name, (unit, size, command) in JOBS.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            (seconds, memory), (longer, more) = (measure(unit, n, command) for n in (size, 10 * size))
            ratios = f"{longer / seconds:.1f}x | {more / memory:.1f}x"
            print(f"| {name} | {size:,} {unit} | {seconds:.1f} | {memory:,.0f} | {ratios} |", flush=True)
