"""Theorem 2 and Lemma 9: the depth is O(log 1/eps)."""

import math

import numpy as np

from ..fits import growth
from ..records import Claim, Plot, Series, Table
from ..study.search import SEPARATION
from ..study.workbench import CONVERGED
from .rule import FOR_THIS_FAMILY, Evidence, shown

_CURVE_POINTS = 12


def depth(evidence: Evidence) -> Claim:
    bench, tier = evidence.bench, evidence.finest("adapted").tier
    steps = np.unique(np.linspace(1, tier.steps, _CURVE_POINTS).round().astype(int)).tolist()
    rho = bench.contraction
    predicted = 1 / math.log(1 / rho) if 0 < rho < 1 and tier.operator(CONVERGED).damping == 1 else None

    curves, fits = [], {}
    for norm in evidence.norms:
        errors = [tier.error(CONVERGED, j, "held out", norm).worst for j in steps]
        kept = [i for i, error in enumerate(errors) if error > SEPARATION * errors[-1]]
        curves.append(Series(norm, [float(j) for j in steps], errors))
        # With no error above the floor, the first step already suffices at every eps.
        fit = growth([errors[i] for i in kept], [steps[i] for i in kept])
        fits[norm] = (fit.kind if kept else "constant", fit.per_log)
    kinds, per_log = [kind for kind, _ in fits.values()], fits["L2"][1]

    lines: list[list[str | int | float | None]] = []
    for build, norm in evidence.choices:
        rows = [row for row in evidence.table(build, norm) if not row.on_floor]
        eps = [row.eps for row in rows]
        fitted = (
            growth(eps, sizes).per_log for sizes in ([r.picard_steps for r in rows], [r.depth for r in rows])
        )
        lines.append([build, norm, *map(shown, fitted)])
    by_eps = [
        Series(build, [1 / row.eps for row in rows], [float(row.depth) for row in rows])
        for build in bench.tiers
        if (rows := evidence.table(build, "L2"))
    ]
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
        figures={
            key: value
            for key, value in {"predicted_slope": predicted, "slope": per_log and per_log.value}.items()
            if value
        },
        tables=[
            Table(
                "Picard steps against log(1/error)",
                ["norm", "law", "slope"],
                [[n, k, shown(s)] for n, (k, s) in fits.items()],
            ),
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
