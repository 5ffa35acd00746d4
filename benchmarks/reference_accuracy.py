"""The reference's accuracy, as in docs/reference.md:  reference_accuracy.py [cases] [targets] [estimates]"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import fbno_problem as fp
from fbno_problem.expressions import evaluate
from fbno_reference import Solutions, solve
from shared import FULL_GAMMA, filleted_box

CASES = Path(__file__).parents[1] / "tests" / "cases"
LOOSER = {"capsule": 1e-6, "bump": 1e-5, "fold": 1e-5}
LOOSER |= {"branch": 1e-6, "charge": 1e-4, "small-hole": 1e-4, "dead-core": 1e-3}
SMOOTH = fp.Equation(gamma=FULL_GAMMA, alpha="u^2", exact="0.2 + 0.3*sin(2*x + y)*exp(z)")
EXIT_TIME = fp.Equation(f0="-1", g="0")
SUPERELLIPSOID = fp.Superellipsoid(semi_axes=(1, 0.8, 0.6), exponent=1.5)


def timed(problem: fp.Problem, eps: float) -> tuple[Solutions, str]:
    start = time.process_time()
    found = solve(problem, eps)
    size = f"{found.details['degree']} | {found.details['unknowns']:,}"
    return found, f"{eps:g} | {size} | {time.process_time() - start:.0f} | {found.error_estimate[0]:.1e}"


def true_error(found: Solutions, finer: Solutions | None = None) -> float:
    points, weights = (finer or found).quadrature(200_000)
    truth = finer.evaluate(points)[0] if finer else evaluate(found.problem.exact, points)
    return float(np.sqrt(weights @ (found.evaluate(points)[0] - truth) ** 2 / (weights @ truth**2)))


def cases(_: str) -> Iterator[str]:
    yield "case | eps | degree | unknowns | seconds | estimate | largest error over the allowed"
    for name, known in json.loads((CASES / "expected.json").read_text()).items():
        eps = next((eps for word, eps in LOOSER.items() if word in name), 1e-7)
        try:
            found, row = timed(fp.load(CASES / f"{name}.toml"), eps)
        except fp.SolveError as error:
            yield f"{name} | {error}"
            continue
        allowed = 10 * eps * np.abs(known["u"]).max() + known["uncertainty"]
        yield f"{name} | {row} | {np.abs(found.evaluate(known['points'])[0] - known['u']).max() / allowed:.2f}"


def targets(folder: str) -> Iterator[str]:
    yield "domain | eps | degree | unknowns | seconds | estimate | true error"
    for domain, equation, eps in [
        (fp.Ball(radius=1), SMOOTH, 1e-9),
        (fp.Ellipsoid(semi_axes=(1, 0.8, 0.6)), SMOOTH, 1e-8),
        (SUPERELLIPSOID, EXIT_TIME, 1e-5),
        (filleted_box(folder), EXIT_TIME, 1e-5),
    ]:
        found, row = timed(fp.Problem(domain=domain, equation=equation), eps)
        yield f"{domain.shape} | {row} | " + (f"{true_error(found):.1e}" if equation.exact else "unknown")


def estimates(folder: str) -> Iterator[str]:
    yield "domain | estimate / true error: manufactured at 1e-3, 1e-5 | f0 = -1 at 1e-3, 1e-4, against a finer solve"
    for domain, finest in [
        (fp.Ball(radius=1), 1e-7),
        (fp.Ellipsoid(semi_axes=(1, 0.8, 0.6)), 1e-7),
        (fp.Shell(inner_radius=0.4, outer_radius=1), 1e-6),
        (fp.Torus(major_radius=0.7, minor_radius=0.35), 1e-6),
        (fp.Star(radius="0.6 + 0.4*z^2"), 1e-6),
        (fp.Capsule(radius=0.6, length=1), 4e-6),
        (SUPERELLIPSOID, 8e-6),
        (filleted_box(folder), 2e-5),
    ]:
        smooth, rough = (fp.Problem(domain=domain, equation=equation) for equation in (SMOOTH, EXIT_TIME))
        finer = solve(rough, finest)
        runs = [(smooth, 1e-3, None), (smooth, 1e-5, None), (rough, 1e-3, finer), (rough, 1e-4, finer)]
        ratios = [
            (found := solve(problem, eps)).error_estimate[0] / true_error(found, truth)
            for problem, eps, truth in runs
        ]
        yield f"{domain.shape} | " + " | ".join(f"{ratio:.1f}" for ratio in ratios)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for table in (cases, targets, estimates):
            for line in table(scratch) if table.__name__ in (sys.argv[1:] or [table.__name__]) else ():
                print(f"| {line} |", flush=True)
