"""What the benchmark chooses and reports. No time is asserted."""

import numpy as np

from fbno_problem import Ball, Family
from fbno_verification.bench.methods import Workload
from fbno_verification.bench.run import BATCH, compare
from fbno_verification.report import timings_table, write_timings
from known import problem

FAMILY = problem(
    Ball(radius=1, dimension=2),
    Family(size=BATCH, parameters={"a": (0.5, 1), "k": (1, 2)}),
    alpha="u^2",
    exact="a*cos(k*x + y)/2",
)


def test_every_method_meets_eps_against_a_closed_form(tmp_path):
    points, rows = FAMILY.domain.interior(100), FAMILY.parameters(range(1000, 1004))
    truth = rows[:, :1] * np.cos(rows[:, 1:] * points[:, 0] + points[:, 1]) / 2
    timings = compare("disc", Workload(FAMILY, points, rows, truth), 1e-4, 1, print)
    assert [timing.method for timing in timings] == ["reference", "newton", "operator", "operator-general"]
    for timing in timings:
        assert 0 < timing.error <= 1e-4
        assert timing.speedup == timings[0].seconds_per_member / timing.seconds_per_member
    assert len(timings_table(timings).rows) == 4
    write_timings(timings, 1, tmp_path)
    assert "operator-general" in (tmp_path / "figures/work-against-precision-disc.svg").read_text()
