"""Files that were stored in each released format version still open, whole. Never regenerate them.

All hold Liouville's problem on the disc, whose solution is 2 log(5 / (4 + r^2)).
"""

from pathlib import Path

import numpy as np
import pytest

import fbno
from fbno_verification.batch import stored_solutions

STORED = Path(__file__).parents[1] / "stored"
POINTS = np.array([[0, 0], [0.3, 0.4], [-0.6, 0.7]])
EXACT = 2 * np.log(5 / (4 + (POINTS**2).sum(axis=1)))


@pytest.mark.parametrize("name", ["adapted-1", "paper-1"])
def test_a_stored_operator_still_solves(name):
    operator = fbno.load_operator(STORED / f"{name}.safetensors")
    assert operator(0, 0, POINTS)[0].numpy() == pytest.approx(EXACT, abs=operator.eps)
    assert operator.details["build"] == name.partition("-")[0]


def test_a_stored_family_still_evaluates():
    assert stored_solutions(STORED / "family-1.h5", [0]).evaluate(POINTS)[0] == pytest.approx(EXACT, abs=1e-4)
    assert len(fbno.FamilyDataset(STORED / "family-1.h5")) == 1
