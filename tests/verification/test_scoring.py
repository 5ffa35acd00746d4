"""Scores and assertions, on operators whose errors are known in closed form."""

import json

import numpy as np
import pytest

from fbno_operator import build
from fbno_problem import Ball, Family, InputError
from fbno_verification.report import write_score
from fbno_verification.score import assert_converges, assert_meets, score
from known import problem

# u = a (1 - r^2) / 4, whose root mean square is a / (4 sqrt(3)).
DISC = problem(Ball(radius=1, dimension=2), Family(size=4, parameters={"a": (1, 2)}), f0="-a", g=0)
LEAST = DISC.parameters(range(4)).min()


def off_by(factor=1.0, shift=0.0):
    def operator(f0, g, points, order=0):
        a = -factor * f0(points)
        return -a[..., None] * points / 2 if order else a * (1 - (points**2).sum(axis=1)) / 4 + shift

    return operator


def test_a_constant_error_has_its_closed_form_in_each_norm():
    result = score(off_by(shift=1e-3), DISC, 1e-4)
    assert result.errors["L2"].worst == pytest.approx(1e-3 * 4 * 3**0.5 / LEAST, rel=1e-2)
    assert result.errors["Linf"].worst == pytest.approx(1e-3 * 4 / LEAST, rel=1e-2)
    assert result.errors["boundary"].worst_absolute == pytest.approx(1e-3, rel=1e-2)
    assert not result.met


def test_a_model_that_returns_zero_for_small_members_fails():
    family = DISC.with_members({"a": [1, 1e-4, 0]})

    def lazy(f0, g, points):
        return off_by()(f0, g, points) * (f0.parameters["a"] > 1e-2)[:, None]

    assert score(lazy, family, 1e-2).errors["L2"].members == pytest.approx([0, 1, 0], abs=1e-4)
    with pytest.raises(AssertionError, match=r"1.00e\+00 in L2 \(member 1\)"):
        assert_meets(lazy, family, 1e-2)
    assert_meets(off_by(), family, 1e-2)


@pytest.mark.parametrize(
    ("key", "value"), [("domain", Ball(radius=2, dimension=2)), ("gamma", 2), ("alpha", "u^2")]
)
def test_an_operator_for_another_equation_is_refused(key, value):
    operator = off_by()
    operator.problem = DISC.replace(**{key: value})
    with pytest.raises(InputError, match=f"another {key}"):
        score(operator, DISC)
    with pytest.raises(InputError, match=f"another {key}"):
        assert_converges(lambda n: operator, DISC, [1, 2, 3], order=1, reference_eps=1e-2)


def test_eps_is_asserted_in_the_norms_that_are_named():
    result = assert_meets(off_by(1.008), DISC, 1e-2, norms=["l2", "W1p"])
    assert result.errors["W1p"].worst == pytest.approx(0.008, rel=1e-2)
    with pytest.raises(AssertionError, match=r"misses eps = 0.01.* 1.2\de-02 in L2"):
        assert_meets(off_by(1.012), DISC, 1e-2)


def test_the_constructed_operator_follows_the_protocol_and_tells_its_size():
    operator = build(DISC, 1e-4)
    assert assert_meets(operator, DISC, 1e-4).details["rank"] == operator.rank
    assert_meets(operator, DISC.replace(f0="-2*a"), 1e-4)
    with pytest.raises(InputError, match="another domain"):
        assert_meets(operator, DISC.replace(domain=Ball(radius=0.5, dimension=2)))


def test_an_order_of_convergence_is_recovered():
    fit = assert_converges(lambda n: off_by(1 + n**-2.0), DISC, [4, 8, 16, 32, 10**6], order=2)
    assert (fit.value, fit.points) == (pytest.approx(2, abs=0.01), 4)


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (lambda n: n**-1.7, r"order 1.70 .*, not 2"),
        (lambda n: max(n**-4.0, 16**-4.0), "stalls"),
        (lambda n: 0, "no order can be fitted"),
    ],
)
def test_a_lower_order_or_a_floor_fails(error, words):
    with pytest.raises(AssertionError, match=words):
        assert_converges(lambda n: off_by(1 + error(n)), DISC, [2, 4, 8, 16, 32], order=2)


def test_two_sizes_are_too_few():
    with pytest.raises(InputError, match="at least 3"):
        assert_converges(off_by, DISC, [4, 8, 8], order=2)


def test_the_report_holds_the_verdict_and_keeps_the_users_text_as_text(tmp_path):
    write_score(score(off_by(0), DISC, 1e-2), "`<b>\n# x.py:make", DISC, tmp_path / "out")
    record = json.loads((tmp_path / "out/rates.json").read_text())
    row = record["rows"][0]
    assert (row["norm"], row["error"], row["reached"], row["rank"]) == ("L2", pytest.approx(1), False, None)
    assert [claim["verdict"] for claim in record["claims"]] == ["contradicted"]
    title = (tmp_path / "out/report.md").read_text().splitlines()[0]
    assert title == r"# The operator \`\<b> # x.py:make"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_error_that_overflows_is_null_in_json(tmp_path):
    result = score(lambda f0, g, points: np.full_like(f0(points), 1e300), DISC, 1e-2)
    write_score(result, "huge", DISC, tmp_path)
    row = json.loads((tmp_path / "rates.json").read_text(), parse_constant=pytest.fail)["rows"][0]
    assert (row["error"], row["reached"]) == (None, False)
