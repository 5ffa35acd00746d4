"""Problems that alpha makes hard: strong absorption, dead cores, several branches, folds and resonance."""

import numpy as np
from scipy.integrate import solve_ivp

from fbno_problem import Array

from .dice import Dice, short
from .model import Feature, Field, Model
from .radial import Radial, of_radius

# By dimension: the Laplacian's three lowest distinct eigenvalues on the unit ball, and the largest k for which
# laplace(V) + k exp(V) = 0 has a solution with zero data.
EIGENVALUES = {2: (5.783, 14.68, 26.37), 3: (9.870, 20.19, 33.22)}
GELFAND_FOLD = {2: 2.0, 3: 3.322}
SQUARE_TO_GELFAND = 2.9  # k (V + 2)^2 over this folds at nearly the same k
# Where a dead core's integration starts, as a share of the core's radius, and its tolerance.
CORE_RESOLUTIONS = ((1e-5, 1e-10), (1e-6, 1e-12))
CORE_EDGE = 0.01  # the width within which the error integral crowds its points at the free boundary


def strong(dice: Dice) -> Model:
    """Absorption far beyond the reach of Picard's iteration. `rate` is alpha's slope at the boundary."""
    rate, g = dice.thickness((5e-3, 0.18), (0.05, 0.22)) ** -2, dice.uniform(0.5, 5)
    law, slope = dice.choice(("V", 1), ("V**2", 2 * g), ("V**3", 3 * g**2), ("sinh(V)", np.cosh(g)))
    k = short(rate / slope)
    radial = Radial(
        dimension=dice.dimension,
        alpha=f"-{k}*{law}",
        f0=dice.choice("0", f"-{dice.log_uniform((0.1, 30))}*(1 + {dice.uniform(-1, 1)}*S)"),
        g=f"{g}",
        features=(Feature(1, rate**-0.5),),
    )
    return radial.unique()  # -V^2 falls where V is positive, and with these signs the flow stays there


def dead_core(dice: Dice) -> Model:
    return with_dead_core(
        dice.dimension, power=dice.choice(0.5, dice.uniform(0.4, 0.75)), core=dice.uniform(0.05, 0.7)
    )


def with_dead_core(dimension: int, power: float, core: float) -> Model:
    """laplace(V) = k V^power with V = 1 on the boundary, and the k for which V vanishes within `core`."""
    order = 2 / (1 - power)  # V leaves the core as the distance to this power

    def shoot(share: float, tolerance: float) -> tuple[Field, float]:
        """Outwards from the core with k = 1, in V's root W = V^(1/order), which is smooth."""

        def rates(radius: float, state: Array) -> list[float]:
            root, slope = state
            return [slope, (1 / order - (order - 1) * slope**2) / root - (dimension - 1) * slope / radius]

        gap, slope = share * core, (order * (order - 1)) ** -0.5
        path = solve_ivp(
            rates, (core + gap, 1), [slope * gap, slope], "DOP853", dense_output=True, rtol=tolerance, atol=0
        )
        last = path.y[0, -1]
        return of_radius(lambda r: (r > core) * (path.sol(r.clip(core + gap))[0] / last) ** order), last**-2

    (coarser, _), (finer, k) = (shoot(*resolution) for resolution in CORE_RESOLUTIONS)
    return Model(
        dimension=dimension,
        alpha=f"-{k}*max(V, 0)**{power}",
        g="1",
        solution=finer,
        coarser=coarser,
        features=(Feature(core, CORE_EDGE),),
    )


def _wavy_source(dice: Dice, largest: float) -> str:
    """One that changes sign, and alone would give a solution of a size up to about `largest`."""
    frequency = dice.uniform(3, 9)
    return f"{dice.signed(1e-3 * largest, largest)}*{4 * frequency:.3g}*cos({frequency}*S + {dice.uniform(0, 3)})"


def branch(dice: Dice) -> Model:
    """Allen-Cahn, Fisher-KPP and bistable reactions, strong enough to have several solutions."""
    k = dice.log_uniform((8, 2500), (12, 150))
    law = dice.choice("(V - V**3)", "V*(1 - V)", f"V*(1 - V)*(V - {dice.uniform(0.15, 0.45)})")
    level = dice.signed(0.1, 1.5)
    radial = Radial(
        dimension=dice.dimension,
        alpha=f"{k}*{law}",
        f0=dice.choice("0", _wavy_source(dice, 2)),
        g=f"{dice.choice(dice.signed(1e-4, 0.1), dice.signed(0.1, 2))}",
        guess=dice.choice(f"{level}", f"{level}*(1 - S)") if dice.chance(0.3) else None,
        features=(Feature(1, k**-0.5),),
    )
    return radial.by_heat_flow()


def fold(dice: Dice) -> Model:
    """A positive, convex alpha: two solutions or more before the fold, and none past it."""
    share, g = (
        dice.choice(dice.uniform(0.6, 0.96), dice.uniform(0.85, 0.96), dice.uniform(1.05, 2)),
        dice.signed(0.01, 2),
    )
    k = share * GELFAND_FOLD[dice.dimension]
    alpha = dice.choice(f"{k * np.exp(-g):.3g}*exp(V)", f"{k / SQUARE_TO_GELFAND:.3g}*(V - {g - 2:.3g})**2")
    radial = Radial(
        dimension=dice.dimension, alpha=alpha, f0=dice.choice("0", _wavy_source(dice, 0.5)), g=f"{g}"
    )
    return radial.by_heat_flow(blow_up_is_proof=True)


def unstable(dice: Dice) -> Model:
    """A linear alpha between two eigenvalues."""
    gap = dice.choice(0, 0, 1)
    below, above = EIGENVALUES[dice.dimension][gap : gap + 2]
    radial = Radial(
        dimension=dice.dimension,
        alpha=f"{dice.uniform(1.04 * below, 0.96 * above)}*V",
        f0=dice.choice("0", "-1", _wavy_source(dice, 2)),
        g=f"{dice.signed(1e-3, 2)}",
    )
    return radial.linear()
