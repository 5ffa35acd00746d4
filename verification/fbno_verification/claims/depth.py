"""Theorem 2 and Lemma 9: the depth is O(log 1/eps)."""

import math

import numpy as np

from ..measure import Claim, Plot, Series, Table, growth
from ..study import CONVERGED, SEPARATION
from .rule import FOR_THIS_FAMILY, Evidence, shown

_CURVE_POINTS = 12


def depth(evidence: Evidence) -> Claim:
    setup, level = evidence.setup, evidence.finest("adapted").level
    steps = np.unique(np.linspace(1, level.steps, _CURVE_POINTS).round().astype(int)).tolist()
    rho = setup.contraction
    predicted = 1 / math.log(1 / rho) if 0 < rho < 1 and level.operator(CONVERGED).damping == 1 else None

    curves, fits = [], {}
    for norm in evidence.norms:
        errors = [level.error(CONVERGED, j, "held out", norm).worst for j in steps]
        kept = [i for i, error in enumerate(errors) if error > SEPARATION * errors[-1]]
        curves.append(Series(norm, steps, errors))
        # With no error above the floor, the first step already suffices at every eps.
        fit = growth([errors[i] for i in kept], [steps[i] for i in kept])
        fits[norm] = (fit.kind if kept else "constant", fit.per_log)
    kinds, per_log = [kind for kind, _ in fits.values()], fits["L2"][1]

    lines = []
    for build, norm in evidence.choices:
        rows = evidence.above_floor(build, norm)
        eps, sizes = [row.eps for row in rows], ([r.picard_steps for r in rows], [r.depth for r in rows])
        lines.append([build, norm, *(shown(growth(eps, size).per_log) for size in sizes)])
    laws = [(norm, kind, shown(slope)) for norm, (kind, slope) in fits.items()]
    figures = {"predicted_slope": predicted, "slope": per_log.value if per_log else None}
    by_eps = evidence.against_eps(lambda row: row.depth)
    return Claim(
        name="depth",
        statement="The depth grows as log(1/eps)",
        where="Theorem 2, Lemma 9",
        verdict=evidence.verdict(
            holds="polynomial" not in kinds and kinds.count("undecided") < len(kinds),
            fails=set(kinds) == {"polynomial"},
        ),
        paper="O(log 1/eps)" + (f": {predicted:.2f} steps for each factor e, from rho" if predicted else ""),
        measured=f"{fits['L2'][0]}" + (f": {per_log} steps for each factor e" if per_log else ""),
        evidence="The converged operator's error is measured after each number of Picard steps, and the points "
        "within ten times its floor are left out. A logarithmic and a polynomial law are fitted to the rest, and "
        "one is named if it is 20 times as likely as the other. The claim holds if some norm names the logarithm "
        f"and none the power. The prediction is 1/log(1/rho). {FOR_THIS_FAMILY}",
        figures={key: value for key, value in figures.items() if value},
        tables=[
            Table("Picard steps against log(1/error)", ["norm", "law", "slope"], laws),
            Table(
                "The rate tables' slopes against log(1/eps)",
                ["build", "norm", "Picard steps", "depth"],
                lines,
            ),
        ],
        plots=[
            Plot("Error against depth", "Picard steps", "relative error", curves, linear="x"),
            Plot("Depth against eps, in L2", "1 / eps", "layers", by_eps, linear="y"),
        ],
    )
