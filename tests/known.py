"""The problems with known answers, and small helpers that several test folders share."""

import json
from pathlib import Path

import numpy as np

from fbno_problem import Equation, Problem, load

CASES = Path(__file__).parent / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
FULL_GAMMA = [[1, 0.3, 0.1], [0.3, 0.8, -0.2], [0.1, -0.2, 0.6]]


def case(name):
    return load(CASES / f"{name}.toml")


def problem(domain, family=None, **equation):
    return Problem(domain=domain, equation=Equation(**equation), family=family)


def relative(found, truth):
    return np.linalg.norm(np.asarray(found) - truth) / np.linalg.norm(truth)
