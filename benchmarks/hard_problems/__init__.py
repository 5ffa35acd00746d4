"""Seeded hard problems whose solutions are known without either solver, and the judge of a solver's answer.

A generator (`reactions`, `charges`, `geometry`) draws a `Model` on the unit ball or shell, with its solution in
closed form or from `radial`. A `Placement` gives it a centre, a size, a gamma and an amplitude. `catalogue` says
which problem has which index, and `judge` integrates an answer's error by the rule of `quadrature`.
"""

from .catalogue import KINDS, Case, dimension_of, draw, kind_of
from .judge import FAILURES, Record, judge

__all__ = ["FAILURES", "KINDS", "Case", "Record", "dimension_of", "draw", "judge", "kind_of"]
