"""What an operator is given, and what it may give back."""

import sys

import numpy as np
import pytest
import torch

from fbno_problem import Ball, Family, InputError, SolveError
from fbno_verification.protocol import apply, inputs, make_operator
from known import problem

DISC = problem(
    Ball(radius=2, centre=(1, 0)), Family(size=3, parameters={"a": (1, 2)}), f0="a*sqrt(x + 1.5)", g="a*x*y"
)
A = DISC.parameters(range(3))
POINTS = DISC.domain.interior(5)


def applied(operator, order=0):
    return apply(operator, *inputs(DISC, range(3)), POINTS, order)


def test_f0_is_zero_outside_and_g_is_known_only_by_its_boundary_values():
    f0, g = inputs(DISC, range(3))
    assert f0([[2.5, 0], [-9, 0]]) == pytest.approx(A * [2, 0])
    # From (1.6, 0.8) and from (4, 4), the nearest boundary point is (2.2, 1.6).
    assert g(np.array([[1.6, 0.8], [4, 4], [2.2, 1.6]])) == pytest.approx(A * [2.2 * 1.6] * np.ones(3))


def test_tensors_give_tensors_of_their_precision_and_shape():
    f0, _ = inputs(DISC, [2, 0])
    values = f0(torch.zeros(4, 6, 2, requires_grad=True))
    assert (values.dtype, values.shape) == (torch.float32, (2, 4, 6))
    assert values[:, 0, 0].numpy() == pytest.approx(A[[2, 0], 0] * 1.5**0.5)


def test_a_single_precision_module_gets_points_that_its_layers_accept():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1, bias=False)
            torch.nn.init.ones_(self.layer.weight)

        def forward(self, f0, g, points):
            return f0(points) + self.layer(points).T

    assert applied(Model()) == pytest.approx(A * np.sqrt(POINTS[:, 0] + 1.5) + POINTS.sum(axis=1), abs=1e-5)


def test_an_operator_cannot_move_the_points_that_it_is_measured_at():
    def careless(f0, g, points):
        points *= 0
        return f0(points)

    applied(careless)
    assert DISC.domain.interior(5) == pytest.approx(POINTS)


@pytest.mark.parametrize(
    ("operator", "kind", "words"),
    [
        (lambda f0, g, x: f0(x).T, InputError, r"shape \(5, 3\), but must return \(3, 5\)"),
        (lambda f0, g, x: f0(x)[0], InputError, r"shape \(5,\), but must return \(3, 5\)"),
        (lambda f0, g, x: None, InputError, "returned None"),
        (lambda f0, g, x: 1j * f0(x), InputError, "real numbers"),
        (lambda f0, g, x: f0(x[:, :1]), InputError, r"needs \(\.\.\., 2\)"),
        (lambda f0, g, x: 1 / 0, InputError, r"ZeroDivisionError.*test_protocol.py, line"),
        (lambda f0, g, x: f0(x) * [[1], [np.nan], [1]], SolveError, "5 values that are not finite.* row 1"),
    ],
)
def test_a_bad_answer_is_refused_with_its_cause(operator, kind, words):
    with pytest.raises(kind, match=words):
        applied(operator)


def test_an_operators_annotations_are_not_evaluated():
    def operator(f0, g, x: NotImported, order=0):  # noqa: F821
        return np.ones((3, *x.shape))

    assert applied(operator, order=1).shape == (3, 5, 2)


def test_derivatives_need_the_keyword_order():
    with pytest.raises(InputError, match="keyword order"):
        applied(lambda f0, g, x: f0(x), order=1)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "their_model.py").write_text(
        "def make(problem): return lambda f0, g, x: problem.size * f0(x)\n"
        "def broken(problem): raise KeyError('weights')\n"
        "def forgetful(problem): pass\n"
    )
    (tmp_path / "their_script.py").write_text("raise SystemExit(0)\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("their_model", None)


@pytest.mark.parametrize("spec", ["their_model:make", "./their_model.py:make"])
def test_a_factory_is_found_from_the_current_folder(folder, spec):
    assert applied(make_operator(spec, DISC)) == pytest.approx(3 * A * np.sqrt(POINTS[:, 0] + 1.5))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("their_model", "must be module:factory"),
        ("no_such_model:make", "No module named 'no_such_model'"),
        ("their_model:absent", "no attribute 'absent'"),
        ("their_model:broken", r"KeyError: 'weights' \(.*their_model.py, line 2\)"),
        ("their_model:forgetful", "returned None"),
        ("their_script:make", "SystemExit"),
    ],
)
def test_a_bad_factory_is_refused_with_its_cause(folder, spec, words):
    with pytest.raises(InputError, match=words):
        make_operator(spec, DISC)
