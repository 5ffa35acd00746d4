"""What the benchmark chooses and reports. No time is asserted."""

import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
from typer.testing import CliRunner

import fbno
from fbno.cli import app
from fbno_problem import Ball, Capsule, Ellipsoid, Family, Shell, Torus
from fbno_verification.bench import CASES, run
from fbno_verification.bench.cache import Cache
from fbno_verification.bench.peer import NGSolveSetting
from fbno_verification.bench.reference import ReferenceSetting
from fbno_verification.bench.search import next_level
from fbno_verification.bench.timing import (
    CHECKED_OPERATOR,
    CHECKED_REFERENCE,
    NGSOLVE,
    OPERATOR,
    REDUCED_BASIS,
    REFERENCE,
    in_fresh_process,
    measure,
)
from fbno_verification.bench.workload import BATCH, COMPARED, Workload
from fbno_verification.measure import Timing
from fbno_verification.report import timings_table
from known import problem

FAMILY = Family(size=BATCH, parameters={"a": (0.5, 1), "k": (1, 2)})
EXACT = "a*cos(k*x + y)/2"
DISC = problem(Ball(radius=1, dimension=2), FAMILY, alpha="u^2", exact=EXACT)
FILE = f"""
domain = {{ shape = "ball", radius = 1, dimension = 2 }}
equation = {{ alpha = "u^2", exact = "{EXACT}" }}
"""


def closed_form(family, points=None):
    points = family.domain.interior(100) if points is None else points
    rows = np.asarray(family.parameters(range(BATCH)))
    a, k = rows[COMPARED].T[:, :, None]
    return Workload(family, points, rows, a * np.cos(k * points[:, 0] + points[:, 1]) / 2, 0.0)


@pytest.fixture
def quickly(monkeypatch):
    """In this process, with each call timed once, and with few degrees to compile."""
    monkeypatch.setattr("fbno_verification.bench.reference.DEGREES", {2: range(3, 6)})
    monkeypatch.setattr(run, "in_fresh_process", lambda threads, job: job())
    for name in ("timing._BATCH_SECONDS", "timing._ALONE_SECONDS", "search._TIMING_SECONDS"):
        monkeypatch.setattr(f"fbno_verification.bench.{name}", 0)


def race(work, eps, folder=None):
    return run.Race("disc", work, eps, 1, Cache(folder, work.problem), print, print)


def test_a_users_family_is_timed_by_every_method(tmp_path, quickly, monkeypatch):
    monkeypatch.setattr(run, "find_spec", lambda name: None)
    (file := tmp_path / "disc.toml").write_text(FILE + "family.parameters = { k = [1, 2], a = [0.5, 1] }")
    line = f"bench {file} --eps 1e-3 --newton --json --out {tmp_path}"
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    rows = json.loads(result.stdout)["rows"]
    assert {row["method"]: row["against"] for row in rows} == {
        **dict.fromkeys(["reference", "newton", "operator", "reduced-basis"], "reference"),
        **dict.fromkeys(["reference-checked", "operator-checked"], "reference-checked"),
    }
    assert all(0 < row["error"] <= 1e-3 and row["refused"] == 0 for row in rows)
    assert {row["timed_members"] for row in rows if row["method"].startswith("operator")} == {BATCH}
    assert "ngsolve is left out: it is not installed" in result.stderr
    assert "reduced-basis" in (tmp_path / "figures/work-against-precision-disc.svg").read_text()


@pytest.mark.parametrize(("options", "words"), [("", r"has no \[family\]"), ("--quick", "leave them out")])
def test_a_file_needs_a_family_and_takes_no_case(tmp_path, options, words):
    (file := tmp_path / "one.toml").write_text(FILE.replace(EXACT, "x"))
    with pytest.raises(fbno.InputError, match=words):
        CliRunner().invoke(app, f"bench {file} {options}", catch_exceptions=False)


def test_like_is_set_against_like_and_the_reduced_basis_is_not_the_headline():
    seconds = {REFERENCE: 12, NGSOLVE: 8, OPERATOR: 2, REDUCED_BASIS: 0.01}
    seconds |= {CHECKED_REFERENCE: 36, CHECKED_OPERATOR: 4}
    row = Timing("disc", 1e-4, "", "", 1e-5, 0, 0, 10, 100, BATCH, 0, 0.3)
    rows = {method: replace(row, method=method.name, seconds_per_member=s) for method, s in seconds.items()}
    rows[OPERATOR] = replace(rows[OPERATOR], setup_seconds=40)
    rows[CHECKED_OPERATOR] = replace(rows[CHECKED_OPERATOR], setup_seconds=110)
    assert timings_table(run.with_ratios(rows), headline=True).rows == [
        ["disc", "1e-04", "0.3", "4", "ngsolve", 5, "9", 4, "110.0", 100, "3", "3"]
    ]
    del rows[CHECKED_REFERENCE]
    assert run.with_ratios(rows)[-1].speedup is None


@pytest.mark.parametrize("true_order", [1.5, 3, 4])
def test_the_search_finds_the_least_mesh_in_a_few_trials(true_order):
    unknowns = [round(100 * 1.25**level) for level in range(30)]
    over_eps = [(5000 / size) ** true_order for size in unknowns]
    tried, level = {}, 0
    while level is not None:
        tried[level] = unknowns[level], over_eps[level]
        level = next_level(unknowns, tried, order=3)
    least = next(level for level, error in enumerate(over_eps) if error <= 1)
    assert least in tried
    assert len(tried) <= 7


def test_a_kept_mesh_is_reused_only_while_it_meets_eps(tmp_path, quickly, monkeypatch):
    work = closed_form(DISC)
    first = race(work, 1e-5, tmp_path)
    first._finite_elements(REFERENCE, ReferenceSetting)
    with monkeypatch.context() as patch:
        patch.setattr(run, "fastest", None)
        (second := race(work, 1e-5, tmp_path))._finite_elements(REFERENCE, ReferenceSetting)
    assert second.rows[REFERENCE].error == pytest.approx(first.rows[REFERENCE].error)
    first.cache.write("reference", 1e-7, first.cache.read("reference", 1e-5))
    (finer := race(work, 1e-7, tmp_path))._finite_elements(REFERENCE, ReferenceSetting)
    assert finer.rows[REFERENCE].error <= 1e-7 < first.rows[REFERENCE].error


def test_a_kept_truth_serves_only_its_own_problem(tmp_path, monkeypatch):
    work = Workload.of(DISC, 1e-3, Cache(tmp_path, DISC))
    assert work.truth == pytest.approx(closed_form(DISC, work.points).truth, abs=2e-4)
    monkeypatch.setattr("fbno_reference.solve", None)
    assert np.array_equal(Workload.of(DISC, 1e-3, Cache(tmp_path, DISC)).truth, work.truth)
    assert Cache(tmp_path, DISC.replace(alpha="u^3")).read("truth", 1e-3) is None
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:1000])
    assert Cache(tmp_path, DISC).read("truth", 1e-3) is None


def test_only_a_checked_method_may_refuse_a_member():
    work = closed_form(DISC)
    values = work.truth * 1.01
    values[0] = np.nan
    assert work.error(lambda _: values) == np.inf
    assert work.error(lambda _: values, checked=True) == pytest.approx(0.01)
    assert work.error(lambda _: values * np.nan, checked=True) == np.inf


def test_the_cases_differ():
    benchmark = fbno.example("benchmark-family")
    assert len({case.problem(benchmark).text for case in CASES.values()}) == len(CASES)


def test_a_process_that_dies_is_reported():
    with pytest.raises(fbno.SolveError, match="died"):
        in_fresh_process(1, partial(os._exit, 1))


@pytest.fixture(scope="module")
def peers_process():
    if not find_spec("ngsolve"):
        pytest.skip("NGSolve is not installed")
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        yield pool
    assert "netgen" not in sys.modules, "gmsh fails in a process that has loaded Netgen"


@pytest.mark.parametrize(
    "domain",
    [
        Ball(radius=0.8, centre=(0.3, 0, 1)),
        Ellipsoid(semi_axes=(0.9, 0.6, 0.7)),
        Shell(inner_radius=0.4, outer_radius=0.9),
        Torus(major_radius=0.7, minor_radius=0.35),
        Capsule(radius=0.6, length=1),
    ],
    ids=lambda domain: domain.shape,
)
def test_the_peer_agrees_with_a_closed_form(domain, peers_process):
    gamma = [[1, 0.3, 0.1], [0.3, 0.8, -0.2], [0.1, -0.2, 0.6]]
    work = closed_form(problem(domain, FAMILY, gamma=gamma, alpha="(2 + x)*u^2", exact=EXACT))
    setting = NGSolveSetting(0.5, 5, 0, tolerance=1e-6)
    assert peers_process.submit(measure, "", work, 0, NGSOLVE, setting, 1).result() < 3e-4
