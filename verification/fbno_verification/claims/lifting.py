"""Table 1 and section 3.4: lifting the domain to D^k improves the rank's rate."""

import torch

from fbno_operator.wavelets import DEFAULT_ORDER

from ..records import Claim, Table
from .curves import rank_curves, rank_exponent
from .rule import Evidence, shown
from .sweeps import SWEEP_WAVELETS, summarise

_LIFTINGS = (1, 2, 3, 9)


def lifting(evidence: Evidence) -> Claim:
    tier, curves, numerical = evidence.bench.tiers["paper"][-1], [], []
    for k in _LIFTINGS:
        evidence.bench.progress(f"lifting: k = {k}")
        chain = tier.blueprint.wavelet_chain(SWEEP_WAVELETS, DEFAULT_ORDER, k)
        curves.append(rank_curves(tier, chain, ["L2"], f"k = {k}")["L2"])
        green = chain.operator(chain.sizes[-1]).green
        assert green.wavelets is not None
        values = green.wavelets.frame.matrix(green.grid.nodes[: green.grid.inner])
        numerical.append(
            int(torch.linalg.matrix_rank(values @ green.wavelets.coefficients @ values.T, rtol=1e-6))
        )
    table, plot = summarise("Lifting", "lifting", curves)
    table = Table(
        table.title,
        [*table.columns, "Psi's numerical rank with all wavelets"],
        [[*row, n] for row, n in zip(table.rows, numerical, strict=True)],
    )
    plain, lifted = rank_exponent(curves[0]), rank_exponent(curves[-1])
    return Claim(
        name="lifting",
        statement="Lifting the domain to D^k improves the rank's rate",
        where="Table 1, section 3.4",
        verdict="undecided",
        paper="the exponent falls as 1/k",
        measured=f"{shown(plain)} at k = 1, and {shown(lifted)} at k = {_LIFTINGS[-1]}",
        evidence="The paper build is lifted by A(x) = (x, .., x), with as many candidate functions for each k. The "
        "paper's own lifting and frames are in an appendix that we have not seen, so ours are a guess, and no "
        "outcome of this trial decides the claim. The numerical rank counts singular values above a millionth of "
        "the largest.",
        scope="our guess at the lifted frames",
        figures={
            f"exponent_{k}": rate.value
            for k, c in zip(_LIFTINGS, curves, strict=True)
            if (rate := rank_exponent(c))
        },
        tables=[table],
        plots=[plot],
    )
