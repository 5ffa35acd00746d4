"""The commands that write reports replace only our own files, and ignore no option."""

import json
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import fbno
from fbno.cli import app
from fbno_verification.bench import CASES
from fbno_verification.report import COMPARISON, INDEX, bench_files, require_ours
from fbno_verification.report.files import write_page
from fbno_verification.verify import REPORT_FILES

REPORTS = Path(__file__).parents[2] / "reports"
DISC = """
domain = { shape = "ball", radius = 1, dimension = 2 }
equation = { f0 = "-k" }
family = { size = 8, parameters = { k = [1, 2] } }
"""
MODEL = "def make(problem): return lambda f0, g, x: -f0(x) * (1 - (x**2).sum(axis=1)) / 4\n"
SCORING = "verify disc.toml --operator paraboloid_model:make"


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "disc.toml").write_text(DISC)
    (tmp_path / "paraboloid_model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("verify disc.toml --out", "report.md"),
        ("verify disc.toml --out", "rates.csv"),
        ("verify disc.toml --out", "figures/contraction.svg"),
        (f"{SCORING} --out", "report.md"),
        (f"{SCORING} --out", "rates.json"),
        ("verify --all --out", "index.md"),
        ("verify --all --out", "torus/report.html"),
        ("train disc.toml --compare", "comparison.md"),
        ("bench --out", "bench.json"),
        ("bench --out", "figures/work-against-precision-torus.svg"),
    ],
)
def test_a_users_file_stops_the_command_before_its_work(run, monkeypatch, line, name):
    monkeypatch.setattr("fbno_reference.solve", None)
    (file := Path("out", name)).parent.mkdir(parents=True)
    file.write_text("# My report\n")
    with pytest.raises(fbno.InputError, match=f"{name}: was not written by fbno"):
        run(f"{line} out")
    assert [path.read_text() for path in Path("out").rglob("*.*")] == ["# My report\n"]


@pytest.mark.parametrize("name", ["contraction.svg", "sample-paths-of-one-member.png"])
def test_a_users_own_plot_is_not_ours(tmp_path, name):
    (tmp_path / "figures").mkdir()
    Figure(figsize=(1, 1)).savefig(tmp_path / "figures" / name)
    with pytest.raises(fbno.InputError, match=name):
        require_ours(tmp_path, REPORT_FILES)


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    (tmp_path / "report.md").write_text("mine")
    with pytest.raises(fbno.InputError, match="left as it is"):
        write_page(tmp_path / "report.md", "Ours", [])


def test_the_published_reports_are_ours_and_hold_no_file_that_goes_unchecked():
    kinds = {"bench": bench_files(CASES), "comparison": COMPARISON}
    checked = set()
    for folder in (REPORTS, *filter(Path.is_dir, REPORTS.iterdir())):
        require_ours(folder, names := kinds.get(folder.name, REPORT_FILES + INDEX))
        checked |= {folder / name for name in names}
    assert set(REPORTS.rglob("*.*")) <= checked


def test_a_score_is_of_the_members_asked_for_and_replaces_an_earlier_one(run):
    for asked, used in ((3, 3), (20, 8)):
        result = run(f"{SCORING} --eps 1e-2 --members {asked} --out out")
        assert json.loads(Path("out/rates.json").read_text())["members"] == list(range(used))
        assert ("has only 8" in result.stderr) == (asked > used)
    assert f"{fbno.load('disc.toml').parameters([2])['k'][0]:.6g}" in Path("out/report.md").read_text()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{SCORING} --thorough", "leave it out"),
        (f"{SCORING} --members 0", "members = 0"),
        ("verify --all --members 32", "only --out"),
        ("verify --all --thorough", "only --out"),
        ("verify --all --eps 0", "only --out"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(run, line, words):
    with pytest.raises(fbno.InputError, match=words):
        run(line)
