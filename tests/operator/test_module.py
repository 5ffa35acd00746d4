"""The operator as an ordinary torch module."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import fbno_operator
from fbno.commands.build import build as build_command
from fbno_operator.storage import FileFormat
from fbno_problem import Ball, Family, InputError
from known import CASES, problem, relative

DISC = Ball(radius=1, dimension=2)
TASK = problem(DISC, gamma=[[1, 0.2], [0.2, 0.8]], alpha="(1 + x/2)*u^2", f0="-cos(x)", g="0.2*y")
POINTS = DISC.interior(12)
ROUNDING = 1e-9  # the kernel's sums cancel by six digits


@pytest.fixture(scope="module")
def operator():
    return fbno_operator.build(TASK, 1e-5)


def test_every_form_of_input_gives_the_same(operator):
    expected = operator("-cos(x)", "0.2*y", POINTS).numpy()
    x, boundary = operator.source_points, operator.boundary_points
    forms = [
        (lambda p: -torch.cos(p[:, 0]), lambda p: 0.2 * p[:, 1]),
        (lambda p: -np.cos(p.numpy()[:, 0]), "0.2*y"),
        (-x[:, 0].cos(), 0.2 * boundary[None, :, 1].numpy()),
        ([TASK.f0], [TASK.g]),
    ]
    for f0, g in forms:
        assert relative(operator(f0, g, torch.from_numpy(POINTS)), expected) < ROUNDING


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda op: op(torch.zeros(7), 0, POINTS), "source_points"),
        (lambda op: op([-1, -1], [0, 0, 0], POINTS), "one number of members"),
        (lambda op: op("1/x", 0, POINTS), "denominator is zero"),
        (lambda op: op("k*x", 0, POINTS), "unknown name 'k'"),
        (lambda op: op(None, 0, POINTS), "numbers are needed"),
        (lambda op: op(-1, 0, POINTS, alpha="u^2"), "list of the coefficients"),
        (lambda op: op(-1, 0, POINTS, alpha=[]), "list of the coefficients"),
        (lambda op: op(-1, 0, POINTS, alpha=[0, 1j]), "complex"),
        (lambda op: op(lambda x: 1j * x[:, 0], 0, POINTS), "f0 is complex"),
        (lambda op: op(-1, np.array(1j), POINTS), "g is complex"),
        (lambda op: op("a", 0, POINTS, parameters={"a": np.array([1j])}), "parameter a is complex"),
        (lambda op: op.solve_members(TASK.replace(guess="1"), [0]), "another guess"),
        (lambda op: op("a", 0, POINTS, parameters={"a": []}), "no values"),
        (lambda op: op(-1, 0, [[2, 0]]), "outside the ball"),
        (lambda op: op(-1, 0, torch.tensor([[0.1j, 0]])), "points are complex"),
        (lambda op: op.at(torch.tensor([[0.1j, 0]])), "points are complex"),
        (lambda op: op("a", 0, POINTS, parameters={"a": [np.nan, 1]}), "parameter a .* not finite"),
        (lambda op: op.at(POINTS)(torch.zeros(0, len(op.source_points)), 0), "no rows"),
        (lambda op: op(-1, 0, POINTS, 3), "order = 3"),
        (lambda op: op(-1, 0, np.zeros((3, 4, 2))), r"\(1, count, d\)"),
        (lambda op: op.solve_members(TASK.replace(alpha="u^2"), [0]), "another alpha"),
        (
            lambda op: op.solve_members(TASK.replace(domain=Ball(radius=2, dimension=2)), [0]),
            "another domain",
        ),
        (lambda op: fbno_operator.build(TASK, 0), "eps = 0"),
        (lambda op: fbno_operator.build(TASK, lifting=2), "paper build"),
    ],
)
def test_bad_calls_name_their_cause(operator, call, cause):
    with pytest.raises(InputError, match=cause):
        call(operator)


def test_each_member_may_have_its_own_points(operator):
    solutions = operator.solve([-1, -0.5], "0.2*y")
    own = np.stack([POINTS[:6], POINTS[6:]])
    for order in (0, 1, 2):
        shared = solutions(POINTS, order)
        assert torch.allclose(solutions(own, order), torch.stack([shared[0, :6], shared[1, 6:]]))


def test_gradcheck_through_f0_g_alpha_and_the_points(operator):
    def u(a, b, c, points):
        f0, g = (lambda p: -a[0] * torch.cos(a[1] * p[:, 0])), (lambda p: b * p[:, 1])
        alpha = [c[0], 0, lambda p: c[1] + c[2] * p[:, 0]]
        solutions = operator.solve(f0, g, alpha=alpha, check=False)
        return solutions(points), solutions(points, 1)

    inputs = [1.0, 1.0], 0.2, [0.1, 1.0, 0.5], 0.9 * POINTS[:3]
    assert torch.autograd.gradcheck(
        u, [torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in inputs], atol=1e-5, eps=1e-4
    )


def test_given_coefficients_replace_alpha(operator):
    assert (
        relative(
            operator(TASK.f0, TASK.g, POINTS, alpha=[0, 0, "1 + x/2"]),
            operator(TASK.f0, TASK.g, POINTS).numpy(),
        )
        < ROUNDING
    )
    linear = problem(DISC, gamma=TASK.gamma, f0="-cos(x)", g="0.2*y")
    assert (
        relative(
            operator(TASK.f0, TASK.g, POINTS, alpha=[0]), fbno_operator.solve(linear, 1e-7).evaluate(POINTS)
        )
        < 1e-5
    )


def test_it_nests_converts_and_restores_its_state():
    def model():
        return torch.nn.ModuleDict(
            {"solver": fbno_operator.build(TASK, 1e-4), "head": torch.nn.Linear(12, 1).double()}
        )

    first, second = model(), model()
    expected = first["solver"](TASK.f0, TASK.g, POINTS)
    for buffer in second.buffers():
        buffer.zero_()
    second.load_state_dict(first.state_dict())
    assert torch.equal(second["solver"](TASK.f0, TASK.g, POINTS), expected)
    single = first.to(torch.float32)["solver"](TASK.f0, TASK.g, POINTS)
    assert single.dtype == torch.float32
    assert relative(single, expected.numpy()) < 1e-5


@pytest.mark.parametrize("on_grid", [False, True])
def test_in_single_precision_every_way_of_calling_keeps_five_digits(on_grid, build_on_grid):
    operator = (build_on_grid if on_grid else fbno_operator.build)(TASK, 1e-4)
    expected = operator(TASK.f0, TASK.g, POINTS).numpy()
    many, layer = [TASK.f0] * 500, torch.nn.Linear(2, 1)
    single = operator.float()
    for u in (
        single(many, TASK.g, POINTS),
        single.at(POINTS)(many, TASK.g),
        single.at(POINTS).float()(-single.source_points[:, 0].cos(), TASK.g),
        single(TASK.f0, lambda x: 0.2 * x[:, 1] + 0 * layer(x)[:, 0], POINTS).detach(),
        single.layer_by_layer(TASK.f0, TASK.g, POINTS).detach(),
    ):
        assert u.dtype == torch.float32
        assert relative(u[-1:], expected) < 1e-5
    assert single.double()(TASK.f0, TASK.g, POINTS).dtype == torch.float64


@pytest.mark.parametrize("kind", ["adapted", "paper"])
def test_a_saved_operator_gives_identical_outputs_in_a_process_without_fenicsx(tmp_path, kind):
    built = fbno_operator.build(TASK, 1e-2, kind)
    fbno_operator.save_operator(built, tmp_path / "op.safetensors")
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['dolfinx', 'mpi4py', 'petsc4py', 'gmsh', 'ufl', 'basix']));"
        "import fbno_operator; op = fbno_operator.load_operator('op.safetensors');"
        "print(op('-cos(x)', '0.2*y', [[0.1, 0.2]], 1).tolist())"
    )
    output = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert output.stdout.strip() == str(built("-cos(x)", "0.2*y", [[0.1, 0.2]], 1).tolist())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
        (lambda data: data.replace(b"0.8]]", b"0.9]]"), "checksum"),
        (lambda data: data.replace(b'"version":"2"', b'"version":"7"'), "format version 7"),
        (lambda data: b"", "damaged"),
    ],
    ids=["truncated", "one bit", "header", "newer", "empty"],
)
def test_a_damaged_file_is_refused(operator, tmp_path, damage, cause):
    file = tmp_path / "op.safetensors"
    fbno_operator.save_operator(operator, file)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=cause):
        fbno_operator.load_operator(file)


def test_only_a_saved_operator_is_replaced(operator, tmp_path):
    file, other = tmp_path / "op.safetensors", FileFormat("fbno-training", 1, "a checkpoint", "")
    fbno_operator.save_operator(operator, file)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="not a checkpoint"):
        other.write(file, {}, {})
    fbno_operator.save_operator(operator, file)
    file.unlink()
    other.write(file, {"format": "fbno-operator"}, {})
    for contents in (file.read_bytes(), b"notes"):
        file.write_bytes(contents)
        with pytest.raises(InputError, match="not a saved operator"):
            fbno_operator.save_operator(operator, file)
        with pytest.raises(InputError, match="not a saved operator"):  # and not the build's own failure
            build_command(CASES / "quadratic-no-solution.toml", file)
        assert file.read_bytes() == contents


@pytest.fixture(scope="module")
def family_operator():
    family = Family(size=30, parameters={"k": (1, 2), "a": (0.5, 1)})
    return fbno_operator.build(problem(DISC, family, alpha="u^2", f0="-a*cos(k*x)"), 1e-3)


def test_every_form_is_pickled_and_copied_after_a_call(family_operator):
    def through_torch(module):
        torch.save(module, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), weights_only=False)

    for module, arguments in [
        (family_operator, (-1, 0, POINTS)),
        (family_operator.at(POINTS), (-1, 0)),
        (fbno_operator.specialise(family_operator, POINTS), ({"a": [0.7, 1.05], "k": 1.5},)),
    ]:
        expected = module(*arguments)
        for twin in (through_torch(module), pickle.loads(pickle.dumps(module)), copy.deepcopy(module)):
            assert torch.equal(twin(*arguments), expected)


def test_a_loaded_operator_misreads_no_typed_row(family_operator, tmp_path):
    fbno_operator.save_operator(family_operator, tmp_path / "op.safetensors")
    fast = fbno_operator.specialise(fbno_operator.load_operator(tmp_path / "op.safetensors"), POINTS)
    assert relative(fast(k=1.5, a=0.7), family_operator("-0.7*cos(1.5*x)", 0, POINTS).numpy()) < 1e-3
    assert fast(family_operator.problem.parameters(range(3))).shape == (3, len(POINTS))
    with pytest.raises(InputError, match="without names"):
        fast([[1.5, 0.7]])


def test_another_programs_file_is_refused(tmp_path):
    save_file({"weight": torch.zeros(2)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="not a saved operator"):
        fbno_operator.load_operator(tmp_path / "other.safetensors")
