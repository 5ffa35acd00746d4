"""Theorem 2: the width is O(1)."""

import fbno_operator
from fbno_problem import Ball, Equation, Problem

from ..measure import Claim, Table
from .rule import CONSTRUCTION, Evidence

_ALPHAS = ["u^2", *(f"u^2 + u^{degree}" for degree in (3, 4, 6, 8, 12)), "exp(u)"]
_EPS = (1e-2, 1e-4, 1e-6, 1e-8)


def _by_degree() -> Table:
    """Width does not depend on the domain, so the sweep takes the cheapest."""
    rows, disc = [], Ball(radius=1, dimension=2)
    for alpha in _ALPHAS:
        problem = Problem(domain=disc, equation=Equation(alpha=alpha, f0="-1", g="0.2*x"))
        sizes = (fbno_operator.build(problem, eps).details for eps in _EPS)
        rows.append([alpha, *(f"{size['width']} ({size['depth']})" for size in sizes)])
    columns = ["alpha", *(f"eps = {eps:.0e}" for eps in _EPS)]
    return Table("Width (and depth) for other alpha, on the unit disc", columns, rows)


def width(evidence: Evidence) -> Claim:
    # A network of one Picard step has no hidden layer, and is as wide as its two inputs.
    rows = [row for row in evidence.rows if row.reached]
    deep = [row for row in rows if row.picard_steps > 1] or rows
    widths, targets = sorted({row.width for row in deep}), {row.eps for row in deep}
    span = f"{widths[0]} to {widths[-1]}" if len(widths) > 1 else str(max(widths, default="none"))
    return Claim(
        name="width",
        statement="The width does not grow as eps falls",
        where="Theorem 2",
        verdict=evidence.verdict(holds=len(widths) == 1 and len(targets) >= 3, fails=len(widths) > 1),
        paper="O(1)",
        measured=f"{span} channels, at {len(targets)} values of eps",
        evidence="The width is read from the layers of every network in the tables, in every norm and both "
        "builds, that takes more than one Picard step. The claim holds if it is one number over at least three "
        "values of eps, which the construction ensures for a polynomial alpha. An alpha that is not a "
        "polynomial is outside the claim, and widens the network as the degree that stands for it rises.",
        figures={"width": float(widths[-1])} if widths else {},
        scope=CONSTRUCTION,
        tables=[_by_degree()] if evidence.thorough else [],
    )
