"""Theorem 2 and Corollary 1: convergence in Sobolev norms, and uniformly."""

from ..norms import NORMS
from ..records import Cell, Claim, Plot, Series, Table
from .rule import FOR_THIS_FAMILY, Evidence
from .sweeps import by_domain

_ENOUGH = 1e-2  # two rows after the first, and an error that has fallen tenfold


def derivatives(evidence: Evidence) -> Claim:
    norms = [norm for norm in evidence.norms if NORMS[norm].order or norm == "Linf"]
    least = {key: min((row.eps for row in evidence.table(*key)), default=None) for key in evidence.choices}
    lines: list[list[Cell]] = [
        [norm, *(least[build, norm] for build in evidence.bench.tiers)] for norm in evidence.norms
    ]
    reached = {norm: least["paper", norm] for norm in norms}
    curves = [
        Series(f"{build}, {norm}", [float(row.parameters) for row in rows], [row.error for row in rows])
        for build, norm in evidence.choices
        if norm in norms and (rows := evidence.table(build, norm))
    ]
    tables = [Table("The least eps reached in each norm", ["norm", *evidence.bench.tiers], lines)]
    plots = [Plot("Stronger norms", "parameters", "relative error", curves)] if curves else []
    if evidence.thorough:
        table, plot = by_domain(evidence)
        tables, plots = [*tables, table], [*plots, plot]
    regularity = evidence.bench.problem.domain.regularity
    return Claim(
        name="derivatives",
        statement="The error falls to 1e-2 or less in Sobolev norms, and uniformly",
        where="A consequence of Theorem 2, Corollary 1",
        verdict=evidence.verdict(
            holds=any(NORMS[n].order for n in norms)
            and all(eps and eps <= _ENOUGH for eps in reached.values()),
            fails=False,
        ),
        paper="to any eps in W^(s,p)",
        measured="; ".join(
            f"{norm} to {eps:.0e}" if eps else f"{norm} not reached" for norm, eps in reached.items()
        )
        or "no such norm",
        evidence="The claim holds if the paper build reaches 1e-2 or better in each of these norms. A finite study "
        "neither shows convergence nor contradicts it. "
        + (
            f"The boundary is {regularity}, where second derivatives may be unbounded, so they are not measured. "
            if regularity != "smooth"
            else ""
        )
        + FOR_THIS_FAMILY,
        tables=tables,
        plots=plots,
    )
