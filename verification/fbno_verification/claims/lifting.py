"""Table 1 and section 3.4: lifting the domain to D^k improves the rank's rate."""

import torch

from fbno_operator.bases import DEFAULT_ORDER
from fbno_operator.green import PaperGreen

from ..measure import Claim, Table
from .curves import rank_curves, rank_exponent
from .rule import Evidence, shown
from .sweeps import SWEEP_WAVELETS, summarise

_LIFTINGS = (1, 2, 3, 9)


def lifting(evidence: Evidence) -> Claim:
    level, curves, numerical = evidence.setup.levels["paper"][-1], [], []
    for k in _LIFTINGS:
        evidence.setup.progress(f"measuring error against rank, with the domain lifted to D^{k}")
        sequence = level.factory.wavelet_sequence(SWEEP_WAVELETS, DEFAULT_ORDER, k)
        curves.append(rank_curves(level, sequence, ["L2"], f"k = {k}")["L2"])
        green = sequence.operator(sequence.sizes[-1]).green
        assert isinstance(green, PaperGreen)
        values = green.wavelets.frame.matrix(green.grid.nodes[: green.grid.inner])
        numerical.append(
            int(torch.linalg.matrix_rank(values @ green.wavelets.coefficients @ values.T, rtol=1e-6))
        )
    table, plot = summarise("Lifting", "lifting", curves)
    columns = [*table.columns, "Psi's numerical rank with all wavelets"]
    table = Table(table.title, columns, [[*row, n] for row, n in zip(table.rows, numerical, strict=True)])
    rates = {k: rank_exponent(curve) for k, curve in zip(_LIFTINGS, curves, strict=True)}
    return Claim(
        name="lifting",
        statement="Lifting the domain to D^k improves the rank's rate",
        where="Table 1, section 3.4",
        verdict="undecided",
        paper="the exponent falls as 1/k",
        measured=f"{shown(rates[1])} at k = 1, and {shown(rates[_LIFTINGS[-1]])} at k = {_LIFTINGS[-1]}",
        evidence="The paper build is lifted by A(x) = (x, .., x), with as many candidate functions for each k. The "
        "paper's own lifting and frames are in an appendix that we have not seen, so ours are a guess, and no "
        "outcome of this trial decides the claim. The numerical rank counts singular values above a millionth of "
        "the largest.",
        scope="our guess at the lifted frames",
        figures={f"exponent_{k}": rate.value for k, rate in rates.items() if rate},
        tables=[table],
        plots=[plot],
    )
