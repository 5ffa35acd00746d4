"""Many members take dense matrices and few take the transforms. Both must give the same, and the truth."""

import numpy as np
import pytest
import torch

import fbno_operator
from fbno_problem import AccuracyError, Ball, Family, InputError, SobolevBall, SolveError
from known import problem, relative

DISC = Ball(radius=1, dimension=2)
FAMILY = problem(
    DISC,
    Family(size=400, parameters={"a": (0.5, 1), "k": (1, 2)}),
    alpha="(1 + x/2)*u^2",
    exact="a*cos(k*x + y)/2",
)
POINTS = DISC.interior(30)


def exact(rows):
    return rows[:, :1] * np.cos(rows[:, 1:] * POINTS[:, 0] + POINTS[:, 1]) / 2


@pytest.fixture(scope="module")
def operator():
    return fbno_operator.build(FAMILY, 1e-6)


@pytest.mark.parametrize(("kind", "eps"), [("adapted", 1e-10), ("paper", 1e-2)])
def test_a_member_among_many_is_as_it_is_alone(kind, eps):
    built = fbno_operator.build(FAMILY, eps, kind)
    many, alone = built.solve_members(FAMILY, range(400)), built.solve_members(FAMILY, [399])
    errors = np.linalg.norm(many.evaluate(POINTS) - (truth := exact(FAMILY.parameters(range(400)))), axis=1)
    assert (errors / np.linalg.norm(truth, axis=1)).max() < eps
    assert many.ok.all()
    for order in (0, 1, 2):
        assert relative(many.evaluate(POINTS, order)[-1:], alone.evaluate(POINTS, order)) < 1e-11 * 100**order
    assert many.error_estimate[-1] == pytest.approx(alone.error_estimate[0], rel=0.05)
    assert many.contraction[-1] == pytest.approx(alone.contraction[0], rel=0.005)


def test_at_fixed_points_any_data_are_solved_and_checked(operator):
    at, rows = operator.at(POINTS), FAMILY.parameters(range(5))
    assert (
        relative(at(FAMILY.f0, FAMILY.g, parameters={"a": rows[:, 0], "k": rows[:, 1]}), exact(rows)) < 1e-6
    )
    with pytest.raises(AccuracyError, match="misses eps"):
        at("-1 - cos(20*x)/10", 0)
    with pytest.raises(InputError, match=r"need \(count, d\)"):
        operator.at(POINTS.reshape(3, 10, 2))


@pytest.mark.parametrize("members", [1, 40])
@pytest.mark.parametrize("size", [1e-60, 1.0])
def test_a_source_that_no_node_sees_is_found_at_any_scale(operator, members, size):
    nodes = operator.box.physical(
        torch.cat([operator.green.grid.nodes, operator.estimator.volume.grid.nodes])
    )
    candidates = torch.from_numpy(0.5 * DISC.interior(500))
    gaps = torch.cdist(candidates, nodes).amin(dim=1)

    def source(x):
        spike = (gaps.max() - (x - candidates[gaps.argmax()]).norm(dim=1)).relu()
        return size * (-0.5 - spike).expand(members, -1)

    assert operator.solve(-0.5 * size, 0).ok.all()
    assert not operator.solve(source, 0).ok.any()


def test_a_first_use_without_gradients_does_not_lose_them(operator):
    strength = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    solutions = operator.solve(lambda x: -strength.expand(len(x)), 0, alpha=[0], check=False)
    solutions.evaluate(POINTS)
    solutions([[0.0, 0.0]]).sum().backward()
    assert strength.grad.item() == pytest.approx(1 / 4, rel=1e-5)


def test_an_oscillatory_source_is_met_by_the_degree_and_not_by_a_huge_grid():
    task = problem(Ball(radius=1), alpha="u^2", exact="0.3 + 0.03*cos(9*x + y)")
    solutions, points = fbno_operator.solve(task, 1e-3), task.domain.interior(200)
    assert (
        relative(solutions.evaluate(points)[0], 0.3 + 0.03 * np.cos(9 * points[:, 0] + points[:, 1])) < 1e-3
    )
    assert solutions.details["nodes"] < 5000


@pytest.mark.parametrize("members", [1, 400])
def test_gradients_reach_the_points_and_no_points_give_no_values(operator, members):
    points, sources = torch.tensor(POINTS, requires_grad=True), [-0.5] * members
    solutions = operator.solve(sources, 0, alpha=[0], check=False)
    solutions(points).sum().backward()
    assert relative(points.grad.numpy(), -members * POINTS / 4) < 1e-5
    nowhere = np.zeros((0, 2))
    assert solutions(nowhere).shape == operator.at(nowhere)(sources, 0, check=False).shape == (members, 0)


def test_the_specialised_form_takes_any_rows_and_names_a_bad_one(operator, tmp_path):
    fast, rows = fbno_operator.specialise(operator, POINTS), FAMILY.parameters(range(20))
    assert relative(fast(rows[::-1]).numpy(), exact(rows[::-1])) < 1e-6
    rows["a"][5], rows["k"][17] = 1.01, 40
    with pytest.raises(SolveError, match=r"rows \[17\]"):
        fast(rows)
    for bad in ([[1, 2], [1]], {"a": 1}, "a", None, [[1, 2, 3]], [[1, np.nan]], [[1, 1j]]):
        with pytest.raises(InputError, match="parameter"):
            fast(bad)
    with pytest.raises(InputError, match="cannot be saved"):
        fbno_operator.save_operator(fast, tmp_path / "fast.safetensors")


def test_the_specialised_form_returns_no_wrong_answer_where_u_cancels():
    family = Family(size=20, parameters={"a": (-1, 1)})
    task = problem(
        Ball(radius=1), family, alpha="u^2", exact="0.5*(a - 0.3)*(1 + 0.2*x) + 0.0003*sin(6*x + 4*y)"
    )
    x, y, _ = (points := task.domain.interior(400)).T
    fast, refused = fbno_operator.specialise(fbno_operator.build(task, 1e-4), points), 0
    assert fast.limits is not None
    for a in 0.3 + np.geomspace(1e-4, 0.5, 15):
        try:
            assert (
                relative(
                    fast([a])[0].numpy(), 0.5 * (a - 0.3) * (1 + 0.2 * x) + 0.0003 * np.sin(6 * x + 4 * y)
                )
                < 1e-4
            )
        except AccuracyError:
            refused += 1
    assert 0 < refused < 12


def test_the_specialised_form_checks_random_fields_that_are_too_large():
    task = problem(DISC, Family(size=50, sobolev_ball=SobolevBall(delta=1, s=2, modes=6)), alpha="u^2")
    fast = fbno_operator.specialise(fbno_operator.build(task), POINTS)
    rows = torch.from_numpy(task.parameters(range(50)))
    assert (fast.reduced(rows)[1] <= fast.limits).all(dim=1).sum() >= 45
    assert not (fast.reduced(30 * rows)[1] <= fast.limits).all(dim=1).any()
