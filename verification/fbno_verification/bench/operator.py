"""The operator's settings: the general operator without and with its check, and a reduced basis."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fbno_problem import Array

from .workload import Solver, Workload


@dataclass(frozen=True)
class OperatorSetting:
    eps: float
    form: Literal["unchecked", "checked", "reduced"]

    @contextmanager
    def solver(self, work: Workload) -> Iterator[Solver]:
        import fbno_operator
        from fbno_operator.evaluate import Inputs

        operator, check = fbno_operator.build(work.problem, self.eps), self.form == "checked"
        if self.form == "reduced":
            reduced = fbno_operator.specialise(operator, work.points)
            yield lambda members: reduced(work.named(members)).numpy()
            return
        at = operator.at(work.points)

        def solver(members: range) -> Array:
            u, found = at.solve_inputs(Inputs.of_rows(work.problem, work.parameters[members]), check=check)
            return np.where(found.ok[:, None], u.numpy(), np.nan) if check else u.numpy()

        solver(range(1))  # forms its matrices
        yield solver

    def __str__(self) -> str:
        return f"built for {self.eps:g}"
