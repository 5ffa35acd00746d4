"""Exit statistics of 100,000 paths at the default dt, against closed forms and the reference.

    OMP_NUM_THREADS=1 ./run python benchmarks/fbsde_exits.py

Exits with 1 if any is over three standard errors away.
"""

import sys
import time

import numpy as np

import fbno_reference
from fbno_operator.fbsde import Simulator, standard_error
from fbno_problem import Ball, Ellipsoid, Equation, Problem, Torus
from shared import FULL_GAMMA

COUNT = 100_000
FULL = np.array(FULL_GAMMA)
AXES = np.array([1, 0.8, 0.5])


def compare(name: str, samples: np.ndarray, expected: float, note: str = "") -> bool:
    error = float(standard_error(samples))
    gap = (samples.mean() - expected) / error
    print(f"{name:24} {samples.mean():.6f} +- {error:.6f}  expected {expected:.6f}  {gap:+.1f} se  {note}")
    return bool(abs(gap) <= 3)


def main() -> int:
    torus = Problem(domain=Torus(major_radius=1, minor_radius=0.4), equation=Equation(gamma=FULL, f0="-1"))
    cases = {
        "ball": (Ball(radius=1), 0.5, [0, 0, 0], 1 / 3),
        "ball, near the boundary": (Ball(radius=1), 0.5, [0, 0, 0.99], (1 - 0.99**2) / 3),
        "ellipsoid": (Ellipsoid(semi_axes=AXES), FULL, [0.2, 0, 0], 0.96 / (2 * FULL.diagonal() @ AXES**-2)),
        "ball, d = 5": (Ball(radius=1, dimension=5), 1, [0] * 5, 1 / 10),
        "torus": (torus.domain, FULL, [1, 0, 0], fbno_reference.solve(torus).evaluate([1, 0, 0])[0, 0]),
    }
    passed = []
    for seed, (name, (domain, gamma, start, expected)) in enumerate(cases.items()):
        began = time.process_time()
        simulator = Simulator(Problem(domain=domain, equation=Equation(gamma=gamma)))
        exits = simulator.exits(start, COUNT, seed)
        note = f"dt = {simulator.dt:g}, {exits.unfinished} unfinished, {time.process_time() - began:.1f} s"
        passed.append(compare(name, exits.exit_times, expected, note))
        if name == "ball":
            passed.append(compare("ball, E exp(-tau/2)", np.exp(-exits.exit_times / 2), 1 / np.sinh(1)))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
