"""Time per member on the benchmark family, from the parameters to u at 1000 points, without set-up."""

import time
from collections.abc import Callable
from importlib.resources import files

import numpy as np

from fbno_problem import load
from fbno_reference import Discretisation, candidates, solve
from fbno_reference.tutorial import TutorialNewton

EPS, CHECKED, TIMED = 1e-6, 8, 256


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    problem = load(str(files("fbno") / "examples" / "benchmark-family.toml"))
    points, parameters = problem.domain.interior(1000), problem.parameters(range(TIMED))
    finer = solve(problem, EPS / 10, range(CHECKED))
    truth = finer.evaluate(points)
    for mesh in candidates(problem, 30_000):
        solver = Discretisation(problem, mesh)
        probe = solver.probe(points)
        values = probe.evaluate(solver.solve(parameters[:CHECKED], EPS / 3).coefficients)
        error = (np.linalg.norm(values - truth, axis=1) / np.linalg.norm(truth, axis=1)).max()
        if error <= EPS:
            break
    print(f"degree {mesh.degree}, {len(mesh.cells)} cells, {len(mesh.nodes)} unknowns: error {error:.1e}")
    batched = seconds(lambda: probe.evaluate(solver.solve(parameters, EPS / 3).coefficients)) / TIMED
    newton = TutorialNewton(problem, mesh, EPS)
    single = seconds(lambda: probe.evaluate(newton.solve(parameters[0])[None]))
    print(f"batched Picard {batched * 1e3:.1f} ms, tutorial Newton {single * 1e3:.0f} ms per member")
    many = problem.domain.interior(1_000_000)
    print(f"{CHECKED} members at a million points: {seconds(lambda: finer.evaluate(many), 1):.1f} s")


if __name__ == "__main__":
    main()
