"""The operator's parts: their fields, their names in files, their plans, and a volume potential from outside."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

import fbno_operator
from fbno_operator.bases.combination import Basis, Combination
from fbno_operator.bases.grid import Nodes
from fbno_operator.evaluate.inputs import Inputs
from fbno_operator.evaluate.plan import Plan
from fbno_operator.evaluate.solve import solve_batch
from fbno_operator.frozen import TAGGED, Frozen, kept
from fbno_operator.green.interface import VolumePotential
from fbno_problem import Ball
from known import problem, relative

STORED = Path(__file__).parents[1] / "stored"
DISC = Ball(radius=1, dimension=2)
POINTS = DISC.interior(12)
TASK = problem(DISC, alpha="u^2", f0="-cos(x)", g="0.2*y")


@pytest.fixture(scope="module")
def operator(build_on_grid):
    return build_on_grid(TASK, 1e-5)


def test_fields_are_declared_and_fixed(operator):
    with pytest.raises(TypeError, match=r"unknown or missing: \['step'\]"):
        operator.replace(step=1)
    with pytest.raises(TypeError, match=r"unknown or missing: \['nodes'\]"):
        Nodes()
    with pytest.raises(AttributeError, match="replace"):
        operator.steps = 1


def test_details_follow_the_fields(operator):
    operator.details["ranks"]["psi"] = -1
    assert operator.details["ranks"]["psi"] > 0
    shallow = operator.replace(steps=1)
    assert shallow.details["depth"] == 1
    shallow.load_state_dict(operator.state_dict())
    assert shallow.details == operator.details


def test_only_the_last_results_are_kept():
    calls = []

    class Squares(Frozen):
        @kept(2)
        def of(self, n):
            calls.append(n)
            return n * n

    squares = Squares()
    assert [squares.of(n) for n in (1, 2, 1, 3, 1)] == [1, 4, 1, 9, 1]
    assert calls == [1, 2, 3, 1]


# Files and state_dicts hold these. A change needs a new format version, and a migration in storage.py.
VERSION_2 = {
    "operator": "problem eps error_estimate unsolved box green checker reaction steps damping lifting cascade",
    "box": "centre matrix widths scale",
    "nodes": "nodes",
    "grid": "nodes shape index",
    "tensor-basis": "series shape index",
    "adapted-green": "volume harmonics",
    "truncated-green": "volume harmonics modes",
    "paper-green": "volume harmonics wavelets",
    "wavelet-kernel": "frame coefficients",
    "fourier-potential": "grid convolution",
    "subtracted-potential": "grid convolution split",
    "convolution": "analysis symbol synthesis basis",
    "polynomial-subtraction": "rows fit orthogonal sources lift potentials",
    "harmonic-fit": "poles points analysis triangle checks check_weights",
    "poles": "positions widths",
    "error-estimator": "volume samples probes boundary_probes",
    "weighted-nodes": "nodes weights",
    "gaussian-kernel": "widths weights rates envelopes centres",
    "kernel-interpolation": "kernel nodes factor",
    "kernel-potentials": "interpolation scale",
    "kernel-potential": "grid potentials",
    "kernel-green": "volume harmonics boundary precision",
    "nested-estimator": "volume samples probes boundary_probes weights sample_weights probe_weights boundary coarse",
    "reaction": "centre radius size degree terms constants",
    "wavelet-reaction": "centre radius size degree terms constants frame expansion",
}


@pytest.mark.parametrize("tag", VERSION_2)
def test_tags_and_keys_do_not_change(tag):
    assert {*TAGGED[tag].field_keys.values()} == {*VERSION_2[tag].split()}


@pytest.mark.parametrize("build", ["adapted", "paper"])
def test_a_file_of_version_1_is_the_same_operator_in_version_2(build):
    old, new = (fbno_operator.load_operator(STORED / f"{build}-{version}.safetensors") for version in (1, 2))
    assert old.details == new.details
    assert old.state_dict().keys() == new.state_dict().keys()
    assert torch.equal(old(0, 0, POINTS), new(0, 0, POINTS))


def test_a_truncated_operator_is_saved(operator, tmp_path):
    cut = operator.replace(green=operator.green.truncated(3))
    fbno_operator.save_operator(cut, tmp_path / "op.safetensors")
    loaded = fbno_operator.load_operator(tmp_path / "op.safetensors")
    assert loaded.ranks["psi"] == 3
    assert torch.equal(loaded(-1, 0, POINTS, check=False), cut(-1, 0, POINTS, check=False))


def test_a_plan_keeps_to_its_budget_and_gives_the_same(operator):
    data, whole = operator.sample(Inputs(TASK, TASK.f0, TASK.g), True), operator.plan(math.inf, check=True)
    expected = solve_batch(operator, data, whole)
    for budget in (0, whole.memory // 2):
        plan = Plan(operator.green, math.inf, operator.steps, operator.check, budget=budget)
        found = solve_batch(operator, data, plan)
        assert plan.memory <= budget < whole.memory
        assert relative(found.evaluate(POINTS), expected.evaluate(POINTS)) < 1e-11
        assert found.error_estimate == pytest.approx(expected.error_estimate, rel=1e-3)


def test_a_calls_bits_do_not_depend_on_earlier_calls():
    fresh = fbno_operator.load_operator(STORED / "adapted-2.safetensors")
    before = fresh.solve(0, 0)
    fresh.solve([0] * 300, 0).evaluate(POINTS)
    after = fresh.solve(0, 0)
    assert torch.equal(before(POINTS), after(POINTS))
    assert before.error_estimate == after.error_estimate


class ExponentialBasis(Basis):
    rates: torch.Tensor

    def forward(self, coefficients, points, derivative=()):
        return coefficients * self.rates[:, list(derivative)].prod(dim=1) @ (self.rates @ points.T).exp()


class ExponentialPotential(VolumePotential):
    """It fits the source with exponentials, which are their own potentials but for a factor."""

    basis: ExponentialBasis
    fit: torch.Tensor

    def forward(self, source):
        return Combination({self.basis: source @ self.fit})

    def matrix(self, points, derivative=()):
        return self.basis(self.fit, points, derivative)


@pytest.mark.parametrize("members", [1, 200])
def test_another_volume_potential_needs_only_its_own_class(operator, members):
    box, nodes = operator.box, operator.to_box(DISC.interior(400))
    rates = torch.cartesian_prod(*[torch.linspace(-1.5, 1.5, 8, dtype=torch.float64)] * 2)
    laplacians = (rates / box.widths).square().sum(dim=1) / box.scale
    fit = -torch.linalg.pinv((rates @ nodes.T).exp(), rtol=1e-9) / laplacians
    volume = ExponentialPotential(grid=Nodes(nodes=nodes), basis=ExponentialBasis(rates=rates), fit=fit)
    other = operator.replace(green=operator.green.replace(volume=volume), eps=1e-3)
    for order in (0, 1):
        found = other([TASK.f0] * members, TASK.g, POINTS, order)[-1:]
        assert relative(found, operator(TASK.f0, TASK.g, POINTS, order).numpy()) < 1e-3
    layers = other.layer_by_layer(TASK.f0, TASK.g, POINTS).detach()
    assert np.allclose(layers, other(TASK.f0, TASK.g, POINTS), atol=1e-7)
