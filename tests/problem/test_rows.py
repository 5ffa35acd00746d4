import copy
import json
import pickle

import numpy as np
import pytest

from fbno_problem import Ball, Family, InputError, Problem, SobolevBall
from known import problem

DISC = Ball(radius=1, dimension=2)
RANGES = {"a": (0, 1), "k": (10, 20), "b": (100, 200)}


def declared(order):
    return problem(DISC, Family(parameters={name: RANGES[name] for name in order}), f0="a")


AKB = declared("akb")
SORTED = [[0.5, 150, 12], [0.5, 160, 13]]


class Frame:
    """What a data frame offers."""

    columns = ("k", "b", "a")

    def __getitem__(self, name):
        return {"a": [0.5, 0.5], "k": [12, 13], "b": [150, 160]}[name]


@pytest.mark.parametrize(
    "given",
    [
        {"a": 0.5, "k": [12, 13], "b": np.array([150, 160])},
        [{"a": 0.5, "k": 12, "b": 150}, {"k": 13, "b": 160, "a": 0.5}],
        np.array([(0.5, 12, 150), (0.5, 13, 160)], dtype=[("a", float), ("k", int), ("b", float)]),
        Frame(),
    ],
    ids=["mapping", "mappings", "structured", "frame"],
)
def test_named_values_reach_their_own_columns(given):
    assert AKB.rows(given).tolist() == SORTED
    assert AKB.with_members(given).parameters([0, 1]).tolist() == SORTED
    assert AKB.admissible(given)["k"].tolist() == AKB.named(given)["k"][:, 0].tolist() == [12, 13]


def test_draws_are_in_sorted_order_whatever_was_declared():
    uniform = np.random.default_rng([0, 3]).random(3)
    rows = AKB.parameters([3])
    assert rows.tolist() == [([0, 100, 10] + [1, 100, 10] * uniform).tolist()]
    assert rows["k"] == rows[0]["k"] == 10 + 10 * uniform[2]


@pytest.mark.parametrize(
    "kept",
    [
        lambda rows: rows[:, :],
        lambda rows: rows[::-1][[2, 1, 0]],
        lambda rows: rows[rows["k"] > 0],
        lambda rows: [rows[0], rows[1:]],
        list,
        lambda rows: rows.copy(),
        copy.copy,
        copy.deepcopy,
        lambda rows: pickle.loads(pickle.dumps(rows)),
    ],
)
def test_members_rows_keep_their_names(kept):
    rows = AKB.parameters(range(3))
    assert AKB.rows(kept(rows)).tolist() == rows.tolist()


def overwritten(rows):
    rows[0] = [0.5, 12, 150]
    return rows


@pytest.mark.parametrize(
    "moved",
    [
        lambda rows: rows[:, [0, 2, 1]],
        lambda rows: rows[..., ::-1],
        lambda rows: rows[0][::-1],
        lambda rows: rows.T,
        lambda rows: rows @ np.eye(3)[::-1],
        lambda rows: np.roll(rows, 1, axis=1),
        lambda rows: rows.take([0, 2, 1], axis=1),
        np.sort,
        overwritten,
        lambda rows: [0.5, 12, 150],
        lambda rows: np.array([[0.5, 12, 150]]),
    ],
)
@pytest.mark.parametrize("read", [AKB.rows, AKB.with_members], ids=["rows", "with_members"])
def test_rows_that_could_be_misread_are_refused_with_the_fix(read, moved):
    with pytest.raises(InputError, match=r"Name them, as in \{'a'"):
        read(moved(AKB.parameters(range(3))))


def test_a_column_can_be_set_by_name():
    rows = AKB.parameters(range(2))
    rows["k"] = 11
    assert AKB.rows(rows)[:, 2].tolist() == [11, 11]


def test_a_bare_row_is_read_when_it_has_one_reading():
    assert declared("abk").rows([0.5, 150, 12]).tolist() == SORTED[:1]
    assert Problem.from_text(declared("a").text).rows([[0.5]]).tolist() == [[0.5]]
    fields = problem(DISC, Family(sobolev_ball=SobolevBall(s=0, delta=1, modes=1)))
    assert fields.rows([1, 2])["g_0"] == 2


def test_a_stored_problem_has_lost_its_order():
    stored = Problem.from_text(AKB.text)
    for again in (stored, stored.replace(g="1"), stored.replace(family=stored.family.model_dump())):
        with pytest.raises(InputError, match="without names"):
            again.rows([0.5, 12, 150])
    assert stored.rows(AKB.parameters([1])).tolist() == AKB.parameters([1]).tolist()


def test_listed_members_are_stored():
    listed = AKB.with_members(Frame())
    assert json.loads(listed.text)["rows"] == Problem.from_text(listed.text).parameters([0, 1]).tolist()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"a": 1, "k": 1}, "the problem has"),
        ({"a": 1, "k": 1, "b": 1, "c": 1}, "the problem has"),
        ({"a": [1, 2], "k": [1, 2, 3], "b": 1}, "one for each member"),
        ({"a": 1, "k": np.array([1j]), "b": 1}, "parameter k must be real"),
        ({"a": 1, "k": [1, np.nan], "b": 1}, "k = nan in row 1"),
        ([[1, 2]], "the shape is"),
        (np.ones(3, dtype=complex), "must be real"),
    ],
)
def test_bad_values_name_the_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        declared("abk").rows(given)


def test_complex_points_are_refused():
    with pytest.raises(InputError, match="must be real"):
        DISC.require_inside(np.array([[0.1j, 0]]))


def test_values_have_a_row_for_each_member_whether_or_not_they_differ():
    points, members = np.array([[0.1, 0], [0.2, 0], [0.3, 0]]), {"a": [1, 2], "k": 10, "b": 100}
    family = AKB.replace(f0="a*x", g="x")
    assert family.values(family.f0, points, members).tolist() == [[0.1, 0.2, 0.3], [0.2, 0.4, 0.6]]
    assert family.values(family.g, points, members).tolist() == [[0.1, 0.2, 0.3]] * 2
