"""The operator on a device against one thread of its host, at eps = 1e-6, as ratios within one run.

python benchmarks/operator_device.py [DEVICE]    by default cuda
"""

import sys
import time
from functools import partial

import torch

import fbno
from fbno_verification.measure import timed

BATCHES = (1024, 16_384)
wall = partial(timed, clock=time.perf_counter)


def measure(problem: fbno.Problem, device: str) -> tuple[dict[str, float], torch.Tensor]:
    """Seconds for the build and for a batch, whose results are brought back to the host; and the last of those."""
    operator, seconds = wall(partial(fbno.build, problem, 1e-6, device=device))
    at, times = operator.at(problem.domain.interior(1000)), {"build": seconds}
    for members in BATCHES:
        rows = problem.parameters(range(problem.size)).repeat(members // problem.size, 0)
        named = dict(zip(problem.parameter_names, rows.T, strict=True))
        for check in (False, True):
            solve = partial(at, problem.f0, problem.g, parameters=named, check=check)
            runs = [wall(lambda solve=solve: solve().cpu()) for _ in range(4 if members == BATCHES[0] else 2)]
            times[f"{members:,}{', checked' * check}"] = min(seconds for _, seconds in runs)
    return times, runs[0][0]


def main() -> None:
    device, ball = sys.argv[1] if sys.argv[1:] else "cuda", fbno.example("benchmark-family")
    torch.set_num_threads(1)
    fbno.build(ball, 1e-2, device=device)  # loads the device's libraries
    for name, problem in {
        "ball": ball,
        "torus": ball.replace(domain=fbno.Torus(major_radius=0.7, minor_radius=0.35)),
    }.items():
        (host, expected), (there, found) = measure(problem, "cpu"), measure(problem, device)
        difference = ((found - expected).norm(dim=1) / expected.norm(dim=1)).max()
        print(f"{name}: the results differ by {difference:.1e}")
        for job, seconds in there.items():
            print(
                f"  {job}: {seconds:.3g} s, {host[job] / seconds:.1f} times as fast as the host", flush=True
            )


if __name__ == "__main__":
    main()
