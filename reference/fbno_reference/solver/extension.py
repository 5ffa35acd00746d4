"""alpha beyond the values that the true u takes. A discrete u dips below zero beside a layer or a dead core."""

from contextlib import suppress
from functools import lru_cache

import numpy as np

from fbno_problem import Expression, InputError, Problem, coordinates, derivative
from fbno_problem.expressions import ZERO, Interval, U, apply, enclose
from fbno_problem.screening import is_root


@lru_cache(8)
def extended_alpha(problem: Problem) -> Expression:
    """The same function wherever the heat flow goes, without the roots, poles and blow-ups that lie below."""

    def clamp(node: Expression, args: list[Expression]) -> Expression:
        if is_root(node) and "u" in args[0].symbols:
            args[0] = apply("max", args[0], 0)
        return apply(node.op, *args) if args else node

    alpha: Expression = problem.alpha.fold(clamp)
    if problem.guess is not None or (problem.family and not problem.family.parameters):
        return alpha
    box = dict(
        zip(coordinates(problem.dimension), map(Interval, *problem.domain.bounds, strict=True), strict=True)
    )
    box |= {name: Interval(*ends) for name, ends in problem.parameter_ranges.items()}
    slope = derivative(alpha, "u")
    harmless = not poles(alpha) and enclose(slope, box | {"u": Interval(-np.inf, 0.0)}).high <= 0
    with suppress(InputError):  # alpha or its slope is undefined at zero
        at_zero, slope_at_zero = (_substituted(function, ZERO) for function in (alpha, slope))
        # With these signs zero is a stable subsolution, and the flow starts above it.
        signs = (at_zero, -slope_at_zero, -problem.f0, problem.g)
        if not harmless and all(enclose(function, box).low >= 0 for function in signs):
            return _substituted(alpha, apply("max", U, 0)) + slope_at_zero * apply("min", U, 0)
    return alpha


def _substituted(function: Expression, u: Expression) -> Expression:
    result: Expression = function.fold(
        lambda node, args: apply(node.op, *args) if args else {U: u}.get(node, node)
    )
    return result


def poles(alpha: Expression) -> list[Expression]:
    """The functions of u at whose zeros alpha may be infinite."""

    def factors(node: Expression) -> list[Expression]:
        if node.op in ("mul", "pow", "div", "abs"):
            return [part for arg in node.args[: None if node.op == "mul" else 1] for part in factors(arg)]
        return [node]

    found = []
    for node in alpha.nodes:
        if node.op == "div":
            found += factors(node.args[1])
        elif node.op == "pow" and node.args[1].value < 0:
            found += factors(node.args[0])
        elif node.op == "tan":
            found.append(apply("cos", node.args[0]))
    return [pole for pole in dict.fromkeys(found) if "u" in pole.symbols]
