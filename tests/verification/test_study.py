"""A whole study, on a disc for speed: its measured rates, its reports, and the faults that must turn it red."""

import csv
import json
import math
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

import fbno
from fbno_operator.bases.box import Geometry
from fbno_operator.evaluate.inputs import Inputs
from fbno_operator.green.psi import AdaptedGreen
from fbno_operator.network.construction import picard_layers
from fbno_problem import Ball, Family, Problem, SobolevBall
from fbno_reference.mesh import curving
from fbno_verification import all_studies
from fbno_verification.claims import Evidence
from fbno_verification.measure import Table, slope
from fbno_verification.report import INDEX, require_ours
from fbno_verification.report.files import Section, fill
from fbno_verification.study import check_assumptions, setup
from fbno_verification.verify import REPORT_FILES
from known import problem

FLAT = "(1 - x^2 - y^2)"
FAMILY = problem(
    Ball(radius=1, dimension=2),
    Family(size=12, sobolev_ball=SobolevBall(s=0, delta=0.6, modes=13, vanishing=5)),
    gamma=[[1, 0.4], [0.4, 0.7]],
    alpha=f"{FLAT}^5*(5*u^2 - u^3)",
    f0=f"-{FLAT}^5",
    g="0.2",
)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="module")
def study(out):
    return fbno.verify(FAMILY, out, 1e-6)


def table(study, build, norm="L2"):
    return [row for row in study.rows if (row.build, row.norm) == (build, norm) and row.reached]


def test_the_tables_reach_their_eps_against_a_better_reference(study):
    assert study.passed
    assert not set(study.members["choice"]) & set(study.members["held out"])
    assert table(study, "adapted")[-1].eps == 1e-6
    assert table(study, "paper")[-1].eps <= 1e-4
    for row in study.rows:
        assert row.reached == (not row.limit)
        if row.reached and row.budget:
            parts = vars(row.budget)
            assert 10 * parts["reference"] <= row.eps >= row.error
            assert row.error <= 1.001 * sum(parts.values())


def test_depths_slope_is_one_over_log_one_over_rho(study):
    rows, rho = table(study, "adapted"), study.reference["contraction"]
    fitted = slope([-math.log(row.eps) for row in rows], [row.picard_steps for row in rows])
    assert 0.2 < rho < 0.6
    assert fitted.value == pytest.approx(1 / math.log(1 / rho), rel=0.1)
    assert all(row.depth == 2 * (row.picard_steps - 1) + 1 for row in rows)


def test_the_width_is_constant_and_the_error_falls_with_rank(study):
    assert {row.width for row in study.rows if row.picard_steps > 1} == {8}
    for build in ("adapted", "paper"):
        rows = table(study, build)
        assert np.diff([row.rank for row in rows]).min() >= 0
        ranks, errors = np.log([(row.rank, row.error) for row in rows[-5:]]).T
        assert slope(ranks, errors).high < -1
        assert errors[-1] < math.log(1e-4)


def test_the_verdicts(study):
    verdicts = {claim.name: claim.verdict for claim in study.claims}
    assert {verdicts[name] for name in verdicts.keys() - {"rank"}} == {"supported"}
    assert next(c for c in study.claims if c.name == "contraction").figures["exponent"] == pytest.approx(
        2, abs=0.1
    )
    assert min(table(study, "adapted", name)[-1].eps for name in "YZ") <= 1e-4


def test_the_search_finds_a_worse_member_and_the_reference_agrees(study):
    assert [worst.build for worst in study.worst_members] == ["adapted", "paper"]
    for worst in study.worst_members:
        assert worst.confirmed > worst.drawn
        assert worst.confirmed == pytest.approx(worst.searched, rel=0.2)


def test_every_format_holds_the_same_rows(study, out):
    stored = json.loads((out / "rates.json").read_text())
    with (out / "rates.csv").open() as file:
        assert [float(row["error"]) for row in csv.DictReader(file)] == [
            row["error"] for row in stored["rows"]
        ]
    assert {
        "build",
        "norm",
        "eps",
        "reached",
        "error",
        "depth",
        "width",
        "rank",
        "lifting",
        "parameters",
    } <= {*stored["rows"][0]}
    assert Problem(**stored["problem"]) == FAMILY
    figure = f"{table(study, 'adapted')[-1].error:.1e}"
    for name in ("report.md", "report.html", "tables.tex"):
        assert figure in (out / name).read_text()
    assert 'src="figures' not in (out / "report.html").read_text()


def test_the_reports_problem_can_be_run_again(study, out, tmp_path):
    code = [line[4:] for line in (out / "report.md").read_text().splitlines() if line.startswith("    ")]
    (tmp_path / "problem.toml").write_text("\n".join(code))
    assert fbno.load(tmp_path / "problem.toml") == FAMILY


def test_text_stays_text_in_every_format():
    text = r"<script>a</script> \input{x} | *b* [c](d) 5% _e_"
    values = {"title": text, "sections": [Section(text, [text], [Table("t", [text], [[text]])], code=text)]}
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(fill("report.html", **values).decode())
    assert "td" in tags
    assert "script" not in tags
    assert (
        r"\textbackslash{}input\{x\} \textbar{} *b* {[}c](d) 5\% \_e\_"
        in fill("tables.tex", **values).decode()
    )
    assert (
        r"| \<script>a\</script> \\input{x} \| \*b\* \[c\](d) 5% \_e_ |"
        in fill("report.md", **values).decode()
    )


def test_a_stopped_run_goes_on_where_it_was(study, tmp_path, monkeypatch):
    computed, stop = [], {"second"}

    def fake(_, folder, remember, **__):
        remember("depth", lambda: computed.append(folder.name) or study.claims[1])
        if folder.name in stop:
            raise KeyboardInterrupt
        return replace(study, run={"name": folder.name})

    monkeypatch.setattr(all_studies, "verify", fake)
    arguments = {"first": FAMILY, "second": FAMILY}, tmp_path, print, False
    with pytest.raises(KeyboardInterrupt):
        all_studies.verify_all(*arguments)
    stop.clear()
    assert all_studies.verify_all(*arguments)["first"].rows == study.rows
    assert computed == ["first", "second"]
    assert "[second](second/report.md)" in (tmp_path / "index.md").read_text()
    assert not (tmp_path / ".unfinished").exists()
    require_ours(tmp_path, INDEX)


def test_assumptions_tell_the_papers_class_from_what_users_type():
    def violated(task):
        found = check_assumptions(task, task.parameters([0]), 0.3)
        return {a.name.partition(":")[0] for a in found if a.defines_class and a.status == "violated"}

    assert violated(fbno.example("ball")) == set()
    assert violated(FAMILY) == {"1"}
    assert violated(fbno.example("benchmark-family")) == {"2 (iii)"}
    assert violated(problem(Ball(radius=1), alpha="u + u^2")) == {"2 (i)", "2 (ii)", "2 (iii)"}
    assert violated(fbno.example("ball").replace(f0="1")) == {"Eq. (9)"}


def test_contraction_at_the_solutions_does_not_show_that_a_problem_meets_the_assumptions():
    ball = fbno.example("ball")
    for rho, status in ((0.3, "unchecked"), (1.2, "violated")):
        found = check_assumptions(ball, ball.parameters([0]), rho)
        assert [a.status for a in found if a.defines_class and a.status != "met"] == [status]
        assert Evidence(None, {}, [], found, False).verdict(holds=False, fails=True) == "undecided"


def test_the_report_names_the_papers_version_and_each_verdicts_scope(study, out):
    for name in ("report.md", "report.html", "tables.tex"):
        text = (out / name).read_text()
        assert "arxiv.org/abs/2410.14788v2" in text
        assert all(claim.scope in text for claim in study.claims)


def test_every_file_of_a_report_is_checked_beforehand_and_may_be_replaced(study, out):
    assert {path.relative_to(out).as_posix() for path in out.rglob("*.*")} <= set(REPORT_FILES)
    require_ours(out, REPORT_FILES)


def printed_eq_5(patch):
    """gamma^(1/2) where gamma^(-1/2) belongs."""
    original = Geometry.__init__
    patch.setattr(
        Geometry, "__init__", lambda self, domain, gamma: original(self, domain, np.linalg.inv(gamma))
    )


def flipped_f0(patch):
    original = Inputs.sample
    patch.setattr(
        Inputs,
        "sample",
        lambda self, name, *rest: original(self, name, *rest) * (-1 if name == "f0" else 1),
    )


def one_layer_too_few(patch):
    patch.setattr(
        "fbno_operator.evaluate.constructed.picard_layers",
        lambda reaction, steps, damping: picard_layers(reaction, max(steps - 1, 1), damping),
    )


def dropped_psi(patch):
    original = AdaptedGreen._traces
    patch.setattr(AdaptedGreen, "_traces", lambda self, potential: [0 * original(self, potential)[0]])
    dense = AdaptedGreen._psi_matrix
    patch.setattr(AdaptedGreen, "_psi_matrix", lambda self: 0 * dense(self))


def flat_boundary_cells(patch):
    original = curving._curve
    patch.setattr(
        curving,
        "_curve",
        lambda mesh, degree: original(replace(mesh, project=lambda points, _: points), degree),
    )


def small_study(patch):
    """A faulty operator refines up to the limit on nodes, so that is set low."""
    patch.setattr(setup, "_MAX_NODES", dict.fromkeys(setup._MAX_NODES, 600))
    return fbno.verify(FAMILY, eps=1e-2, members=2)


@pytest.mark.parametrize(
    ("plant", "check"),
    [
        (printed_eq_5, "operator agrees with the reference"),
        (flipped_f0, "operator agrees with the reference"),
        (one_layer_too_few, "layers give"),
        (dropped_psi, "operator agrees with the reference"),
        (flat_boundary_cells, "half of the boundary"),
    ],
)
def test_a_planted_fault_turns_a_check_red(plant, check, monkeypatch):
    plant(monkeypatch)
    study = small_study(monkeypatch)
    assert not study.passed
    assert any(check in found.name for found in study.checks if not found.passed)
    assert {claim.verdict for claim in study.claims} == {"undecided"}


def test_without_a_fault_that_same_study_is_green(monkeypatch):
    assert small_study(monkeypatch).passed


def test_a_reference_that_needs_only_its_coarsest_mesh_still_judges_gradients():
    study = fbno.verify(problem(Ball(radius=1, dimension=2), alpha="2*u", f0=-1), eps=1e-2)
    assert study.passed
    assert len(table(study, "adapted", "W1p")) == 3
