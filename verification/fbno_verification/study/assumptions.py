"""Which of the paper's assumptions a problem meets."""

import math

import numpy as np

from fbno_problem import Array, Expression, Problem, polynomial_in
from fbno_problem.expressions import ZERO, evaluate

from ..measure import Assumption

_DEPTH = 0.005  # of the domain's least width: near enough to the boundary for the leading power to rule


def vanishing_order(problem: Problem, expression: Expression, parameters: Array) -> float:
    """The power of the distance to the boundary with which an expression decays, from two depths."""
    feet, normals, _ = problem.domain.boundary(400)
    depth = _DEPTH * np.ptp(problem.domain.bounds, axis=0).min()
    named = problem.named(parameters)
    near, far = (np.abs(evaluate(expression, feet - k * depth * normals, named)).max() for k in (1, 2))
    return math.inf if near == 0 else max(round(math.log2(max(far, near) / near)), 0)


def _decided(name: str, met: bool, reason: str, defines_class: bool = True) -> Assumption:
    return Assumption(name, "met" if met else "violated", reason, defines_class)


def _on_alpha(problem: Problem, parameters: Array, s: int) -> list[Assumption]:
    polynomial = "2 (i): alpha is a polynomial in u of degree H >= 3"
    terms = polynomial_in(problem.alpha, "u")
    if terms is None:
        return [_decided(polynomial, False, "it is not a polynomial")]
    low = any(term is not ZERO for term in terms[:2])
    order = min((vanishing_order(problem, term, parameters) for term in terms[2:]), default=math.inf)
    vanishing = f"to order {order:g}; s = {s} needs {2 * s + 5}"
    return [
        _decided(polynomial, len(terms) > 3, f"H = {len(terms) - 1}"),
        _decided(
            "2 (ii): alpha has no constant or linear term", not low, f"it has {'one' if low else 'none'}"
        ),
        _decided("2 (iii): its coefficients vanish at the boundary", order >= 2 * s + 5, vanishing),
    ]


def check_assumptions(problem: Problem, parameters: Array, contraction: float) -> list[Assumption]:
    d, ball = problem.dimension, problem.family and problem.family.sobolev_ball
    s, p, regularity = ball.s if ball else 0, d + 1, problem.domain.regularity
    order, needed = vanishing_order(problem, problem.f0, parameters), s + 1 if s else 0
    vanishing = f"it vanishes to order {order:g}; s = {s} needs {needed}"
    lifting = f"the tables use k = 1, and it needs {(s + 2) * p // d + 1}"
    return [
        _decided("1: d >= 3, and gamma is positive definite", d >= 3, f"d = {d}"),
        *_on_alpha(problem, parameters, s),
        _decided("3: p > d", p > d, f"the norms use p = {p}", False),
        _decided("4: lifting with k > (s + 2) p / d", False, lifting, False),
        # One point of the ball can show that T does not contract there, but not that it does.
        Assumption(
            "5: T maps Lemma 4's ball to itself, and contracts on all of it",
            "unchecked" if contraction < 1 else "violated",
            f"only the solutions are checked, where rho is at most {contraction:.2f}",
        ),
        Assumption(
            "5: the bounds on the proof's constants C1 and C7",
            "unchecked",
            "the paper gives no values",
            False,
        ),
        _decided("6: growth and monotonicity of alpha", False, "no alpha meets it as printed", False),
        _decided("7: the boundary is C1", regularity != "not C1", f"it is {regularity}"),
        _decided("Eq. (9): f0 is in W_0^(s,inf)", order >= needed, vanishing),
        _decided("Theorem 1: s >= 6", s >= 6, f"s = {s}", False),
    ]
