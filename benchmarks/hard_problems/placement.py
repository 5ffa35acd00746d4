"""From a model in unit coordinates to the problem that a solver sees."""

from dataclasses import dataclass, replace

import numpy as np

from fbno_problem import Array, Ball, Domain, Ellipsoid, Equation, Problem, Shell

from .dice import Dice, Range, short
from .model import COORDINATES, Model, substitute

ORDINARY, EXTREME = (0.3, 3.0), (1e-6, 1e6)  # of lengths, gamma and amplitudes


@dataclass(frozen=True)
class Placement:
    """x = centre + length * axes * y and u = offset + amplitude * V. gamma stretches with the axes."""

    centre: Array
    length: float
    axes: Array
    diffusivity: float
    amplitude: float
    offset: float = 0.0

    @property
    def semi_axes(self) -> Array:
        return self.length * self.axes

    def problem(self, model: Model) -> Problem:
        names = {
            name: f"({name.lower()} - {centre})/{length}"
            for name, centre, length in zip(COORDINATES, self.centre, self.semi_axes, strict=False)
        }
        names["S"] = " + ".join(f"({text})**2" for text in names.values())
        names["V"] = f"{f'(u - {self.offset})' if self.offset else 'u'}/{self.amplitude}"

        def written(text: str, factor: float, offset: float = 0.0) -> str:
            scaled = "0" if text == "0" else f"{factor}*({substitute(text, **names)})".replace("**", "^")
            return f"{offset} + {scaled}" if offset else scaled

        source = self.diffusivity * self.amplitude / self.length**2
        unit_gamma = np.eye(model.dimension) if model.gamma is None else model.gamma
        gamma = self.diffusivity * unit_gamma * np.outer(self.axes, self.axes)
        equation = Equation(
            gamma=self.diffusivity if (self.axes == 1).all() else (gamma + gamma.T) / 2,
            alpha=written(model.alpha, source),
            f0=written(model.f0, source),
            g=written(model.g, self.amplitude, self.offset),
            guess=model.guess and written(model.guess, self.amplitude, self.offset),
        )
        return Problem(domain=self._domain(model), equation=equation, family=model.family)

    def _domain(self, model: Model) -> Domain:
        where = {"centre": self.centre.tolist(), "dimension": model.dimension}
        if model.inner:
            return Shell(inner_radius=model.inner * self.length, outer_radius=self.length, **where)
        if (self.axes == 1).all():
            return Ball(radius=self.length, **where)
        return Ellipsoid(semi_axes=self.semi_axes.tolist(), **where)


def ordinary(dice: Dice, model: Model, sizes: Range = ORDINARY) -> Placement:
    """A quarter of the balls become ellipsoids."""
    length, axes = dice.log_uniform(sizes), np.ones(model.dimension)
    if model.axes is not None:
        axes = model.axes
    elif not model.inner and dice.chance(0.25):
        axes = np.array([dice.uniform(0.5, 1) for _ in axes])
    centre = dice.choice(0, 1, 1) * dice.vector(0, 3 * length)
    return Placement(centre, length, axes, dice.log_uniform(sizes), dice.signed(*sizes))


def scaled(dice: Dice, model: Model) -> Placement:
    return ordinary(dice, model, EXTREME)


def shifted(dice: Dice, model: Model) -> Placement:
    """A large constant in u, a centre far from the origin, or both."""
    placement = ordinary(dice, model)
    offset = short(dice.signed(1e2, 1e6) * placement.amplitude)
    centre = dice.vector(1, 1) * dice.log_uniform((1e2, 1e5)) * placement.length
    changes = dice.choice({"offset": offset}, {"offset": offset, "centre": centre}, {"centre": centre})
    return replace(placement, **changes)
