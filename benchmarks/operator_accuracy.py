"""The adapted build against the reference, on data that are not manufactured and do not vanish at the boundary.

python benchmarks/operator_accuracy.py [NAME ...]
"""

import sys
import tempfile
import time

import numpy as np

import fbno
from shared import FULL_GAMMA, filleted_box

DATA = {"alpha": "u^2 - 0.5*u^3", "f0": "-2*cos(2*x + y + 0.3)", "g": "0.3*sin(x + z)*exp(y/4)"}
BUMP = "-30*max(0, 1 - ((x - 0.4)^2 + y^2 + z^2)/0.16)^4"
FLAT = "-8*(1 - x^2 - y^2 - z^2)^6"


def axial(d: int) -> dict[str, str]:
    return {"f0": f"-2*cos(2*x{d} + 0.3)", "g": f"0.3*sin(x{d}) + 0.1"}


def cases(folder: str) -> dict:
    ball = fbno.Ball(radius=1)
    return {
        "ball": (ball, {}, 1e-8),
        "ellipsoid": (fbno.Ellipsoid(semi_axes=(1, 0.8, 0.6)), {"gamma": FULL_GAMMA}, 1e-7),
        "shell": (fbno.Shell(inner_radius=0.4, outer_radius=1), {}, 1e-6),
        "torus": (fbno.Torus(major_radius=0.7, minor_radius=0.35), {}, 1e-6),
        "peanut": (fbno.Star(radius="0.6 + 0.4*z^2"), {}, 1e-6),
        "capsule": (fbno.Capsule(radius=0.6, length=1), {}, 1e-6),
        "superellipsoid": (fbno.Superellipsoid(semi_axes=(1, 0.8, 0.6), exponent=1.5), {}, 1e-4),
        "filleted": (filleted_box(folder), {}, 1e-3),
        "ball-4d": (fbno.Ball(radius=1, dimension=4), axial(4), 1e-4),
        "ellipsoid-5d": (fbno.Ellipsoid(semi_axes=(1, 1, 1, 1, 0.7)), axial(5), 1e-4),
        "bump": (ball, {"f0": BUMP}, 1e-4),
        "bump+constant": (ball, {"f0": f"{BUMP} - 1"}, 1e-4),
        "flat": (ball, {"f0": FLAT}, 1e-5),
        "flat+constant": (ball, {"f0": f"{FLAT} - 1"}, 1e-5),
    }


def main() -> None:
    print("| problem | eps | error | estimate | nodes | poles | build, CPU s |\n|" + "---|" * 7)
    with tempfile.TemporaryDirectory() as folder:
        for name, (domain, changes, eps) in cases(folder).items():
            if sys.argv[1:] and name not in sys.argv[1:]:
                continue
            problem = fbno.Problem(domain=domain, equation=fbno.Equation(**DATA | changes))
            start = time.process_time()
            operator = fbno.build(problem, eps)
            seconds = time.process_time() - start
            points = domain.interior(5000, seed=21)
            truth = fbno.solve(problem, "reference", eps / 5).evaluate(points)
            error = np.linalg.norm(
                operator.solve_members(problem, [0]).evaluate(points) - truth
            ) / np.linalg.norm(truth)
            size = operator.details
            print(
                f"| {name} | {eps:.0e} | {error:.1e} | {operator.error_estimate:.1e} | {size['nodes']:,} | "
                f"{size['s_gamma_rank']:,} | {seconds:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
