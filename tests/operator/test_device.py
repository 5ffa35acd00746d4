"""Everything that takes a device, against closed forms: on the CPU, and on a GPU where there is one."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import fbno
from fbno_operator.evaluate import Inputs
from fbno_verification.training import run
from fbno_verification.training.examples import _split
from known import CASES, problem, relative

DISC = fbno.Ball(radius=1, dimension=2)
POINTS = DISC.interior(200, seed=9)
FAMILY = problem(
    DISC, fbno.Family(size=400, parameters={"a": (0.5, 2)}), alpha="u^2", exact="0.3*a*cos(2*x + y)"
)
GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def exact(task, points=POINTS):
    return task.values(task.exact, points, task.parameters(range(task.size)))


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=GPU)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def operator(device):
    return fbno.build(FAMILY, 1e-6, device=device)


def test_a_family_is_solved_checked_and_saved(operator, device, tmp_path):
    solutions = operator.solve_members(FAMILY, range(400))
    assert solutions(POINTS).device.type == device
    assert solutions.ok.all() and solutions.stable.all()
    assert relative(solutions.evaluate(POINTS), exact(FAMILY)) < 1e-6
    assert solutions.grad_error_estimate.max() < 1e-4
    assert solutions.contraction.max() < 0.3
    fbno.save_operator(operator, tmp_path / "op.safetensors")
    for where in ("cpu", device):
        u = fbno.load_operator(tmp_path / "op.safetensors", where).solve_members(FAMILY, [0])(POINTS)
        assert u.device.type == where
        assert relative(u.cpu(), exact(FAMILY)[:1]) < 1e-6
    fast = fbno.specialise(operator, POINTS)
    reduced = fast(FAMILY.parameters(range(400)))
    assert relative(reduced.cpu(), exact(FAMILY)) < 1e-6
    assert relative(fast(a=0.4).cpu(), 0.12 * np.cos(POINTS @ [2, 1])) < 1e-6  # outside the family's range


@pytest.mark.parametrize("members", [1, 400])
def test_a_picard_step_never_reads_a_value_back(operator, members):
    class NoReading(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            assert function.__name__ not in {
                "item",
                "cpu",
                "numpy",
                "tolist",
                "__bool__",
                "__float__",
                "nonzero",
            }
            return function(*arguments, **keywords or {})

    data, plan = operator.sample(Inputs.of_members(FAMILY, range(members))), operator.plan(members)
    picard, _ = operator.picard(data, plan)
    first = operator.last_source(data, picard, plan)  # forms the matrices
    with NoReading():
        again = operator.last_source(data, picard, plan)
    assert torch.allclose(first, again)


@GPU
def test_tf32_changes_no_answer(build_on_grid):
    torch.set_float32_matmul_precision("high")
    try:
        operator = fbno.build(FAMILY, 1e-6, device="cuda")
        solutions = operator.solve_members(FAMILY, range(400))
        assert solutions.ok.all()
        assert relative(solutions.evaluate(POINTS), exact(FAMILY)) < 1e-6
        assert (
            relative(operator.float().solve_members(FAMILY, range(400)).evaluate(POINTS), exact(FAMILY))
            < 1e-6
        )
        with pytest.raises(fbno.InputError, match="TF32"):
            build_on_grid(FAMILY, device="cuda").float()(-1, 0, POINTS)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    ("equation", "eps", "build"),
    [
        ({"alpha": "u^2", "exact": "0.3*cos(2*x + y)"}, 1e-8, "adapted"),
        ({"alpha": "x*u^2", "exact": "0.3*(1 - x^2 - y^2)^4"}, 1e-2, "paper"),
        ({"alpha": "-30*sinh(u)", "exact": "0.5*cos(x + y)"}, 1e-4, "adapted"),
        ({"exact": "1 + exp(-((x - 0.3)^2 + y^2)/0.02^2)"}, 1e-3, "adapted"),
    ],
    ids=["grid", "wavelets", "damped", "charge"],
)
def test_each_kind_of_operator_is_built(device, equation, eps, build):
    task = problem(DISC, **equation)
    solutions = fbno.solve(task, "operator", eps, build=build, device=device)
    assert solutions(POINTS).device.type == device
    assert relative(solutions.evaluate(POINTS), exact(task)) < eps
    assert solutions.stable.all() and solutions.grad_error_estimate.max() < 300 * eps


def test_a_batch_job(device, tmp_path):
    assert fbno.run_batch(FAMILY, tmp_path / "u.h5", "operator", device=device, points=50).solved == 400
    stored = fbno.FamilyDataset(tmp_path / "u.h5")
    assert relative(stored[7]["u"], exact(FAMILY, stored.points.numpy())[7]) < 1e-4


def test_paths(operator, device):
    model = fbno.FBNO(operator)
    paths = model.simulator.paths([0, 0], 100)
    y = model.along(operator.solve_members(FAMILY, range(400)), paths).Y
    assert y.device.type == device
    assert relative(y.cpu(), exact(FAMILY, paths.X)) < 2e-6


@pytest.mark.parametrize("start", ["constructed", "random"])
def test_training_goes_on_from_a_checkpoint_of_another_device(device, start, tmp_path, monkeypatch):
    examples = _split(FAMILY, range(20), POINTS, torch.tensor(exact(FAMILY)[:20]), 4)
    monkeypatch.setattr(run, "make_examples", lambda *_: examples)
    for steps, where in ((20, "cpu"), (60, device), (80, "cpu")):
        trained = fbno.train(
            FAMILY, tmp_path / "t.safetensors", steps=steps, device=where, rank=8, start=start
        )
        assert trained.operator(-1, 0, POINTS).device.type == where
    assert trained.resumed_at == 60
    assert trained.summary["held_out_error"] < trained.summary["initial_held_out_error"]


@GPU
@pytest.mark.parametrize("command", [["solve", "--with", "operator"], ["paths", "--count", "500"]])
def test_commands_on_a_gpu(command):
    words = [
        sys.executable,
        "-m",
        "fbno",
        *command,
        CASES / "gelfand-disc.toml",
        "--device",
        "cuda",
        "--json",
    ]
    result = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
    assert (result.get("y0") or result["u"][0]) == pytest.approx(2 * np.log(5 / 4), 1e-3)


@pytest.mark.parametrize(
    ("solver", "device", "words"),
    [
        ("operator", "gpu", "cannot be used"),
        ("operator", "cuda:99", "cannot be used"),
        ("reference", "cuda", "CPU"),
    ],
)
def test_a_device_that_cannot_be_used_is_named(solver, device, words, tmp_path):
    with pytest.raises(fbno.InputError, match=words):
        fbno.solve(FAMILY, solver, device=device)
    with pytest.raises(fbno.InputError, match=words):
        fbno.run_batch(FAMILY, tmp_path / "u.h5", solver, device=device)
    assert not (tmp_path / "u.h5").exists()
