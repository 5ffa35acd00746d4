"""Theorem 2 and Corollary 1: convergence in Sobolev norms, and uniformly."""

from ..measure import NORMS, Claim, Plot, Table
from .rule import FOR_THIS_FAMILY, Evidence, reached
from .sweeps import by_domain

_ENOUGH = 1e-2  # two rows after the first, and an error that has fallen tenfold


def derivatives(evidence: Evidence) -> Claim:
    norms = [norm for norm in evidence.norms if NORMS[norm].order or norm == "Linf"]
    builds, curves = evidence.setup.levels, evidence.against_parameters(norms)
    least = {norm: evidence.least_eps("paper", norm) for norm in norms}
    lines = [(norm, *(evidence.least_eps(build, norm) for build in builds)) for norm in evidence.norms]
    tables = [Table("The least eps reached in each norm", ["norm", *builds], lines)]
    plots = [Plot("Stronger norms", "parameters", "relative error", curves)] if curves else []
    if evidence.thorough:
        table, plot = by_domain(evidence)
        tables, plots = [*tables, table], [*plots, plot]
    regularity = evidence.setup.problem.domain.regularity
    rough = (
        f"The boundary is {regularity}, where second derivatives may be unbounded, so they are not measured. "
    )
    holds = any(NORMS[n].order for n in norms) and all(eps and eps <= _ENOUGH for eps in least.values())
    return Claim(
        name="derivatives",
        statement="The error falls to 1e-2 or less in Sobolev norms, and uniformly",
        where="A consequence of Theorem 2, Corollary 1",
        verdict=evidence.verdict(holds, fails=False),
        paper="to any eps in W^(s,p)",
        measured="; ".join(reached(norm, eps) for norm, eps in least.items()) or "no such norm",
        evidence="The claim holds if the paper build reaches 1e-2 or better in each of these norms. A finite study "
        f"neither shows convergence nor contradicts it. {'' if regularity == 'smooth' else rough}{FOR_THIS_FAMILY}",
        tables=tables,
        plots=plots,
    )
