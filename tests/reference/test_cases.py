"""The known answers. benchmarks/reference_accuracy.py runs them at tighter eps."""

import json
from pathlib import Path

import numpy as np
import pytest

from fbno_problem import AccuracyError, SolveError, load
from fbno_reference import solve

CASES = Path(__file__).parents[1] / "cases"
KNOWN = json.loads((CASES / "expected.json").read_text())
EPS = dict.fromkeys(["kelvin-offcentre-bump", "capsule-cubic", "shell-inverse-square"], 1e-3)
EPS |= dict.fromkeys(["exit-time-ellipsoid", "lane-emden-2", "lane-emden-5-anisotropic-ellipsoid"], 1e-5)
EPS |= {name: 1e-6 for name in KNOWN if name.startswith("branch")} | {
    "dead-core": 1e-3,
    "charge-on-constant-3d": 1e-3,
}
EPS |= dict.fromkeys(["gelfand-disc", "aubin-talenti-d4", "ball-4d-axial", "kremsner-poisson-d5"], 1e-7)


@pytest.mark.parametrize("name", [name for name, known in KNOWN.items() if "u" in known])
def test_case_matches_its_known_answer(name):
    known, eps = KNOWN[name], EPS.get(name, 1e-4)
    found = solve(load(CASES / f"{name}.toml"), eps)
    assert found.error_estimate[0] <= eps
    allowed = 10 * eps * np.abs(known["u"]).max() + known["uncertainty"]
    assert np.abs(found.evaluate(known["points"])[0] - known["u"]).max() <= allowed
    if "grad" in known:
        error = np.abs(found.evaluate(known["points"], 1)[0] - known["grad"]).max()
        assert error <= eps**0.5 * np.abs(known["grad"]).max()
    if "picard_factor" in known:
        assert found.contraction[0] == pytest.approx(known["picard_factor"], abs=2e-3)
        slow = known["picard_factor"] > 0.95
        assert found.details["method"] == ("newton" if slow else "picard")


def test_past_the_fold_there_are_no_numbers_and_the_fold_is_reported():
    # The fold is at g = 2.343255, which is 93.7% of 2.5.
    with pytest.raises(SolveError, match=r"no solution.*up to 93\.[5-8]%") as raised:
        solve(load(CASES / "quadratic-no-solution.toml"))
    assert not isinstance(raised.value, AccuracyError)
