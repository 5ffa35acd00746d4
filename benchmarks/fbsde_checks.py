"""Theorem 1's error, the residual and branching diffusion on a family: by default the built-in study.

OMP_NUM_THREADS=1 ./run python benchmarks/fbsde_checks.py [FILE]
"""

import sys
from pathlib import Path

import fbno_operator
import fbno_problem
import fbno_reference
from fbno_verification.fbsde import PathErrors, branching_estimate, forward_error, residual_study

STUDY = Path(__file__).parents[1] / "fbno/examples/ball.toml"
REFERENCE_EPS = 1e-6


def main() -> None:
    problem = fbno_problem.load(sys.argv[1] if sys.argv[1:] else STUDY)
    members = range(problem.size)
    print(forward_error(problem))
    truth = fbno_reference.solve(problem, REFERENCE_EPS, members)
    errors = PathErrors(problem, truth)
    for eps in (1e-3, 1e-4, 1e-5):
        operator = fbno_operator.build(problem, eps)
        sizes = {key: operator.details[key] for key in ("depth", "width", "rank")}
        print(f"eps = {eps:g}", sizes, errors.measure(operator.solve_members(problem, members)), flush=True)
    first = operator.solve_members(problem, [0])
    print(residual_study(problem, first), flush=True)
    estimate = branching_estimate(problem, count=100_000)
    y0 = [solutions.evaluate(estimate.start)[0, 0] for solutions in (truth, first)]
    print(estimate, f"reference {y0[0]:.8f}, FBNO {y0[1]:.8f}")


if __name__ == "__main__":
    main()
