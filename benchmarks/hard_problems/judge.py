"""One solver on one problem, and the verdict."""

import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import fbno
from fbno_problem import OFFSET_RATIO, AnySolutions, SolveError

from .catalogue import Case, kind_of

FAILURES = ("WRONG", "CRASHED")


@dataclass(frozen=True, kw_only=True)
class Record:
    seed: int
    index: int
    kind: str
    dimension: int
    eps: float
    solvable: bool
    solver: str
    outcome: Literal["right", "WRONG", "refused", "CRASHED"] = "right"
    note: str = ""
    seconds: float = 0.0  # of processor time, in the solver
    error: float | None = None  # the true relative L2 error
    estimate_ratio: float | None = None  # the solver's estimate over that
    grad_error: float | None = None
    grad_estimate_ratio: float | None = None


def judge(case: Case, solver: str, solve: Callable[..., AnySolutions] = fbno.solve) -> Record:
    record = Record(
        seed=case.seed,
        index=case.index,
        kind=kind_of(case.index),
        dimension=case.model.dimension,
        eps=case.eps,
        solvable=case.model.solution is not None,
        solver=solver,
    )
    start = time.process_time()
    try:
        try:
            answer = solve(case.problem, solver, case.eps, members=[case.model.member])
        except SolveError as error:
            return replace(record, outcome="refused", note=str(error), seconds=time.process_time() - start)
        return _compared(case, answer, replace(record, seconds=time.process_time() - start))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        note = f"{type(error).__name__} in {place.name}, line {place.lineno}: {error}"
        return replace(record, outcome="CRASHED", note=note, seconds=time.process_time() - start)


def _compared(case: Case, answer: AnySolutions, record: Record) -> Record:
    if not record.solvable:
        return replace(record, outcome="WRONG", note="there is no solution")
    points, offset = case.rule[0], case.placement.offset
    miss = case.norm(answer.evaluate(points)[0] - offset - case.variation)
    error = miss / case.norm(offset + case.variation)
    grad_error = case.norm(answer.evaluate(points, 1)[0] - case.gradient) / case.norm(case.gradient)
    fault = ""
    if not error <= case.eps:  # so that NaN fails
        fault = f"the error is {error / case.eps:.3g} times eps"
    elif (lost := miss / (OFFSET_RATIO * case.norm(case.variation))) > case.eps:
        fault = (
            f"the offset costs digits: without it, the error is {lost / case.eps:.3g} times what is allowed"
        )
    elif answer.stable[0] != case.model.stable:
        fault = f"stable is {answer.stable[0]}"
    return replace(
        record,
        outcome="WRONG" if fault else "right",
        note=fault,
        error=error,
        estimate_ratio=_ratio(answer.error_estimate[0], error),
        grad_error=grad_error,
        grad_estimate_ratio=_ratio(answer.grad_error_estimate[0], grad_error),
    )


def _ratio(estimate: float, error: float) -> float | None:
    return float(estimate / error) if error > 0 else None
