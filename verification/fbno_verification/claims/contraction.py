"""What Lemma 4 implies at the solutions: T contracts there, with a factor proportional to delta."""

import numpy as np

from fbno_operator.evaluate import Inputs

from ..measure import Claim, Plot, Series, Table, slope
from .rule import Evidence, guide, shown

_DELTAS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # as shares of the family's own delta


def contraction(evidence: Evidence) -> Claim:
    setup = evidence.setup
    problem, operator = setup.problem, setup.levels["adapted"][0].factory.converged()
    worst = [setup.members[int(np.argmax(setup.truth.contraction))]]
    data = operator.sample(Inputs.of_members(problem, worst), check=True)
    factors = [
        float(operator.solve(data.f0 * delta**2, data.g * delta**2).contraction[0]) for delta in _DELTAS
    ]
    linear = not any(factors)
    power = None if linear else slope(np.log(_DELTAS), np.log(factors))
    series = Series("measured", _DELTAS, factors)
    plot = Plot(
        "Contraction", "delta / the family's delta", "rho", [series, guide("paper: delta", series, 1)]
    )
    rows = [(f"{delta:g}", rho) for delta, rho in zip(_DELTAS, factors, strict=True)]
    return Claim(
        name="contraction",
        statement="At the solutions, Picard's map T contracts by a factor rho that falls with delta",
        where="A consequence of Lemma 4",
        verdict=evidence.verdict(
            holds=linear or (setup.contraction < 1 and power is not None and power.low >= 1),
            fails=power is not None and power.high < 1,
        ),
        paper="rho <= C delta",
        measured=f"rho = {setup.contraction:.2f}" + ("" if linear else f", and rho ~ delta^{shown(power)}"),
        evidence="rho is the spectral radius of T's derivative at the solution. The reference finds it between "
        f"{np.min(setup.truth.contraction):.3f} and {setup.contraction:.3f} over the members, and the operator "
        f"finds {factors[-1]:.3f} for the worst. That member's data are then scaled by delta^2. The claim holds if "
        "rho < 1 and it falls at least as fast as delta. The lemma itself is about a whole ball of functions, on "
        "which the factor can be far above 1, and is not tested here.",
        figures={"rho": setup.contraction, **({"exponent": power.value} if power else {})},
        tables=[Table("Contraction against delta", ["delta / the family's", "rho"], rows)],
        plots=[] if linear else [plot],
    )
