"""A quick problem or two of each of the sweep's kinds, through both solvers."""

import pytest

from hard_problems import FAILURES, KINDS, draw, judge, kind_of

IN_THE_PLANE = (280, 421, 2, 4, 6, 26, 7, 8, 9, 251, 52, 53, 314, 16, 17, 18, 19)
SLICE = (*IN_THE_PLANE, 78, 66, 348, 356)


def test_slice_has_every_kind():
    assert {kind_of(index) for index in SLICE} == set(KINDS)


@pytest.mark.parametrize("solver", ["reference", "operator"])
@pytest.mark.parametrize("index", SLICE, ids=lambda index: f"{kind_of(index)}-{index}")
def test_no_solver_is_wrong_and_the_reference_refuses_only_the_unsolvable(index, solver):
    record = judge(draw(0, index), solver)
    assert record.outcome not in FAILURES, record.note
    assert record.outcome == "right" or solver == "operator" or not record.solvable, record.note
