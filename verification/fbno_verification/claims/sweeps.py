"""How the rank's rate depends on the wavelets' order, on the data, and on the domain."""

import numpy as np

from fbno_operator import OperatorSolutions
from fbno_operator.bases import DEFAULT_ORDER
from fbno_operator.construct import OperatorFactory
from fbno_problem import Ball, Capsule, Equation, Family, Problem, SobolevBall, Superellipsoid
from fbno_problem.families import Rows

from ..measure import Cell, ErrorQuadrature, Plot, Series, Table
from ..study import QUADRATURE_POINTS, StudySetup, solve_alone
from .curves import rank_curves, rank_exponent, top_sizes
from .rule import Evidence, shown

SWEEP_WAVELETS = 1200
_ORDERS = (2, 3, 4, 6, 8)
_DATA = ((0, 2), (2, 2), (6, 2), (6, 0), (6, 6))  # f0's order of vanishing, and the decay of its waves
_DOMAINS = {
    "ball (smooth)": Ball(radius=1),
    "capsule (C1, bounded curvature)": Capsule(radius=0.6, length=1),
    "superellipsoid (C1, unbounded curvature)": Superellipsoid(semi_axes=(1, 0.8, 0.6), exponent=1.5),
}


def summarise(title: str, varied: str, curves: list[Series]) -> tuple[Table, Plot]:
    rows: list[list[Cell]] = [[c.label, shown(rank_exponent(c)), int(c.x[-1]), c.y[-1]] for c in curves]
    columns = [varied, "exponent b in rank ~ eps^(-b)", "largest rank above a floor", "error there"]
    return Table(title, columns, rows), Plot(title, "rank", "relative L2 error", curves)


def wavelet_curve(setup: StudySetup, label: str, order: int = DEFAULT_ORDER) -> Series:
    """The paper build's L2 error against its rank, on the finest grid."""
    setup.progress(f"measuring the wavelets' error against their rank, for {label}")
    level = setup.levels["paper"][-1]
    return rank_curves(level, level.factory.wavelet_sequence(SWEEP_WAVELETS, order, 1), ["L2"], label)["L2"]


def by_order(evidence: Evidence) -> tuple[Table, Plot]:
    curves = [wavelet_curve(evidence.setup, f"order {order}", order) for order in _ORDERS]
    return summarise("The wavelets' order", "wavelets", curves)


def by_data(evidence: Evidence) -> tuple[Table, Plot]:
    """Linear problems with g = 0, whose error is Psi's alone."""
    curves = []
    for vanishing, decay in _DATA:
        ball = SobolevBall(s=0, delta=1, vanishing=vanishing, decay=decay)
        drawn = Problem(domain=Ball(radius=1), equation=Equation(), family=Family(size=8, sobolev_ball=ball))
        f0_alone = drawn.parameters(range(8)) * np.repeat([1, 0], ball.modes)
        problem = drawn.with_members(Rows.of(f0_alone, drawn.parameter_names))
        truth = solve_alone(problem, range(8), 1e-5)
        setup = StudySetup(problem, range(8), truth, 1e-4, evidence.setup.progress)
        curves.append(wavelet_curve(setup, f"vanishing {vanishing}, decay {decay}"))
    return summarise("The source's vanishing and smoothness", "f0 on the unit ball", curves)


def by_domain(evidence: Evidence) -> tuple[Table, Plot]:
    """The mean exit time, which shows a boundary's roughness, against the rank of the harmonic frame."""
    curves = []
    for label, domain in _DOMAINS.items():
        evidence.setup.progress(f"measuring error against rank, on the {label}")
        # The boundary values keep the ball's solution from being a polynomial.
        problem = Problem(domain=domain, equation=Equation(f0="-1", g="0.1*exp(x + y*z)"))
        reference_eps, eps = (1e-5, 3e-5) if domain.regularity == "C1" else (1e-8, 1e-8)
        truth = solve_alone(problem, [0], reference_eps)
        quadrature = ErrorQuadrature(domain, truth.quadrature(QUADRATURE_POINTS), truth)
        operator = OperatorFactory.on_grid(problem, [0], eps, True, lambda _: None, 30_000).converged()
        output, harmonics = operator.solve_members(problem, [0], check=False), operator.green.harmonics
        whole = output.functions.terms[harmonics.poles]
        coefficients = whole @ harmonics.triangle.T
        ranks, errors = top_sizes(range(1, harmonics.poles.size + 1)), []
        for rank in ranks:
            modes = harmonics.smoothest_first()[:rank]
            change = harmonics.strengths(coefficients @ modes.T @ modes) - whole
            cut = OperatorSolutions(operator, output.source, output.w_g + change)
            errors.append(quadrature.error(quadrature.sample(cut), "L2").worst)
        curves.append(Series(label, ranks, errors))
    return summarise("The domain's smoothness", "domain", curves)
