"""Wall time and peak memory of `fbno batch` on the benchmark family, by family size and ranks."""

import os
import subprocess
import tempfile
import time
from importlib.resources import files
from pathlib import Path

EPS = "1e-3"


def run(size: int, ranks: int) -> None:
    family = (files("fbno") / "examples" / "benchmark-family.toml").read_text()
    with tempfile.TemporaryDirectory() as folder:
        problem, out = Path(folder, "family.toml"), Path(folder, "family.h5")
        problem.write_text(family.replace("size = 1024", f"size = {size}"))
        start = time.perf_counter()
        command = ["mpiexec", "-n", str(ranks), "fbno", "batch", problem, "--out", out, "--eps", EPS]
        job = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(job.pid, 0)
        assert status == 0, f"fbno batch failed with status {status}"
        print(
            f"{size:,} members, {ranks} ranks: {time.perf_counter() - start:.0f} s, "
            f"{(usage.ru_utime + usage.ru_stime) / ranks:.0f} s of processor for each rank, "
            f"{usage.ru_maxrss / 1024:.0f} MB for the largest rank, a file of {out.stat().st_size / 2**20:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    for setting in ((1_000, 1), (10_000, 1), (10_000, 2)):
        run(*setting)
