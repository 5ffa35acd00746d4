"""Assertions for the test suite of anyone's operator. They need no plugin, and work with any test runner."""

from collections.abc import Callable, Sequence

import numpy as np

from fbno_problem import DEFAULT_EPS, InputError, Problem

from ..measure import NORMS, Score, Slope, norm_name, slope
from ..protocol import Operator
from .scoring import REFERENCE_MARGIN, Location, ReferenceSet, score

_LEAST_SIZES = 3  # two errors always lie on a line
_STALLED = 0.5  # a last refinement that gains less than this share of the order has met a floor


def assert_meets(
    operator: Operator,
    problem: Problem,
    eps: float = DEFAULT_EPS,
    *,
    norms: Sequence[str] = ("L2",),
    members: Sequence[int] | None = None,
    stored: Location | None = None,
) -> Score:
    """Fail unless every member's own relative error is at most eps, in each norm."""
    __tracebackhide__ = True
    result = score(operator, problem, eps, norms, stored, members=members)
    if not result.met:
        raise AssertionError(result.summary)
    return result


def assert_converges(
    make: Callable[[int], Operator],
    problem: Problem,
    sizes: Sequence[int],
    order: float,
    *,
    tolerance: float = 0.1,
    norm: str = "L2",
    reference_eps: float = 1e-6,
    members: Sequence[int] | None = None,
    stored: Location | None = None,
) -> Slope:
    """Fail unless the error of `make(size)` falls at least as size^-(order - tolerance), to the last size.

    Errors near the reference's own are left out. A floor of the operator's is a failure.
    """
    __tracebackhide__ = True
    norm, rising = norm_name(norm), np.unique(sizes)
    if len(rising) < _LEAST_SIZES or rising[0] <= 0:
        raise InputError(f"sizes = {list(sizes)}: needs at least {_LEAST_SIZES} different positive numbers")
    if not 0 <= tolerance < order:
        raise InputError(f"order = {order}, tolerance = {tolerance}: needs 0 <= tolerance < order")
    references = ReferenceSet(problem, reference_eps, members, stored)
    errors = np.array([references.errors(make(size.item()), [norm])[norm].worst for size in rising])
    table = ", ".join(f"{error:.2e} at {size}" for size, error in zip(rising, errors, strict=True))
    floor = references.reference_error * REFERENCE_MARGIN ** (1 + NORMS[norm].order)
    x, y = np.log(rising[errors > floor]), -np.log(errors[errors > floor])
    if (fit := slope(x, y)) is None:
        raise AssertionError(
            f"no order can be fitted: fewer than {_LEAST_SIZES} errors are above {floor:.1e}, where the "
            f"reference's own error begins to show ({table}). Use smaller sizes or a smaller reference_eps"
        )
    if not fit.value >= order - tolerance:
        raise AssertionError(f"the {norm} error falls at the order {fit}, not {order:g}: {table}")
    if (last := (y[-1] - y[-2]) / (x[-1] - x[-2])) < _STALLED * order:
        raise AssertionError(f"the {norm} error stalls, with the order {last:.2f} in the last step: {table}")
    return fit
