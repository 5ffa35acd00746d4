import re

import numpy as np
import pytest
import sympy

from fbno_problem import Ball, InputError, Problem, Shell, load, write_whole
from fbno_problem.expressions import evaluate
from known import FULL_GAMMA, problem

CLEAN = '[domain]\nshape = "ball"\nradius = 1\ncentre = [0, 0, 0]\n\n'
CLEAN += '[equation]\ngamma = 1\nalpha = "u^2"\nf0 = -1\ng = "x"\n'


def loaded(tmp_path, text, encoding="utf-8"):
    file = tmp_path / "problem.toml"
    file.write_bytes(text.encode(encoding))
    return load(file)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace('shape = "ball"', 'Shape = " Ball"'),
        CLEAN.replace("centre", "center").replace("[domain]", "[Domain]"),
        CLEAN.replace("radius = 1", 'radius = "1.0"'),
        CLEAN.replace("f0 = -1", 'f0 = "-1"  # a comment'),
    ],
    ids=["byte-order mark", "CRLF", "capitals", "center", "quoted number", "comment"],
)
def test_files_as_people_save_them(tmp_path, text):
    assert loaded(tmp_path, text).text == loaded(tmp_path, CLEAN).text


def test_python_and_the_file_give_one_problem(tmp_path):
    written = problem(Ball(radius=1, centre=(0, 0, 0)), alpha="u^2", f0=-1, g="x")
    assert loaded(tmp_path, CLEAN) == written == Problem.from_text(written.text)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("radius", "raduis", "domain.raduis: unknown key; did you mean radius"),
        ("radius = 1", "", "domain.radius: is missing"),
        ("radius = 1", "radius = -1", "domain.radius = -1"),
        ("radius = 1", "radius = nan", "domain.radius = nan"),
        ("radius = 1", "radius = true", "must be a number"),
        ("radius = 1", "radius = 1\nRadius = 2", "given twice"),
        ("radius = 1", "radius = 1,5", "not valid TOML"),
        ('"ball"', '"cube"', "domain.shape = 'cube': must be one of ball"),
        ("[0, 0, 0]", "[0, 0]\ndimension = 3", "domain.centre = [0.0, 0.0]: needs 3 entries"),
        ("[0, 0, 0]", "[" * 5000 + "]" * 5000, "nest"),
        ("gamma = 1", "gamma = [[1, 2, 0], [2, 1, 0], [0, 0, 1]]", "has the eigenvalue -1"),
        ("gamma = 1", "gamma = [[1, 0.1, 0], [0, 1, 0], [0, 0, 1]]", "not symmetric"),
        ("gamma = 1", "gamma = [[1, 0], [0, 1]]", "must be 3 by 3"),
        ("gamma = 1", "gamma = [1, 2, 3]", "square matrix"),
        ("gamma = 1", "gamma = 0", "positive definite"),
        ('"u^2"', '"u^2 + v"', "equation.alpha = 'u^2 + v': unknown name 'v'"),
        ('"u^2"', '"u*exp(1000*x)"', "not a finite number"),
        ('"u^2"', '"u^2/y"', "a denominator is zero"),
        ('"x"', '"u"', "only alpha may depend on u"),
        ("f0 = -1", 'f0 = "1/(x - 0.123)"', "a denominator is zero"),
        ("f0 = -1", 'f0 = "1/(x^2 + y^2 + z^2)"', "at the point (0, 0, 0)"),
        ("f0 = -1", 'f0 = "log(1 - x)"', "at the point (1, 0, 0)"),
        ("f0 = -1", 'f0 = "sqrt(x + 0.9999)"', "negative number"),
        ("f0 = -1", 'f0 = "tan(2*x)"', "tan is infinite"),
        ("f0 = -1", 'exact = "x"', "either exact or those two"),
        ('g = "x"', 'g = "1/a"\n[family]\nparameters = { a = [-1, 2] }', "a denominator is zero"),
        ('g = "x"', 'g = "x"\n[family]\nparameters = { x = [1, 2] }', "needs another name"),
        ('g = "x"', 'g = "a"\n[family]\nparameters = { a = [2, 1] }', "[low, high]"),
        ('g = "x"', 'g = "x"\n[family]\nsize = 3', "either parameters or sobolev_ball"),
        ("[domain]", "#" * 300_000 + "\n[domain]", "larger than the limit"),
    ],
    ids=lambda item: item[:24],
)
def test_bad_files_name_the_file_the_key_and_the_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=f"problem.toml: .*{re.escape(cause)}"):
        loaded(tmp_path, CLEAN.replace(old, new))


def test_utf16_is_named(tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        loaded(tmp_path, CLEAN, "utf-16")


def test_data_need_only_be_defined_where_they_are_used():
    unit = Ball(radius=1)
    root = problem(unit, f0="sqrt(1 - x^2 - y^2 - z^2) + 1/exp(30*x)", g="1/(x^2 + y^2 + z^2)")
    assert np.isfinite(evaluate(root.f0, unit.boundary(1000).points)).all()
    problem(Shell(inner_radius=1, outer_radius=2), f0="1/(x^2 + y^2 + z^2)", g="1/(x^2 + y^2 + z^2 - 2)")


def test_a_manufactured_source_agrees_with_sympy():
    made = problem(Ball(radius=1), gamma=FULL_GAMMA, alpha="x*u^2 + exp(u)", exact="sin(x*y) + z^3*x")
    axes = x, y, z = sympy.symbols("x y z")
    u = sympy.sin(x * y) + z**3 * x
    f0 = (
        sum(FULL_GAMMA[i][j] * u.diff(axes[i], axes[j]) for i in range(3) for j in range(3))
        + x * u**2
        + sympy.exp(u)
    )
    points = made.domain.interior(20)
    assert evaluate(made.f0, points) == pytest.approx(sympy.lambdify(axes, f0)(*points.T))


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(InputError, match="cannot be written"):
        write_whole(tmp_path / "taken", b"new")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
