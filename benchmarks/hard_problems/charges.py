"""Narrow features of the data: charges and rings by images, absorbers by Moebius maps, and peaks in g."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.integrate import quad
from scipy.special import ive

from fbno_problem import Array, Ball, Equation, Family, Problem

from .dice import Dice
from .model import Feature, Field, Model, closed_form, dot, formula, sphere_area, squared_distance, substitute
from .radial import Radial

GAUSSIAN_REACH = 6  # widths, beyond which exp(-t^2) is rounding
SERIES_REACH = 7  # over the width: the terms of a peak's series have then fallen to exp(-49/2)
FAMILY_SIZE = 8


@dataclass(frozen=True)
class Charge:
    """A radial density that vanishes beyond `reach`. `shape` is in S, the squared distance over reach^2."""

    shape: str
    reach: float
    width: float
    radius: float = 0.0

    @staticmethod
    def gaussian(width: float, radius: float = 0.0) -> Charge:
        reach = radius + GAUSSIAN_REACH * width
        ring = f"exp(-((sqrt(S) - {radius / reach})/{width / reach})**2)"
        return Charge(ring if radius else f"exp(-{GAUSSIAN_REACH**2}*S)", reach, width, radius)

    @staticmethod
    def compact(width: float, power: int) -> Charge:
        return Charge(f"max(1 - S, 0)**{power}", width, width)

    def placed(self, centre: Array, total: float, centre_text: list[str] | None = None) -> Model:
        """In the grounded unit ball. Outside its reach it acts as a point, so a point's image is exact."""
        d, feature = len(centre), Feature(self.radius / self.reach, self.width / self.reach)
        shape = formula(self.shape)
        mass = quad(
            lambda r: shape(S=r**2) * r ** (d - 1), 0, 1, points=[feature.radius], epsabs=0, epsrel=1e-12
        )[0]
        near = Radial(dimension=d, f0=f"-{self.shape}/{mass}", features=(feature,)).linear()
        strength = total / sphere_area(d)

        def far(distance: Array) -> Array:
            return -np.log(distance) if d == 2 else 1 / distance

        def potential(profile: Field) -> Field:
            def at(points: Array) -> Array:
                distance = np.linalg.norm(points - centre, axis=1)
                values = far(distance.clip(self.reach)) - far(np.sqrt(_image_factor(points, centre)))
                within = distance < self.reach
                values[within] += profile((points[within] - centre) / self.reach) / self.reach ** (d - 2)
                return strength * values

            return at

        density = substitute(self.shape, S=f"{squared_distance(centre_text or centre)}/{self.reach}**2")
        return Model(
            dimension=d,
            f0=f"{-strength / (mass * self.reach**d)}*{density}",
            solution=potential(near.solution),
            coarser=potential(near.coarser),
            features=(Feature(self.radius, self.width, centre),),
        )


def _image_factor(points: Array, centre: Array) -> Array:
    """The squared distance to the image of `centre`, times |centre|^2."""
    return 1 - 2 * points @ centre + (points**2).sum(1) * (centre @ centre)


def superposed(*models: Model) -> Model:
    """The sum of problems without alpha."""
    return replace(
        models[0],
        f0=" + ".join(model.f0 for model in models),
        g=" + ".join(model.g for model in models),
        solution=lambda points: sum(model.solution(points) for model in models),
        coarser=lambda points: sum((model.coarser or model.solution)(points) for model in models),
        features=sum((model.features for model in models), ()),
    )


def background(level: float, slope: Array) -> Model:
    d = len(slope)
    solution = closed_form(f"(1 - S)*({level}/{2 * d} + {dot(slope)}/{2 * d + 4})")
    return Model(
        dimension=d, f0=f"-({level} + {dot(slope)})" if slope.any() else f"-{level}", solution=solution
    )


def _on_background(dice: Dice, *models: Model) -> Model:
    """Alone, on a constant source or on a sloping one."""
    if dice.chance(0.25):
        return superposed(*models)
    return superposed(*models, background(1, dice.choice(0, 1) * dice.vector(0.5, 3)))


def _draw_charge(dice: Dice) -> Charge:
    width = dice.log_uniform((1e-3, 0.04), (5e-3, 0.06))
    return dice.choice(Charge.gaussian(width), Charge.compact(width, dice.choice(2, 3, 4)))


def _anywhere(dice: Dice, charge: Charge) -> Model:
    return charge.placed(dice.vector(0, 0.97 - charge.reach), dice.signed(3e-3, 30))


def _in_f0(dice: Dice) -> Model:
    count = dice.choice(1, 1, 2, 3) if dice.dimension == 2 else 1
    return _on_background(dice, *(_anywhere(dice, _draw_charge(dice)) for _ in range(count)))


def _by_parameter(dice: Dice) -> Model:
    """One member of a family whose parameters are the charge's coordinates."""
    names = list("abc"[: dice.dimension])
    family = Family(
        size=FAMILY_SIZE, seed=dice.choice(*range(100)), parameters=dict.fromkeys(names, (-0.35, 0.35))
    )
    member = dice.choice(*range(FAMILY_SIZE))
    (centre,) = Problem(domain=Ball(radius=1), equation=Equation(), family=family).parameters([member])
    model = _on_background(dice, _draw_charge(dice).placed(centre, dice.signed(3e-3, 30), names))
    return replace(model, family=family, member=member)


def _in_alpha(dice: Dice) -> Model:
    """A narrow absorber at the origin, which a Moebius map of the ball then moves."""
    d, width = dice.dimension, dice.log_uniform((2e-3, 0.04), (0.01, 0.06))
    radial = Radial(
        dimension=d,
        alpha=f"-{dice.log_uniform((0.03, 30)) / width**2:.3g}*exp(-S/{width}**2)*V",
        f0=dice.choice("0", "-1"),
        g="1",
        features=(Feature(0, width),),
    )
    return moved(radial.linear(), dice.vector(0, 0.6))


def moved(model: Model, centre: Array) -> Model:
    """Kelvin's transform of a radial problem whose alpha is linear, by the map that takes `centre` to the origin."""
    d, shrink = model.dimension, 1 - centre @ centre
    factor = f"(1 - 2*{dot(centre)} + {centre @ centre}*S)"
    stretch, square = f"({shrink}/{factor})", f"{squared_distance(centre)}/{factor}"

    def transformed(field: Field) -> Field:
        def at(points: Array) -> Array:
            factors = _image_factor(points, centre)
            return (shrink / factors) ** (d / 2 - 1) * field((points - centre) / np.sqrt(factors)[:, None])

        return at

    return replace(
        model,
        alpha=f"{stretch}**2*({substitute(model.alpha, S=square)})",
        f0=f"{stretch}**{d / 2 + 1}*({substitute(model.f0, S=square)})",
        g=model.g if d == 2 else f"sqrt{stretch}*({model.g})",
        solution=transformed(model.solution),
        coarser=transformed(model.coarser),
        features=tuple(Feature(0, shrink * feature.width, centre) for feature in model.features),
    )


def charge(dice: Dice) -> Model:
    return dice.choice(_in_f0, _in_f0, _by_parameter, _in_alpha)(dice)


def ring(dice: Dice) -> Model:
    """A charged circle, or in space a sphere."""
    thin = Charge.gaussian(dice.thickness((4e-3, 0.03), (0.035, 0.07)), radius=dice.uniform(0.2, 0.5))
    return _on_background(dice, _anywhere(dice, thin))


def peak(dice: Dice) -> Model:
    """A narrow peak in g."""
    d, top = dice.dimension, dice.direction()
    width, height = dice.log_uniform((2e-3, 0.05), (0.02, 0.15)), dice.signed(0.1, 30)
    g, solution = dice.choice(_poisson_peak, _gaussian_peak)(top, width, height)
    return _on_background(
        dice, Model(dimension=d, g=g, solution=solution, features=(Feature(0, width, top),))
    )


def _poisson_peak(top: Array, width: float, height: float) -> tuple[str, Field]:
    """Poisson's kernel, with its pole at `width` outside the ball."""
    d, pole = len(top), (1 + width) * top
    kernel = f"{height * width ** (d - 1) / 2}*({pole @ pole} - S)/{squared_distance(pole)}**{d / 2}"
    return substitute(kernel, S="1"), closed_form(kernel)


def _gaussian_peak(top: Array, width: float, height: float) -> tuple[str, Field]:
    """exp((cos(angle) - 1) / width^2), whose Fourier and Legendre coefficients are Bessel functions."""
    orders = np.arange(int(SERIES_REACH / width) + 2)

    def solution(points: Array) -> Array:
        along, squares = points @ top, (points**2).sum(1)
        if len(top) == 2:
            coefficients = np.where(orders, 2, 1) * ive(orders, width**-2)
            return height * np.polyval(coefficients[::-1], points @ [1, 1j] / (top @ [1, 1j])).real
        coefficients = (2 * orders + 1) * width * np.sqrt(np.pi / 2) * ive(orders + 0.5, width**-2)
        total, before, term = 0 * along, 0 * along, 1 + 0 * along  # term is r^n P_n(cos(angle))
        for n, coefficient in enumerate(coefficients):
            total += coefficient * term
            before, term = term, ((2 * n + 1) * along * term - n * squares * before) / (n + 1)
        return height * total

    return f"{height}*exp(-{squared_distance(top)}/(2*{width}**2))", solution
