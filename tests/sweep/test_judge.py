"""The judge flags planted faults, and the runner keeps and reports its verdicts."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import sweep
from fbno_problem import AccuracyError, load
from hard_problems import draw, judge

CHARGE, NO_SOLUTION, OFFSET = 9, 26, 18


def planted(case, miss=0.0, stable=True):
    """A solver that returns the truth, plus `miss` at the rule's points."""
    values = case.placement.offset + case.variation + miss
    answer = SimpleNamespace(
        evaluate=lambda points, order=0: (case.gradient if order else values)[None],
        error_estimate=[case.eps / 2],
        grad_error_estimate=[case.eps],
        stable=[stable],
    )
    return lambda *args, **keywords: answer


def raising(error):
    def solve(*args, **keywords):
        raise error

    return solve


@pytest.mark.parametrize(("share", "outcome"), [(0.9, "right"), (1.1, "WRONG"), (np.nan, "WRONG")])
def test_verdict_turns_at_eps(share, outcome):
    case = draw(0, CHARGE)
    record = judge(case, "planted", planted(case, share * case.eps * case.variation))
    assert record.outcome == outcome
    assert record.error == pytest.approx(share * case.eps, nan_ok=True)


def test_an_error_that_is_confined_to_a_narrow_charge_is_seen():
    case = draw(0, CHARGE)
    (feature,), place = case.model.features, case.placement
    distances = np.linalg.norm((case.rule[0] - place.centre) / place.semi_axes - feature.centre, axis=1)
    miss = case.variation * (distances < feature.width)
    assert judge(case, "planted", planted(case, miss)).outcome == "WRONG"


def test_an_offset_does_not_hide_an_error():
    case = draw(0, OFFSET)
    record = judge(case, "planted", planted(case, 10 * case.eps * case.variation))
    assert record.error < case.eps
    assert record.outcome == "WRONG"


def test_wrong_stability_an_answer_past_the_fold_refusals_and_crashes_are_told_apart():
    case = draw(0, CHARGE)
    assert judge(case, "planted", planted(case, stable=False)).outcome == "WRONG"
    assert judge(draw(0, NO_SOLUTION), "planted", planted(case)).outcome == "WRONG"
    assert judge(case, "planted", raising(AccuracyError())).outcome == "refused"
    assert judge(case, "planted", raising(ValueError())).outcome == "CRASHED"


def test_shards_share_the_work_and_a_rerun_resumes(tmp_path, monkeypatch, capsys):
    out = tmp_path / "sweep.jsonl"
    words = ["--count", "4", "--solver", "reference", "--out", str(out)]
    monkeypatch.setattr(sweep, "judge", partial(judge, solve=raising(AccuracyError())))
    assert sweep.main([*words, "--shard", "1/2"]) == 0
    monkeypatch.setattr(sweep, "judge", partial(judge, solve=raising(ValueError())))
    assert sweep.main(words) == 1
    assert len(out.read_text().splitlines()) == 4
    capsys.readouterr()
    assert sweep.main(["--summary", str(out)]) == 1
    assert "| all | reference | 4 | 0 | 0 | 2 | 0 | 2 |" in capsys.readouterr().out


def test_a_shown_problem_loads_as_itself(tmp_path, capsys):
    sweep.main(["--show", str(CHARGE)])
    (tmp_path / "shown.toml").write_text(capsys.readouterr().out)
    assert load(tmp_path / "shown.toml") == draw(0, CHARGE).problem
