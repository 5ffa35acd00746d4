"""Eq. (13): without lifting, the rank is O(eps^(-1/2))."""

from ..measure import Claim, Plot, Table, growth
from .boundary_layers import boundary_layers
from .curves import rank_curves, rank_exponent
from .rule import CONSTRUCTION, FOR_THIS_FAMILY, Evidence, guide, shown, verdict
from .sweeps import by_data, by_order

PAPER_EXPONENT = 0.5


def rank(evidence: Evidence) -> Claim:
    finest = {build: evidence.finest(build) for build in evidence.setup.levels}
    if not evidence.thorough:  # the verdict is the paper build's, so the other's curve may use a cheaper grid
        finest["adapted"] = evidence.finest("adapted", evidence.setup.levels["adapted"][:2])
    norms = evidence.norms if evidence.thorough else ["L2"]
    curves = {
        build: rank_curves(choice.level, choice.level.sequences[choice.network.sequence or 0](), norms, build)
        for build, choice in finest.items()
    }
    exponents = {
        (build, norm): rank_exponent(curve) for build in curves for norm, curve in curves[build].items()
    }
    lines = []
    for (build, norm), exponent in exponents.items():
        rows = evidence.above_floor(build, norm)
        whole = growth([row.eps for row in rows], [row.rank for row in rows])
        lines.append([build, norm, f"{PAPER_EXPONENT}", shown(exponent), shown(whole.exponent), whole.kind])
    columns = ["build", "norm", "paper", "at the largest ranks", "over the rate table", "law over the table"]
    tables = [Table("The exponent b in rank ~ eps^(-b), for this family", columns, lines)]
    l2 = [curves[build]["L2"] for build in curves]
    l2.append(guide("paper: rank^-2", l2[-1], -1 / PAPER_EXPONENT))
    plots = [
        Plot("Error against rank, in L2", "rank", "relative error", l2),
        Plot("Rank against eps, in L2", "1 / eps", "rank", evidence.against_eps(lambda row: row.rank)),
    ]

    family = exponents["paper", "L2"]
    holds, fails = family is not None and family.high <= PAPER_EXPONENT, False
    measured = f"eps^-{shown(family)} on this family" if family else "no rate on this family"
    text = (
        "The claim is judged on the paper build in L2, by the slope of the error over the largest ranks, without "
        "the points on a floor. It holds if the whole interval of the exponent is at most 1/2. A smooth family's "
        f"exponent falls as the rank grows, so a larger one here decides nothing. {FOR_THIS_FAMILY}"
    )
    figures = {"exponent": family.value} if family else {}
    if evidence.thorough:
        evidence.setup.progress("measuring error against rank, for sources in boundary layers")
        layers = boundary_layers()
        rates = [rank_exponent(curve) for curve in layers]
        fails = all(rate is not None and rate.low > PAPER_EXPONENT for rate in rates)
        measured += f"; eps^-{rates[0]} on boundary layers" if rates[0] else "; no rate on boundary layers"
        text += (
            " Eq. (13) covers every bounded source, so it is also tried on boundary layers: harmonic sources of "
            "rising degree on the unit ball, with maximum 1 and a known potential. It is contradicted if the "
            "exponent's interval is above 1/2 for the wavelets and also for Psi's own eigenfunctions. That "
            "is a verdict on the proof's kernel of finite rank, and not on every network."
        )
        figures |= {"boundary_layer_exponent": rates[0].value} if rates[0] else {}
        lines = [[curve.label, shown(rate)] for curve, rate in zip(layers, rates, strict=True)]
        tables.append(Table("The same on boundary layers", ["frame", "exponent"], lines))
        layers.append(guide("paper: rank^-2", layers[0], -1 / PAPER_EXPONENT))
        plots.append(Plot("Boundary layers", "rank", "largest L2 error", layers))
        for table, plot in (by_order(evidence), by_data(evidence)):
            tables.append(table)
            plots.append(plot)
    return Claim(
        name="rank",
        statement="Without lifting, the rank grows no faster than eps^(-1/2)",
        where="Eq. (13)",
        verdict=verdict(holds, fails),
        paper="eps^-0.5",
        measured=measured,
        evidence=text,
        figures=figures,
        scope=CONSTRUCTION if fails else "this family",
        tables=tables,
        plots=plots,
    )
